"""The checkpoints of a run directory."""

from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from livestock_vision.callbacks.base import as_segmentation_module, is_training_validation
from livestock_vision.checkpoints.loading import read_checkpoint
from livestock_vision.checkpoints.lookup import BEST_CHECKPOINT, LAST_CHECKPOINT


class RunCheckpoint(Checkpoint):
    """Save `last.ckpt` before training and after every epoch, and `best.ckpt` at the highest validation mask AP.

    Unlike `ModelCheckpoint`, it reads the best score from `best.ckpt` when resuming, so the run directory may have
    been moved, and an older `last.ckpt` cannot cause a better checkpoint to be replaced.
    """

    def __init__(self) -> None:
        self.output_directory = Path()
        self._best_mask_ap = 0.0
        self._is_last_batch = False
        self._is_best_pending = False

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self.output_directory = trainer.strategy.broadcast(self.output_directory)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        best_path = self.output_directory / BEST_CHECKPOINT
        if trainer.is_global_zero and trainer.ckpt_path and best_path.exists():
            _, metadata = read_checkpoint(best_path)
            self._best_mask_ap = metadata.validation_ap or 0.0
        self._best_mask_ap = trainer.strategy.broadcast(self._best_mask_ap)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.global_step == 0:
            trainer.save_checkpoint(self.output_directory / LAST_CHECKPOINT, weights_only=True)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._is_last_batch = batch_idx + 1 == trainer.num_training_batches or trainer.should_stop

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        mask_ap = as_segmentation_module(pl_module).metadata.validation_ap
        if not is_training_validation(trainer) or mask_ap is None or mask_ap < self._best_mask_ap:
            return
        self._best_mask_ap = mask_ap
        # At the end of an epoch, wait until the history has that epoch's row.
        self._is_best_pending = self._is_last_batch
        if not self._is_best_pending:
            trainer.save_checkpoint(self.output_directory / BEST_CHECKPOINT, weights_only=False)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._is_best_pending:
            trainer.save_checkpoint(self.output_directory / BEST_CHECKPOINT, weights_only=False)
            self._is_best_pending = False
        trainer.save_checkpoint(self.output_directory / LAST_CHECKPOINT, weights_only=False)
