"""Synthetic views that make measures wrong: grass or bedding over the hooves, and a turned animal."""

import cv2
import numpy as np

from livestock_vision.measurement.silhouette import Silhouette
from livestock_vision.media.images import ImageArray
from livestock_vision.structures.masks import Mask

COVER_COLORS = ((70, 120, 45), (105, 140, 60), (50, 85, 40), (180, 160, 100))
BLADE_COUNT = 1500


def turn_view(image: ImageArray, mask: Mask, yaw_degrees: float, distance: float) -> tuple[ImageArray, Mask]:
    """Project `image` and `mask` as a flat animal that is turned, at a `distance` in multiples of its box's width."""
    left, _, right, _ = mask.box
    yaw = np.radians(yaw_degrees)
    to_center = np.array([[1, 0, -mask.centroid[0]], [0, 1, -mask.centroid[1]], [0, 0, 1]])
    projection = np.array([[np.cos(yaw), 0, 0], [0, 1, 0], [np.sin(yaw) / (distance * (right - left)), 0, 1]])
    from_center = np.array([[1, 0, mask.width], [0, 1, mask.height], [0, 0, 1]])
    homography = from_center @ projection @ to_center
    size = (2 * mask.width, 2 * mask.height)
    turned_image = cv2.warpPerspective(image, homography, size, borderMode=cv2.BORDER_REPLICATE)
    turned_mask = cv2.warpPerspective(mask.dense() * np.uint8(255), homography, size) > 127
    return turned_image.astype(np.uint8), Mask.from_array(turned_mask)


def cover_hooves(
    image: ImageArray, mask: Mask, silhouette: Silhouette, depth: float, rng: np.random.Generator
) -> tuple[ImageArray, Mask]:
    """Return `image` and `mask` with the ground covered to `depth`, a fraction of the animal's height.

    The cover is either drawn blades or the image's own ground, shifted upward.
    """
    height, width = image.shape[:2]
    animal_height = (silhouette.ground_y + 1) * silhouette.unit_length
    (x1, y1), (x2, y2) = silhouette.to_image_coordinates(silhouette.hooves)
    if silhouette.species != "horse":
        y1, y2 = np.array([y1, y2]) + (silhouette.leg_ends[:, 1].max() - silhouette.ground_y) * silhouette.unit_length
    ground_rows = y1 + (np.arange(width) - x1) * (y2 - y1) / (x2 - x1)
    top_rows = ground_rows - depth * animal_height
    rows, columns = np.indices((height, width), dtype=np.float32)
    is_covered = rows > top_rows

    canvas = image.copy()
    if rng.random() < 0.4:
        source_rows = (rows + (depth + 0.02) * animal_height).astype(np.float32)
        source_rows = np.minimum(
            source_rows, np.maximum(2 * height - 2 - source_rows, ground_rows + 3, dtype=np.float32)
        )
        canvas[is_covered] = cv2.remap(image, columns, source_rows, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)[
            is_covered
        ]
    else:
        color = np.array(COVER_COLORS[rng.integers(len(COVER_COLORS))]) * rng.uniform(0.7, 1.2)
        canvas[is_covered] = color
        for x in rng.integers(width, size=int(BLADE_COUNT * rng.random() ** 2 * 2)).tolist():
            tip = np.array([x, top_rows[x] + animal_height * rng.uniform(-0.025, 0.15)])
            root = tip + animal_height * np.array([rng.normal(0, 0.015), 0.07])
            shade = (color * rng.uniform(0.55, 1.45)).clip(0, 255).tolist()
            thickness = max(round(animal_height / 300), 1)
            cv2.line(canvas, tip.astype(int).tolist(), root.astype(int).tolist(), shade, thickness, cv2.LINE_AA)
    return canvas, Mask.from_array(mask.dense() & ~is_covered)
