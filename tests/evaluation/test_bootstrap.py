import tracemalloc

import numpy as np
import pytest

from livestock_vision.evaluation.bootstrap import compute_intervals, compute_weighted_metrics
from livestock_vision.evaluation.evaluator import evaluate
from livestock_vision.evaluation.matching import match_instances
from livestock_vision.evaluation.scores import Scores
from livestock_vision.limits import MAX_CLASSES
from livestock_vision.structures.instances import Instances
from tests.support.evaluation import SQUARE_CLASSES, make_random_records, make_squares


def test_weighted_metrics_match_evaluation_of_repeated_images():
    rng = np.random.default_rng(0)
    records = make_random_records(rng, 12)
    weights = rng.multinomial(12, np.full(12, 1 / 12), 6)
    metrics = compute_weighted_metrics(Scores(records, SQUARE_CLASSES), 0.4, 0.6, np.arange(12), weights.astype(float))
    for resample_index, repeat_counts in enumerate(weights):
        resample = [records[index] for index in np.repeat(np.arange(12), repeat_counts)]
        summary = evaluate(resample, SQUARE_CLASSES, 0.4, 0.6).summary
        actual = {key: values[resample_index] for key, values in metrics.items()}
        assert actual == pytest.approx({key: summary[key] for key in metrics})


@pytest.mark.parametrize("image_count", [100, pytest.param(600, marks=pytest.mark.slow)])
def test_interval_of_mean_matches_normal_approximation(image_count):
    scores = Scores(make_random_records(np.random.default_rng(1), image_count), SQUARE_CLASSES)
    count_errors = scores.compute_count_errors(0.5).sum(1)
    lower_bound, upper_bound = compute_intervals(scores, 0.5, 0.5)["count_bias"]
    assert lower_bound < count_errors.mean() < upper_bound
    assert upper_bound - lower_bound == pytest.approx(3.92 * count_errors.std() / image_count**0.5, rel=0.15)


def test_memory_does_not_grow_with_classes_times_images():
    image_count = 500
    class_names = tuple(map(str, range(MAX_CLASSES)))
    square = make_squares([(0, 0)], [0])
    instances = Instances(square.size, square.masks, [MAX_CLASSES - 1], class_names)
    tracemalloc.start()
    try:
        scores = Scores([match_instances(instances, instances)] * image_count, class_names)
        metrics = compute_weighted_metrics(scores, 0.5, 0.5, np.arange(image_count) % 2, np.ones((1, 2)))
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert metrics["mask_ap"] == metrics["miou"] == 1
    assert peak_bytes < 2 * image_count * MAX_CLASSES


def test_single_image_has_no_intervals():
    scores = Scores(make_random_records(np.random.default_rng(0), 1), SQUARE_CLASSES)
    assert compute_intervals(scores, 0.5, 0.5) == {}
