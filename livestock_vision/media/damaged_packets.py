"""Detection of erased sectors in a video file's packets, which a decoder may conceal with an outdated image."""

import math
import re
from array import array
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import cv2
import numpy as np

_MIN_RUN_LENGTH = 256  # half a sector, since a sector can span two packets
_ERASED_RUNS = (bytes(_MIN_RUN_LENGTH), b"\xff" * _MIN_RUN_LENGTH)
_START_CODE = b"\0\0\x01"
_NONZERO_BYTE = re.compile(rb"[^\0]")
# By lowercase FourCC. In an uncompressed or a lossless video, a run of equal bytes is a uniform region.
_H264_CODES = (b"h264", b"avc1", b"x264")
_HEVC_CODES = (b"hevc", b"hvc1", b"hev1", b"h265")
_MPEG_CODES = (b"fmp4", b"mp4v", b"xvid", b"divx", b"dx50", b"mpg1", b"mpg2")
_OTHER_CODES = (b"mjpg", b"vp80", b"vp90", b"vp09")
_FIRST_HEVC_METADATA_TYPE = 32


class _RunType(IntEnum):
    NONE = 0
    AMBIGUOUS = 1  # possibly padding or a uniform region
    ILLEGAL = 2


class DamagedRange(NamedTuple):
    """The frames from a damaged packet to the next keyframe, which is excluded."""

    start_index: int
    end_index: float
    start_s: float
    end_s: float

    def contains_frame(self, frame_index: int, timestamp_s: float) -> bool:
        """Timestamps are preferred, since some packets may yield no frame. A raw stream has none."""
        if self.start_s < self.end_s:
            return self.start_s <= timestamp_s < self.end_s
        return self.start_index <= frame_index < self.end_index


def find_damaged_ranges(capture: cv2.VideoCapture) -> list[DamagedRange]:
    """Read all packets of a `capture` in raw mode, and return the ranges of frames that depend on damaged ones."""
    codec = (int(capture.get(cv2.CAP_PROP_FOURCC)) % 2**32).to_bytes(4, "little").lower()
    if codec not in (*_H264_CODES, *_HEVC_CODES, *_MPEG_CODES, *_OTHER_CODES):
        return []
    ranges = []
    start_index = None
    start_s = math.inf
    for index, (timestamp_s, is_keyframe, is_damaged) in enumerate(_classify_packets(capture, codec)):
        if is_keyframe and start_index is not None:
            ranges.append(DamagedRange(start_index, index, start_s, timestamp_s))
            start_index = None
        if is_damaged and start_index is None:
            start_index, start_s = index, timestamp_s
        start_s = min(start_s, timestamp_s)  # a later packet may be displayed earlier
    if start_index is not None:
        ranges.append(DamagedRange(start_index, math.inf, start_s, math.inf if timestamp_s > 0 else -math.inf))
    return ranges


def _classify_packets(capture: cv2.VideoCapture, codec: bytes) -> Iterator[tuple[float, bool, bool]]:
    """Yield the timestamp of each packet, whether it is a keyframe, and whether it is damaged."""
    timestamps = array("d")
    keyframe_flags = bytearray()
    run_flags = bytearray()
    while capture.grab():
        _, packet = capture.retrieve()
        timestamps.append(capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
        keyframe_flags.append(capture.get(cv2.CAP_PROP_LRF_HAS_KEY_FRAME) > 0)
        run_flags.append(_RunType.NONE if packet is None else _classify_runs(packet.tobytes(), codec))

    run_types = np.array(run_flags)
    is_keyframe = np.array(keyframe_flags, bool)
    is_damaged = run_types == _RunType.ILLEGAL
    for is_same_kind in (is_keyframe, ~is_keyframe):
        # Padding and uniform regions recur in the neighboring packets of a kind, whereas damage does not.
        has_run = np.pad(run_types[is_same_kind] != _RunType.NONE, 1)
        is_damaged[is_same_kind] |= has_run[1:-1] & ~has_run[:-2] & ~has_run[2:]
    return zip(timestamps, is_keyframe.tolist(), is_damaged.tolist(), strict=True)


def _classify_runs(packet: bytes, codec: bytes) -> _RunType:
    run_type = _RunType.NONE
    for run in _ERASED_RUNS:
        offset = packet.find(run)
        if offset < 0 or not _is_in_picture_data(packet, offset, codec):
            continue
        # Where start codes delimit the data, zeros can only precede a start code or end the packet.
        next_byte = _NONZERO_BYTE.search(packet, offset) if run[0] == 0 else None
        if codec not in _OTHER_CODES and next_byte and next_byte[0] != _START_CODE[-1:]:
            return _RunType.ILLEGAL
        if codec not in _MPEG_CODES:  # whose constant bit rate is reached by padding single packets
            run_type = _RunType.AMBIGUOUS
    return run_type


def _is_in_picture_data(packet: bytes, offset: int, codec: bytes) -> bool:
    """Exclude the filler and vendor NAL units of H.264 and HEVC."""
    if codec not in (*_H264_CODES, *_HEVC_CODES):
        return True
    header = packet[packet.rfind(_START_CODE, 0, offset) + len(_START_CODE)]
    return header & 0x1F in (1, 5) if codec in _H264_CODES else header >> 1 < _FIRST_HEVC_METADATA_TYPE
