"""Live cameras. Each is read by a thread that keeps only the newest frames and reconnects automatically."""

import logging
import math
import os
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import cv2

from livestock_vision.errors import InputError
from livestock_vision.media.certificates import TrustStore, UntrustedCertificateError
from livestock_vision.media.decoding_artifacts import ArtifactMonitor
from livestock_vision.media.images import ImageArray, suppress_opencv_logging
from livestock_vision.media.playback import PlaybackPosition, ReplayFilter
from livestock_vision.media.tls_tunnel import open_tunnel
from livestock_vision.media.urls import (
    get_camera_name,
    get_legacy_camera_name,
    get_tls_address,
    to_capture_source,
    to_tunnel_url,
)
from livestock_vision.media.video import retrieve_frame

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 10
RECONNECT_DELAY_SECONDS = 1.0
MAX_RECONNECT_DELAY_SECONDS = 30.0
_BACKOFF_RATE = 0.1
OFFLINE_AFTER_SECONDS = 3.0
STATUS_INTERVAL_SECONDS = 1.0
_POLL_INTERVAL_SECONDS = 0.2
_QUEUE_SIZE = 2
_END_TOLERANCE_SECONDS = 1.0
_MAX_WEBCAM_INDEX = 99  # OpenCV interprets a larger index as a backend selector.

Clock = Callable[[], float]


def validate_camera_options(is_live: bool, duration: float | None, trust_certificate: object = None) -> None:
    """Validate the options that apply only if the sources are cameras."""
    if duration is not None and not is_live:
        raise InputError(f"--duration {duration:g} applies only to cameras. Omit it: files are read to the end.")
    if duration is not None and not duration > 0:
        raise InputError(f"--duration must be a positive number of seconds; got {duration:g}.")
    if trust_certificate is not None and not is_live:
        raise InputError("--trust_certificate applies only to cameras, and the sources are files. Omit it.")


class CameraFrame(NamedTuple):
    """A frame from a camera, or a notice that the camera is offline."""

    stream: "CameraStream"
    frame_index: int  # among all frames that the camera sent
    arrival_time: float  # in seconds, by the stream's clock
    image: ImageArray | None  # None while the camera is offline
    dropped_count: int = 0  # selected frames since the previous one that the consumer was too slow for
    is_corrupt: bool = False


class CameraStream:
    """One camera and its reader thread.

    Args:
        source: A URL or a webcam index.
        frame_stride: Every `frame_stride`-th frame is queued.
        frame_available: Guards the queue, and is notified for each queued frame.
        clock: Returns monotonic time in seconds.
        trust_store: Verifies an HTTPS or RTSPS camera. By default FFmpeg does, with the system's authorities.
        max_fps: Limits the rate of queued frames, by their arrival times.
        name: Replaces the name that is derived from `source`.
        skips_replays: Whether to skip the frames of an RTSP stream that an earlier connection has delivered.
        retries_recordings: Whether to connect again after a recording has ended, since it may have been an outage.

    Attributes:
        name: The camera's name, which contains no secret.
        legacy_name: Its name in version 0.4.0, for migrating counter state. It may contain a secret.
        received_count: The number of frames received.
        first_attempt_done: Set when the first connection has delivered a frame or failed.
        certificate_error: The message, if the last connection failed because its certificate is not trusted.
        playback_position: The frames of an RTSP stream that are not delivered again.
    """

    def __init__(
        self,
        source: object,
        frame_stride: int,
        frame_available: threading.Condition,
        clock: Clock = time.monotonic,
        trust_store: TrustStore | None = None,
        max_fps: float = math.inf,
        name: str | None = None,
        skips_replays: bool = True,
        retries_recordings: bool = False,
    ) -> None:
        self._capture_source = to_capture_source(source)
        self._tls_address = get_tls_address(source)
        self._trust_store = trust_store
        self.certificate_error = ""
        self._logged_error = ""
        self.name = name or get_camera_name(source)
        self.legacy_name = get_legacy_camera_name(source)
        self.received_count = 0
        self.playback_position = PlaybackPosition()
        self._is_rtsp = str(self._capture_source).startswith("rtsp")
        self._skips_replays = skips_replays
        self._retries_recordings = retries_recordings
        self._has_playback_ended = False
        self.first_attempt_done = threading.Event()
        self._frame_stride = frame_stride
        self._frame_available = frame_available
        self._clock = clock
        self._stop_requested = threading.Event()
        self._queue: deque[CameraFrame] = deque(maxlen=_QUEUE_SIZE)
        self._is_recording = False
        self._min_frame_interval = 1 / max_fps
        self._next_frame_time = -math.inf
        self._dropped_count = 0
        self._last_frame_time = 0.0
        self._last_status_time = 0.0
        self._last_burst: tuple[int, float] | None = None  # frame count, duration
        self._thread = threading.Thread(target=self._read_until_stopped, name="camera", daemon=True)

    @property
    def has_queued_frames(self) -> bool:
        return bool(self._queue)

    @property
    def is_exhausted(self) -> bool:
        """Whether the stream is a recorder's playback whose last frame has been delivered."""
        return self._has_playback_ended and not self._queue

    @property
    def connection_error(self) -> str:
        """Why the stream is offline, if that is known."""
        if self._is_recording:
            return f"{self.name} is a recording, not a live stream. Download it, and count the file."
        return self.certificate_error

    def start(self) -> None:
        self._last_frame_time = self._clock()
        self._thread.start()

    def request_stop(self) -> None:
        self._stop_requested.set()

    def join(self) -> None:
        """Wait for the reader thread. Python crashes if it exits while OpenCV is still reading."""
        self._thread.join(2 * TIMEOUT_SECONDS)

    def raise_if_recording(self) -> None:
        """Reject a URL that serves a file, because each reconnection would count its animals again."""
        if self._is_recording:
            raise InputError(self.connection_error)

    def poll_frame(self) -> CameraFrame | None:
        """Return the next queued frame or, once per status interval while offline, a frame without an image."""
        if self.connection_error != self._logged_error:
            self._logged_error = message = self.connection_error
            if message:
                logger.warning("%s", message)
        now = self._clock()
        if self._queue:
            frame = self._queue.popleft()._replace(dropped_count=self._dropped_count)
            self._dropped_count = 0
            return frame
        is_offline = now - self._last_frame_time >= OFFLINE_AFTER_SECONDS
        if is_offline and now - self._last_status_time >= STATUS_INTERVAL_SECONDS:
            self._last_status_time = now
            return CameraFrame(self, self.received_count, now, None)
        return None

    def _open_capture(self, source: str | int) -> cv2.VideoCapture:
        if isinstance(source, int):
            return cv2.VideoCapture(min(source, _MAX_WEBCAM_INDEX))
        timeout_ms = 1000 * TIMEOUT_SECONDS
        options = [
            *(cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, timeout_ms),
            *(cv2.CAP_PROP_READ_TIMEOUT_MSEC, timeout_ms),
            *(cv2.CAP_PROP_N_THREADS, 2),  # Each additional decoder thread adds one frame of latency.
        ]
        return cv2.VideoCapture(source, cv2.CAP_FFMPEG, options)

    def _read_until_stopped(self) -> None:
        if self._tls_address and self._trust_store:
            with open_tunnel(self._tls_address, self._trust_store) as tunnel_host:
                self._reconnect_until_stopped(to_tunnel_url(self._capture_source, tunnel_host))
        else:
            self._reconnect_until_stopped(self._capture_source)

    def _reconnect_until_stopped(self, source: str | int) -> None:
        is_http = str(source).startswith("http")
        while not self._stop_requested.is_set():
            capture = self._open_capture(source)
            try:
                if self._tls_address:
                    self.certificate_error = "" if capture.isOpened() else self._describe_certificate_error()
                if is_http and capture.get(cv2.CAP_PROP_FRAME_COUNT) > 1:
                    self._is_recording = True
                else:
                    self._read_until_disconnected(capture)
            except cv2.error:  # A frame that cannot be converted is handled as a disconnection.
                pass
            finally:
                capture.release()
                self.first_attempt_done.set()
            has_ended = self._is_recording or self._has_playback_ended
            if has_ended and (not self._retries_recordings or self._last_burst):  # a burst would be counted again
                return
            # A camera that has never delivered a frame may have a wrong password, and lock out a frequent client.
            backoff_seconds = 0.0 if self.received_count else _BACKOFF_RATE * (self._clock() - self._last_frame_time)
            delay = min(max(RECONNECT_DELAY_SECONDS, backoff_seconds), MAX_RECONNECT_DELAY_SECONDS)
            self._stop_requested.wait(MAX_RECONNECT_DELAY_SECONDS if has_ended else delay)

    def _describe_certificate_error(self) -> str:
        """Repeat the handshake, because OpenCV does not report why a connection failed."""
        assert self._tls_address is not None
        try:
            with suppress(OSError, UnicodeError):  # The second is raised for an invalid host name.
                (self._trust_store or TrustStore()).connect(self._tls_address).close()
        except UntrustedCertificateError as error:
            return f"{self.name} {error}"
        return ""

    def _read_until_disconnected(self, capture: cv2.VideoCapture) -> None:
        # HLS delivers several seconds at once. Its frames are paced slightly faster than real time, to avoid lag.
        is_hls = ".m3u8" in str(self._capture_source)
        frame_interval = 0.8 / max(capture.get(cv2.CAP_PROP_FPS), 5) if is_hls else 0
        first_index = self.received_count
        start_time = self._clock()
        stream_duration = 0.0
        artifact_monitor = ArtifactMonitor()
        if not self._skips_replays and not self._has_playback_ended:
            self.playback_position = PlaybackPosition()
        replay_filter = ReplayFilter(self.playback_position) if self._is_rtsp else None
        last_grab_time = start_time
        while True:
            delay = self._last_frame_time + frame_interval - self._clock() if is_hls else 0
            if self._stop_requested.wait(delay) or not capture.grab():
                break
            last_grab_time = self._clock()
            self._receive_frame(capture, last_grab_time, artifact_monitor, replay_filter)
            stream_duration = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
        if replay_filter is None:
            self._detect_recording(self.received_count - first_index, stream_duration, last_grab_time - start_time)
        elif not self._stop_requested.is_set() and self._clock() - last_grab_time < TIMEOUT_SECONDS / 2:
            self._detect_playback_end(capture, stream_duration, replay_filter)

    def _receive_frame(
        self,
        capture: cv2.VideoCapture,
        arrival_time: float,
        monitor: ArtifactMonitor,
        replay_filter: ReplayFilter | None,
    ) -> None:
        is_selected = self.received_count % self._frame_stride == 0 and arrival_time >= self._next_frame_time
        is_examined = monitor.should_examine(capture, is_selected)
        needs_image = is_selected or is_examined or (replay_filter and replay_filter.needs_image)
        image = retrieve_frame(capture, monitor if is_examined else None) if needs_image else None
        if replay_filter and not replay_filter.accept_frame(image):
            return
        self._last_frame_time = arrival_time
        self._is_recording = self._has_playback_ended = False
        if is_selected:
            # A late frame shortens the next interval, by up to half, so that jitter does not lower the mean rate.
            interval = self._min_frame_interval
            self._next_frame_time = max(self._next_frame_time + interval, arrival_time + interval / 2)
            self._enqueue_frame(CameraFrame(self, self.received_count, arrival_time, image, 0, monitor.is_corrupt))
        self.received_count += 1
        self.first_attempt_done.set()

    def _detect_playback_end(
        self, capture: cv2.VideoCapture, stream_duration: float, replay_filter: ReplayFilter
    ) -> None:
        """Stop reconnecting if the server closed the stream at its declared duration, or twice at the same frame."""
        declared_duration = capture.get(cv2.CAP_PROP_FRAME_COUNT) / max(capture.get(cv2.CAP_PROP_FPS), 1)
        is_at_declared_end = _END_TOLERANCE_SECONDS < declared_duration <= stream_duration + _END_TOLERANCE_SECONDS
        if is_at_declared_end or replay_filter.is_complete_replay:
            logger.info("%s is a recording, and has been read to its end.", self.name)
            self._has_playback_ended = True

    def _enqueue_frame(self, frame: CameraFrame) -> None:
        with self._frame_available:
            self._dropped_count += len(self._queue) == _QUEUE_SIZE
            self._queue.append(frame)
            self._frame_available.notify()

    def _detect_recording(self, frame_count: int, stream_duration: float, elapsed_time: float) -> None:
        """Detect a file of unknown length: two consecutive connections are identical and faster than real time."""
        is_faster_than_real_time = stream_duration > max(2 * elapsed_time, 0.25)
        burst = (frame_count, stream_duration) if is_faster_than_real_time else None
        if burst is not None and burst == self._last_burst:
            self._is_recording = True
        self._last_burst = burst


class CameraGroup:
    """Several cameras, read in round-robin order.

    Args:
        sources: URLs or webcam indices. Duplicates are ignored.
        frame_stride: Every `frame_stride`-th frame of each camera is yielded.
        clock: Returns monotonic time in seconds.
        trust_certificate: The certificates to trust, as for `TrustStore`.
        max_fps: Limits the rate of each camera's yielded frames.
    """

    def __init__(
        self,
        sources: Sequence[object],
        frame_stride: int = 1,
        clock: Clock = time.monotonic,
        trust_certificate: str | Path | None = None,
        max_fps: float = math.inf,
    ) -> None:
        trust_store = None if trust_certificate is None else TrustStore(trust_certificate)
        self._frame_available = threading.Condition()
        unique_sources = dict.fromkeys(map(str, sources))
        self.streams = [
            CameraStream(source, frame_stride, self._frame_available, clock, trust_store, max_fps)
            for source in unique_sources
        ]
        names = [stream.name for stream in self.streams]
        for name in names:
            if names.count(name) > 1:
                raise InputError(
                    f"Two cameras have the name {name} once their credentials are removed. "
                    "Run a separate command for each."
                )

    @contextmanager
    def connect(self, required: bool) -> Iterator[None]:
        """Read the cameras for the duration of the block.

        Args:
            required: Whether at least one camera must deliver a frame, so that a mistyped URL is not retried forever.
        """
        with run_reader_threads(self.streams):
            if required:
                self._wait_for_first_frame()
            yield

    def read_frames(self, should_stop: Callable[[], bool] = lambda: False) -> Iterator[CameraFrame]:
        """Yield frames until `should_stop` returns true, or every stream is a recorder's playback that has ended."""
        while active_streams := [stream for stream in self.streams if not stream.is_exhausted]:
            is_idle = True
            for stream in active_streams:
                stream.raise_if_recording()
                with self._frame_available:
                    frame = stream.poll_frame()
                if frame is not None:
                    is_idle = False
                    yield frame
            if should_stop():
                return
            with self._frame_available:
                if is_idle and not any(stream.has_queued_frames for stream in self.streams):
                    self._frame_available.wait(_POLL_INTERVAL_SECONDS)

    def _wait_for_first_frame(self) -> None:
        for stream in self.streams:
            stream.first_attempt_done.wait(3 * TIMEOUT_SECONDS)
            stream.raise_if_recording()
        if any(stream.received_count for stream in self.streams):
            return
        messages = [stream.certificate_error for stream in self.streams if stream.certificate_error]
        if names := ", ".join(stream.name for stream in self.streams if not stream.certificate_error):
            messages.append(f"{names} returned no frames. Check the URL, the password and the network connection.")
        raise InputError("\n".join(messages))


@contextmanager
def run_reader_threads(streams: Sequence[CameraStream]) -> Iterator[None]:
    """Read `streams` for the duration of the block."""
    # Otherwise OpenCV serializes connections, and one unresponsive camera blocks the others.
    os.environ.setdefault("OPENCV_FFMPEG_IS_THREAD_SAFE", "1")
    # By default HLS starts three segments back, which would repeat frames that were counted before a restart.
    os.environ.setdefault("OPENCV_FFMPEG_CAPTURE_OPTIONS", "rtsp_flags;prefer_tcp|live_start_index;-1")
    # The OpenSSL in OpenCV's wheel looks for certificate authorities in the directory where it was built.
    if authorities_path := ssl.get_default_verify_paths().cafile:
        os.environ.setdefault("SSL_CERT_FILE", authorities_path)
    with suppress_opencv_logging():  # OpenCV's messages may contain the URL.
        for stream in streams:
            stream.start()
        try:
            yield
        finally:
            for stream in streams:
                stream.request_stop()
            for stream in streams:
                stream.join()
