"""Conversion of the geometric primitives of annotation tools to masks and boxes.

Angles are in radians, and clockwise in the image.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livestock_vision.datasets.builder import Shape
from livestock_vision.structures.masks import Mask

Point = Sequence[float]

_ELLIPSE_VERTEX_COUNT = 128


def parse_number(value: Any) -> float:
    """Convert a number or a string, which may have a decimal comma, to a finite float."""
    try:
        number = float(value.replace(",", ".") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"the coordinate {value!r:.40} is not a number")
    return number


def rasterize_ellipse(center: Point, radii: Point, angle: float, height: int, width: int) -> Mask:
    angles = np.linspace(0, 2 * math.pi, _ELLIPSE_VERTEX_COUNT, endpoint=False)
    offsets = np.stack([np.cos(angles), np.sin(angles)], axis=1) * radii
    return Mask.from_polygons([_rotate(offsets, angle) + center], height, width)


def compute_rotated_box_bounds(box: Sequence[float], angle: float, pivot: Point | None = None) -> tuple[float, ...]:
    """Return the axis-aligned bounds of `box`, as x1, y1, x2, y2, after a rotation about `pivot` or else its center."""
    x1, y1, x2, y2 = box
    corners = np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2)], np.float64)
    if angle:
        origin = corners.mean(axis=0) if pivot is None else pivot
        corners = _rotate(corners - origin, angle) + origin
    return (*corners.min(axis=0), *corners.max(axis=0))


def paste_crop(crop: NDArray[np.bool_], left: int, top: int, height: int, width: int) -> Mask:
    """Create a mask from an (h, w) array whose origin is at (`left`, `top`), clipped to the image."""
    visible_crop = crop[max(-top, 0) : max(height - top, 0), max(-left, 0) : max(width - left, 0)]
    if not visible_crop.size:
        return Mask.empty(height, width)
    return Mask.from_crop(visible_crop, max(left, 0), max(top, 0), height, width)


def merge_components(components: Sequence[Shape]) -> Shape:
    """Merge the shapes of one instance. If one has a mask, the boxes only outline it and are dropped."""
    class_name = components[0].class_name
    if masks := [shape.mask for shape in components if shape.mask]:
        return Shape(class_name, Mask.union(masks))
    corners = np.array([shape.box for shape in components]).reshape(-1, 2)
    return Shape(class_name, None, (*corners.min(axis=0), *corners.max(axis=0)))


def _rotate(offsets: NDArray[np.float64], angle: float) -> NDArray[np.float64]:
    cosine, sine = math.cos(angle), math.sin(angle)
    return offsets @ np.array([(cosine, sine), (-sine, cosine)])
