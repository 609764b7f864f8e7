import pytest

from livestock_vision.callbacks.ema import compute_ema_weight


@pytest.mark.parametrize("total_steps", [20, 760, 400_000])
def test_average_covers_last_steps_of_any_run_length(total_steps):
    # Averaging the step number gives the mean age of the averaged weights.
    average_step = 0
    for step in range(4, total_steps + 1, 4):
        average_step += compute_ema_weight(step - 4, step) * (step - average_step)
    assert 0.94 * total_steps < average_step <= total_steps
