"""Composing images on a square canvas, alone or as a mosaic, and warping their masks with them."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from livestock_vision.datamodules.image_cache import CachedImage
from livestock_vision.media.images import ImageArray
from livestock_vision.media.resize import PADDING_VALUE

Box = tuple[int, int, int, int]
ImageGetter = Callable[[int], CachedImage]


class Tile(NamedTuple):
    """The placement of an image on the canvas."""

    image_index: int
    image: CachedImage
    origin: NDArray[np.int64]  # x and y of the image's top left corner
    size: NDArray[np.int64]  # width and height of the scaled image
    window: Box  # the region of the canvas that the image may cover


class PlacedMask(NamedTuple):
    """The part of an instance's mask that is visible in its tile."""

    pixels: ImageArray  # (h, w), 255 inside the mask
    to_canvas: NDArray[np.float64]  # (3, 3), between pixel centers
    uncropped_sum: float  # the sum of the mask's pixel values before it was cropped to the tile
    label: int


class WarpedMask(NamedTuple):
    """An instance's mask in the augmented image, inside its bounding box."""

    pixels: ImageArray  # (h, w), 255 inside the mask
    box: Box
    label: int
    visible_fraction: float


def sample_single_tile(
    get_image: ImageGetter, index: int, canvas_size: int, scale_range: float, rng: np.random.Generator, step: int = 1
) -> Tile:
    """Place one image at a random scale, and at a random offset that is a multiple of `step`."""
    image = get_image(index)
    size = _compute_scaled_size(image, 1 + rng.uniform(-1, 1) * scale_range)
    # Clipping often aligns the image with the top left corner, as inference does.
    relative_offset = rng.uniform(-0.25, 1.25, 2).clip(0, 1)
    origin = _round_to_multiple((canvas_size - size) * relative_offset, step)
    return Tile(index, image, origin, size, (0, 0, canvas_size, canvas_size))


def sample_mosaic_tiles(
    get_image: ImageGetter,
    index: int,
    candidate_indices: range,
    canvas_size: int,
    scale_range: float,
    rng: np.random.Generator,
    step: int = 1,
) -> list[Tile]:
    """Place image `index` in the largest of four random quadrants, and three of `candidate_indices` in the others.

    The quadrants and the offsets are multiples of `step`.
    """
    x, y = _round_to_multiple(rng.uniform(0.1, 0.9, 2) * canvas_size, step).clip(step, canvas_size - step).tolist()
    windows = [(0, 0, x, y), (x, 0, canvas_size, y), (0, y, x, canvas_size), (x, y, canvas_size, canvas_size)]
    windows.sort(key=lambda window: -(window[2] - window[0]) * (window[3] - window[1]))
    scale = 1 + rng.uniform(-1, 1) * scale_range
    image_indices = [index, *rng.integers(candidate_indices.start, candidate_indices.stop, 3).tolist()]

    tiles = []
    for window, image_index in zip(windows, image_indices, strict=True):
        image = get_image(image_index)
        size = _compute_scaled_size(image, scale)
        max_offset = np.subtract(window[2:], window[:2]) - size
        origin = window[:2] + _round_to_multiple(max_offset * rng.random(2), step)
        tiles.append(Tile(image_index, image, origin, size, window))
    return tiles


def compute_visible_box(tile: Tile) -> Box:
    """Return the region of the canvas that the tile's image covers."""
    left, top = np.maximum(tile.origin, tile.window[:2]).tolist()
    right, bottom = np.minimum(tile.origin + tile.size, tile.window[2:]).tolist()
    return left, top, right, bottom


def paste_tiles(tiles: Sequence[Tile], canvas_size: int) -> tuple[ImageArray, list[PlacedMask]]:
    """Return the (S, S, 3) canvas of `tiles`, and the masks that are visible on it."""
    canvas = np.full((canvas_size, canvas_size, 3), PADDING_VALUE, np.uint8)
    return canvas, [mask for tile in tiles for mask in _paste_tile(canvas, tile)]


def _paste_tile(canvas: ImageArray, tile: Tile) -> list[PlacedMask]:
    left, top, right, bottom = compute_visible_box(tile)
    origin_x, origin_y = tile.origin.tolist()
    scale_x, scale_y = (tile.size / tile.image.pixels.shape[1::-1]).tolist()
    to_window = _create_scaling_matrix(scale_x, scale_y, origin_x - left, origin_y - top)
    canvas[top:bottom, left:right] = cv2.warpAffine(
        tile.image.pixels, to_window[:2], (right - left, bottom - top), borderMode=cv2.BORDER_REPLICATE
    )

    placed_masks = []
    for pixels, (x1, y1, x2, y2), label, visible_fraction in tile.image.mask_crops:
        step_x = (x2 - x1) * scale_x / pixels.shape[1]
        step_y = (y2 - y1) * scale_y / pixels.shape[0]
        mask_left = origin_x + x1 * scale_x
        mask_top = origin_y + y1 * scale_y
        rows = slice(max(round((top - mask_top) / step_y), 0), max(round((bottom - mask_top) / step_y), 0))
        columns = slice(max(round((left - mask_left) / step_x), 0), max(round((right - mask_left) / step_x), 0))
        visible_pixels = pixels[rows, columns]
        if visible_pixels.size:
            visible_left = mask_left + columns.start * step_x
            visible_top = mask_top + rows.start * step_y
            to_canvas = _create_scaling_matrix(step_x, step_y, visible_left, visible_top)
            placed_masks.append(
                PlacedMask(visible_pixels, to_canvas, cv2.sumElems(pixels)[0] / visible_fraction, label)
            )
    return placed_masks


def warp_mask(mask: PlacedMask, canvas_to_image: NDArray[np.float64], image_size: int) -> WarpedMask | None:
    """Warp a mask by the (2, 3) matrix `canvas_to_image`. Return None if it leaves the image."""
    matrix = canvas_to_image @ mask.to_canvas
    (xx, xy, shift_x), (yx, yy, shift_y) = matrix.tolist()
    height, width = mask.pixels.shape
    corners = [(x, y) for x in (-1, width) for y in (-1, height)]
    corner_xs = [shift_x + xx * x + xy * y for x, y in corners]
    corner_ys = [shift_y + yx * x + yy * y for x, y in corners]
    left, right = max(math.floor(min(corner_xs)), 0), min(math.ceil(max(corner_xs)), image_size)
    top, bottom = max(math.floor(min(corner_ys)), 0), min(math.ceil(max(corner_ys)), image_size)
    if right <= left or bottom <= top:
        return None

    matrix[:, 2] -= left, top
    warped = np.asarray(cv2.warpAffine(mask.pixels, matrix, (right - left, bottom - top)), np.uint8)
    area_scale = abs(xx * yy - xy * yx)
    visible_fraction = cv2.sumElems(warped)[0] / max(mask.uncropped_sum * area_scale, 1e-9)
    return crop_to_foreground(warped, left, top, mask.label, visible_fraction)


def crop_to_foreground(
    pixels: ImageArray, left: int, top: int, label: int, visible_fraction: float
) -> WarpedMask | None:
    """Crop an (h, w) mask whose corner is at `left`, `top` to its bounding box. Return None if it is empty."""
    x, y, width, height = cv2.boundingRect((pixels > 127).view(np.uint8))
    if not width:
        return None
    box = left + x, top + y, left + x + width, top + y + height
    return WarpedMask(pixels[y : y + height, x : x + width], box, label, visible_fraction)


def _round_to_multiple(values: NDArray[np.float64], step: int) -> NDArray[np.int64]:
    return step * np.rint(values / step).astype(np.int64)


def _compute_scaled_size(image: CachedImage, scale: float) -> NDArray[np.int64]:
    return np.rint(np.array(image.pixels.shape[1::-1]) * scale).clip(1).astype(np.int64)


def _create_scaling_matrix(scale_x: float, scale_y: float, left: float, top: float) -> NDArray[np.float64]:
    """Return the matrix, between pixel centers, that scales an image and moves its corner to `left`, `top`."""
    return np.array([[scale_x, 0, left + (scale_x - 1) / 2], [0, scale_y, top + (scale_y - 1) / 2], [0, 0, 1]])
