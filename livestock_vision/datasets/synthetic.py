"""Synthetic top-down images of pig pens with exact masks, for the demo and the tests."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from livestock_vision.datasets.formats.coco import COCO_FILENAME, open_coco_writer
from livestock_vision.media.images import ImageArray, write_jpeg
from livestock_vision.structures.instances import Instances

CLASSES = {"pig": 1}


class _Ellipse(NamedTuple):
    """A body part in the animal's coordinate frame. Lengths are in units of half the torso length."""

    longitudinal_offset: float
    lateral_offset: float
    semi_major_axis: float
    semi_minor_axis: float
    angle_degrees: float


_BODY_PARTS = (
    _Ellipse(0, 0, 1, 0.42, 0),  # torso
    _Ellipse(0.95, 0, 0.38, 0.28, 0),  # head
    _Ellipse(1.3, 0, 0.16, 0.14, 0),  # snout
    _Ellipse(0.85, 0.34, 0.2, 0.1, 50),  # ears
    _Ellipse(0.85, -0.34, 0.2, 0.1, -50),
)
_COAT_COLORS = ((232, 176, 166), (240, 205, 190), (205, 140, 110), (222, 160, 160))
_MAX_OVERLAP_FRACTION = 0.08


def generate_pen_image(
    rng: np.random.Generator, size: tuple[int, int] = (240, 320), max_instances: int = 7
) -> tuple[ImageArray, Instances]:
    """Generate a slatted floor with up to `max_instances` pigs, some of which touch.

    Returns:
        The (H, W, 3) RGB image, where `size` is (H, W), and its ground truth.
    """
    image = _generate_floor(rng, size)
    instance_map = np.zeros(size, np.uint8)
    instance_count = 0
    for _ in range(rng.integers(max_instances + 1)):
        silhouette = _generate_silhouette(rng, size)
        is_body = silhouette > 0
        if np.count_nonzero(instance_map[is_body]) > _MAX_OVERLAP_FRACTION * silhouette.sum():
            continue
        instance_count += 1
        edge_distance = cv2.distanceTransform(silhouette, cv2.DIST_L2, 3)
        shading = 0.55 + 0.45 * np.sqrt(edge_distance / edge_distance.max())
        coat_color = _COAT_COLORS[rng.integers(len(_COAT_COLORS))]
        brightness = rng.uniform(0.85, 1.05)
        image[is_body] = shading[is_body, None] * coat_color * brightness
        instance_map[is_body] = instance_count

    noisy_image = (image + rng.normal(0, 4, image.shape)).clip(0, 255).astype(np.uint8)
    masks = instance_map == np.arange(1, instance_count + 1)[:, None, None]
    return noisy_image, Instances.from_arrays(masks, [0] * instance_count, list(CLASSES))


def write_synthetic_dataset(
    directory: Path, image_counts: Mapping[str, int], size: tuple[int, int] = (240, 320), seed: int = 0
) -> None:
    """Write a COCO dataset of generated pen images.

    Args:
        directory: The dataset root.
        image_counts: The number of images by split name. The name "" writes directly into `directory`.
        size: The height and width of the images.
        seed: The random seed.
    """
    rng = np.random.default_rng(seed)
    for split, image_count in image_counts.items():
        with open_coco_writer(directory / split / COCO_FILENAME, CLASSES) as writer:
            for index in range(image_count):
                image, instances = generate_pen_image(rng, size)
                filename = f"{split or 'pen'}-{index:03}.jpg"
                write_jpeg(directory / split / filename, image)
                writer.add_image(filename, size)
                writer.add_instances(instances)


def _generate_floor(rng: np.random.Generator, size: tuple[int, int]) -> NDArray[np.float32]:
    height, width = size
    image = np.empty((height, width, 3), np.float32)
    brightness = rng.uniform(70, 130)
    tint = rng.uniform(0.9, 1.1, 3)
    image[:] = brightness * tint
    slat_width = rng.integers(12, 24)
    image[:, np.arange(width) % slat_width < 2] *= 0.6
    illumination = cv2.resize(rng.uniform(0.7, 1.3, (5, 6)), (width, height), interpolation=cv2.INTER_CUBIC)
    image *= illumination[..., None]
    return image


def _generate_silhouette(rng: np.random.Generator, size: tuple[int, int]) -> NDArray[np.uint8]:
    """Return an (H, W) binary mask of one pig with a random size, heading and position."""
    half_length = rng.uniform(0.13, 0.19) * min(size)
    heading = rng.uniform(0, 2 * np.pi)
    center = rng.uniform(0.12, 0.88, 2) * size[::-1]
    longitudinal_axis = np.array([np.cos(heading), np.sin(heading)]) * half_length
    lateral_axis = np.array([-np.sin(heading), np.cos(heading)]) * half_length
    silhouette = np.zeros(size, np.uint8)
    for part in _BODY_PARTS:
        x, y = center + part.longitudinal_offset * longitudinal_axis + part.lateral_offset * lateral_axis
        axis_lengths = (2 * part.semi_major_axis * half_length, 2 * part.semi_minor_axis * half_length)
        angle_degrees = np.degrees(heading) + part.angle_degrees
        cv2.ellipse(silhouette, ((x, y), axis_lengths, angle_degrees), color=1, thickness=cv2.FILLED)
    return silhouette
