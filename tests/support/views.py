"""A textured scene, and its degraded versions."""

import cv2
import numpy as np

SIZE = (120, 160)


def draw_scene(seed=0):
    """Return an RGB image with detail at every scale, as a photo has."""
    rng = np.random.default_rng(seed)
    octaves = [cv2.resize(rng.normal(size=(count, count)), SIZE[::-1]) for count in (5, 10, 20, 40, 80)]
    return to_image(120 + 30 * sum(octaves)[..., None].repeat(3, 2))


def to_image(values):
    return np.clip(values, 0, 255).astype(np.uint8)


def cover_left_half(image, color):
    image = image.copy()
    image[:, : image.shape[1] // 2] = color
    return image
