import numpy as np
import pytest
from skimage.feature import corner_harris
from skimage.filters import threshold_isodata

from benchmarks.support.synthetic_horse import render_horse_mask
from livestock_vision.measurement.measures import compute_measures
from livestock_vision.measurement.paper_landmarks import (
    HARRIS_K,
    HARRIS_WINDOW_SIGMA,
    compute_harris_response,
    compute_iterative_threshold,
    find_max_curvature_point,
)
from livestock_vision.measurement.pose import estimate_pose
from livestock_vision.structures.masks import Mask


def test_iterative_threshold_matches_isodata():
    values = np.random.default_rng(0).normal([0] * 900 + [10] * 100, 1)
    threshold = compute_iterative_threshold(values)
    assert threshold == pytest.approx(threshold_isodata(values, 4096), abs=1)
    assert threshold == pytest.approx(5, abs=0.2)


def test_harris_response_matches_gaussian_window_reference():
    image = np.pad(np.random.default_rng(0).random((20, 20)), 16)
    expected = corner_harris(image, k=HARRIS_K, sigma=HARRIS_WINDOW_SIGMA)
    np.testing.assert_allclose(compute_harris_response(image), expected, atol=1e-3 * expected.max())


def test_max_curvature_point_is_vertex_of_vertical_arc():
    y = np.linspace(-40, 40, 161)
    parabola = np.column_stack([y**2 / 50, y])
    assert find_max_curvature_point(parabola) == pytest.approx([0, 0], abs=0.6)


def test_paper_landmarks_are_flip_equivariant():
    mask = render_horse_mask(px_per_cm=2)
    landmarks = estimate_pose(Mask.from_array(mask), method="paper").landmarks
    flipped_landmarks = estimate_pose(Mask.from_array(np.fliplr(mask)), method="paper").landmarks
    np.testing.assert_allclose(landmarks * (-1, 1) + (mask.shape[1], 0), flipped_landmarks, atol=1)
    assert compute_measures(landmarks)["croup_height"] == pytest.approx(300, rel=0.03)
