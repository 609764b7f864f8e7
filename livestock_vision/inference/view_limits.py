"""The limits on an image's `ViewMeasures`. The training images widen them, and never narrow them."""

import math
from collections.abc import Sequence

import numpy as np

from livestock_vision.checkpoints.view_statistics import ViewStatistics
from livestock_vision.inference.frames import FrameStatus
from livestock_vision.media.view_measures import ViewMeasures

# Beyond these, a model that was trained on well-lit photos starts to miss animals.
DEFAULT_LIMITS = ViewMeasures(
    brightness=60,
    clipped_fraction=0.25,
    featureless_fraction=0.27,
    noise=0.1,
    contrast=0.45,
    sharpness=0.3,
    local_sharpness=0.235,
)
# A model without statistics may have been trained on night footage, or on a plain or white background.
LIMITS_WITHOUT_STATISTICS = ViewMeasures(
    brightness=30,
    clipped_fraction=1,
    featureless_fraction=1,
    noise=math.inf,
    contrast=0,
    sharpness=0.2,
    local_sharpness=0,
)
# The factors on the ends of the training range. A factor below 1 marks a lower limit.
_MARGINS = ViewMeasures(
    brightness=0.6,
    clipped_fraction=1.25,
    featureless_fraction=1.1,
    noise=1.5,
    contrast=0.8,
    sharpness=0.9,
    local_sharpness=0.95,
)
_RANGE_QUANTILE = 0.02
_EXTENSION_IMAGE_COUNT = 12  # The extension is 0 from ten times as many images.
# An empty floor can have the contrast of haze, but it is sharper.
_MAX_HAZY_SHARPNESS = 0.8
_MIN_FLOOR_CONTRAST = 0.08


def compute_measure_ranges(measures: Sequence[ViewMeasures]) -> dict[str, list[float]]:
    """Return `ViewStatistics.ranges` for the measures of one or more training images."""
    sorted_values = np.sort(measures, axis=0)
    outlier_count = int(_RANGE_QUANTILE * len(measures))
    low, high = sorted_values[[outlier_count, -1 - outlier_count]]
    # The extremes of a small sample understate the range, so they are extrapolated away from the median.
    median = np.median(sorted_values, 0)
    extension = np.clip(_EXTENSION_IMAGE_COUNT / len(measures) - 0.1, 0, 1)
    low = low * (low / np.maximum(median, 1e-9)) ** extension
    high = high + extension * (high - median)
    ranges = np.stack([low, high], 1).round(4).tolist()
    return dict(zip(ViewMeasures._fields, ranges, strict=True))


def compute_view_limits(statistics: ViewStatistics | None) -> ViewMeasures:
    if statistics is None:
        return LIMITS_WITHOUT_STATISTICS
    limits = []
    for name, default, margin in zip(ViewMeasures._fields, DEFAULT_LIMITS, _MARGINS, strict=True):
        low, high = statistics.ranges.get(name, (default / margin,) * 2)
        limits.append(min(default, margin * low) if margin < 1 else max(default, margin * high))
    return ViewMeasures(*limits)


def classify_view(measures: ViewMeasures, limits: ViewMeasures) -> FrameStatus:
    """Return the status of the first limit that `measures` exceeds, or `OK`."""
    if measures.brightness < limits.brightness or measures.noise > limits.noise:
        return FrameStatus.DARK
    if measures.clipped_fraction > limits.clipped_fraction:
        return FrameStatus.OVEREXPOSED
    if measures.featureless_fraction > limits.featureless_fraction:
        return FrameStatus.OCCLUDED
    is_textured_floor = measures.sharpness > _MAX_HAZY_SHARPNESS and measures.contrast > _MIN_FLOOR_CONTRAST
    is_hazy = measures.contrast < limits.contrast and not is_textured_floor
    if is_hazy or measures.sharpness < limits.sharpness or measures.local_sharpness < limits.local_sharpness:
        return FrameStatus.BLURRED
    return FrameStatus.OK
