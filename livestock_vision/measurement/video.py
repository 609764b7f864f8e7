"""Measuring a walk-past video from the frames with the best stance."""

import itertools
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from livestock_vision.measurement.frame_consistency import (
    compute_coat_color,
    describe_animal_change,
    describe_disagreement,
)
from livestock_vision.measurement.measures import Points
from livestock_vision.measurement.results import FrameMeasurement, KeyFrame, SourceMeasurement
from livestock_vision.media.images import ImageArray
from livestock_vision.media.video import VideoReader

DEFAULT_FPS = 25
# The coarse pass samples one frame per second, within these limits.
MIN_COARSE_SAMPLES = 12
MAX_COARSE_SAMPLES = 120
MAX_FINE_SAMPLES = 8
MIN_SELECTED_FRAMES = 3
MAX_SELECTED_FRAMES = 5


class FrameMeasurer(Protocol):
    def measure_frame(self, image: ImageArray, corrected_landmarks: Points | None = None) -> FrameMeasurement: ...


def measure_video(video: VideoReader, measurer: FrameMeasurer) -> SourceMeasurement:
    """Sample frames uniformly, then near the best of those, and aggregate the frames with the best stance."""
    frame_count = video.count_frames()
    fps = video.fps or DEFAULT_FPS
    coarse_sample_count = min(np.clip(frame_count / fps, MIN_COARSE_SAMPLES, MAX_COARSE_SAMPLES), frame_count)
    stride = frame_count / coarse_sample_count

    sampler = _FrameSampler(video, measurer)
    sampler.measure_frames(np.arange(stride / 2, frame_count, stride).astype(int).tolist())
    fine_indices = _list_neighbor_indices(_rank_valid_frames(sampler.frames), radius=min(stride / 2, fps))
    sampler.measure_frames(index for index in fine_indices if 0 <= index < frame_count)

    frames = sampler.frames
    rejected_result = SourceMeasurement(key_frame=sampler.key_frame, sampled_frames=frames)
    required_count = min(MIN_SELECTED_FRAMES, frame_count)
    complete_frames = [frame for frame in frames if not frame.reason]
    is_partial = len(complete_frames) < required_count
    usable_frames = _select_partial_frames(frames) if is_partial else complete_frames
    if len(usable_frames) < required_count:
        reason = (
            f"{len(complete_frames)} of {len(frames)} sampled frames are measurable; {required_count} are required. "
            f"{_find_most_common_reason(frames)}"
        )
        return replace(rejected_result, reason=reason)

    selected_frames = sorted(usable_frames, key=_get_sort_key)[:MAX_SELECTED_FRAMES]
    if reason := describe_animal_change(usable_frames, sampler.coat_colors) or describe_disagreement(selected_frames):
        return replace(rejected_result, reason=reason)
    reason = _find_most_common_reason(usable_frames) if is_partial else ""
    return SourceMeasurement(selected_frames, reason, sampler.key_frame, frames)


def apply_corrected_landmarks(
    result: SourceMeasurement, measurer: FrameMeasurer, landmarks: Points
) -> SourceMeasurement:
    """Measure the key frame of a video from the user's `landmarks`. A rejected video stays rejected."""
    if result.status == "refused" or result.key_frame is None:
        return result
    # `landmarks.json` stores one frame's landmarks. If they are unedited, they must not replace the median.
    for frame in result.sampled_frames:
        if frame.landmarks is not None and np.allclose(landmarks, frame.landmarks, atol=0.1):
            return result

    image, original = result.key_frame
    corrected = measurer.measure_frame(image, landmarks)
    return SourceMeasurement.from_frame(image, replace(corrected, mask=original.mask, frame_index=original.frame_index))


class _FrameSampler:
    """Measures each requested frame once, and keeps only the best frame's pixels in memory."""

    def __init__(self, video: VideoReader, measurer: FrameMeasurer) -> None:
        self.video = video
        self.measurer = measurer
        self.key_frame: KeyFrame | None = None
        self.coat_colors: dict[int, NDArray[np.float64]] = {}
        self._frames_by_index: dict[int, FrameMeasurement] = {}

    @property
    def frames(self) -> list[FrameMeasurement]:
        """The measurements so far, in temporal order."""
        return [self._frames_by_index[index] for index in sorted(self._frames_by_index)]

    def measure_frames(self, frame_indices: Iterable[int]) -> None:
        new_indices = set(frame_indices) - self._frames_by_index.keys()
        frames = self.video.read_frames(lambda frame_index, _time_s: frame_index in new_indices)
        frames = itertools.islice(frames, len(new_indices))
        progress = tqdm(frames, desc=self.video.path.name, total=len(new_indices), delay=1, leave=False, disable=None)
        for frame_index, time_s, image, _ in progress:
            measurement = replace(self.measurer.measure_frame(image), frame_index=frame_index, time_s=time_s)
            self._frames_by_index[frame_index] = measurement
            if measurement.mask is not None and measurement.values:
                self.coat_colors[frame_index] = compute_coat_color(image, measurement.mask)
            if self.key_frame is None or _get_sort_key(measurement) < _get_sort_key(self.key_frame.measurement):
                self.key_frame = KeyFrame(image, measurement)


def _get_sort_key(frame: FrameMeasurement) -> tuple[bool, float, bool, int]:
    """Order frames best first. The index breaks ties, so that the key frame is the first selected frame."""
    return bool(frame.reason), frame.stance_penalty, frame.mask is None, frame.frame_index


def _rank_valid_frames(frames: Iterable[FrameMeasurement]) -> list[FrameMeasurement]:
    return sorted((frame for frame in frames if not frame.reason), key=_get_sort_key)


def _select_partial_frames(frames: Sequence[FrameMeasurement]) -> list[FrameMeasurement]:
    """Return the frames that have values, reduced to the most common set of measures that the best frame has."""
    measured_frames = [frame for frame in frames if frame.values]
    if not any(frame.reason for frame in measured_frames):
        return []
    common_measures = statistics.mode(frozenset(frame.values) for frame in measured_frames if frame.reason)
    measures = common_measures & min(measured_frames, key=_get_sort_key).values.keys()
    return [
        replace(frame, values={measure: value for measure, value in frame.values.items() if measure in measures})
        for frame in measured_frames
        if measures <= frame.values.keys()
    ]


def _list_neighbor_indices(ranked_frames: Sequence[FrameMeasurement], radius: float) -> list[int]:
    """Return the indices of the top-ranked frames and of up to `MAX_FINE_SAMPLES` frames within `radius` of them."""
    anchors = ranked_frames[: MAX_FINE_SAMPLES // 2]
    steps_per_direction = MAX_FINE_SAMPLES // 2 // max(len(anchors), 1)
    steps = range(-steps_per_direction, steps_per_direction + 1)
    offsets = [radius * step / (steps_per_direction + 0.5) for step in steps]
    return [round(anchor.frame_index + offset) for anchor in anchors for offset in offsets]


def _find_most_common_reason(frames: Sequence[FrameMeasurement]) -> str:
    """Return the most frequent rejection reason, preferring the frames in which an animal was segmented."""
    rejected_frames = [frame for frame in frames if frame.reason]
    segmented_frames = [frame for frame in rejected_frames if frame.mask is not None]
    return statistics.mode(frame.reason for frame in segmented_frames or rejected_frames)
