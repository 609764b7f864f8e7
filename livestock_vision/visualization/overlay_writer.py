"""The `overlays/` directory: a JPEG per image, a WebM per video, and the latest frame of each camera."""

import math
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path

from livestock_vision.datasets.file_index import normalize_path
from livestock_vision.inference.frames import LiveFrame, VideoFrame
from livestock_vision.inference.sources import InputSource
from livestock_vision.media.images import ImageArray, write_jpeg
from livestock_vision.media.video_writer import VideoWriter
from livestock_vision.utils.files import DeferredWrites

OVERLAY_DIRECTORY = "overlays"
MAX_FRAME_OVERLAY_SIZE = 1280
SNAPSHOT_INTERVAL_SECONDS = 1.0

FrameRenderer = Callable[[int], ImageArray]  # long side -> overlay


def compute_overlay_size(image: ImageArray | None) -> int:
    """Return the long side of the overlay of a frame, whose `image` is None while its camera is offline."""
    return MAX_FRAME_OVERLAY_SIZE if image is None else min(max(image.shape), MAX_FRAME_OVERLAY_SIZE)


class OverlayWriter:
    """Writes overlays under `output_directory`. Frames are rendered and encoded on a background thread."""

    def __init__(self, output_directory: Path) -> None:
        self.directory = output_directory / OVERLAY_DIRECTORY
        self._reserved_names: set[str] = set()
        self._video_source: InputSource | None = None
        self._video_writer: VideoWriter | None = None
        self._last_snapshot_times: dict[InputSource, float] = {}
        self._deferred_writes = DeferredWrites()
        self._executor = ThreadPoolExecutor(1)
        self._pending_write: Future[None] | None = None

    def write_image(self, source: InputSource, overlay: ImageArray) -> None:
        write_jpeg(self._reserve_path(source, ".jpg"), overlay)

    def submit_frame(self, source: InputSource, frame: VideoFrame | LiveFrame, render_overlay: FrameRenderer) -> None:
        """Queue a frame's overlay, or raise the error of the previous one."""
        if isinstance(frame, LiveFrame):
            if frame.time_s < self._last_snapshot_times.get(source, -math.inf) + SNAPSHOT_INTERVAL_SECONDS:
                return
            self._last_snapshot_times[source] = frame.time_s
        self._wait_for_pending_write()
        self._pending_write = self._executor.submit(self._write_frame, source, frame, render_overlay)

    def close(self) -> None:
        """Finalize the current video. Raises OSError if any overlay is incomplete."""
        self._executor.shutdown()
        self._close_video()
        self._wait_for_pending_write()
        self._deferred_writes.retry_writes()

    def _reserve_path(self, source: InputSource, suffix: str) -> Path:
        relative_path = Path(source.name).with_suffix(suffix)
        while normalize_path(relative_path) in self._reserved_names:  # for example pen.png and pen.jpg
            relative_path = relative_path.with_stem(f"{relative_path.stem}_{source.path.suffix.removeprefix('.')}")
        self._reserved_names.add(normalize_path(relative_path))
        return self.directory / relative_path

    def _write_frame(self, source: InputSource, frame: VideoFrame | LiveFrame, render_overlay: FrameRenderer) -> None:
        overlay = render_overlay(compute_overlay_size(frame.image))
        if isinstance(frame, LiveFrame):  # a video of a camera would grow without bound
            path = self.directory / f"{source.path}.jpg"
            self._deferred_writes.write(path, partial(write_jpeg, path, overlay))
            return
        if self._video_writer is None or source != self._video_source:
            self._close_video()
            self._video_source = source
            self._video_writer = VideoWriter(self._reserve_path(source, ".webm"), frame.fps)
        self._video_writer.write_frame(overlay, frame.time_s)

    def _wait_for_pending_write(self) -> None:
        pending_write = self._pending_write
        self._pending_write = None
        if pending_write:
            pending_write.result()

    def _close_video(self) -> None:
        video_writer = self._video_writer
        self._video_writer = None
        if video_writer:
            video_writer.close()
