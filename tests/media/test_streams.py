import itertools
import threading

import numpy as np
import pytest
from cv2 import CAP_PROP_FPS, CAP_PROP_FRAME_COUNT, CAP_PROP_POS_MSEC

from livestock_vision import InputError
from livestock_vision.media import streams
from livestock_vision.media.streams import OFFLINE_AFTER_SECONDS, STATUS_INTERVAL_SECONDS, CameraGroup
from tests.support.environment import wait_until

URL = "rtsp://admin:s3cret@cam/live"


class FakeCapture:
    """A `cv2.VideoCapture` that delivers `frame_count` frames and then disconnects."""

    def __init__(self):
        self.frame_count = 0
        self.released = threading.Event()

    def grab(self):
        self.frame_count -= 1
        return self.frame_count >= 0

    def retrieve(self):
        return True, np.zeros((4, 6, 3), np.uint8)

    def get(self, property_id):
        return 0

    def release(self):
        self.released.set()


class FakeClock:
    def __init__(self):
        self.time_s = 100.0

    def __call__(self):
        return self.time_s


@pytest.fixture
def capture(monkeypatch):
    fake_capture = FakeCapture()
    monkeypatch.setattr(streams.cv2, "VideoCapture", lambda *_: fake_capture)
    return fake_capture


def test_slow_consumer_receives_newest_frames_and_dropped_count(capture):
    capture.frame_count = 20
    cameras = CameraGroup([URL], frame_stride=2)
    with cameras.connect(required=True):
        assert capture.released.wait(30)
        frame_iterator = cameras.read_frames()
        frames = [next(frame_iterator) for _ in range(2)]
    assert [(frame.frame_index, frame.dropped_count) for frame in frames] == [(16, 8), (18, 0)]


class PlaybackCapture(FakeCapture):
    """A connection that delivers uniform frames with the given intensities, at 10 frames per second."""

    def __init__(self, intensities, declared_count=0):
        super().__init__()
        self._intensities = list(intensities)
        self._declared_count = declared_count
        self._index = -1

    def grab(self):
        self._index += 1
        return self._index < len(self._intensities)

    def retrieve(self):
        return True, np.full((4, 6, 3), self._intensities[self._index], np.uint8)

    def get(self, property_id):
        properties = {
            CAP_PROP_FPS: 10,
            CAP_PROP_FRAME_COUNT: self._declared_count,
            CAP_PROP_POS_MSEC: 100 * self._index,
        }
        return properties.get(property_id, 0)


def read_playback(monkeypatch, captures, position=None):
    """Return the intensities that a stream delivers, one connection per element of `captures`, and its position."""
    monkeypatch.setattr(streams.cv2, "VideoCapture", lambda *_: captures.pop(0))
    monkeypatch.setattr(streams, "RECONNECT_DELAY_SECONDS", 0)
    monkeypatch.setattr(streams, "_QUEUE_SIZE", None)
    cameras = CameraGroup([URL])
    (stream,) = cameras.streams
    stream.playback_position = position or stream.playback_position
    with cameras.connect(required=False):
        intensities = [int(frame.image[0, 0, 0]) for frame in itertools.islice(cameras.read_frames(), 50)]
    return intensities, stream.playback_position


@pytest.mark.parametrize(
    ("connections", "expected"),
    [
        pytest.param([[1, 2, 3, 4]] * 2, [1, 2, 3, 4], id="replayed"),
        pytest.param([[1, 1, 2, 3], *[[1, 1, 2, 3, 4, 5]] * 2], [1, 1, 2, 3, 4, 5], id="interrupted"),
        pytest.param([[1, 2, 3, 4], *[[5, 6, 7]] * 2], [1, 2, 3, 4, 5, 6, 7], id="live"),
        pytest.param([[0, 0], [0, 0], *[[5, 6, 7]] * 2], [0, 0, 0, 0, 5, 6, 7], id="black"),
    ],
)
def test_reconnection_delivers_only_new_frames(connections, expected, monkeypatch):
    assert read_playback(monkeypatch, list(map(PlaybackCapture, connections)))[0] == expected


def test_playback_ends_at_declared_duration_and_is_not_repeated_after_restart(monkeypatch):
    intensities, position = read_playback(monkeypatch, [PlaybackCapture(range(30), declared_count=30)])
    assert intensities == list(range(30))
    assert read_playback(monkeypatch, [PlaybackCapture(range(30), declared_count=30)], position)[0] == []


def test_offline_camera_reports_once_per_status_interval(capture):
    clock = FakeClock()
    cameras = CameraGroup([URL], clock=clock)
    (stream,) = cameras.streams
    with cameras.connect(required=False):
        assert stream.poll_frame() is None
        clock.time_s += OFFLINE_AFTER_SECONDS
        assert stream.poll_frame() == (stream, 0, clock.time_s, None, 0, False)
        assert stream.poll_frame() is None
        clock.time_s += STATUS_INTERVAL_SECONDS
        assert stream.poll_frame().image is None


def test_connect_rejects_required_camera_without_frames(capture):
    with pytest.raises(InputError, match=r"^rtsp://cam/live returned no frames"), CameraGroup([URL]).connect(True):
        pass


def test_cameras_that_differ_only_in_credentials_are_rejected():
    with pytest.raises(InputError, match="Two cameras have the name rtsp://cam/live "):
        CameraGroup([URL, "rtsp://guest:guest@cam/live"])


@pytest.mark.parametrize(("max_fps", "expected_count"), [(1.2, 12), (10, 100), (25, 250), (60, 250)])
def test_max_fps_holds_despite_jitter(max_fps, expected_count, capture):
    rng = np.random.default_rng(0)
    [stream] = CameraGroup([URL], max_fps=max_fps).streams
    frame_count = 0
    for arrival_time in np.arange(250) / 25 + rng.uniform(0, 0.015, 250):
        stream._receive_frame(capture, arrival_time, streams.ArtifactMonitor(), None)
        frame_count += stream.has_queued_frames and bool(stream.poll_frame())
    assert frame_count == pytest.approx(expected_count, abs=1)


def test_recording_is_retried_until_it_is_live(capture, monkeypatch):
    monkeypatch.setattr(streams, "MAX_RECONNECT_DELAY_SECONDS", 0.001)
    declared_frame_counts = [0, 100, 100]
    capture.frame_count = 1
    capture.get = lambda name: (
        declared_frame_counts.pop() if name == CAP_PROP_FRAME_COUNT and declared_frame_counts else 0
    )
    stream = streams.CameraStream("http://127.0.0.1/live", 1, threading.Condition(), retries_recordings=True)
    with streams.run_reader_threads([stream]):
        wait_until(lambda: stream.has_queued_frames)
    assert (stream.connection_error, declared_frame_counts) == ("", [])
