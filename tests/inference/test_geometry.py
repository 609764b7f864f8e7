import cv2
import numpy as np
import pytest

from livestock_vision.inference.geometry import compute_mask_geometry
from livestock_vision.structures.masks import Mask
from tests.support.shapes import make_ellipse_mask, make_instances


def test_geometry_of_rotated_ellipse():
    image_size = (200, 300)
    [mask] = make_instances([make_ellipse_mask(image_size, 150, 90, 120, 40, -30)], image_size).masks
    assert compute_mask_geometry(mask) == pytest.approx((np.pi * 60 * 20, 150.5, 90.5, 120, 30), rel=0.04)


@pytest.mark.parametrize("density", [0.1, 0.5, 0.97])
def test_geometry_equals_moments_of_dense_mask(density):
    pixels = np.random.default_rng(0).random((7, 20)) < density
    moments = cv2.moments(pixels.view(np.uint8))
    orientation = np.arctan2(2 * moments["mu11"], moments["mu20"] - moments["mu02"]) / 2
    y, x = np.nonzero(pixels)
    length = np.ptp(x * np.cos(orientation) + y * np.sin(orientation)) + 1
    expected = (len(x), x.mean() + 0.5, y.mean() + 0.5, length, -np.degrees(orientation))
    assert compute_mask_geometry(Mask.from_array(pixels)) == pytest.approx(expected)
