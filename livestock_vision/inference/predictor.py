"""The predictor that `lv.load` returns. Validation, `test` and `predict` all run through it."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from itertools import batched
from pathlib import Path
from typing import Self

import numpy as np

from livestock_vision.checkpoints.lookup import find_checkpoint, get_export_location, is_export
from livestock_vision.checkpoints.metadata import CheckpointMetadata
from livestock_vision.errors import InputError
from livestock_vision.inference import one_stage, two_stage
from livestock_vision.inference.backends.base import InferenceBackend
from livestock_vision.inference.exports import load_export
from livestock_vision.inference.novelty import MAX_DETECTIONS_PER_IMAGE, DetectionEmbeddings, pool_embeddings
from livestock_vision.inference.postprocessing import Candidates, postprocess_candidates
from livestock_vision.inference.tiling import AUTO, TileOption, apply_tiling, parse_tile_option
from livestock_vision.inference.view_checks import CheckedPredictions, ViewChecker, ViewInput, predict_and_check
from livestock_vision.limits import MAX_INSTANCES
from livestock_vision.media.images import ImageArray, read_image, to_rgb
from livestock_vision.media.resize import STRIDE, ResizedImage, resize_image
from livestock_vision.networks.stages import COARSE_MASK_SIZE
from livestock_vision.registry import ARCHITECTURES, ArchitectureKind
from livestock_vision.structures.instances import Instances

TOO_MANY_INSTANCES_MESSAGE = f"The image exceeds the limit of {MAX_INSTANCES} instances. Split it into smaller images."

_CANDIDATE_DETECTORS = {
    ArchitectureKind.ONE_STAGE: one_stage.detect_candidates,
    ArchitectureKind.TWO_STAGE: two_stage.detect_candidates,
}


class Predictor:
    """A trained model on an inference backend. Call it with an image to get its `Instances`.

    Attributes:
        names: The class names, in label order.
        threshold: The default score threshold for predictions.
        count_threshold: The default score threshold for counting.
        tile: "auto", "off", or the side of a tile in the pixels of the original image.
        view_checks: Whether `predict_with_status`, `predict` and `count` check that an image can be counted.
        fine_masks: Whether a Mask R-CNN upsamples its masks. The same instances are detected without.
    """

    def __init__(
        self, backend: InferenceBackend, metadata: CheckpointMetadata, tile: TileOption = AUTO, view_checks: bool = True
    ) -> None:
        self.backend = backend
        self.metadata = metadata
        self.names = tuple(metadata.classes)
        self.threshold = metadata.threshold
        self.count_threshold = metadata.count_threshold
        self.tile = parse_tile_option(tile)
        self.view_checks = view_checks
        self.fine_masks = True

    @cached_property
    def view_checker(self) -> ViewChecker:
        return ViewChecker(self.metadata.view_statistics)

    @property
    def omits_fine_masks(self) -> bool:
        """Whether the masks are coarser than those that the model can predict."""
        mask_size = self.metadata.network_options.get("mask_size", COARSE_MASK_SIZE)
        return not self.fine_masks and mask_size > COARSE_MASK_SIZE

    def __repr__(self) -> str:
        return f"Predictor({self.metadata.describe_model()}, {self.backend.precision}, {self.names})"

    def __call__(self, image: str | Path | ImageArray, threshold: float | None = None) -> Instances:
        """Predict the instances in one image.

        Args:
            image: A path, or an (H, W, 3) uint8 RGB array.
            threshold: The minimum score. Defaults to `self.threshold`.
        """
        threshold = self.resolve_threshold(threshold)
        [predictions] = self.predict_batch([self.preprocess_image(image)], threshold)
        predictions = apply_tiling(self, predictions, partial(read_original_image, image), threshold)
        _validate_instance_count(predictions)
        return predictions

    def predict_with_status(self, image: str | Path | ImageArray, threshold: float | None = None) -> CheckedPredictions:
        """Return the instances in one image, as a call does, and the image's status."""
        view = ViewInput(self.preprocess_image(image), partial(read_original_image, image))
        [result] = predict_and_check(self, [view], self.resolve_threshold(threshold))
        _validate_instance_count(result.instances)
        return result

    def with_backend(self, backend: InferenceBackend) -> Self:
        """Return a predictor with this one's options that runs on `backend`, which holds the same model."""
        predictor = copy.copy(self)
        predictor.backend = backend
        return predictor

    def with_view_checks(self, view_checks: bool) -> Self:
        """Return a predictor that shares this one's model, and has the view checks enabled or disabled."""
        predictor = copy.copy(self)
        predictor.view_checks = view_checks
        return predictor

    def with_fine_masks(self, fine_masks: bool) -> Self:
        """Return a predictor that shares this one's model, and has mask upsampling enabled or disabled."""
        predictor = copy.copy(self)
        predictor.fine_masks = fine_masks
        return predictor

    def with_tile(self, tile: TileOption) -> Self:
        """Return a predictor that shares this one's model, and has another `tile` option."""
        predictor = copy.copy(self)
        predictor.tile = parse_tile_option(tile)
        return predictor

    def resolve_threshold(self, threshold: float | None) -> float:
        """Return `threshold` after checking its range, or `self.threshold` if it is None."""
        if threshold is None:
            return self.threshold
        if not 0 <= threshold <= 1:
            raise InputError(f"threshold must be a score from 0 to 1; got {threshold}.")
        return threshold

    def preprocess_image(self, image: str | Path | ImageArray) -> ResizedImage:
        """Read an image file or take an array, and resize it to the model's image size."""
        source = Path(image) if isinstance(image, str | Path) else to_rgb(np.asarray(image))
        [resized_image] = self.resize_on_device([source])
        return resized_image or resize_image(source, self.metadata.image_size)

    def resize_on_device(self, sources: Sequence[Path | ImageArray]) -> Sequence[ResizedImage | None]:
        """Return each file or RGB array at the model's image size, or None where the backend leaves it to the host."""
        resizer = self.backend.image_resizer
        return resizer(sources, self.metadata.image_size) if resizer else [None] * len(sources)

    def detect_candidates(self, images: ImageArray, min_score: float) -> list[Candidates]:
        """Return each image's candidates before mask NMS. `images` is (B, H, W, 3), padded to the stride."""
        detector = _CANDIDATE_DETECTORS[ARCHITECTURES[self.metadata.network].kind]
        return detector(self.backend, self.metadata, images, min_score)

    def predict_batch(self, resized_images: Sequence[ResizedImage], threshold: float) -> list[Instances]:
        """Return each image's instances with a score of at least `threshold`, in the original image's pixels.

        Each image gets one pass, with no tiling. One that exceeds `MAX_INSTANCES` gets one instance more than that.
        """
        predictions = {index: instances for index, instances, _ in self._run_batches(resized_images, threshold)}
        return [predictions[index] for index in range(len(resized_images))]

    def predict_with_embeddings(
        self, resized_images: Sequence[ResizedImage], threshold: float
    ) -> list[tuple[Instances, DetectionEmbeddings]]:
        """Return the results of `predict_batch`, each with the embeddings of the detections that the model counts.

        Those do not depend on `threshold`, so that an image's status does not either.
        """
        count_threshold = self.metadata.count_threshold
        results = {}
        for index, instances, candidates in self._run_batches(resized_images, min(threshold, count_threshold)):
            image = resized_images[index]
            boxes = instances.boxes[instances.scores >= count_threshold][:MAX_DETECTIONS_PER_IMAGE]
            embedding_maps = [self.backend.to_numpy(embedding_map) for embedding_map in candidates.embedding_maps]
            padded_height = STRIDE * math.ceil(len(image.pixels) / STRIDE)
            embeddings = pool_embeddings(embedding_maps, padded_height, boxes * np.tile(image.scale, 2))
            if threshold > count_threshold:
                instances = instances[instances.scores >= threshold]
            results[index] = instances, embeddings
        return [results[index] for index in range(len(resized_images))]

    def _run_batches(
        self, resized_images: Sequence[ResizedImage], threshold: float
    ) -> Iterator[tuple[int, Instances, Candidates]]:
        """Yield each image's index, instances and candidates, in any order."""
        postprocess = self.backend.postprocessor or postprocess_candidates
        padded_images = [image.pad_to_stride() for image in resized_images]
        for indices in _group_by_shape(padded_images, self.backend.max_batch_size):
            batch = np.stack([padded_images[index] for index in indices])
            for index, candidates in zip(indices, self.detect_candidates(batch, threshold), strict=True):
                image = resized_images[index]
                if not self.fine_masks:
                    candidates = candidates.omit_fine_masks()
                instances = postprocess(candidates, image.scale, image.original_size, self.names)
                yield index, instances, candidates


def _validate_instance_count(predictions: Instances) -> None:
    if len(predictions) > MAX_INSTANCES:
        raise InputError(TOO_MANY_INSTANCES_MESSAGE)


def read_original_image(image: str | Path | ImageArray) -> ImageArray:
    return read_image(image) if isinstance(image, str | Path) else to_rgb(np.asarray(image))


def _group_by_shape(images: Sequence[ImageArray], max_batch_size: int) -> Iterator[tuple[int, ...]]:
    """Yield batches of indices of equally shaped images, so that no result depends on the rest of its batch."""
    indices_by_shape = defaultdict(list)
    for index, image in enumerate(images):
        indices_by_shape[image.shape].append(index)
    for indices in indices_by_shape.values():
        yield from batched(indices, max_batch_size)


def load(
    path: str | Path, device: str | None = None, precision: str | None = None, tile: TileOption = AUTO
) -> Predictor:
    """Load a trained model for inference.

    Args:
        path: A run directory (its best checkpoint is loaded), a checkpoint file or an export directory.
        device: A device such as "cpu" or "cuda:1". Defaults to a GPU if there is one, and for an export to the CPU.
        precision: "fp32", "bf16" or "fp16". Defaults to the fastest that the device supports natively, and for an
            export to the fastest that passed its parity check.
        tile: "auto" tiles an image whose animals are too small for one pass, "off" never tiles, and a number is the
            side of a tile in the pixels of the image.
    """
    model_path = find_checkpoint(path)
    if is_export(model_path):
        return Predictor(*load_export(get_export_location(model_path), device, precision), tile)

    # Imported lazily, so that loading an export does not import torch.
    from livestock_vision.inference.backends.pytorch import load_torch_backend

    return Predictor(*load_torch_backend(model_path, device, precision), tile)
