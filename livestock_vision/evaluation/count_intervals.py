"""Prediction intervals of counts, by normalized split conformal prediction (Lei et al., 2018).

The nonconformity score is the absolute count error divided by a scale, which grows with the count and with the number
of detections near the threshold. Coverage is an average over images that resemble the validation images.
"""

import math

import numpy as np
from numpy.typing import NDArray

from livestock_vision.checkpoints.count_calibration import SCORE_MARGIN, CountCalibration, compute_min_score
from livestock_vision.evaluation.scores import Scores

COVERAGE_PERCENT = 90
# With fewer images, the conformal quantile is infinite.
MIN_CALIBRATION_IMAGE_COUNT = math.ceil(COVERAGE_PERCENT / (100 - COVERAGE_PERCENT))
_CONFIDENCE = 0.8
# Without this term, crowded pens were covered 5 to 10 points less often than the others.
_SCALE_PER_INSTANCE = 0.1


def calibrate_count_intervals(scores: Scores, threshold: float) -> CountCalibration | None:
    """Calibrate on the counts of each image and class at `threshold`. Return None if there are too few images."""
    cells = scores.count_detections(scores.detection_scores >= threshold)
    counts, true_counts = cells.values, scores.target_counts.values
    # The many classes that are absent from an image would narrow the intervals of the others.
    is_occupied = (counts > 0) | (true_counts > 0)
    image_count = len(np.unique(cells.image_indices[is_occupied]))
    if image_count < MIN_CALIBRATION_IMAGE_COUNT:
        return None
    scales = 1 + scores.sum_by_cell(_compute_scale_terms(scores.detection_scores, threshold))
    errors = np.sort((np.abs(counts - true_counts) / scales)[is_occupied])
    error_quantile = float(errors[_select_rank(len(errors)) - 1])
    return CountCalibration(threshold=threshold, error_quantile=error_quantile, image_count=image_count)


def _select_rank(error_count: int) -> int:
    """Return the lowest rank whose coverage is at least nominal with probability `_CONFIDENCE` (Vovk, 2012).

    The usual conformal rank is nominal only on average, and falls short for half of all validation sets.
    """
    from scipy.special import bdtr  # imported lazily, because counting does not calibrate

    probabilities = bdtr(np.arange(error_count), error_count, COVERAGE_PERCENT / 100)
    return min(int(np.searchsorted(probabilities, _CONFIDENCE)) + 1, error_count)


def compute_count_interval(
    calibration: CountCalibration, scores: NDArray[np.floating], threshold: float
) -> tuple[int, int]:
    """Return the inclusive bounds of the number of animals.

    Args:
        calibration: The model's calibration.
        scores: (N,) scores of one class in one zone, down to `calibration.min_score`.
        threshold: The threshold of the reported count. If it is not the calibration's, the interval is extended to
            contain that count.
    """
    scores = np.asarray(scores, np.float64)
    scale = 1 + _compute_scale_terms(scores, calibration.threshold).sum()
    # Rounding down would be exact, but the threshold and the checkpoint were selected on the same images.
    radius = math.floor(calibration.error_quantile * scale + 0.5)
    center = int((scores >= calibration.threshold).sum())
    count = int((scores >= threshold).sum())
    return min(max(center - radius, 0), count), max(center + radius, count)


def _compute_scale_terms(scores: NDArray[np.floating], threshold: float) -> NDArray[np.float64]:
    """Return each detection's contribution to the error scale."""
    proximity = np.maximum(1 - np.abs(scores - threshold) / SCORE_MARGIN, 0)
    return proximity * (scores >= compute_min_score(threshold)) + _SCALE_PER_INSTANCE * (scores >= threshold)
