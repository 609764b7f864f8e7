"""Validating the final weights."""

from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from livestock_vision.callbacks.time_budget import get_schedule_position


class FinalValidation(Checkpoint):
    """Run a validation after the last step, regardless of `check_val_every_n_epoch` and of which limit ends the run.

    It is a `Checkpoint` because Lightning calls those last, after the `Timer` has decided whether to stop.
    """

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        step, total_steps = get_schedule_position(trainer)
        if step >= total_steps or trainer.should_stop:
            trainer.check_val_every_n_epoch = 1
            trainer.should_stop = True
