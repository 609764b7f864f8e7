"""Fitting the learning rate schedule into `max_time`."""

import math
import time
from collections.abc import Callable
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Timer

from livestock_vision.callbacks.base import find_callback
from livestock_vision.errors import InputError
from livestock_vision.optim.lr_scheduler import (
    UNLIMITED_STEPS,
    SchedulePosition,
    find_warmup_decay_schedulers,
    get_initial_position,
    set_schedule_position,
)


class TimeBudget(Callback):
    """Estimate how many steps fit in the Trainer's `max_time`, and shorten the learning rate schedule to that.

    The time from `setup` to the first step, spent on loading images and on the teacher, counts toward `max_time`.

    Args:
        clock: Returns a monotonic time in seconds.

    Attributes:
        elapsed_fraction: The elapsed fraction of the time that was left for training; 0 without `max_time`.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.clock = clock
        self.elapsed_fraction = 0.0
        self._timer: Timer | None = None
        self._setup_time = 0.0
        self._preparation_seconds = 0.0
        self._step_offset = 0
        self._max_steps = UNLIMITED_STEPS

    def get_position(self, trainer: Trainer) -> SchedulePosition:
        """Return the completed steps, and the total that the run will reach at its speed so far."""
        step = trainer.global_step + self._step_offset
        if not step or not self.elapsed_fraction:
            return SchedulePosition(step, self._max_steps)
        return SchedulePosition(step, min(self._max_steps, math.ceil(step / self.elapsed_fraction)))

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._setup_time = self.clock()
        self.elapsed_fraction = 0.0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        step, self._max_steps = get_initial_position(trainer)
        self._step_offset = step - trainer.global_step
        timer = find_callback(trainer, Timer)
        self._timer = timer if timer and timer.time_remaining() is not None else None
        if self._timer is None:
            if self._max_steps == UNLIMITED_STEPS and find_warmup_decay_schedulers(trainer):
                raise InputError(
                    f"The scheduler requires max_epochs, max_steps or max_time; got max_epochs={trainer.max_epochs}"
                    + (" and a DataLoader with no length." if math.isinf(trainer.num_training_batches) else ".")
                )
            return

        self._preparation_seconds = self.clock() - self._setup_time
        elapsed_seconds = self._timer.time_elapsed() + self._preparation_seconds
        self._timer.load_state_dict({"time_elapsed": {"train": elapsed_seconds}})
        self._update_elapsed_fraction(trainer)
        if self.elapsed_fraction == 1 and not trainer.global_step:
            raise InputError(
                f"Loading the data took {self._preparation_seconds:.0f} s, which exceeds --trainer.max_time. "
                "Increase it."
            )

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        set_schedule_position(trainer, self.get_position(trainer))

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        self._update_elapsed_fraction(trainer)

    def _update_elapsed_fraction(self, trainer: Trainer) -> None:
        if self._timer is None:
            return
        training_seconds = max(self._timer.time_elapsed() - self._preparation_seconds, 0)
        remaining_seconds = self._timer.time_remaining() or 0
        fraction = training_seconds / (training_seconds + remaining_seconds) if remaining_seconds > 0 else 1.0
        # All ranks use rank 0's clock, so that their learning rates are equal.
        self.elapsed_fraction = trainer.strategy.broadcast(fraction)


def get_schedule_position(trainer: Trainer) -> SchedulePosition:
    """Return the position of the running `fit`, taking any time limit into account."""
    time_budget = find_callback(trainer, TimeBudget)
    return time_budget.get_position(trainer) if time_budget else get_initial_position(trainer)
