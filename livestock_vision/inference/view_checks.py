"""The checks that decide whether a model can count an image."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from livestock_vision.checkpoints.metadata import CheckpointMetadata
from livestock_vision.checkpoints.training_scale import TrainingScale
from livestock_vision.checkpoints.view_statistics import ViewStatistics
from livestock_vision.inference.frames import FrameStatus
from livestock_vision.inference.novelty import DetectionEmbeddings, NoveltyScorer
from livestock_vision.inference.tiling import TileOption, apply_tiling
from livestock_vision.inference.view_limits import classify_view, compute_view_limits
from livestock_vision.media.frame_quality import BlankFrame, classify_blank_frame
from livestock_vision.media.images import ImageArray
from livestock_vision.media.resize import MIN_IMAGE_SIZE, ResizedImage, resize_longest_side
from livestock_vision.media.view_measures import measure_view
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.windows import Window

if TYPE_CHECKING:
    from livestock_vision.inference.predictor import Predictor


class ViewInput(NamedTuple):
    """An image or frame to predict and check. See `apply_tiling` for `read_original` and `tile`."""

    image: ResizedImage
    read_original: Callable[[], ImageArray]
    tile: TileOption | None = None
    is_still: bool = True


class CheckedPredictions(NamedTuple):
    """An image's instances, which are reliable only if `status` is `ok`."""

    instances: Instances
    status: FrameStatus


class ViewChecker:
    """Compares images with the statistics of a model's training data, or with conservative limits if it has none."""

    def __init__(self, statistics: ViewStatistics | None) -> None:
        self.has_statistics = statistics is not None
        self._limits = compute_view_limits(statistics)
        self._scorer = NoveltyScorer(statistics.novelty) if statistics and statistics.novelty else None

    @property
    def uses_embeddings(self) -> bool:
        return self._scorer is not None

    def check_view(self, image: ImageArray, embeddings: DetectionEmbeddings | None) -> FrameStatus:
        """Return the status of an image at the network's input size, given the embeddings of its detections."""
        measures = measure_view(image)
        status = classify_view(measures, self._limits) if measures else FrameStatus.OK
        if status is FrameStatus.OK and self._scorer and embeddings and self._scorer.is_unfamiliar(embeddings):
            return FrameStatus.UNFAMILIAR
        return status


def predict_and_check(predictor: "Predictor", views: Sequence[ViewInput], threshold: float) -> list[CheckedPredictions]:
    """Return each view's instances, from tiles if it needs them, and its status."""
    checker = predictor.view_checker if predictor.view_checks else None
    images = [view.image for view in views]
    batch: Sequence[tuple[Instances, DetectionEmbeddings | None]]
    if checker and checker.uses_embeddings:
        batch = predictor.predict_with_embeddings(images, threshold)
    else:
        batch = [(instances, None) for instances in predictor.predict_batch(images, threshold)]

    results = []
    for view, (untiled_instances, embeddings) in zip(views, batch, strict=True):
        read_original = cache(view.read_original)
        instances = apply_tiling(predictor, untiled_instances, read_original, threshold, view.tile)
        if embeddings and instances is not untiled_instances:
            embeddings = _embed_typical_tile(predictor, read_original(), instances)

        blank_type = classify_blank_frame(view.image.pixels, len(instances) > 0)
        status = FrameStatus(blank_type) if blank_type else FrameStatus.OK
        # A blank still image is counted, as it may show an empty floor, unless a check rejects it.
        if checker and (
            blank_type is None or (blank_type is BlankFrame.BLANK and view.is_still and checker.has_statistics)
        ):
            view_status = checker.check_view(view.image.pixels, embeddings)
            status = status if view_status is FrameStatus.OK else view_status
        results.append(CheckedPredictions(instances, status))
    return results


def _embed_typical_tile(predictor: "Predictor", image: ImageArray, instances: Instances) -> DetectionEmbeddings | None:
    """The animals of a tiled image are too small for the embeddings of the entire image to describe them."""
    count_threshold = predictor.metadata.count_threshold
    counted_instances = instances[instances.scores >= count_threshold]
    if not len(counted_instances):
        return None
    tile = crop_typical_tile(image, counted_instances, predictor.metadata)
    [(_, embeddings)] = predictor.predict_with_embeddings([tile], count_threshold)
    return embeddings


def crop_typical_tile(image: ImageArray, instances: Instances, metadata: CheckpointMetadata) -> ResizedImage:
    """Return a tile around the median of one or more `instances`, in which that has the size of a training animal."""
    areas = [mask.area for mask in instances.masks]
    index = int(np.argsort(areas)[len(areas) // 2])
    instance_size = (metadata.training_scale or TrainingScale()).instance_size
    side = max(round(areas[index] ** 0.5 / instance_size), MIN_IMAGE_SIZE)
    x, y = instances.boxes[index].reshape(2, 2).mean(0)
    window = Window.from_center(x, y, side, instances.size)
    return resize_longest_side(window.crop_array(image), metadata.image_size)
