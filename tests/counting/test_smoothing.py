import numpy as np
import pytest

from livestock_vision.counting.smoothing import CountSmoother


def test_single_frame_after_stall_does_not_change_count():
    smoother = CountSmoother()
    for time_s in np.arange(0, 3, 0.04):
        smoother.smooth_counts(time_s, np.array([9]))
    assert smoother.smooth_counts(4.8, np.array([0])) == [9]


@pytest.mark.parametrize("fps", [1, 5, 25, 60])
def test_noise_is_removed_and_step_latency_is_under_two_seconds(fps):
    rng = np.random.default_rng(0)
    times = np.arange(40 * fps) / fps
    expected = np.where(times < 20, 7, 9)
    noise = rng.choice([-2, -1, 0, 1], len(times), p=[0.05, 0.1, 0.75, 0.1])
    noise[(times == 0) | (fps == 1)] = 0
    smoother = CountSmoother()
    actual = [
        smoother.smooth_counts(time_s, np.array([raw_count]))[0]
        for time_s, raw_count in zip(times, expected + noise, strict=True)
    ]
    is_steady_state = (times > 2) & ((times < 20) | (times >= 22))
    assert (actual == expected)[is_steady_state].all()


def test_window_follows_a_low_frame_rate():
    smoother = CountSmoother(min_frame_count=9)
    raw_counts = [7] * 10 + [5] * 3 + [7] * 10 + [5] * 10
    counts = [int(smoother.smooth_counts(2.0 * index, np.array([count]))[0]) for index, count in enumerate(raw_counts)]
    assert counts.index(5) == 29
    assert smoother.smooth_counts(200.0, np.array([9]))[0] == 9  # after an outage
