"""Conversion of high-bit-depth images to 8 bits. Cameras store 10 to 14 bits in 16, usually without saying so."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

_GRAYSCALE_BIT_DEPTHS = (8, 10, 12, 14, 16)
# A color image below 25% of the range is more often dark than 14-bit, which is common only in thermal cameras.
_COLOR_BIT_DEPTHS = (8, 10, 12, 16)
_FULL_SCALE = 2**16 - 1
_REPLICATED_BYTE_STEP = 257
_MIN_LEVEL_COUNT = 16  # Fewer distinct values can have a common divisor by chance.
_PNG_SIGNIFICANT_BITS = re.compile(rb"\0\0\0[\x01-\x04]sBIT([\x08-\x10])")


class DepthMetadata(NamedTuple):
    """What an image file declares about its range."""

    full_scale: int | None = None
    significant_bits: int | None = None  # of a PNG, whose specification requires scaling them to 16 bits


def read_depth_metadata(image: Image.Image, header: bytes) -> DepthMetadata:
    """Read the metadata of an open image, given the first bytes of its file."""
    if image.format == "PNG" and (match := _PNG_SIGNIFICANT_BITS.search(header.partition(b"IDAT")[0])):
        return DepthMetadata(significant_bits=match[1][0])
    tags = getattr(image, "tag_v2", {})
    max_sample_value = np.max(tags.get(ExifTags.Base.MaxSampleValue) or 0)
    if max_sample_value in [2**bit_depth - 1 for bit_depth in range(8, 16)]:
        return DepthMetadata(int(max_sample_value))
    if tags.get(ExifTags.Base.BitsPerSample) == (12,):
        return DepthMetadata(2**12 - 1)
    is_color_managed = image.info.get("icc_profile") or "srgb" in image.info  # An editor wrote it, not a sensor.
    return DepthMetadata(_FULL_SCALE if is_color_managed else None)


def scale_to_uint8(pixels: NDArray[np.generic], metadata: DepthMetadata) -> NDArray[np.uint8]:
    """Scale (H, W) or (H, W, 3) integers or floats to the range of 8 bits."""
    values = pixels.astype(np.float32)  # Modified in place below, as a copy can take 0.5 GB.
    values[~np.isfinite(values) | (values < 0)] = 0
    max_value = float(values.max())
    if max_value > _FULL_SCALE:
        full_scale = max_value
    elif pixels.dtype.kind == "f" and max_value <= 1:
        full_scale = 1
    else:
        is_present = np.zeros(_FULL_SCALE + 1, bool)
        is_present[values.astype(np.uint16)] = True
        bit_depths = _COLOR_BIT_DEPTHS if pixels.ndim == 3 else _GRAYSCALE_BIT_DEPTHS
        full_scale = _infer_full_scale(np.flatnonzero(is_present), metadata, bit_depths)
    values *= 255 / full_scale
    return np.rint(values, out=values).astype(np.uint8)


def _infer_full_scale(levels: NDArray[np.intp], metadata: DepthMetadata, bit_depths: tuple[int, ...]) -> int:
    """Return the value of white, given the sorted distinct values of an image.

    Brightness is the last resort, because it varies between the frames of one camera.
    """
    max_level = int(levels[-1])
    if metadata.full_scale and max_level <= metadata.full_scale:
        return metadata.full_scale
    if bit_depth := metadata.significant_bits:
        # Scaling leaves at most 1 in the low bits of such small values. Some cameras ignore the specification.
        is_unscaled = max_level < 2**bit_depth and (levels % 2 ** (16 - bit_depth) > 1).any()
        return int(2**bit_depth - 1) if is_unscaled else _FULL_SCALE

    step = int(np.gcd.reduce(levels))
    if step % _REPLICATED_BYTE_STEP == 0:
        return _FULL_SCALE
    # Low bits that are always zero are padding: the data is aligned to the top of its range.
    padding_bits = (step & -step).bit_length() - 1 if len(levels) >= _MIN_LEVEL_COUNT else 0
    for bit_depth in bit_depths:
        if max_level < 2**bit_depth and (not padding_bits or 8 + padding_bits == bit_depth <= 12):
            return int(2**bit_depth - 1)
    return _FULL_SCALE
