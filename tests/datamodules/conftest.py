import cv2
import numpy as np
import pytest

from livestock_vision.datasets.dataset import Sample
from tests.support.shapes import make_ellipse_mask, make_instances


@pytest.fixture
def samples(tmp_path):
    """Two black images with a red instance of class 0 and a green one of class 1, and one with no instances."""
    samples = []
    for index, size in enumerate([(301, 403), (90, 70), (200, 200)]):
        height, width = size
        centers = [(0.25, 0.3), (0.7, 0.7)] if index < 2 else []
        masks = [make_ellipse_mask(size, x * width, y * height, width / 3, height / 4, 30) for x, y in centers]
        bgr_image = np.zeros((*size, 3), np.uint8)
        for label, mask in enumerate(masks):
            bgr_image[mask, 2 - label] = 255
        path = tmp_path / f"{index}.png"
        cv2.imwrite(str(path), bgr_image)
        samples.append(Sample(str(index), path, make_instances(masks, size, range(len(masks)), "ab")))
    return samples
