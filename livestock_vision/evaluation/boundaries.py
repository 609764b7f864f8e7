"""Boundary IoU (Cheng et al., 2021): IoU in a band along each contour, where errors have little effect on mIoU."""

import math
from collections import defaultdict
from collections.abc import Iterable

import cv2
import numpy as np
from numpy.typing import NDArray

from livestock_vision.structures.instances import Instances
from livestock_vision.structures.masks import Mask

BAND_WIDTH_FRACTION = 0.02  # of the image diagonal


def compute_boundary_iou(pairs: Iterable[tuple[Instances, Instances]]) -> float | None:
    """Compute Boundary IoU, pooled over images and averaged over the classes that have ground truth.

    Args:
        pairs: The predictions and the targets of each image.

    Returns:
        The mean IoU, or None if there is no ground truth.
    """
    class_areas: dict[int, NDArray[np.int64]] = defaultdict(lambda: np.zeros(3, np.int64))
    for predictions, targets in pairs:
        for class_index in {*predictions.classes.tolist(), *targets.classes.tolist()}:
            predicted_band = _extract_boundary_band(predictions[predictions.classes == class_index])
            target_band = _extract_boundary_band(targets[targets.classes == class_index])
            union = Mask.union([predicted_band, target_band]).area
            intersection = predicted_band.area + target_band.area - union
            class_areas[class_index] += (intersection, union, target_band.area)
    ious = [intersection / union for intersection, union, target_area in class_areas.values() if target_area]
    return float(np.mean(ious)) if ious else None


def _extract_boundary_band(instances: Instances) -> Mask:
    """Return the union of each mask minus its erosion."""
    band_width = max(round(BAND_WIDTH_FRACTION * math.hypot(*instances.size)), 1)
    kernel = np.ones((2 * band_width + 1, 2 * band_width + 1), np.uint8)
    bands = [Mask.empty(*instances.size)]
    for mask in instances.masks:
        if mask.area:
            crop, left, top = mask.crop()
            interior = cv2.erode(crop.view(np.uint8), kernel, borderValue=0)
            bands.append(Mask.from_crop(crop & (interior == 0), left, top, *instances.size))
    return Mask.union(bands)
