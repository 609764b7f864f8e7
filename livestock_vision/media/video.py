"""Video decoding to upright 8-bit RGB frames with their presentation timestamps."""

import io
import logging
import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np

from livestock_vision.errors import InputError
from livestock_vision.limits import MAX_PIXELS
from livestock_vision.media.containers import is_complete, is_mirrored, wrap_in_program_stream
from livestock_vision.media.damaged_packets import find_damaged_ranges
from livestock_vision.media.decoding_artifacts import ArtifactMonitor
from livestock_vision.media.file_types import has_container_signature
from livestock_vision.media.images import ImageArray, suppress_opencv_logging
from livestock_vision.media.urls import redact_source

logger = logging.getLogger(__name__)

# FFmpeg's messages name no file, so they are replaced by `UnreadableVideoError`. -8 is AV_LOG_QUIET.
os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
# By default OpenCV gives up after 4,096 consecutive audio packets, and loses the frames after them.
os.environ.setdefault("OPENCV_FFMPEG_READ_ATTEMPTS", str(10**7))

_RAW_PACKET_OPTIONS = (cv2.CAP_PROP_FORMAT, -1)
_DEFAULT_FPS = 25
_MAX_SAMPLE_ASPECT_RATIO = 4
_MAX_GRAB_RETRIES = 500
_RAW_PROBE_SIZE = 2**20
_RAW_PROBE_REPEAT_COUNT = 4  # FFmpeg reports the field rate if it sees fewer frames.
_MAX_RAW_FPS = 1000  # Without a stored rate, FFmpeg reports the container's 90 kHz clock.


class UnreadableVideoError(InputError):
    """A video cannot be opened or completely decoded. `reason` is the message without the path."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{redact_source(path)} {reason}")
        self.reason = reason


class Frame(NamedTuple):
    """A decoded video frame."""

    frame_index: int  # among all frames of the video, from 0
    time_s: float  # the container's timestamp, which stays correct where frames were dropped
    image: ImageArray  # (H, W, 3)
    is_corrupt: bool = False  # only with `detect_corruption`


def retrieve_frame(capture: cv2.VideoCapture, artifact_monitor: ArtifactMonitor | None = None) -> ImageArray:
    """Return the last grabbed frame as RGB, at its display size. An `artifact_monitor` examines it."""
    _, bgr_image = capture.retrieve()
    image = cv2.cvtColor(bgr_image, cv2.COLOR_BGR2RGB)
    if artifact_monitor:
        artifact_monitor.examine_frame(capture, np.asarray(image))
    height, width = _compute_display_size(capture, image.shape[0], image.shape[1])
    if (height, width) != image.shape[:2]:
        image = cv2.resize(image, (width, height))
    return np.asarray(image)


def _compute_display_size(capture: cv2.VideoCapture, height: int, width: int) -> tuple[int, int]:
    """Apply the sample aspect ratio, as a player does. Camcorders store non-square pixels."""
    numerator = capture.get(cv2.CAP_PROP_SAR_NUM)
    denominator = capture.get(cv2.CAP_PROP_SAR_DEN)
    is_plausible = denominator / _MAX_SAMPLE_ASPECT_RATIO <= numerator <= denominator * _MAX_SAMPLE_ASPECT_RATIO
    aspect_ratio = numerator / denominator if numerator > 0 and is_plausible else 1
    if capture.get(cv2.CAP_PROP_ORIENTATION_META) % 180 == 90:
        return round(height * aspect_ratio), width
    return height, round(width * aspect_ratio)


@contextmanager
def _create_capture(file: BinaryIO, *options: int) -> Iterator[cv2.VideoCapture]:
    # Given a file object, FFmpeg cannot interpret the filename as a URL or a pattern, so any filename works.
    with suppress_opencv_logging():
        capture = cv2.VideoCapture(file, cv2.CAP_FFMPEG, options)  # type: ignore[call-overload]
    try:
        yield capture
    finally:
        capture.release()


def _read_raw_stream_fps(header: bytes) -> float:
    """Return the frame rate in the parameter sets of a raw stream, or 0 if they have none.

    OpenCV reports 25 for every raw stream, but the stream's own rate once it is in a container.
    """
    with _create_capture(io.BytesIO(wrap_in_program_stream(header * _RAW_PROBE_REPEAT_COUNT))) as capture:
        fps = capture.get(cv2.CAP_PROP_FPS)
    return fps if 0 < fps <= _MAX_RAW_FPS else 0


class VideoReader:
    """A video file. Construction reads only the header, and the file is closed between calls.

    Attributes:
        size: The height and width of the upright frames.
        fps: The mean frame rate, if the header gives one.
        frame_count: The number of frames, if the header gives one. In some formats it is an estimate.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path)
        with self._open_capture() as capture:
            height = int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
            width = int(capture.get(cv2.CAP_PROP_FRAME_WIDTH))
            self.size = _compute_display_size(capture, height, width)
            fps = capture.get(cv2.CAP_PROP_FPS)
            frame_count = capture.get(cv2.CAP_PROP_FRAME_COUNT)
        self.frame_count = int(frame_count) if 0 < frame_count < 2**31 else None
        with self._open_file() as file:
            header = b"" if self.frame_count else file.read(_RAW_PROBE_SIZE)
            self._is_mirrored = is_mirrored(file)
        self._is_raw_stream = bool(header) and not has_container_signature(header)
        if self._is_raw_stream:
            fps = _read_raw_stream_fps(header)
        self.fps = fps if 0 < fps < math.inf else None
        if math.prod(self.size) > MAX_PIXELS:
            raise UnreadableVideoError(self.path, f"exceeds the limit of {MAX_PIXELS // 10**6} megapixels per frame.")

    def read_frames(
        self, should_retrieve: Callable[[int, float], bool] | None = None, detect_corruption: bool = False
    ) -> Iterator[Frame]:
        """Yield the frames in order.

        Args:
            should_retrieve: Called with the index and timestamp of each frame. A frame for which it returns False is
                skipped without color conversion or copying.
            detect_corruption: Set `is_corrupt` on the frames that are decoded from damaged data.

        Raises:
            UnreadableVideoError: If the video is corrupt or truncated, after the frames before that point are yielded.
        """
        if self._is_raw_stream and not self.fps:
            logger.warning(
                "%s stores no frame rate, so its timestamps assume %d frames per second. To set the rate, run "
                "`ffmpeg -r RATE -i INPUT -c copy OUTPUT.mp4`.",
                self.path,
                _DEFAULT_FPS,
            )
        decoded_count = 0
        time_s = -math.inf
        monitor = ArtifactMonitor()
        damaged_ranges = []
        if detect_corruption:
            with self._open_capture(*_RAW_PACKET_OPTIONS) as capture:
                damaged_ranges = find_damaged_ranges(capture)
        with self._open_capture() as capture:
            while capture.grab():
                timestamp = capture.get(cv2.CAP_PROP_POS_MSEC) / 1000
                # Raw streams have no timestamps, and those of concatenated recordings restart.
                time_s = timestamp if timestamp > time_s else time_s + 1 / (self.fps or _DEFAULT_FPS)
                is_selected = should_retrieve is None or should_retrieve(decoded_count, time_s)
                is_examined = detect_corruption and monitor.should_examine(capture, is_selected)
                if is_selected or is_examined:
                    image = self._mirror_if_required(capture, retrieve_frame(capture, monitor if is_examined else None))
                if is_selected:
                    is_damaged = any(damaged.contains_frame(decoded_count, timestamp) for damaged in damaged_ranges)
                    yield Frame(decoded_count, time_s, image, is_damaged or monitor.is_corrupt)
                decoded_count += 1
            has_frames_after_error = any(capture.grab() for _ in range(_MAX_GRAB_RETRIES))
        if decoded_count == 0:
            raise UnreadableVideoError(self.path, "has no decodable frame. Re-encode it as H.264.")
        if has_frames_after_error or self._is_truncated(decoded_count, time_s):
            raise UnreadableVideoError(self.path, f"is corrupt or truncated after {time_s:.1f} s. Copy it again.")

    def count_frames(self) -> int:
        """Count the frames by decoding them, because `frame_count` may be missing or wrong."""
        decoded_count = 0

        def count_frame(frame_index: int, time_s: float) -> bool:
            nonlocal decoded_count
            decoded_count = frame_index + 1
            return False

        list(self.read_frames(count_frame))
        return decoded_count

    def count_packets(self) -> int:
        """Count the encoded frames in the container, without decoding them."""
        with self._open_capture(*_RAW_PACKET_OPTIONS) as capture:
            return sum(iter(capture.grab, False))

    def _mirror_if_required(self, capture: cv2.VideoCapture, image: ImageArray) -> ImageArray:
        if not self._is_mirrored:
            return image
        # OpenCV applies only the rotation that the display matrix gives the x-axis. Reverse the stored y-axis too.
        is_transposed = capture.get(cv2.CAP_PROP_ORIENTATION_META) % 180 == 90
        return np.asarray(cv2.flip(image, 1 if is_transposed else 0))

    def _is_truncated(self, decoded_count: int, last_time_s: float) -> bool:
        if not self.frame_count or not self.fps:
            return False
        # `frame_count` may be estimated from the duration, which is that of the audio track if it is longer.
        min_frame_count = 0.95 * self.frame_count - self.fps / 2
        if max(decoded_count, last_time_s * self.fps) >= min_frame_count:
            return False
        with self._open_file() as file:
            if is_complete(file):
                return False
        # A trimmed video contains packets that are never displayed.
        return self.count_packets() < min_frame_count

    def _open_file(self) -> BinaryIO:
        try:
            return self.path.open("rb")
        except FileNotFoundError:
            raise UnreadableVideoError(self.path, "does not exist.") from None
        except OSError as error:
            raise UnreadableVideoError(self.path, f"cannot be read ({error.strerror}).") from None

    @contextmanager
    def _open_capture(self, *options: int) -> Iterator[cv2.VideoCapture]:
        with self._open_file() as file, _create_capture(file, *options) as capture:
            if not capture.isOpened():
                reason = "is corrupt, or is not a video in a supported format. Copy it again, or convert it to MP4."
                raise UnreadableVideoError(self.path, reason)
            capture.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
            yield capture
