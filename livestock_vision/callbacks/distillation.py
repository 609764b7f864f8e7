"""Requesting a teacher's features from the data module."""

from lightning.pytorch import Callback, LightningModule, Trainer

from livestock_vision.callbacks.base import as_segmentation_module, find_datamodule
from livestock_vision.errors import InputError


class FeatureDistillation(Callback):
    """If the model has a `teacher`, make the data module add that teacher's features to the training batches."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        teacher = as_segmentation_module(pl_module).teacher
        datamodule = find_datamodule(trainer)
        if datamodule is not None:
            datamodule.teacher = teacher
        elif stage == "fit" and teacher:
            raise InputError(f"teacher={teacher!r} requires a LivestockDataModule. Pass one, or set teacher=None.")
