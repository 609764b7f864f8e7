"""Sampling of a live camera's frames."""

import math
import threading
import time
from collections.abc import Generator

from livestock_vision.media.streams import CameraGroup
from livestock_vision.media.video import Frame


class CameraSampler:
    """Reads the intact frames that the one camera of `cameras` selects.

    Args:
        cameras: The camera.
        duration: The seconds to read for, from the first frame. None reads until `request_stop`.

    Attributes:
        sampled_count: The number of frames read so far.
    """

    def __init__(self, cameras: CameraGroup, duration: float | None) -> None:
        self.sampled_count = 0
        self._cameras = cameras
        self._duration = duration or math.inf
        self._stop_requested = threading.Event()

    def request_stop(self, *_: object) -> None:
        self._stop_requested.set()

    def read_frames(self) -> Generator[Frame]:
        with self._cameras.connect(required=True):
            start_time = time.monotonic()

            def should_stop() -> bool:
                return self._stop_requested.is_set() or time.monotonic() >= start_time + self._duration

            for frame in self._cameras.read_frames(should_stop):
                if frame.image is not None and not frame.is_corrupt:
                    self.sampled_count += 1
                    yield Frame(frame.frame_index, max(frame.arrival_time - start_time, 0.0), frame.image)
