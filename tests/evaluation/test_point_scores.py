import pytest

from livestock_vision.evaluation.point_scores import evaluate_points, match_points
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.masks import Mask


def create_boxes(boxes):
    return Instances((50, 50), [Mask.empty(50, 50)] * len(boxes), [0] * len(boxes), ["yak"], boxes)


def test_metrics_match_each_point_once():
    points = create_boxes([[5, 5, 6, 6], [15, 5, 16, 6], [40, 40, 41, 41]])
    # A greedy matching would give the first point to the first box, and leave the second point unmatched.
    predictions = create_boxes([[0, 0, 20, 10], [0, 0, 10, 10], [0, 0, 9, 9], [25, 25, 30, 30]])
    empty = create_boxes([])

    records = [match_points(predictions, points), match_points(empty, points), match_points(empty, empty)]
    metrics = evaluate_points(records, ["yak"])

    assert metrics["count_mae"] == pytest.approx(4 / 3)
    assert metrics["count_bias"] == pytest.approx(-2 / 3)
    assert metrics["count_relative_error"] == pytest.approx(4 / 6)
    assert (metrics["point_precision"], metrics["point_recall"]) == pytest.approx((2 / 4, 2 / 6))
    assert metrics["intervals"]["count_mae"][0] < metrics["count_mae"] < metrics["intervals"]["count_mae"][1]
