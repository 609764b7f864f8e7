"""Stopping a run that has diverged."""

from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from torch import Tensor

from livestock_vision.callbacks.base import as_segmentation_module

# Reading a value from a GPU waits for all of its queued work.
GPU_CHECK_INTERVAL_STEPS = 32


class FiniteGradientCheck(Callback):
    """Raise `FloatingPointError` after a non-finite gradient, before it can reach a validation or a checkpoint."""

    def __init__(self) -> None:
        self._norm_sum: Tensor | None = None  # of the steps since the last check

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        gradient_norm = as_segmentation_module(pl_module).gradient_norm
        # The fp16 gradient scaler overflows by design, and skips those steps.
        if gradient_norm is None or trainer.precision == "16-mixed":
            return
        self._norm_sum = gradient_norm if self._norm_sum is None else self._norm_sum + gradient_norm
        if (batch_idx + 1) % self.get_interval_steps(pl_module) == 0:
            self._require_finite_gradients(trainer)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._require_finite_gradients(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._require_finite_gradients(trainer)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self._require_finite_gradients(trainer)

    def get_interval_steps(self, pl_module: LightningModule) -> int:
        return 1 if pl_module.device.type == "cpu" else GPU_CHECK_INTERVAL_STEPS

    def _require_finite_gradients(self, trainer: Trainer) -> None:
        norm_sum, self._norm_sum = self._norm_sum, None
        # The gradient is equal on all ranks, so all of them stop.
        if norm_sum is not None and not norm_sum.isfinite():
            raise FloatingPointError(
                f"The loss or its gradient is not finite in epoch {trainer.current_epoch + 1}. "
                "Decrease --model.learning_rate, or set --trainer.precision 32."
            )
