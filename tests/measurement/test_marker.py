import cv2
import numpy as np
import pytest

from benchmarks.support.synthetic_horse import colorize_mask, composite_marker
from livestock_vision.measurement.marker import detect_marker
from livestock_vision.measurement.measures import UnmeasurableError
from tests.support.measurement import make_rotation_matrix

BACKGROUND_IMAGE = colorize_mask(np.zeros((300, 320)))
UNIT_SQUARE = np.array([(-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5)])


def test_marker_size_is_robust_to_rotation_blur_and_flip():
    rng = np.random.default_rng(0)
    for _ in range(12):
        size = rng.uniform(40, 150)
        angle = rng.uniform(0, 2 * np.pi)
        foreshortening = rng.uniform(0.85, 1)
        corners = 150 + size * UNIT_SQUARE @ (make_rotation_matrix(angle) * (foreshortening, 1))
        image = cv2.GaussianBlur(composite_marker(BACKGROUND_IMAGE, corners), (0, 0), 1)
        if rng.choice([True, False]):
            image = cv2.flip(image, 1)
        assert detect_marker(image).size == pytest.approx(size, rel=0.004)


def test_slanted_marker_is_rejected():
    image = composite_marker(BACKGROUND_IMAGE, [(50, 50), (110, 50), (110, 150), (50, 150)])
    with pytest.raises(UnmeasurableError, match="slant"):
        detect_marker(image)
