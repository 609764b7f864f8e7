import numpy as np
import pytest

from livestock_vision.measurement.measures import ELBOW, compute_measures
from tests.support.measurement import REFERENCE_LANDMARKS, REFERENCE_MEASURES, make_rotation_matrix


def test_measures_are_invariant_to_similarity_transforms():
    rng = np.random.default_rng(0)
    for _ in range(50):
        angle = rng.uniform(-np.pi, np.pi)
        scale = rng.uniform(0.5, 5)
        reflection = (rng.choice([-1, 1]), 1)
        matrix = scale * make_rotation_matrix(angle) * reflection
        landmarks = REFERENCE_LANDMARKS @ matrix + rng.normal(0, 500, 2)
        assert compute_measures(landmarks, scale=1 / scale) == pytest.approx(REFERENCE_MEASURES)


@pytest.mark.parametrize(("method", "expected"), [("fitted", 80), ("paper", 100)])
def test_chest_depth_is_euclidean_only_for_paper_method(method, expected):
    landmarks = REFERENCE_LANDMARKS.copy()
    landmarks[ELBOW, 0] += 60
    assert compute_measures(landmarks, method)["chest_depth"] == pytest.approx(expected)
