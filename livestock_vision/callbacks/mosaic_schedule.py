"""Disabling the mosaic augmentation toward the end of a run."""

import math
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer

from livestock_vision.callbacks.base import find_callback, find_datamodule
from livestock_vision.callbacks.time_budget import TimeBudget
from livestock_vision.optim.lr_scheduler import count_steps_per_epoch


class MosaicSchedule(Callback):
    """Disable mosaic for the last `augmentation.plain_finish` of the epochs, the steps or the time."""

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._update_datamodule(trainer)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._update_datamodule(trainer)

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if datamodule := find_datamodule(trainer):
            datamodule.use_mosaic = True

    def _update_datamodule(self, trainer: Trainer) -> None:
        datamodule = find_datamodule(trainer)
        if datamodule is None:
            return
        final_fraction = datamodule.augmentation.plain_finish
        epoch_limits = trainer.max_epochs or 0, math.ceil(trainer.max_steps / count_steps_per_epoch(trainer))
        epoch_count = min((limit for limit in epoch_limits if limit > 0), default=None)
        mosaic_epoch_count = math.inf if epoch_count is None else epoch_count - round(epoch_count * final_fraction)
        time_budget = find_callback(trainer, TimeBudget)
        elapsed_fraction = time_budget.elapsed_fraction if time_budget else 0.0
        datamodule.use_mosaic = trainer.current_epoch < mosaic_epoch_count and elapsed_fraction <= 1 - final_fraction
