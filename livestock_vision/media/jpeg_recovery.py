"""Recovery of a JPEG that has all of its pixels but no end-of-image marker, as some cameras write it."""

import io
import re

from PIL import Image

_END_MARKER = b"\xff\xd9"
_FRAME_HEADER = re.compile(rb"\xff[\xc0-\xc2]\0[\x0b\x11\x14]\x08.{4}([\x01\x03\x04])", re.DOTALL)
_SCAN_HEADER = re.compile(rb"\xff\xda\0[\x08\x0a\x0c\x0e]([\x01-\x04])")
_COEFFICIENT_COUNT = 64
_FILLER_BYTES = (b"\x55", b"\xaa")


def lacks_end_marker(image: Image.Image) -> bool:
    """Return whether `image`, which is open but not decoded, is a JPEG with no end marker after its header."""
    if image.format != "JPEG":
        return False
    file = image.fp  # type: ignore[attr-defined]
    scan_offset = file.tell()
    file.seek(-len(_END_MARKER), io.SEEK_END)
    if file.read() == _END_MARKER:
        return False
    file.seek(scan_offset)
    return _END_MARKER not in file.read()


def append_end_marker(content: bytes) -> bytes:
    """Return `content` with an end marker, or raise `OSError` if image data is missing too.

    A decoder silently fills in whatever is missing before an end marker. The data is complete if no scan is absent,
    and the pixels do not depend on the bytes that follow it.
    """
    content = content.rstrip(b"\0")  # An interrupted copy may end in zeros, which would decode as pixels.
    if content.endswith(b"\xff"):
        content += b"\0"  # byte stuffing
    if not _has_all_scans(content) or len({_decode_with_filler(content, filler) for filler in _FILLER_BYTES}) > 1:
        raise OSError("image file is truncated")
    return content + _END_MARKER


def _has_all_scans(content: bytes) -> bool:
    """Return whether the scans bring every coefficient of every component to its full precision."""
    frame_headers = list(_FRAME_HEADER.finditer(content))
    if not frame_headers:
        return False
    frame_header = frame_headers[-1]  # Earlier ones belong to thumbnails.
    coefficient_count = 0
    for scan_header in _SCAN_HEADER.finditer(content, frame_header.end()):
        component_count = scan_header[1][0]
        offset = scan_header.end() + 2 * component_count
        first_index, last_index, approximation = content[offset : offset + 3].ljust(3, b"\xff")
        if approximation & 0x0F == 0:
            coefficient_count += component_count * (last_index - first_index + 1)
    return coefficient_count == _COEFFICIENT_COUNT * frame_header[1][0]


def _decode_with_filler(content: bytes, filler: bytes) -> bytes:
    # The restart markers make the decoder read the filler even if `content` ends with a complete restart interval.
    padding = b"".join(filler * 16 + bytes([0xFF, 0xD0 + index]) for index in range(8)) + filler * 16
    with Image.open(io.BytesIO(content + padding + _END_MARKER), formats=["JPEG"]) as image:
        return image.tobytes()
