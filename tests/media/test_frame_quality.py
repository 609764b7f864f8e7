import numpy as np
import pytest

from livestock_vision.media.frame_quality import BlankFrame, FrozenFrameDetector, classify_blank_frame
from livestock_vision.media.video import VideoReader


@pytest.fixture(scope="module")
def night_video(real_data_directory):
    """Sleeping pigs, with a timestamp overlay."""
    return VideoReader(real_data_directory / "clips/pen-night.mp4")


@pytest.mark.slow
def test_static_night_video_is_neither_blank_nor_frozen(night_video):
    detector = FrozenFrameDetector()
    for frame in night_video.read_frames(lambda frame_index, _: frame_index % 5 == 0):
        assert classify_blank_frame(frame.image, has_detections=False) is None
        assert not detector.is_frozen(frame.image, frame.time_s * 2)


def test_repeated_frame_is_frozen_after_timeout():
    image = np.random.default_rng(0).integers(256, size=(72, 96, 3), dtype=np.uint8)
    detector = FrozenFrameDetector()
    assert not detector.is_frozen(image[::-1], 0)
    assert [detector.is_frozen(image, time_s) for time_s in (100, 109, 110)] == [False, False, True]


def test_dark_noise_with_timestamp_overlay_is_black(night_video):
    image = next(night_video.read_frames()).image
    dark_frame = np.random.default_rng(0).integers(10, 20, image.shape, np.uint8)
    timestamp_region = np.s_[20:45, 460:690]
    dark_frame[timestamp_region] = image[timestamp_region]
    assert classify_blank_frame(dark_frame, has_detections=False) is BlankFrame.BLACK


def test_uniform_gray_frame_is_blank():
    assert classify_blank_frame(np.full((72, 96, 3), 128, np.uint8), has_detections=False) is BlankFrame.BLANK
