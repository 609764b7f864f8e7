import numpy as np
import pytest

from livestock_vision.checkpoints.count_calibration import CountCalibration
from livestock_vision.evaluation.count_intervals import calibrate_count_intervals, compute_count_interval
from livestock_vision.evaluation.matching import match_instances
from livestock_vision.evaluation.scores import Scores
from tests.support.evaluation import SQUARE_CLASSES, make_squares

THRESHOLD = 0.4


def sample_pen(rng):
    """Return the scores and the true count of a pen in which some animals score low and some false positives high."""
    true_count = int(rng.integers(2, 25))
    scores = np.append(rng.beta(5, 2.5, true_count), rng.beta(2, 6, rng.integers(true_count)))
    return scores, true_count


def calibrate(pens):
    records = [
        match_instances(
            make_squares([(0, 0)] * len(scores), [0] * len(scores), scores),
            make_squares([(40, 40)] * true_count, [0] * true_count),
        )
        for scores, true_count in pens
    ]
    return calibrate_count_intervals(Scores(records, SQUARE_CLASSES), THRESHOLD)


def is_covered(calibration, pen):
    scores, true_count = pen
    low, high = compute_count_interval(calibration, scores[scores >= calibration.min_score], THRESHOLD)
    return low <= true_count <= high


def test_coverage_is_at_least_nominal_for_most_validation_sets():
    rng = np.random.default_rng(0)
    new_pens = [sample_pen(rng) for _ in range(400)]
    calibrations = [calibrate([sample_pen(rng) for _ in range(30)]) for _ in range(15)]
    coverages = [np.mean([is_covered(calibration, pen) for pen in new_pens]) for calibration in calibrations]
    assert np.quantile(coverages, 0.25) >= 0.89
    assert np.mean(coverages) < 0.99


def test_quantile_has_tolerance_rank():
    rng = np.random.default_rng(1)
    pens = [sample_pen(rng) for _ in range(70)]
    calibration = calibrate(pens)
    # A binomial variable of 70 trials at 0.9 is at most 64 with probability 0.71, and at most 65 with 0.84.
    errors = []
    for scores, true_count in pens:
        count = (scores >= THRESHOLD).sum()
        ambiguity = sum(max(1 - abs(score - THRESHOLD) / 0.15, 0) for score in scores)
        errors.append(abs(count - true_count) / (1 + 0.1 * count + ambiguity))
    assert calibration.error_quantile == pytest.approx(sorted(errors)[65])


def test_calibration_requires_nine_occupied_images():
    rng = np.random.default_rng(0)
    pens = [sample_pen(rng) for _ in range(9)]
    assert calibrate(pens).image_count == 9
    assert calibrate([*pens[:8], (np.array([0.1]), 0)]) is None


def test_scores_near_threshold_widen_interval():
    calibration = CountCalibration(threshold=THRESHOLD, error_quantile=0.35, image_count=20)
    assert compute_count_interval(calibration, np.array([0.9] * 4), THRESHOLD) == (4, 4)
    assert compute_count_interval(calibration, np.array([0.41] * 4), THRESHOLD) == (2, 6)
    assert compute_count_interval(calibration, np.array([0.39] * 4), THRESHOLD) == (0, 2)
    assert compute_count_interval(calibration, np.array([]), THRESHOLD) == (0, 0)


def test_interval_contains_count_at_other_threshold():
    calibration = CountCalibration(threshold=THRESHOLD, error_quantile=0.1, image_count=20)
    assert compute_count_interval(calibration, np.array([0.9, 0.7, 0.7]), 0.8) == (1, 3)
