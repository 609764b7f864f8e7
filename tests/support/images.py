"""Generated images and in-memory datasets for the tests of splits and duplicates."""

from pathlib import Path

import cv2
import numpy as np

from livestock_vision.datasets.dataset import AnnotatedDataset, Sample, infer_split_from_path
from livestock_vision.datasets.similarity import compute_thumbnail
from tests.support.shapes import make_instances


def make_image(seed):
    """Return a smooth random image, which is uncorrelated with those of other seeds."""
    return cv2.resize(np.random.default_rng(seed).integers(30, 220, size=(12, 16, 3), dtype=np.uint8), (160, 120))


def make_fixed_camera_frame(seed):
    """Return an image that is two thirds a constant background."""
    return make_image(600) // 3 * 2 + make_image(seed) // 3


def make_dataset(images_by_name):
    samples = [
        Sample(
            name,
            Path(name),
            make_instances([], (4, 4)),
            split=infer_split_from_path(name),
            digest=name,
            thumbnail=compute_thumbnail(image),
        )
        for name, image in images_by_name.items()
    ]
    return AnnotatedDataset(Path("dataset"), "coco", {"pig": 1}, samples, [])
