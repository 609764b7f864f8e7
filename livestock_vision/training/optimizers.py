"""The `optimizer:` and `lr_scheduler:` sections of a config."""

from types import MethodType
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.cli import ReduceLROnPlateau, instantiate_class
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from livestock_vision.models.base import SegmentationModule
from livestock_vision.training.config_options import condense_error

ClassSection = dict[str, Any]


def override_optimizers(
    model: SegmentationModule, optimizer_section: ClassSection | None, scheduler_section: ClassSection | None
) -> None:
    """Make `model.configure_optimizers` use the configured classes, and the model's default for a section that is None.

    Raises:
        InputError: If a class rejects its arguments.
    """
    if optimizer_section is None and scheduler_section is None:
        return

    def build_optimizer() -> Optimizer:
        if optimizer_section is None:
            return model.build_optimizer()
        return instantiate_class(model.parameters(), optimizer_section)

    def configure_optimizers(model: SegmentationModule) -> dict[str, Any]:
        optimizer = build_optimizer()
        if scheduler_section is None:
            return {"optimizer": optimizer, "lr_scheduler": model.build_lr_scheduler(optimizer)}
        scheduler = instantiate_class(optimizer, scheduler_section)
        return {"optimizer": optimizer, "lr_scheduler": _create_scheduler_config(scheduler, model.trainer)}

    # A trial instantiation rejects invalid arguments before the run directory is created.
    try:
        trial_optimizer = build_optimizer()
        if scheduler_section is not None:
            instantiate_class(trial_optimizer, scheduler_section)
    except (ValueError, TypeError, KeyError, RuntimeError) as error:
        raise condense_error(error, prefix="Invalid --optimizer or --lr_scheduler: ") from None
    model.configure_optimizers = MethodType(configure_optimizers, model)  # type: ignore[method-assign]


def _create_scheduler_config(scheduler: LRScheduler, trainer: Trainer) -> dict[str, Any]:
    """Step the scheduler once per epoch, as LightningCLI does, or once per validation if it monitors one."""
    if not isinstance(scheduler, ReduceLROnPlateau):
        return {"scheduler": scheduler}
    validation_interval = trainer.check_val_every_n_epoch or 1
    frequency = validation_interval if scheduler.monitor.startswith("val/") else 1
    return {"scheduler": scheduler, "monitor": scheduler.monitor, "frequency": frequency}
