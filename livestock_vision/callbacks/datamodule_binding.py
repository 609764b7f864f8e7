"""The link between a model and a `LivestockDataModule`."""

import warnings

from lightning.pytorch import Callback, LightningModule, Trainer

from livestock_vision.callbacks.base import as_segmentation_module, find_datamodule, is_metadata_update
from livestock_vision.datamodules.crops import compute_training_scale
from livestock_vision.datasets.split_records import build_split_record


class ImageSizeWarning(UserWarning):
    """A model is evaluated at another image size than it was trained at."""


class TrainingDataWarning(UserWarning):
    """A model is evaluated on images that it was trained on."""


class DataModuleBinding(Callback):
    """Apply the model's classes and split to the data module, and record the training data in the model's metadata."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        model = as_segmentation_module(pl_module)
        datamodule = find_datamodule(trainer)
        if datamodule is None:
            return
        if model.is_built:
            datamodule.apply_metadata(model.metadata)
        if stage == "fit":
            model.configure_model()
            datamodule.mask_target_size = model.network.get_mask_target_size(datamodule.image_size)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        model = as_segmentation_module(pl_module)
        datamodule = find_datamodule(trainer)
        if datamodule is None:
            return
        dataset = datamodule.dataset
        metadata = model.metadata
        metadata.image_size = datamodule.image_size
        metadata.training_scale = datamodule.compute_training_scale()
        metadata.split = build_split_record(dataset)
        metadata.trained_on = sorted(datamodule.get_training_digests().union(metadata.trained_on))
        metadata.training_signatures |= datamodule.compute_training_signatures()
        metadata.time_range_splits = list(dataset.time_range_splits)
        fold_options = datamodule.active_fold._asdict() if datamodule.active_fold else {}
        metadata.config = model.run_config or {
            "model": {"init_args": {"teacher": model.teacher}},
            "data": {"init_args": {"root": str(dataset.root), **fold_options}},
        }

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            _check_image_size(trainer, pl_module)
        datamodule, metadata = find_datamodule(trainer), as_segmentation_module(pl_module).metadata
        if datamodule and is_metadata_update(trainer) and metadata.training_scale is None:
            # Version 0.4.0 stored no scale, and trained on entire images.
            digests = set(metadata.trained_on)
            samples = [sample for sample in datamodule.dataset.samples if sample.digest in digests]
            metadata.training_scale = compute_training_scale(samples, crop_size=None)

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _check_image_size(trainer, pl_module)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            _check_for_training_images(pl_module)

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _check_for_training_images(pl_module)

    def on_predict_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _check_image_size(trainer, pl_module)


def _check_for_training_images(pl_module: LightningModule) -> None:
    evaluation = as_segmentation_module(pl_module).evaluation
    if evaluation and (description := evaluation.describe_training_duplicates()):
        warnings.warn(
            f"{description} If the data module is passed as `datamodule=`, the model's split is restored.",
            TrainingDataWarning,
            stacklevel=1,
        )


def _check_image_size(trainer: Trainer, pl_module: LightningModule) -> None:
    datamodule = find_datamodule(trainer)
    metadata = as_segmentation_module(pl_module).metadata
    if datamodule and metadata.trained_steps and datamodule.image_size != metadata.image_size:
        warnings.warn(
            f"The model was trained with image_size={metadata.image_size}, "
            f"but the data module has image_size={datamodule.image_size}.",
            ImageSizeWarning,
            stacklevel=1,
        )
