"""A warm-up and decay schedule that scales with the length of the run."""

import math
from typing import Any, Literal, NamedTuple

from lightning.pytorch import Trainer
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

DecayType = Literal["linear", "steps"]

WARMUP_FRACTION = 0.1
MAX_WARMUP_STEPS = 1000
FINAL_LR_FACTOR = 0.01
STEP_DECAY_MILESTONES = (0.9, 0.95)
UNLIMITED_STEPS = 2**62


class SchedulePosition(NamedTuple):
    """The number of completed optimizer steps, and the number in the complete run."""

    step: int
    total_steps: int


def compute_lr_factor(step: int, total_steps: int, decay: DecayType = "linear") -> float:
    """Return the fraction of the peak learning rate at `step`."""
    warmup_steps = max(min(WARMUP_FRACTION * total_steps, MAX_WARMUP_STEPS), 1)
    warmup_factor = min((step + 1) / warmup_steps, 1)
    if decay == "steps":
        milestone_count = sum(step >= milestone * total_steps for milestone in STEP_DECAY_MILESTONES)
        return warmup_factor * 0.1**milestone_count
    decay_progress = min(max(step - warmup_steps, 0) / max(total_steps - warmup_steps, 1), 1)
    return warmup_factor * (1 - (1 - FINAL_LR_FACTOR) * decay_progress)


class WarmupDecayLR(LRScheduler):
    """Linear warm-up, then decay. Call `step` after every optimizer step.

    Args:
        optimizer: The optimizer. Each parameter group's `lr` is its peak learning rate.
        total_steps: The length of the schedule. `set_position` changes it during training.
        decay: `linear` decays to 1% of the peak; `steps` divides by 10 at 90% and at 95% of `total_steps`.
    """

    def __init__(self, optimizer: Optimizer, total_steps: int = UNLIMITED_STEPS, decay: DecayType = "linear") -> None:
        self.total_steps = total_steps
        self.decay = decay
        super().__init__(optimizer)

    def get_lr(self) -> list[float | Tensor]:
        factor = compute_lr_factor(self.last_epoch, self.total_steps, self.decay)
        return [base_lr * factor for base_lr in self.base_lrs]

    def set_position(self, position: SchedulePosition) -> None:
        """Move to `position`, and apply its learning rate to the optimizer."""
        self.last_epoch, self.total_steps = position
        for group, learning_rate in zip(self.optimizer.param_groups, self.get_lr(), strict=True):
            group["lr"] = learning_rate

    def state_dict(self) -> dict[str, Any]:
        """Return only the position, so that a resumed run can change its peak learning rate."""
        return {"step": self.last_epoch, "total_steps": self.total_steps}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.set_position(SchedulePosition(**state_dict))


def find_warmup_decay_schedulers(trainer: Trainer) -> list[WarmupDecayLR]:
    """Return the trainer's `WarmupDecayLR` schedulers: none if the user has configured another scheduler."""
    schedulers = (config.scheduler for config in trainer.lr_scheduler_configs)
    return [scheduler for scheduler in schedulers if isinstance(scheduler, WarmupDecayLR)]


def set_schedule_position(trainer: Trainer, position: SchedulePosition) -> None:
    for scheduler in find_warmup_decay_schedulers(trainer):
        scheduler.set_position(position)


def count_steps_per_epoch(trainer: Trainer) -> int:
    """Return the optimizer steps in an epoch, or `UNLIMITED_STEPS` for a DataLoader that has no length."""
    batch_count = min(trainer.num_training_batches, UNLIMITED_STEPS)
    return max(math.ceil(batch_count / trainer.accumulate_grad_batches), 1)


def get_initial_position(trainer: Trainer) -> SchedulePosition:
    """Return the position at the start of training, from `max_epochs` and `max_steps`."""
    estimated_steps = trainer.estimated_stepping_batches
    total_steps = int(estimated_steps) if 0 <= estimated_steps < math.inf else UNLIMITED_STEPS
    if trainer.max_steps >= 0 or math.isinf(trainer.num_training_batches):
        return SchedulePosition(trainer.global_step, total_steps)

    steps_per_epoch = count_steps_per_epoch(trainer)
    epoch_start_step = trainer.current_epoch * steps_per_epoch
    is_within_epoch = epoch_start_step <= trainer.global_step <= epoch_start_step + steps_per_epoch
    # A run that is resumed with another batch size keeps its position in epochs, not in steps.
    return SchedulePosition(trainer.global_step if is_within_epoch else epoch_start_step, total_steps)
