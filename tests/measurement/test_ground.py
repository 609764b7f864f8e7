import cv2
import numpy as np
import pytest

from livestock_vision.measurement.ground import fit_midline
from livestock_vision.measurement.measures import UnmeasurableError
from livestock_vision.measurement.silhouette import Silhouette
from livestock_vision.structures.masks import Mask

# The near hind hoof is 50 pixels below the far hooves, so the convex hull slopes by 8 degrees.
WALKING_HOOVES = [(190, 430), (300, 420), (430, 420), (510, 470)]


def test_ground_line_of_walking_cow_is_level_and_ignores_muzzle():
    pixels = np.zeros((520, 640), np.uint8)
    cv2.line(pixels, (260, 190), (450, 190), 1, 180)
    cv2.line(pixels, (220, 190), (100, 385), 1, 70)
    for hip_x, (x, y) in zip((240, 260, 460, 490), WALKING_HOOVES, strict=True):
        cv2.line(pixels, (hip_x, 250), (x, y - 12), 1, 24)

    silhouette = Silhouette(Mask.from_array(pixels), "cow")
    np.testing.assert_allclose(silhouette.to_image_coordinates(silhouette.leg_ends), WALKING_HOOVES, atol=4)
    np.testing.assert_allclose(silhouette.to_image_coordinates(silhouette.hooves)[:, 1], 435, atol=2)


@pytest.mark.parametrize("leg_xs", [(0, 300), (0, 80, 220, 300)])
def test_midline_follows_slope_of_collinear_hooves(leg_xs):
    left, right = fit_midline(np.outer(leg_xs, (1, 0.2)), radius=80)
    assert (right[1] - left[1]) / (right[0] - left[0]) == pytest.approx(0.2)


def test_midline_requires_fore_and_hind_hooves():
    with pytest.raises(UnmeasurableError, match="hidden"):
        fit_midline(np.array([(0.0, 0.0), (40.0, 5.0)]), radius=80)
