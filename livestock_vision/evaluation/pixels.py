"""The pixel confusion matrix for mIoU, mPA and PA, computed on run-length encodings for all thresholds at once."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from livestock_vision.structures.instances import Instances
from livestock_vision.structures.masks import Mask

PIXEL_CHANGE_COLUMN_COUNT = 5


def compute_pixel_changes(predictions: Instances, targets: Instances) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Compute how the predicted class map changes as each detection is added to an empty map.

    Where masks overlap, a pixel belongs to the smallest mask, so that a head does not occlude its eye.

    Args:
        predictions: Detections in descending score order.
        targets: Ground truth for the same image.

    Returns:
        The ground-truth pixel count of each class that has a target, in class order and with background last, and a
        (C, 5) array whose columns are detection index, ground-truth class, previous predicted class, new predicted
        class and pixel count.
    """
    # The maps hold indices into the classes of this image, because counting class pairs takes quadratic memory.
    labels = np.unique(np.concatenate([targets.classes, predictions.classes, [len(targets.names)]])).astype(np.int64)
    target_labels = np.searchsorted(labels, targets.classes)
    label_count = len(labels)
    background_index = label_count - 1
    height, width = targets.size
    segment_lengths, mask_bounds = _split_into_segments([*targets.masks, *predictions.masks], height * width)
    segment_count = len(segment_lengths)

    target_map = np.full(segment_count, background_index)
    min_areas = np.full(segment_count, np.inf)
    for bounds, class_index in zip(mask_bounds[: len(targets)], target_labels, strict=True):
        target_map[_assign_segments(bounds, segment_lengths, min_areas)] = class_index

    predicted_map = np.full(segment_count, background_index)
    min_areas = np.full(segment_count, np.inf)
    changes = []
    for detection_index, class_index in enumerate(np.searchsorted(labels, predictions.classes).tolist()):
        segments = _assign_segments(mask_bounds[len(targets) + detection_index], segment_lengths, min_areas)
        segments = segments[predicted_map[segments] != class_index]
        class_pairs = target_map[segments] * label_count + predicted_map[segments]
        pixel_counts = np.bincount(class_pairs, segment_lengths[segments])
        for class_pair in np.flatnonzero(pixel_counts):
            target_class, previous_class = divmod(class_pair, label_count)
            changes.append((detection_index, target_class, previous_class, class_index, pixel_counts[class_pair]))
        predicted_map[segments] = class_index

    target_pixel_counts = np.bincount(target_map, segment_lengths, label_count).astype(np.int64)
    pixel_changes = np.array(changes, np.int64).reshape(-1, PIXEL_CHANGE_COLUMN_COUNT)
    pixel_changes[:, 1:4] = labels[pixel_changes[:, 1:4]]
    return target_pixel_counts[np.union1d(target_labels, [background_index])], pixel_changes


def _split_into_segments(masks: Sequence[Mask], pixel_count: int) -> tuple[NDArray[np.int64], list[NDArray[np.int64]]]:
    """Split the flattened image at every run boundary, so that each mask is constant within a segment.

    Returns:
        The length of each segment, and for each mask the alternating start and stop segment indices of its runs.
    """
    runs = [mask.to_spans() for mask in masks]
    offsets = np.concatenate([*(mask_runs.ravel() for mask_runs in runs), [0, pixel_count]])
    boundaries, boundary_indices = np.unique(offsets, return_inverse=True)
    mask_bounds = np.split(boundary_indices, np.cumsum([mask_runs.size for mask_runs in runs], dtype=int))
    return np.diff(boundaries), mask_bounds


def _assign_segments(
    bounds: NDArray[np.int64], segment_lengths: NDArray[np.int64], min_areas: NDArray[np.float64]
) -> NDArray[np.int64]:
    """Return the segments in which a mask is the smallest so far, and write its area to `min_areas` there."""
    starts, stops = bounds[::2], bounds[1::2]
    segment_counts = stops - starts
    segments = np.arange(segment_counts.sum()) + np.repeat(stops - segment_counts.cumsum(), segment_counts)
    area = segment_lengths[segments].sum()
    segments = segments[min_areas[segments] > area]
    min_areas[segments] = area
    return segments
