"""Rectangular regions of an image, the grid of overlapping tiles, and moving instances between the two frames."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from livestock_vision.structures.masks import Mask

# The minimum overlap of adjacent tiles, as a fraction of their side.
TILE_OVERLAP = 0.25


class Window(NamedTuple):
    """A box of whole pixels. `right` and `bottom` are exclusive."""

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def from_size(cls, size: tuple[int, int]) -> "Window":
        """Return the window of an entire image of `size`, a height and width."""
        return cls(0, 0, size[1], size[0])

    @classmethod
    def from_center(cls, x: float, y: float, side: int, image_size: tuple[int, int]) -> "Window":
        """Return the square around (`x`, `y`), shifted into the image, and clipped only if the image is smaller."""
        height, width = image_size
        left = max(min(round(x - side / 2), width - side), 0)
        top = max(min(round(y - side / 2), height - side), 0)
        return cls(left, top, min(left + side, width), min(top + side, height))

    @property
    def size(self) -> tuple[int, int]:
        """The height and width."""
        return self.bottom - self.top, self.right - self.left

    def intersect(self, other: "Window") -> "Window | None":
        left, top = max(self.left, other.left), max(self.top, other.top)
        right, bottom = min(self.right, other.right), min(self.bottom, other.bottom)
        return Window(left, top, right, bottom) if left < right and top < bottom else None

    def contains_points(self, points: NDArray[Any]) -> NDArray[np.bool_]:
        """Return (N,) flags for (N, 2) x and y coordinates."""
        return ((points >= self[:2]) & (points < self[2:])).all(1)

    def overlaps_boxes(self, boxes: NDArray[Any]) -> NDArray[np.bool_]:
        """Return (N,) flags for (N, 4) boxes."""
        return ((boxes[:, 2:] > self[:2]) & (boxes[:, :2] < self[2:])).all(1)

    def crop_array[Array: NDArray[Any]](self, array: Array) -> Array:
        """Return a view of the window in an (H, W, ...) array."""
        return array[self.top : self.bottom, self.left : self.right]  # type: ignore[return-value]


def create_tile_grid(image_size: tuple[int, int], tile_size: int, overlap: float = TILE_OVERLAP) -> list[Window]:
    """Cover an image with evenly spaced squares of side `tile_size`, clipped only if the image is smaller."""
    height, width = image_size
    return [
        Window(left, top, min(left + tile_size, width), min(top + tile_size, height))
        for top in _compute_tile_offsets(height, tile_size, overlap)
        for left in _compute_tile_offsets(width, tile_size, overlap)
    ]


def _compute_tile_offsets(length: int, tile_size: int, overlap: float) -> list[int]:
    last_offset = max(length - tile_size, 0)
    tile_count = math.ceil(last_offset / (tile_size * (1 - overlap))) + 1
    return np.linspace(0, last_offset, tile_count).round().astype(int).tolist()


def reframe_mask(mask: Mask, source: Window, target: Window) -> Mask:
    """Return the part of a mask of the window `source` that lies in the window `target`, as a mask of `target`."""
    pixels, left, top = mask.crop()
    left, top = left + source.left, top + source.top
    visible = target.intersect(Window(left, top, left + pixels.shape[1], top + pixels.shape[0]))
    if visible is None:
        return Mask.empty(*target.size)
    pixels = pixels[visible.top - top : visible.bottom - top, visible.left - left : visible.right - left]
    return Mask.from_crop(pixels, visible.left - target.left, visible.top - target.top, *target.size)
