"""Sampling of video frames at a fixed interval."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

from tqdm import tqdm

from livestock_vision.errors import InputError
from livestock_vision.media.video import Frame, UnreadableVideoError, VideoReader

DEFAULT_INTERVAL_SECONDS = 1.0
_MIN_INTERVAL_SECONDS = 0.001


class IntervalSelector:
    """A predicate, called with each frame's index and time in order, that selects the first frame of each interval.

    Args:
        interval_frames: The length of an interval in frames, or None to use `interval_seconds`.
        interval_seconds: The length of an interval in seconds.
    """

    def __init__(self, interval_frames: int | None, interval_seconds: float) -> None:
        self._interval_frames = interval_frames
        self._interval_seconds = interval_seconds
        self._previous_interval_index = -1

    def __call__(self, frame_index: int, time_s: float) -> bool:
        if self._interval_frames:
            interval_index = frame_index // self._interval_frames
        else:
            # The tolerance keeps a timestamp on an interval boundary from rounding down.
            interval_index = math.floor(time_s / self._interval_seconds + 1e-6)
        is_new = interval_index != self._previous_interval_index
        self._previous_interval_index = interval_index
        return is_new


class FrameSampler:
    """Read the frames of a video for whose index and time `should_retrieve` returns True.

    Attributes:
        sampled_count: The number of frames read so far.
        error: The error that ended the video early, if any.
    """

    def __init__(self, video_path: Path, should_retrieve: Callable[[int, float], bool]) -> None:
        self.sampled_count = 0
        self.error: UnreadableVideoError | None = None
        self._video_path = video_path
        self._should_retrieve = should_retrieve

    def read_frames(self) -> Iterator[Frame]:
        """Yield the sampled frames. A read error is stored, not raised, so that the filters flush their buffers."""
        try:
            reader = VideoReader(self._video_path)
            description = self._video_path.name
            with tqdm(desc=description, total=reader.frame_count, delay=1, leave=False, disable=None) as progress:
                for frame in reader.read_frames(self._should_retrieve):
                    progress.update(frame.frame_index + 1 - progress.n)
                    self.sampled_count += 1
                    yield frame
        except UnreadableVideoError as error:
            self.error = error


def validate_interval_seconds(seconds: float) -> None:
    """Raise `InputError` unless `seconds` is a valid value of `--seconds`."""
    if not _MIN_INTERVAL_SECONDS <= seconds < math.inf:
        raise InputError(f"--seconds must be finite and at least {_MIN_INTERVAL_SECONDS}; got {seconds}.")
