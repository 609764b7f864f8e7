"""The properties of a video file that OpenCV does not report: mirroring, completeness, and a raw stream's rate."""

import io
import re
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from livestock_vision.media.file_types import (
    ASF_SIGNATURE,
    FLV_SIGNATURE,
    MATROSKA_SIGNATURE,
    MP4_SIGNATURE,
    PROGRAM_STREAM_SIGNATURE,
    TRANSPORT_STREAM_SIGNATURE,
)

_HEADER_SIZE = 2**16
_MAX_BOX_COUNT = 10**6
_PREALLOCATED_TAIL = bytes(4096)  # longer than the padding of an ASF packet

_MATROSKA_SEGMENT_ID = b"\x18\x53\x80\x67"
# ProjectionPoseYaw of 180 or -180 degrees, as a 4-byte or an 8-byte float.
_MATROSKA_MIRROR = re.compile(rb"\x76\x73(\x84[\x43\xc3]\x34\0\0|\x88[\x40\xc0]\x66\x80\0{5})")
_ASF_FILE_PROPERTIES_ID = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_ASF_FILE_SIZE_OFFSET = 40
_FLV_TAG_HEADER_SIZE = 11

_PROGRAM_STREAM_PACK_HEADER = bytes.fromhex("000001ba4400040004010189c3f8")
_PES_PAYLOAD_SIZE = 2**15


class _Box(NamedTuple):
    """An MP4 box, with the file offsets of its content."""

    name: bytes
    start: int
    end: int


def is_mirrored(file: BinaryIO) -> bool:
    """Return whether the display matrix of the first video track includes a reflection."""
    header = _read_at(file, 0, _HEADER_SIZE)
    if MATROSKA_SIGNATURE.match(header):
        return _MATROSKA_MIRROR.search(header) is not None
    if not MP4_SIGNATURE.match(header):
        return False
    for movie in _find_boxes(file, _get_root_box(file), b"moov"):
        for track in _find_boxes(file, movie, b"trak"):
            handlers = _find_boxes(file, track, b"mdia", b"hdlr")
            if any(_read_at(file, handler.start + 8, 4) == b"vide" for handler in handlers):
                # The display matrix is the product of the movie's and the track's.
                matrix_boxes = [*_find_boxes(file, movie, b"mvhd"), *_find_boxes(file, track, b"tkhd")]
                return sum(_has_reflection(file, box) for box in matrix_boxes) % 2 == 1
    return False


def is_complete(file: BinaryIO) -> bool:
    """Return whether a container whose duration is that of its longest track has all the bytes that it declares.

    It is False for other containers, such as AVI and unfragmented MP4, which declare their exact frame count.
    """
    header = _read_at(file, 0, _HEADER_SIZE)
    if TRANSPORT_STREAM_SIGNATURE.match(header) or PROGRAM_STREAM_SIGNATURE.match(header):
        return True  # They declare nothing: FFmpeg measures the duration from the last packets.
    root = _get_root_box(file)
    tail = _read_at(file, root.end - len(_PREALLOCATED_TAIL), len(_PREALLOCATED_TAIL))
    if tail == _PREALLOCATED_TAIL:  # An interrupted copy may have its full size.
        return False
    if MATROSKA_SIGNATURE.match(header) and (offset := header.find(_MATROSKA_SEGMENT_ID)) >= 0:
        size_field = header[offset + 4 : offset + 12]
        field_length = 9 - int.from_bytes(size_field[:1]).bit_length()  # a variable-length integer
        segment_size = int.from_bytes(size_field[:field_length]) % 2 ** (7 * field_length)
        return bool(offset + 4 + field_length + segment_size <= root.end)
    if ASF_SIGNATURE.match(header) and (offset := header.find(_ASF_FILE_PROPERTIES_ID)) >= 0:
        return int.from_bytes(_read_at(file, offset + _ASF_FILE_SIZE_OFFSET, 8), "little") <= root.end
    if FLV_SIGNATURE.match(header):  # Each tag is followed by its size.
        tag_size = int.from_bytes(tail[-4:])
        return int.from_bytes(_read_at(file, root.end - 3 - tag_size, 3)) + _FLV_TAG_HEADER_SIZE == tag_size
    if MP4_SIGNATURE.match(header):
        boxes = list(_list_boxes(file, root))
        return any(box.name == b"moof" for box in boxes) and boxes[-1].end == root.end
    return False


def wrap_in_program_stream(elementary_stream: bytes) -> bytes:
    """Wrap a raw video stream in an MPEG program stream without timestamps."""
    packets = [_PROGRAM_STREAM_PACK_HEADER]
    for start in range(0, len(elementary_stream), _PES_PAYLOAD_SIZE):
        content = b"\x80\0\0" + elementary_stream[start : start + _PES_PAYLOAD_SIZE]
        packets.append(b"\0\0\x01\xe0" + len(content).to_bytes(2) + content)
    return b"".join(packets)


def _read_at(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(max(offset, 0))
    return file.read(size)


def _get_root_box(file: BinaryIO) -> _Box:
    return _Box(b"", 0, file.seek(0, io.SEEK_END))


def _list_boxes(file: BinaryIO, parent: _Box) -> Iterator[_Box]:
    """Yield the children of `parent`, up to the first one that is invalid or extends beyond it."""
    offset = parent.start
    for _ in range(_MAX_BOX_COUNT):
        header = _read_at(file, offset, 16)
        size, header_size = int.from_bytes(header[:4]), 8
        if size == 1:
            size, header_size = int.from_bytes(header[8:]), 16
        elif size == 0:
            size = parent.end - offset
        if not header_size <= size <= parent.end - offset:
            return
        yield _Box(header[4:8], offset + header_size, offset + size)
        offset += size


def _find_boxes(file: BinaryIO, parent: _Box, name: bytes, *descendant_names: bytes) -> Iterator[_Box]:
    for box in _list_boxes(file, parent):
        if box.name == name:
            yield from _find_boxes(file, box, *descendant_names) if descendant_names else [box]


def _has_reflection(file: BinaryIO, box: _Box) -> bool:
    """Return whether the matrix of an `mvhd` or `tkhd` box has a negative determinant."""
    has_64_bit_times = _read_at(file, box.start, 1) == b"\x01"
    matrix_offset = (36 if box.name == b"mvhd" else 40) + (12 if has_64_bit_times else 0)
    a, b, _, c, d = struct.unpack(">5i", _read_at(file, box.start + matrix_offset, 20).ljust(20, b"\0"))
    return bool(a * d < b * c)
