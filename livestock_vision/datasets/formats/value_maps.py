"""Decoding of mask images, in which each pixel value or color is a region."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from livestock_vision.datasets.builder import check_instance_count
from livestock_vision.media.images import open_image
from livestock_vision.structures.masks import Mask

MAX_GRAY_LEVEL = 255

_GRAY_TO_COLOR = 0x010101
# Gray levels between 0 and 255 are antialiasing if at most this fraction of their pixels lie in uniform 3x3 blocks.
_MAX_ANTIALIASING_INTERIOR_FRACTION = 0.1


@dataclass
class ValueMap:
    """The regions of a mask image.

    Attributes:
        masks: The region of each nonzero value: a gray level, a palette index or a color, packed as 0xRRGGBB.
        area_fractions: The fraction of the image that each value covers, including 0.
        border_fractions: The fraction of the image border that each value covers, if any.
        palette: The color of each palette index, if the values are indices.
        is_color: Whether the values are colors.
    """

    height: int
    width: int
    masks: dict[int, Mask]
    area_fractions: dict[int, float]
    border_fractions: dict[int, float]
    palette: dict[int, int] | None
    is_color: bool

    def get_mask(self, value: int) -> Mask:
        if value:
            return self.masks[value]
        full_mask = Mask.from_runs([0, self.height * self.width], self.height, self.width)
        return full_mask.subtract(Mask.union(list(self.masks.values()))) if self.masks else full_mask

    def get_color(self, value: int) -> int | None:
        """Return the color of `value`, which a 16-bit gray level does not have."""
        if self.palette is not None:
            return self.palette.get(value)
        if self.is_color:
            return value
        return value * _GRAY_TO_COLOR if value <= MAX_GRAY_LEVEL else None


def pack_color(red: int, green: int, blue: int) -> int:
    return red << 16 | green << 8 | blue


def validate_mask_size(mask_size: tuple[int, int], height: int, width: int) -> None:
    if mask_size != (height, width):
        raise ValueError(f"the mask is {mask_size[1]}x{mask_size[0]}, but the image is {width}x{height}")


def read_value_map(path: Path) -> ValueMap:
    """Read a mask image. Transparent pixels have the value 0, and an antialiased binary mask is thresholded."""
    with open_image(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        palette = _read_palette(image)
        mode = {"1": "L", "P": "P" if palette is not None else "RGBA"}.get(image.mode, image.mode)
        channels = np.atleast_3d(np.asarray(image if mode == image.mode else image.convert(mode)))
    if mode.endswith("A"):
        colors, alpha = channels[..., :-1], channels[..., -1:]
        is_visible = alpha > alpha.max() // 2  # An overlay is translucent throughout.
        channels = colors * is_visible
        if not channels.any() and not is_visible.all():  # Black on a transparent background.
            channels = alpha

    pixels: NDArray[Any] = channels[..., 0]
    is_color = not (channels == channels[..., :1]).all()
    if is_color:
        pixels = pixels.astype(np.int32)
        for channel_index in (1, 2):
            pixels <<= 8
            pixels |= channels[..., channel_index]
    elif mode != "P" and _is_antialiased(pixels):
        pixels = (pixels > 127) * np.uint8(MAX_GRAY_LEVEL)

    masks = extract_value_masks(pixels)
    areas = {value: mask.area for value, mask in masks.items()}
    areas = {0: pixels.size - sum(areas.values()), **areas}
    border = np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])
    border_values, border_counts = np.unique(border, return_counts=True)
    return ValueMap(
        pixels.shape[0],
        pixels.shape[1],
        masks,
        area_fractions={value: area / pixels.size for value, area in areas.items() if area},
        border_fractions=dict(zip(border_values.tolist(), (border_counts / len(border)).tolist(), strict=True)),
        palette=palette,
        is_color=is_color,
    )


def extract_value_masks(pixels: NDArray[Any]) -> dict[int, Mask]:
    """Return the region of each nonzero value of an (H, W) array, in ascending order."""
    from scipy import ndimage  # imported lazily, because it is slow and only mask images need it

    height, width = pixels.shape
    # Every value starts a run in some row, and those are far fewer than the pixels.
    values = np.union1d(pixels[:, 0], pixels[:, 1:][pixels[:, 1:] != pixels[:, :-1]])
    values = values[values > 0]
    check_instance_count(len(values))
    labels = np.empty(pixels.shape, np.uint16)
    # Row by row, because `searchsorted` returns 8 bytes per pixel.
    for row_index, row in enumerate(pixels):
        labels[row_index] = np.searchsorted(values, row, side="right")
    return {
        value: Mask.from_crop(labels[rows, columns] == label, columns.start, rows.start, height, width)
        for label, (value, (rows, columns)) in enumerate(
            zip(values.tolist(), ndimage.find_objects(labels), strict=True), 1
        )
    }


def _read_palette(image: Image.Image) -> dict[int, int] | None:
    """Return the color of each index in use, unless the indices mean nothing.

    That is so if black is not index 0, because a PNG optimizer or an image editor has then chosen the order.
    The indices of a grayscale palette are gray levels.
    """
    if image.mode != "P":
        return None
    levels = image.getpalette() or []
    colors = [pack_color(*levels[start : start + 3]) for start in range(0, len(levels) - 2, 3)]
    palette = {
        index: color for index, (color, count) in enumerate(zip(colors, image.histogram(), strict=False)) if count
    }
    is_reordered = any(colors[:1]) and any(color == 0 and index != MAX_GRAY_LEVEL for index, color in palette.items())
    is_grayscale = all(color == index * _GRAY_TO_COLOR for index, color in palette.items())
    return None if is_reordered or is_grayscale else palette


def _is_antialiased(pixels: NDArray[Any]) -> bool:
    """Return whether a gray image is a 0/255 mask whose other levels are only soft edges or compression noise."""
    if pixels.dtype != np.uint8 or pixels.max() != MAX_GRAY_LEVEL:
        return False
    is_intermediate = (pixels > 0) & (pixels < MAX_GRAY_LEVEL)
    intermediate_count = np.count_nonzero(is_intermediate)
    if not intermediate_count:
        return False
    is_uniform = cv2.morphologyEx(pixels, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) == 0
    return bool(
        np.count_nonzero(is_intermediate & is_uniform) <= _MAX_ANTIALIASING_INTERIOR_FRACTION * intermediate_count
    )
