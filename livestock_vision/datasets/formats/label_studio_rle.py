"""The bit-packed run-length encoding of Label Studio's brush masks.

The header has the number of values (32 bits), their width (5 bits) and four widths for run lengths (4 bits each).
A run has a repeat flag, the index of its length's width (2 bits), its length, and then one value if it repeats, or
else all of its values. Widths and lengths are stored minus one. The values are row-major RGBA pixels.
"""

from collections.abc import Sequence

import numpy as np

from livestock_vision.structures.masks import Mask

_CHANNEL_COUNT = 4


class _BitReader:
    def __init__(self, content: bytes) -> None:
        self._content = content
        self._position = 0

    def read_integer(self, bit_count: int) -> int:
        """Read an unsigned big-endian integer."""
        start = self._position
        self._position += bit_count
        end_byte = (self._position + 7) // 8
        if end_byte > len(self._content):
            raise ValueError("the RLE of a brush mask is truncated")
        return int.from_bytes(self._content[start // 8 : end_byte]) >> (-self._position % 8) & ((1 << bit_count) - 1)


def decode_brush_rle(rle: Sequence[int], height: int, width: int) -> Mask:
    """Return the pixels whose alpha exceeds half of the maximum."""
    if not rle:
        return Mask.empty(height, width)
    reader = _BitReader(bytes(list(rle)))
    value_count = reader.read_integer(32)
    if value_count != height * width * _CHANNEL_COUNT:
        raise ValueError(
            f"a brush mask has {value_count // _CHANNEL_COUNT} pixels, but the image is {width}x{height}. "
            "Use the image that was annotated"
        )
    if reader.read_integer(5) + 1 != 8:
        raise ValueError("the RLE of a brush mask does not have 8-bit values")
    length_widths = [reader.read_integer(4) + 1 for _ in range(4)]

    alpha = np.zeros(height * width, np.uint8)
    start = 0
    while start < value_count:
        is_repeated, width_index = divmod(reader.read_integer(3), 4)
        length = reader.read_integer(length_widths[width_index]) + 1
        if start + length > value_count:
            raise ValueError("the RLE of a brush mask is corrupt")
        # The pixels whose last channel is in the run.
        pixels = slice(start // _CHANNEL_COUNT, (start + length) // _CHANNEL_COUNT)
        if is_repeated:
            alpha[pixels] = reader.read_integer(8)
        else:
            values = reader.read_integer(8 * length).to_bytes(length)
            alpha[pixels] = list(values[(-1 - start) % _CHANNEL_COUNT :: _CHANNEL_COUNT])
        start += length
    return Mask.from_array(alpha.reshape(height, width) > alpha.max() // 2)
