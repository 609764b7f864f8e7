import numpy as np
import pytest

from livestock_vision.checkpoints.metadata import CheckpointMetadata, ThresholdPrior
from livestock_vision.evaluation.scores import Scores
from livestock_vision.evaluation.thresholds import MAX_PRIOR_IMAGE_COUNT, create_threshold_prior, select_thresholds
from tests.support.evaluation import SQUARE_CLASSES, make_random_records


def make_source(**fields):
    defaults = {"threshold": 0.6, "count_threshold": 0.7, "validation_ap": 0.5, "threshold_image_count": 60}
    return CheckpointMetadata(
        network="MPDFDetSeg", network_options={}, classes={"pig": 1}, image_size=64, **defaults | fields
    )


@pytest.mark.parametrize(
    ("fields", "class_names", "expected_image_count"),
    [
        ({}, ["pig"], 15),
        ({}, ["pig", "sow", "piglet"], 5),
        ({"threshold_image_count": 5}, ["pig"], 4),
        ({"threshold_image_count": 1e9}, ["pig"], MAX_PRIOR_IMAGE_COUNT),
        ({"threshold_image_count": None, "split": {str(index): ["val", "", ""] for index in range(5)}}, ["pig"], 4),
        ({"threshold_image_count": None}, ["pig"], 10),
    ],
)
def test_prior_weight_follows_source_evidence(fields, class_names, expected_image_count):
    prior = create_threshold_prior(make_source(**fields), class_names)
    assert (prior.threshold, prior.count_threshold) == (0.6, 0.7)
    assert prior.image_count == pytest.approx(expected_image_count)


def test_unvalidated_or_unrelated_source_has_no_prior():
    assert create_threshold_prior(make_source(validation_ap=None), ["pig"]) is None
    assert create_threshold_prior(make_source(), ["deer"]) is None


@pytest.mark.parametrize(("repeat_count", "expected_prior_weight"), [(1, 0.75), (27, 0.1)])
def test_shrinkage_decreases_with_validation_image_count(repeat_count, expected_prior_weight):
    scores = Scores(make_random_records(np.random.default_rng(0), 5) * repeat_count, SQUARE_CLASSES)
    optima = np.array([scores.select_threshold(), scores.select_count_threshold()])
    assert select_thresholds(scores) == tuple(optima)
    prior = ThresholdPrior(threshold=0.95, count_threshold=0.9, image_count=15)
    expected = optima + expected_prior_weight * ([0.95, 0.9] - optima)
    assert select_thresholds(scores, prior) == pytest.approx(expected, abs=0.0051)
