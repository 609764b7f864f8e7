"""Encoding of video that plays in a browser."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from livestock_vision.media.images import ImageArray, suppress_opencv_logging
from livestock_vision.media.video import UnreadableVideoError, VideoReader
from livestock_vision.utils.files import move_file, record_output_file

_MIN_FPS = 1
_MAX_FPS = 60
_MAX_GAP_SECONDS = 10  # A longer interval between two frames is shortened to this.
_STDERR_DESCRIPTOR = 2


class VideoWriter:
    """Writes WebM at a constant frame rate, repeating or dropping frames so that each appears at its timestamp.

    The codec is VP8: OpenCV's wheel cannot encode H.264, and encodes VP8 five times as fast as VP9. The file appears
    at `path` only when `close` succeeds.
    """

    def __init__(self, path: Path, fps: float) -> None:
        self.path = path
        self.fps = min(max(fps, _MIN_FPS), _MAX_FPS)
        # The filename is not reused here, because FFmpeg would interpret a % in it as a pattern.
        self._temporary_path = path.with_name(f".{os.getpid()}.partial.webm")
        self._encoder: cv2.VideoWriter | None = None
        self._frame_size = (0, 0)  # width, height
        self._pending_frame: ImageArray | None = None  # BGR; its duration is unknown until the next frame arrives
        self._next_time_s = 0.0
        self._encoded_count = 0

    def write_frame(self, image: ImageArray, time_s: float) -> None:
        """Add an (H, W, 3) RGB frame. It is resized to the size of the first frame, rounded down to even numbers."""
        if self._encoder is None:
            height, width = image.shape[:2]
            self._frame_size = (max(width // 2, 1) * 2, max(height // 2, 1) * 2)
            self._encoder = self._open_encoder()
            self._next_time_s = time_s
            self._encoded_count = 0
        else:
            self._next_time_s = max(self._next_time_s, time_s - _MAX_GAP_SECONDS)
            while self._next_time_s < time_s - 0.5 / self.fps:
                self._encode_pending_frame()
                self._next_time_s += 1 / self.fps
        self._pending_frame = np.asarray(cv2.cvtColor(cv2.resize(image, self._frame_size), cv2.COLOR_RGB2BGR))

    def close(self) -> None:
        """Finalize the video and move it to `path`.

        Raises:
            OSError: If the video is truncated, as on a full disk. No file is left.
        """
        if self._encoder is None:
            return
        try:
            self._encode_pending_frame()
            self._encoder.release()
            self._verify_file()
            move_file(self._temporary_path, self.path)
        finally:
            self._encoder = None
            self._temporary_path.unlink(missing_ok=True)

    def _encode_pending_frame(self) -> None:
        assert self._encoder is not None and self._pending_frame is not None
        with suppress_opencv_logging():  # It would log a warning for every frame on a full disk.
            self._encoder.write(self._pending_frame)
        self._encoded_count += 1

    def _verify_file(self) -> None:
        """Raise `OSError` if the encoded file is truncated. OpenCV does not report write errors."""
        try:
            # A disk that is still full fails this write too, which also reveals the loss of the trailing seek index.
            with self._temporary_path.open("ab", buffering=0) as file:
                file_size = file.tell()
                file.write(b"\0")
                file.truncate(file_size)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.path)) from None
        try:
            is_complete = VideoReader(self._temporary_path).count_packets() == self._encoded_count
        except UnreadableVideoError:
            is_complete = False
        if not is_complete:
            raise OSError(errno.EIO, "The video was truncated; the disk may be full", str(self.path))

    def _open_encoder(self) -> cv2.VideoWriter:
        filename = str(record_output_file(self._temporary_path).resolve())
        # At every log level, OpenCV prints a spurious warning about the codec tag.
        with _suppress_native_stderr():
            codec = cv2.VideoWriter.fourcc(*"VP80")
            encoder = cv2.VideoWriter(filename, cv2.CAP_FFMPEG, codec, self.fps, self._frame_size)
        if not encoder.isOpened():
            self._temporary_path.unlink(missing_ok=True)
            raise OSError(errno.EIO, "The video cannot be written", str(self.path))
        return encoder


@contextmanager
def _suppress_native_stderr() -> Iterator[None]:
    """Redirect the standard error file descriptor, which C libraries write to directly."""
    saved_descriptor = os.dup(_STDERR_DESCRIPTOR)
    try:
        with open(os.devnull, "wb") as null_device:
            os.dup2(null_device.fileno(), _STDERR_DESCRIPTOR)
        yield
    finally:
        os.dup2(saved_descriptor, _STDERR_DESCRIPTOR)
        os.close(saved_descriptor)
