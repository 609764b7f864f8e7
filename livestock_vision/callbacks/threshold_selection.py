"""Selecting score thresholds on the validation data."""

from functools import partial

from lightning.pytorch import Callback, LightningModule, Trainer

from livestock_vision.callbacks.base import (
    as_segmentation_module,
    find_datamodule,
    is_metadata_update,
    should_update_metadata,
)
from livestock_vision.checkpoints.metadata import CheckpointMetadata
from livestock_vision.datasets.dataset import compute_fingerprint
from livestock_vision.datasets.split_records import match_recorded_splits
from livestock_vision.evaluation.count_intervals import calibrate_count_intervals
from livestock_vision.evaluation.scores import Scores
from livestock_vision.evaluation.thresholds import create_threshold_prior, select_thresholds


class ThresholdSelection(Callback):
    """Select the thresholds in each validation of `fit`, and store them in the model's metadata.

    The mask AP and the calibration of count intervals are stored with them. The thresholds are shrunk toward
    `metadata.threshold_prior`. If `fit` continues a validated model on other validation images, the model's thresholds
    become that prior.
    """

    def __init__(self) -> None:
        self._source: CheckpointMetadata | None = None  # set until the first validation identifies the images
        self._is_resuming = False

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Any checkpoint is loaded by now, and DataModuleBinding has not yet replaced its split.
        metadata = as_segmentation_module(pl_module).metadata
        datamodule = find_datamodule(trainer)
        self._source = None
        self._is_resuming = trainer.ckpt_path is not None
        if metadata.validation_ap is None:
            return
        if datamodule is None or not metadata.split:
            self._source = metadata.model_copy()
            return
        recorded_splits = match_recorded_splits(datamodule.dataset, metadata.split)
        samples = datamodule.dataset.get_samples("val")
        if 2 * sum(recorded_splits.get(sample) == "val" for sample in samples) <= len(samples):
            metadata.threshold_prior = create_threshold_prior(metadata, metadata.classes)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if is_metadata_update(trainer):
            self.on_fit_start(trainer, pl_module)

    def on_validation_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if should_update_metadata(trainer):
            model = as_segmentation_module(pl_module)
            model.metrics.threshold = None
            model.metrics.count_threshold = None
            model.metrics.threshold_selector = partial(self._select_thresholds, model.metadata)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        model = as_segmentation_module(pl_module)
        model.metrics.threshold_selector = None
        if should_update_metadata(trainer) and model.evaluation:
            summary = model.evaluation.summary
            metadata = model.metadata
            prior_image_count = metadata.threshold_prior.image_count if metadata.threshold_prior else 0
            metadata.threshold = summary["threshold"]
            metadata.count_threshold = summary["count_threshold"]
            metadata.count_calibration = calibrate_count_intervals(model.evaluation.scores, metadata.count_threshold)
            metadata.threshold_image_count = float(summary["images"] + prior_image_count)
            metadata.validation_fingerprint = _compute_target_fingerprint(model.evaluation.scores)
            metadata.validation_ap = summary["mask_ap"]

    def _select_thresholds(self, metadata: CheckpointMetadata, scores: Scores) -> tuple[float, float]:
        source, self._source = self._source, None
        if source is not None:
            if source.validation_fingerprint is None:  # a checkpoint of an earlier release
                is_same_data = self._is_resuming
            else:
                is_same_data = source.validation_fingerprint == _compute_target_fingerprint(scores)
            if not is_same_data:
                metadata.threshold_prior = create_threshold_prior(source, metadata.classes)
        return select_thresholds(scores, metadata.threshold_prior)


def _compute_target_fingerprint(scores: Scores) -> str:
    """Hash the ground-truth pixel counts of each image, which identify it even if it comes from a plain DataLoader."""
    return compute_fingerprint(str(record.target_pixel_counts.tolist()) for record in scores.records)
