"""Detect instances that are annotated twice in one image."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from livestock_vision.structures.boxes import compute_box_iou
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.masks import Mask, compute_mask_iou

_MIN_SAME_CLASS_IOU = 0.85
# A part such as a torso can cover most of the animal that contains it.
_MIN_DIFFERENT_CLASS_IOU = 0.95
_MIN_NESTED_BOX_FRACTION = 0.5
_SAMPLE_COUNT = 32
# Multiples of the golden ratio are evenly spread, but do not fall in one row of a rectangle as a regular grid can.
_SAMPLE_FRACTIONS = np.arange(1, _SAMPLE_COUNT + 1) * (1 + 5**0.5) / 2 % 1


def find_duplicate_instances(instances: Instances) -> dict[int, int]:
    """Return, by the index of each duplicate, the index of the earlier instance that it repeats.

    A duplicate has a near-identical mask or, if it has no mask, the same class and box.
    """
    if len(instances) < 2:
        return {}
    areas = instances.areas
    original_indices = {}
    first_indices_by_box: dict[tuple[float, ...], int] = {}
    for index in np.flatnonzero(areas == 0).tolist():
        first_index = first_indices_by_box.setdefault((instances.classes[index], *instances.boxes[index]), index)
        if first_index != index:
            original_indices[index] = first_index

    # Decoding is skipped for the many masks whose box neither lies mostly in another nor contains one.
    is_nested = compute_box_iou(instances.boxes, instances.boxes, is_crowd=True) >= _MIN_NESTED_BOX_FRACTION
    np.fill_diagonal(is_nested, False)
    mask_indices = np.flatnonzero((areas > 0) & (is_nested | is_nested.T).any(axis=1))
    masks = [instances.masks[index] for index in mask_indices]
    for index, original_index in _find_duplicate_masks(masks, instances.classes[mask_indices], areas[mask_indices]):
        original_indices[int(mask_indices[index])] = int(mask_indices[original_index])
    return original_indices


def _find_duplicate_masks(
    masks: list[Mask], classes: NDArray[np.int64], areas: NDArray[np.int64]
) -> Iterator[tuple[int, int]]:
    """Yield the index of each duplicate and that of its original.

    The IoU of all pairs can take a minute for 1,000 masks whose boxes overlap. A mask is therefore compared only with
    those that have a similar area and at least half of their sampled pixels inside it.
    """
    spans_by_mask = [mask.to_spans() for mask in masks]
    pixels = np.ravel([_sample_pixels(spans) for spans in spans_by_mask])
    order = pixels.argsort()
    sorted_pixels, owners = pixels[order], order // _SAMPLE_COUNT

    is_unvisited = np.ones(len(masks), bool)
    for index, spans in enumerate(spans_by_mask):
        if not is_unvisited[index]:
            continue
        is_unvisited[index] = False
        edges = spans.ravel()
        window = slice(*sorted_pixels.searchsorted(edges[[0, -1]]))
        is_contained = edges.searchsorted(sorted_pixels[window], side="right") % 2 == 1
        contained_counts = np.bincount(owners[window][is_contained], minlength=len(masks))
        min_ious = np.where(classes == classes[index], _MIN_SAME_CLASS_IOU, _MIN_DIFFERENT_CLASS_IOU)
        has_similar_area = np.minimum(areas, areas[index]) >= min_ious * np.maximum(areas, areas[index])
        candidates = np.flatnonzero(is_unvisited & has_similar_area & (2 * contained_counts >= _SAMPLE_COUNT))
        [ious] = compute_mask_iou([masks[index]], [masks[other] for other in candidates], [False] * len(candidates))
        for duplicate_index in candidates[ious >= min_ious[candidates]].tolist():
            is_unvisited[duplicate_index] = False
            yield duplicate_index, index


def _sample_pixels(spans: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return the column-major indices of pixels at fixed fractions of a mask's area."""
    cumulative_areas = np.diff(spans).ravel().cumsum()
    ranks = (_SAMPLE_FRACTIONS * cumulative_areas[-1]).astype(np.int64)
    span_indices = cumulative_areas.searchsorted(ranks, side="right")
    return np.asarray(spans[span_indices, 1] - (cumulative_areas[span_indices] - ranks))
