from types import SimpleNamespace

import pytest
import torch

import livestock_vision as lv
from livestock_vision.callbacks.gradient_check import GPU_CHECK_INTERVAL_STEPS, FiniteGradientCheck

TRAINER = SimpleNamespace(precision="32-true", current_epoch=0)


def run_steps(callback, model, gradient_norms):
    for batch_index, gradient_norm in enumerate(gradient_norms):
        model.gradient_norm = torch.tensor(gradient_norm)
        callback.on_train_batch_end(TRAINER, model, None, None, batch_index)


def test_cpu_step_is_checked_immediately():
    with pytest.raises(FloatingPointError, match="learning_rate"):
        run_steps(FiniteGradientCheck(), lv.MPDFDetSeg(), [1.0, torch.inf])


@pytest.mark.parametrize(
    ("hook_name", "arguments"),
    [
        ("on_validation_start", ()),
        ("on_train_epoch_end", ()),
        ("on_save_checkpoint", ({},)),
        ("on_train_batch_end", (None, None, GPU_CHECK_INTERVAL_STEPS - 1)),
    ],
)
def test_deferred_check_covers_earlier_steps(hook_name, arguments):
    callback, model = FiniteGradientCheck(), lv.MPDFDetSeg()
    callback.get_interval_steps = lambda _: GPU_CHECK_INTERVAL_STEPS
    run_steps(callback, model, [1.0, torch.nan, 1.0])
    with pytest.raises(FloatingPointError):
        getattr(callback, hook_name)(TRAINER, model, *arguments)
