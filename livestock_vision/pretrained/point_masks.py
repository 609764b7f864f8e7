"""Generate masks for point labels with SAM, for `convert`.

One point is an ambiguous prompt: it can mean a head, an animal, a herd or the ground. Every animal has a point, so a
mask that contains another point is not one animal.
"""

import logging
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from livestock_vision.datasets.dataset import MODEL_LABELLED_FIELD, AnnotatedDataset, ValidationIssue
from livestock_vision.media.images import ImageArray
from livestock_vision.pretrained.prompts import remove_small_regions
from livestock_vision.pretrained.sam import ImageEmbedding, MaskPrediction, Sam
from livestock_vision.structures.masks import Mask
from livestock_vision.structures.windows import Window, create_tile_grid, reframe_mask
from livestock_vision.utils.progress import show_progress
from livestock_vision.utils.sampling import select_evenly_spaced

logger = logging.getLogger(__name__)

Points = NDArray[np.float64]  # (N, 2) x and y

# A quarter of the cost of SAM's default size, for the encoder and for each prompt.
_SAM_IMAGE_SIZE = 512
# The square root of an animal's area, as a fraction of a crop's side. It is about 10 cells of SAM's mask.
_INSTANCE_SIZE = 0.08
# A point keeps this fraction of the crop's side from its edges, so that the crop contains the entire animal.
_CROP_MARGIN = 0.1
_CANDIDATE_OVERLAP = 0.85
_PROBE_POINT_COUNT = 7
_MAX_CROP_SIZE_RATIO = 2 / 3  # a smaller change is not worth the embeddings
_FAILED_PROBE_STEP = 4
# Of the masks within this margin of the best predicted IoU, the largest is the animal and the others are its parts.
_PREDICTED_IOU_MARGIN = 0.2
# The limit of a mask's size in cropped images, relative to that of the masks of the nearest points.
_MAX_SIZE_RATIO = 2.5
_NEIGHBOR_COUNT = 9


def generate_masks_from_points(dataset: AnnotatedDataset, model_name: str | Path) -> None:
    """Replace each point by a mask in place, and mark its image as model-labelled.

    Args:
        dataset: The dataset to modify.
        model_name: The Hugging Face Hub name or the local directory of a SAM or SAM 2 model.
    """
    samples = [sample for sample in dataset.samples if sample.is_point.any()]
    sam = Sam(model_name, image_size=_SAM_IMAGE_SIZE)
    logger.info("Generating model-labelled masks for the points of %d images with %s", len(samples), sam.name)
    for sample in show_progress(samples, "Generating masks"):
        instances = sample.instances
        indices = np.flatnonzero(sample.is_point)
        point_masks, approximate_count = predict_point_masks(
            sam, sample.read_image(), instances.boxes[indices, :2] + 0.5
        )
        masks = list(instances.masks)
        for index, mask in zip(indices, point_masks, strict=True):
            masks[index] = mask
            instances.boxes[index] = mask.box
        instances.masks = tuple(masks)
        sample.fields[MODEL_LABELLED_FIELD] = sam.name
        if approximate_count:
            message = (
                f"SAM did not separate {approximate_count} of {len(indices)} animals from their surroundings, so their "
                "masks are approximate. Review them in `livestock label`."
            )
            dataset.problems.append(ValidationIssue(sample.name, "approximate_mask", message))


def predict_point_masks(sam: Sam, image: ImageArray, points: Points) -> tuple[list[Mask], int]:
    """Return one non-empty mask per point, and the number of masks that had to be cut from a larger region."""
    prompter = _PointPrompter(sam, image, points)
    crop_size = _select_crop_size(prompter)
    selected_masks: dict[int, Mask | None] = {}
    smallest_masks: dict[int, Mask] = {}
    for window, indices in prompter.assign_windows(crop_size):
        for index in indices:
            selected_masks[index], smallest_masks[index] = prompter.predict_masks(window, index)

    sizes = np.sqrt([getattr(selected_masks[index], "area", np.nan) for index in range(len(points))])
    expected_sizes = _estimate_local_sizes(points, sizes, _INSTANCE_SIZE * crop_size)
    # Animals in perspective, or sows with piglets, differ more in a close-up than neighbors do in a distant view.
    is_outlier = (sizes > _MAX_SIZE_RATIO * expected_sizes) & (crop_size < max(image.shape))
    masks = []
    approximate_count = 0
    for index in range(len(points)):
        mask = selected_masks[index]
        if mask is None or is_outlier[index]:
            mask = _cut_mask(smallest_masks[index], points, index, expected_sizes[index])
            approximate_count += 1
        masks.append(mask)
    return masks, approximate_count


class _PointPrompter:
    """Prompts SAM with the points of one image. Only the embedding of the latest window is kept."""

    def __init__(self, sam: Sam, image: ImageArray, points: Points) -> None:
        self._sam = sam
        self._image = image
        self._points = points
        self._embeddings: dict[Window, ImageEmbedding] = {}
        self.image_window = Window.from_size((image.shape[0], image.shape[1]))

    def assign_windows(self, crop_size: int) -> Iterator[tuple[Window, list[int]]]:
        """Yield crops with the indices of their points. Each costs an embedding, so they are a greedy set cover."""
        windows = create_tile_grid(self.image_window.size, crop_size, _CANDIDATE_OVERLAP)
        margins = np.not_equal(windows, self.image_window) * round(_CROP_MARGIN * crop_size)
        interiors = np.array(windows) + margins * (1, 1, -1, -1)
        is_covered = np.array([Window(*interior).contains_points(self._points) for interior in interiors])
        counts = is_covered.sum(1)
        while counts.any():
            window_index = int(counts.argmax())
            indices = np.flatnonzero(is_covered[window_index])
            counts -= is_covered[:, indices].sum(1)
            is_covered[:, indices] = False
            yield windows[window_index], indices.tolist()

    def predict_masks(self, window: Window, index: int) -> tuple[Mask | None, Mask]:
        """Return the mask of the animal at point `index`, or None if there is none, and the smallest candidate."""
        if window not in self._embeddings:
            self._embeddings = {window: self._sam.embed_image(window.crop_array(self._image))}
        points = self._points - window[:2]
        candidates = self._sam.predict_candidate_masks(self._embeddings[window], points[index])
        other_points = points[(points != points[index]).any(1)]
        valid_candidates = [candidate for candidate in candidates if _is_single_animal(candidate.mask, other_points)]
        smallest_mask = min((candidate.mask for candidate in candidates), key=lambda mask: mask.area)
        smallest_mask = reframe_mask(smallest_mask, window, self.image_window)
        if not valid_candidates:
            return None, smallest_mask
        mask = remove_small_regions(_select_candidate(valid_candidates))
        return (reframe_mask(mask, window, self.image_window) if mask.area else None), smallest_mask


def _select_crop_size(prompter: _PointPrompter) -> int:
    """Shrink the crops until a few animals in the fullest one are large enough, or the resolution is native."""
    crop_size = max(prompter.image_window.size)
    while crop_size * _MAX_CROP_SIZE_RATIO > _SAM_IMAGE_SIZE:
        window, indices = next(prompter.assign_windows(crop_size))
        masks = [
            prompter.predict_masks(window, index)[0] for index in select_evenly_spaced(indices, _PROBE_POINT_COUNT)
        ]
        # An animal that is too small for SAM merges with its neighbors, and has no mask.
        instance_size = np.median(np.sqrt([mask.area if mask else 0 for mask in masks]))
        next_size = round(instance_size / _INSTANCE_SIZE) or crop_size // _FAILED_PROBE_STEP
        if next_size > crop_size * _MAX_CROP_SIZE_RATIO:
            break
        crop_size = max(next_size, _SAM_IMAGE_SIZE)
    return crop_size


def _is_single_animal(mask: Mask, other_points: Points) -> bool:
    """Return whether `mask` contains none of `other_points`, and does not span its image, as the ground does."""
    pixels, left, top = mask.crop()
    box = Window(left, top, left + pixels.shape[1], top + pixels.shape[0])
    if not pixels.size or box.size == (mask.height, mask.width):
        return False
    columns, rows = (other_points[box.contains_points(other_points)] - (left, top)).astype(int).T
    return not pixels[rows, columns].any()


def _select_candidate(candidates: list[MaskPrediction]) -> Mask:
    min_iou = max(candidate.predicted_iou for candidate in candidates) - _PREDICTED_IOU_MARGIN
    masks = [candidate.mask for candidate in candidates if candidate.predicted_iou >= min_iou]
    return max(masks, key=lambda mask: mask.area)


def _estimate_local_sizes(points: Points, sizes: NDArray[np.float64], default_size: float) -> NDArray[np.float64]:
    """Return the median of the (N,) `sizes` of each point's nearest neighbors, ignoring NaN."""
    is_known = ~np.isnan(sizes)
    if not is_known.any():
        return np.full(len(points), default_size)
    ranks = list(range(1, min(_NEIGHBOR_COUNT, is_known.sum()) + 1))
    _, neighbor_indices = KDTree(points[is_known]).query(points, k=ranks)
    return np.median(sizes[is_known][neighbor_indices], axis=1)


def _cut_mask(mask: Mask, points: Points, index: int, expected_size: float) -> Mask:
    """Return the part of `mask` that is near point `index` and nearer to it than to any other, with a small disk."""
    image_window = Window.from_size((mask.height, mask.width))
    radius = max(round(expected_size), 2)
    x, y = points[index]
    window = Window.from_center(x, y, 2 * radius + 1, image_window.size)
    centers = (
        np.stack(np.meshgrid(np.arange(window.left, window.right), np.arange(window.top, window.bottom)), -1) + 0.5
    )
    distances = np.linalg.norm(centers - points[index], axis=-1)
    nearest_distances, _ = KDTree(points).query(centers)
    is_nearest = distances <= nearest_distances + 1e-6
    pixels = (reframe_mask(mask, image_window, window).dense() & (distances <= radius)) | (distances <= radius / 4)
    _, labels = cv2.connectedComponents((pixels & is_nearest).view(np.uint8))
    return Mask.from_crop(labels == labels.flat[distances.argmin()], window.left, window.top, *image_window.size)
