"""Weight averaging."""

import warnings
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import WeightAveraging
from torch import Tensor

UPDATE_INTERVAL_STEPS = 4
DECAY_EXPONENT = 20


def compute_ema_weight(previous_step: int, step: int) -> float:
    """Return the weight of the current parameters in an average that was last updated at `previous_step`."""
    return 1 - (previous_step / step) ** DECAY_EXPONENT


class PowerEMA(WeightAveraging):
    """A moving average of the weights over about the last 5% of the steps so far.

    The decay follows a power function (Karras et al., 2024, "Analyzing and Improving the Training Dynamics of
    Diffusion Models"), so the average of a short run does not stay near the initial weights. Validation and
    checkpoints use the average, and the model holds it after `fit`.

    Args:
        device: The device of the average, which should be the training device.
    """

    def __init__(self, device: torch.device | str | None = None) -> None:
        super().__init__(device, multi_avg_fn=self._update_average)
        # After fit, the base class would load the non-averaged weights from a checkpoint, for `test` to evaluate.
        self._is_fitting = False
        self._is_update_due = False
        self._ema_weight = 1.0

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._is_fitting = stage == "fit"
        with warnings.catch_warnings():
            # Our configure_model builds the network from the dataset's classes, and shards nothing.
            warnings.filterwarnings("ignore", "You're using the WeightAveraging callback with a model that overrides")
            super().setup(trainer, pl_module, stage)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._is_fitting = False

    def should_update(self, step_idx: int | None = None, epoch_idx: int | None = None) -> bool:
        return step_idx is not None and self._is_update_due

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        is_last_batch = batch_idx + 1 == trainer.num_training_batches
        self._update_if_due(trainer, pl_module, 1 if is_last_batch else UPDATE_INTERVAL_STEPS)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._update_if_due(trainer, pl_module, 1)
        super().on_train_end(trainer, pl_module)

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._is_fitting:
            self._update_if_due(trainer, pl_module, 1)
            super().on_validation_epoch_start(trainer, pl_module)

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._is_fitting:
            super().on_validation_epoch_end(trainer, pl_module)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if not self._is_fitting:
            return
        super().on_save_checkpoint(trainer, pl_module, checkpoint)
        # torch.save writes a shared tensor once, which halves the checkpoint of a frozen backbone.
        for name, parameter in pl_module.named_parameters():
            if not parameter.requires_grad and torch.equal(checkpoint["state_dict"][name].to(parameter), parameter):
                checkpoint["current_model_state"][name] = checkpoint["state_dict"][name]

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if self._is_fitting:
            super().on_load_checkpoint(trainer, pl_module, checkpoint)

    def _update_if_due(self, trainer: Trainer, pl_module: LightningModule, interval_steps: int) -> None:
        previous_step = self.state_dict()["latest_update_step"]
        self._is_update_due = trainer.global_step - previous_step >= interval_steps
        if self._is_update_due:
            self._ema_weight = compute_ema_weight(previous_step, trainer.global_step)
            super().on_train_batch_end(trainer, pl_module, None, None, 0)

    @torch.no_grad()
    def _update_average(self, averages: list[Tensor], values: list[Tensor], update_count: Tensor) -> None:
        """Update a list of tensors that share a device and a dtype."""
        if averages[0].is_floating_point():
            torch._foreach_lerp_(averages, values, self._ema_weight)
        else:
            torch._foreach_copy_(averages, values)
