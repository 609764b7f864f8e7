"""Resizing to a network's input size, shared by training, validation and prediction."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from livestock_vision.errors import InputError
from livestock_vision.media.images import ImageArray, read_reduced_image

STRIDE = 32
MIN_IMAGE_SIZE = 64
MAX_IMAGE_SIZE = 4096
PADDING_VALUE = 114


class ResizedImage(NamedTuple):
    """An image scaled to the input size. It has no offset, so dividing coordinates by `scale` is the exact inverse."""

    pixels: ImageArray  # (h, w, 3)
    original_size: tuple[int, int]  # height, width

    @property
    def scale(self) -> tuple[float, float]:
        """The x and y scale factors, which differ because the size is rounded."""
        original_height, original_width = self.original_size
        return self.pixels.shape[1] / original_width, self.pixels.shape[0] / original_height

    def pad_to_stride(self) -> ImageArray:
        """Return the pixels, padded at the right and bottom to a multiple of `STRIDE`."""
        bottom_padding = -self.pixels.shape[0] % STRIDE
        right_padding = -self.pixels.shape[1] % STRIDE
        padded_image = cv2.copyMakeBorder(
            self.pixels, 0, bottom_padding, 0, right_padding, cv2.BORDER_CONSTANT, value=(PADDING_VALUE,) * 3
        )
        return np.asarray(padded_image)


def validate_image_size(image_size: int, option: str) -> None:
    """Raise an `InputError` that names `option` unless `image_size` is a valid network input size."""
    if image_size % STRIDE or not MIN_IMAGE_SIZE <= image_size <= MAX_IMAGE_SIZE:
        raise InputError(
            f"{option} must be a multiple of {STRIDE} between {MIN_IMAGE_SIZE} and {MAX_IMAGE_SIZE}; got {image_size}."
        )


def compute_resized_size(size: tuple[int, int], longest_side: int) -> tuple[int, int]:
    """Scale a height and width so that the larger equals `longest_side`."""
    height, width = size
    resized_height = max(round(height * longest_side / max(size)), 1)
    resized_width = max(round(width * longest_side / max(size)), 1)
    return resized_height, resized_width


def resize_longest_side(
    image: ImageArray, longest_side: int, original_size: tuple[int, int] | None = None
) -> ResizedImage:
    """Resize an image, preserving its aspect ratio.

    Args:
        image: (H, W, 3).
        longest_side: The larger dimension of the result.
        original_size: The original height and width, if `image` was decoded at a reduced size.
    """
    original_size = original_size or (image.shape[0], image.shape[1])
    height, width = compute_resized_size(original_size, longest_side)
    interpolation = cv2.INTER_AREA if longest_side < max(image.shape[:2]) else cv2.INTER_LINEAR
    pixels = cv2.resize(image, (width, height), interpolation=interpolation)
    return ResizedImage(np.asarray(pixels), original_size)


def read_resized_image(source: Path | bytes, longest_side: int) -> ResizedImage:
    """Decode an image at the smallest sufficient size, and resize it to `longest_side`."""
    image, original_size = read_reduced_image(source, longest_side)
    return resize_longest_side(image, longest_side, original_size)


def resize_image(source: Path | ImageArray, longest_side: int) -> ResizedImage:
    """Resize an image file or an (H, W, 3) array to `longest_side`."""
    if isinstance(source, Path):
        return read_resized_image(source, longest_side)
    return resize_longest_side(source, longest_side)


def resize_to_gray(image: ImageArray, width: int, height: int) -> ImageArray:
    """Return a (height, width) grayscale thumbnail. It takes two steps, since a fractional area resize is slow."""
    gray = cv2.cvtColor(cv2.resize(image, (2 * width, 2 * height)), cv2.COLOR_RGB2GRAY)
    return np.asarray(cv2.resize(gray, (width, height), interpolation=cv2.INTER_AREA))
