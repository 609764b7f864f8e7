"""Computing the statistics of the view checks."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import batched, starmap
from typing import Any

import cv2
import numpy as np
from lightning.pytorch import Callback, LightningModule, Trainer

from livestock_vision.callbacks.base import (
    as_segmentation_module,
    find_datamodule,
    is_metadata_update,
    should_update_metadata,
)
from livestock_vision.checkpoints.metadata import CheckpointMetadata
from livestock_vision.checkpoints.view_statistics import NoveltyStatistics, ViewStatistics
from livestock_vision.datamodules.base import LivestockDataModule
from livestock_vision.datamodules.batches import TrainTargets
from livestock_vision.datasets.dataset import Sample
from livestock_vision.inference.backends.base import InferenceBackend
from livestock_vision.inference.backends.pytorch import TorchBackend
from livestock_vision.inference.novelty import DINOV2_FAMILIAR_DISTANCE, MIN_IMAGE_COUNT, fit_novelty_statistics
from livestock_vision.inference.predictor import Predictor
from livestock_vision.inference.view_checks import crop_typical_tile
from livestock_vision.inference.view_limits import compute_measure_ranges
from livestock_vision.media.images import read_image, to_rgb
from livestock_vision.media.resize import ResizedImage
from livestock_vision.media.view_measures import ViewMeasures, measure_view
from livestock_vision.utils.progress import map_in_threads
from livestock_vision.utils.sampling import select_evenly_spaced

MAX_MEASURED_IMAGES = 256
MAX_EMBEDDED_IMAGES = 64  # Each costs one forward pass per validation.


class ViewStatisticsUpdate(Callback):
    """Store in the model's metadata the statistics that the view checks compare an image with.

    The ranges of the image measures are computed once. The statistics of `unfamiliar` depend on the weights, so they
    are computed in each validation and after `fit`, and removed by the next training step.

    The images are a sample of the train and validation splits. With plain DataLoaders, they are those of the first
    batches. Under DDP each rank computes the statistics on its own.
    """

    def __init__(self) -> None:
        self._predictor: Predictor | None = None
        self._is_stale = False
        # Only for plain DataLoaders. The images are keyed by whether they are training images.
        self._measures: list[ViewMeasures] = []
        self._images: dict[bool, list[ResizedImage]] = {True: [], False: []}
        self._is_first_validation = True
        self._first_epoch = 0

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._first_epoch = trainer.current_epoch
        self._is_stale = True
        self._update_ranges(trainer, as_segmentation_module(pl_module).metadata)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        self._is_stale = True
        if statistics := as_segmentation_module(pl_module).metadata.view_statistics:
            statistics.novelty = None

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        # A batch with `TrainTargets` has mosaics and padding.
        if trainer.current_epoch == self._first_epoch and not isinstance(batch[-1], TrainTargets):
            self._collect_images(trainer, pl_module, batch[0], is_training=True)

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if should_update_metadata(trainer):
            model = as_segmentation_module(pl_module)
            self._predictor = model.predictor  # It has a copy of the averaged weights.
            if self._is_first_validation:
                self._collect_images(trainer, pl_module, batch[0], is_training=False)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        predictor, self._predictor = self._predictor, None
        if predictor is None:
            return
        self._is_first_validation = False
        if is_metadata_update(trainer):
            self._update_ranges(trainer, predictor.metadata)
        self._update_novelty(trainer, predictor.metadata, lambda: predictor.backend)

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        model = as_segmentation_module(pl_module)
        if self._is_stale:
            self._update_novelty(trainer, model.metadata, partial(TorchBackend, model.network, "fp32"))
        self._measures = []
        self._images = {True: [], False: []}
        self._is_first_validation = True

    def _update_ranges(self, trainer: Trainer, metadata: CheckpointMetadata) -> None:
        if datamodule := find_datamodule(trainer):
            train_samples, validation_samples = _get_samples(datamodule)
            samples = select_evenly_spaced(train_samples + validation_samples, MAX_MEASURED_IMAGES)
            measures = map_in_threads(partial(_measure_sample, metadata.image_size), samples, "Measuring images")
            _store_ranges(metadata, list(filter(None, measures)))

    def _collect_images(self, trainer: Trainer, pl_module: LightningModule, images: Any, is_training: bool) -> None:
        kept_images = self._images[is_training]
        is_complete = len(self._measures) >= MAX_MEASURED_IMAGES and len(kept_images) >= MAX_EMBEDDED_IMAGES
        if find_datamodule(trainer) or is_complete:
            return
        model = as_segmentation_module(pl_module)
        resized_images = model.resize_images(images)
        kept_images += resized_images[: MAX_EMBEDDED_IMAGES - len(kept_images)]
        self._measures += filter(None, (measure_view(image.pixels) for image in resized_images))
        _store_ranges(model.metadata, self._measures)

    def _update_novelty(
        self, trainer: Trainer, metadata: CheckpointMetadata, get_backend: Callable[[], InferenceBackend]
    ) -> None:
        self._is_stale = False
        images: Iterable[ResizedImage]
        if datamodule := find_datamodule(trainer):
            splits = ([sample for sample in split if len(sample.instances)] for split in _get_samples(datamodule))
            samples = _select_embedded_items(*splits)
            image_count, images = len(samples), (_load_sample(sample, metadata) for sample in samples)
        else:
            images = _select_embedded_items(self._images[True], self._images[False])
            image_count = len(images)
        if metadata.view_statistics and image_count >= MIN_IMAGE_COUNT:
            metadata.view_statistics.novelty = _compute_novelty_statistics(Predictor(get_backend(), metadata), images)


def _get_samples(datamodule: LivestockDataModule) -> tuple[list[Sample], list[Sample]]:
    """Return the training and the validation samples. A dataset for `validate` may have no train split."""
    has_train_split = bool(datamodule.dataset.get_samples("train")) and datamodule.get_evaluation_split("val") != "all"
    return datamodule.get_training_samples() if has_train_split else [], datamodule.get_evaluation_samples("val")


def _select_embedded_items[T](train_items: list[T], validation_items: list[T]) -> list[T]:
    """Take half from each split, or more from one if the other is small."""
    validation_count = max(MAX_EMBEDDED_IMAGES // 2, MAX_EMBEDDED_IMAGES - len(train_items))
    selected = select_evenly_spaced(validation_items, validation_count)
    return selected + select_evenly_spaced(train_items, MAX_EMBEDDED_IMAGES - len(selected))


def _measure_sample(image_size: int, sample: Sample) -> ViewMeasures | None:
    return measure_view(sample.read_resized_image(image_size).pixels)


def _store_ranges(metadata: CheckpointMetadata, measures: list[ViewMeasures]) -> None:
    metadata.view_statistics = ViewStatistics(ranges=compute_measure_ranges(measures) if measures else {})


def _load_sample(sample: Sample, metadata: CheckpointMetadata) -> ResizedImage:
    if metadata.training_scale and metadata.training_scale.tile_size:
        return crop_typical_tile(read_image(sample.get_image_source()), sample.instances, metadata)
    return sample.read_resized_image(metadata.image_size)


def _vary_view(index: int, image: ResizedImage) -> ResizedImage:
    """Make some images gray and rotate others, so that an infrared or overhead camera is not unfamiliar."""
    pixels = image.pixels
    if index % 2:
        pixels = to_rgb(cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY))
    elif index % 4:
        pixels = np.ascontiguousarray(np.rot90(pixels, 1 + index % 3))
    # The masks are discarded, so they are rasterized at the input size.
    return ResizedImage(pixels, (pixels.shape[0], pixels.shape[1]))


def _compute_novelty_statistics(predictor: Predictor, images: Iterable[ResizedImage]) -> NoveltyStatistics | None:
    metadata = predictor.metadata
    embeddings = []
    for batch in batched(starmap(_vary_view, enumerate(images)), predictor.backend.preferred_batch_size):
        embeddings += [result[1] for result in predictor.predict_with_embeddings(batch, metadata.count_threshold)]
    is_frozen_dinov2 = "backbone_config" in metadata.network_options and metadata.network_options.get("freeze_backbone")
    return fit_novelty_statistics(embeddings, DINOV2_FAMILIAR_DISTANCE if is_frozen_dinov2 else 0.0)
