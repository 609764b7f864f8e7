import pytest
import torch

from livestock_vision.optim.lr_scheduler import WarmupDecayLR, compute_lr_factor
from livestock_vision.optim.optimizer import create_optimizer


@pytest.mark.parametrize("total_steps", [20, 760, 400_000])
def test_schedule_scales_with_run_length(total_steps):
    assert compute_lr_factor(0, total_steps) <= 0.5
    assert compute_lr_factor(total_steps // 10, total_steps) > 0.85
    assert compute_lr_factor(total_steps, total_steps) == pytest.approx(0.01)


def test_step_decay_divides_by_ten_twice():
    assert [compute_lr_factor(step, 200, "steps") for step in (179, 180, 190)] == pytest.approx([1, 0.1, 0.01])


def test_loading_state_keeps_position_and_new_hyperparameters():
    layer = torch.nn.Linear(2, 2)
    optimizer = create_optimizer(layer.parameters(), {layer.weight: 2}, 0.1, 0.05, 0.5)
    scheduler = WarmupDecayLR(optimizer, 100)
    for _ in range(10):
        layer(torch.ones(2)).sum().backward()
        optimizer.step()
        scheduler.step()
    assert [(group["lr"], group["weight_decay"]) for group in optimizer.param_groups] == [(0.1, 0), (0.025, 0.05)]

    new_optimizer = create_optimizer(layer.parameters(), {layer.weight: 2}, 0.2, 0.01, 0.5)
    new_scheduler = WarmupDecayLR(new_optimizer)
    new_optimizer.load_state_dict(optimizer.state_dict())
    new_scheduler.load_state_dict(scheduler.state_dict())
    assert [(group["lr"], group["weight_decay"]) for group in new_optimizer.param_groups] == [(0.2, 0), (0.05, 0.01)]
    assert new_optimizer.state[layer.bias]["step"] == 10
