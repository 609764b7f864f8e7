"""Frames decoded from damaged data: `damaged_packets` and `decoding_artifacts`."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from livestock_vision.media.damaged_packets import DamagedRange, find_damaged_ranges
from livestock_vision.media.decoding_artifacts import has_decoding_artifacts
from livestock_vision.media.video import VideoReader

RNG = np.random.default_rng(0)
SCENE = cv2.resize(RNG.integers(0, 256, (48, 64, 3), np.uint8), (320, 288), interpolation=cv2.INTER_CUBIC)
H264_SLICE = b"\0\0\x01\x65" + b"\x9a" * 50
KEYFRAME_INTERVAL = 3


class PacketCapture:
    """A `cv2.VideoCapture` in raw mode, at one frame per second."""

    def __init__(self, codec, packets):
        self._codec = codec
        self._packets = packets
        self._index = -1

    def grab(self):
        self._index += 1
        return self._index < len(self._packets)

    def retrieve(self):
        return True, np.frombuffer(self._packets[self._index], np.uint8)

    def get(self, property_id):
        return {
            cv2.CAP_PROP_FOURCC: int.from_bytes(self._codec, "little"),
            cv2.CAP_PROP_POS_MSEC: 1000 * self._index,
            cv2.CAP_PROP_LRF_HAS_KEY_FRAME: self._index % KEYFRAME_INTERVAL == 0,
        }[property_id]


@pytest.mark.parametrize(
    ("codec", "suffix", "is_damaged"),
    [
        pytest.param(b"h264", bytes(512) + b"\x9a", True, id="zeroed"),
        pytest.param(b"h264", b"\xff" * 512, True, id="erased"),
        pytest.param(b"VP90", bytes(512), True, id="zeroed_tail"),
        pytest.param(b"h264", b"\0\0\x01\x0c" + b"\xff" * 512, False, id="filler"),
        pytest.param(b"mpg2", bytes(512), False, id="constant_bit_rate"),
        pytest.param(b"FFV1", bytes(512) + b"\x9a", False, id="lossless"),
    ],
)
def test_damage_extends_to_next_keyframe(codec, suffix, is_damaged):
    packets = [H264_SLICE] * 8
    packets[4] += suffix
    assert find_damaged_ranges(PacketCapture(codec, packets)) == [DamagedRange(4, 6, 4, 6)] * is_damaged


def test_padding_of_every_packet_is_not_damage():
    assert find_damaged_ranges(PacketCapture(b"h264", [H264_SLICE + bytes(512)] * 8)) == []


@pytest.mark.parametrize(
    "bottom",
    [
        pytest.param(SCENE[95], id="smeared"),
        pytest.param((0, 135, 0), id="green"),
        pytest.param(128, id="gray"),
        pytest.param(RNG.integers(0, 256, (12, 20, 3)).repeat(16, 0).repeat(16, 1), id="scrambled"),
    ],
)
def test_artifacts_are_detected(bottom):
    image = SCENE.copy()
    image[96:] = bottom
    assert has_decoding_artifacts(image)


def test_bars_and_uniform_regions_are_not_artifacts():
    floor = np.repeat(SCENE[:1], len(SCENE), axis=0)
    floor[10:60] = SCENE[10:60]
    letterboxed = cv2.copyMakeBorder(SCENE, 80, 80, 0, 0, cv2.BORDER_CONSTANT, value=(128, 128, 128))
    assert not any(map(has_decoding_artifacts, [SCENE, floor, letterboxed]))


@pytest.mark.parametrize("slat_width", [11, 24.5, 60])
def test_slats_below_wall_are_not_artifacts(slat_width):
    image = SCENE.copy()
    image[30:] = np.where(np.arange(SCENE.shape[1]) % slat_width < 5, 30, 140)[:, None]
    assert not has_decoding_artifacts(image)


@pytest.mark.parametrize("damage", [bytes(1024), RNG.bytes(1024)], ids=["zeroed", "overwritten"])
def test_damaged_keyframe_marks_its_frames_even_if_skipped(damage):
    writer = cv2.VideoWriter("pen.avi", cv2.VideoWriter.fourcc(*"mp4v"), 25, SCENE.shape[1::-1])
    for _ in range(16):  # the keyframes are 0 and 12
        writer.write(SCENE)
    writer.release()
    content = bytearray(Path("pen.avi").read_bytes())
    offset = content.index(b"\0\0\x01\xb6") + 6000
    content[offset : offset + len(damage)] = damage
    Path("pen.avi").write_bytes(content)
    frames = VideoReader("pen.avi").read_frames(lambda index, _: index % 2 == 1, detect_corruption=True)
    assert [frame.is_corrupt for frame in frames] == [True] * 6 + [False] * 2
