"""Typed access to the module and the data module from a callback's hooks."""

from typing import TYPE_CHECKING, cast

from lightning.pytorch import Callback, LightningModule, Trainer

from livestock_vision.datamodules.base import LivestockDataModule

if TYPE_CHECKING:
    from livestock_vision.models.base import SegmentationModule


class MetadataUpdate(Callback):
    """Marks a Trainer whose `validate` updates the model's metadata, as a validation of `fit` does."""


def as_segmentation_module(pl_module: LightningModule) -> "SegmentationModule":
    return cast("SegmentationModule", pl_module)


def find_datamodule(trainer: Trainer) -> LivestockDataModule | None:
    """Return the trainer's data module if it is a `LivestockDataModule`."""
    datamodule = getattr(trainer, "datamodule", None)
    return datamodule if isinstance(datamodule, LivestockDataModule) else None


def find_callback[T: Callback](trainer: Trainer, callback_type: type[T]) -> T | None:
    """Return the trainer's first callback of `callback_type`."""
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    return next((callback for callback in callbacks if isinstance(callback, callback_type)), None)


def is_training_validation(trainer: Trainer) -> bool:
    """Return whether the current validation is part of `fit`, and not its sanity check."""
    return trainer.state.fn == "fit" and not trainer.sanity_checking


def is_metadata_update(trainer: Trainer) -> bool:
    """Return whether the current validation is that of `validate --update`."""
    return trainer.state.fn == "validate" and find_callback(trainer, MetadataUpdate) is not None


def should_update_metadata(trainer: Trainer) -> bool:
    """Return whether the results of the current validation are stored in the model's metadata."""
    return is_training_validation(trainer) or is_metadata_update(trainer)
