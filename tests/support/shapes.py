"""Synthetic masks and instances."""

import cv2
import numpy as np

from livestock_vision.structures.instances import Instances


def make_random_mask(rng, height, width):
    """Return a non-empty mask that often has holes and several components, and touches the image border."""
    coarse_noise = rng.random((rng.integers(2, 9), rng.integers(2, 9)))
    smooth_noise = cv2.resize(coarse_noise, (width, height), interpolation=cv2.INTER_CUBIC)
    return smooth_noise >= np.quantile(smooth_noise, rng.uniform(0.2, 0.95))


def make_ellipse_mask(size, x, y, width, height, angle=0):
    """Return a mask of shape `size` with an ellipse centered at (`x`, `y`) and rotated by `angle` degrees."""
    mask = np.zeros(size, np.uint8)
    cv2.ellipse(mask, ((float(x), float(y)), (float(width), float(height)), float(angle)), 1, -1)
    return mask > 0


def make_instances(masks, size, classes=None, names=("pig",), scores=None):
    dense_masks = np.array(masks, bool).reshape(-1, *size)
    if classes is None:
        classes = [0] * len(dense_masks)
    return Instances.from_arrays(dense_masks, classes, names, scores)
