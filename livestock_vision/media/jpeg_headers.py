"""Identification of the JPEG files that a decoder other than Pillow's may read."""

import re
from collections.abc import Hashable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps
from PIL.JpegImagePlugin import JpegImageFile

from livestock_vision.media.images import TRANSPOSING_ORIENTATIONS, ImageArray, UnreadableImageError, open_image

_MARKER = re.compile(rb"\xff[^\0\xd0-\xd7]")  # neither a stuffed byte nor a restart marker
_END_MARKER = b"\xff\xd9"


class BaselineJPEG(NamedTuple):
    content: bytearray
    size: tuple[int, int]  # height and width, before `orientation` is applied
    orientation: int
    color_format: Hashable  # the components, their subsampling and the color transform


def read_baseline_jpeg(path: Path) -> BaselineJPEG | None:
    """Read an RGB or grayscale JPEG whose only scan ends with the end marker. Return None for any other file."""
    try:
        with open_image(path) as image:
            if not isinstance(image, JpegImageFile) or image.mode == "CMYK" or "progressive" in image.info:
                return None
            file = image.fp
            assert file
            scan_offset = file.tell()
            file.seek(0)
            content = bytearray(file.read())
            orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    except UnreadableImageError:
        return None
    marker = _MARKER.search(content, scan_offset)
    if not marker or marker[0] != _END_MARKER:
        return None
    color_format = *image.layer, image.info.get("adobe_transform")
    return BaselineJPEG(content, (image.height, image.width), orientation, color_format)


def apply_orientation(
    pixels: ImageArray, size: tuple[int, int], orientation: int
) -> tuple[ImageArray, tuple[int, int]]:
    """Apply an EXIF orientation to (h, w, 3) pixels, and to the height and width of their original."""
    if orientation == 1:
        return pixels, size
    image = Image.fromarray(pixels)
    image.getexif()[ExifTags.Base.Orientation] = orientation
    ImageOps.exif_transpose(image, in_place=True)
    return np.asarray(image), size[::-1] if orientation in TRANSPOSING_ORIENTATIONS else size
