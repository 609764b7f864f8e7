"""Checks that the frames of a video show one animal at one scale."""

import itertools
from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from livestock_vision.measurement.animals import collect_heights, is_median_supported
from livestock_vision.measurement.results import FrameMeasurement
from livestock_vision.media.images import ImageArray
from livestock_vision.structures.masks import Mask

# Most selected frames must be this close to their median, as a fraction of it.
MAX_HEIGHT_DEVIATION = 0.05
# A step in a measure is significant from `STEP_NOISE_RATIO` times the noise, within these limits. They are log ratios.
STEP_LIMITS = {"withers_height": (0.03, 0.08), "croup_height": (0.03, 0.1), "body_length": (0.06, 0.16)}
STEP_NOISE_RATIO = 6
MIN_COLOR_STEP = 35  # CIELAB distance, as between a bay and a gray coat
JUMP_WINDOW = 3  # frames on each side of a step
MIN_SEGMENT_FRAMES = 2
MIN_SEGMENT_FRACTION = 0.2

INCONSISTENT_REASON = (
    f"The frames disagree: most differ from their median height by more than {MAX_HEIGHT_DEVIATION:.0%}. "
    "Record one animal walking straight across the view, with a fixed camera and zoom."
)


def compute_coat_color(image: ImageArray, mask: Mask) -> NDArray[np.float64]:
    """Return the (3,) mean color of the pixels under `mask`, in CIELAB."""
    crop, left, top = mask.crop()
    pixels = np.ascontiguousarray(image[top : top + crop.shape[0], left : left + crop.shape[1]])
    mean_rgb = np.array([[cv2.mean(pixels, crop.view(np.uint8))[:3]]], np.float32) / 255
    return cv2.cvtColor(mean_rgb, cv2.COLOR_RGB2LAB).ravel().astype(float)


def describe_animal_change(frames: Sequence[FrameMeasurement], colors: Mapping[int, NDArray[np.float64]]) -> str:
    """Return a rejection reason if a run of frames differs from the others in size or color, or an empty string.

    Args:
        frames: The measurable frames, in temporal order.
        colors: The coat color of each, by frame index.
    """
    for measure, (min_step, max_step) in STEP_LIMITS.items():
        measured_frames = [frame for frame in frames if measure in frame.values]
        log_values = np.log([[frame.values[measure]] for frame in measured_frames])
        if step := _find_step(log_values, min_step, max_step):
            start_index, size = step
            return _format_change(f"{measure} changes by {np.expm1(size):.0%}", measured_frames[start_index])
    if step := _find_step(
        np.array([colors[frame.frame_index] for frame in frames]), MIN_COLOR_STEP, 2 * MIN_COLOR_STEP
    ):
        return _format_change("coat color changes", frames[step[0]])
    return ""


def describe_disagreement(selected_frames: Sequence[FrameMeasurement]) -> str:
    """Return a rejection reason unless most frames are close to their median height, or else an empty string."""
    heights = collect_heights([frame.values for frame in selected_frames])
    return "" if is_median_supported(heights, MAX_HEIGHT_DEVIATION) else INCONSISTENT_REASON


def _format_change(change: str, frame: FrameMeasurement) -> str:
    return (
        f"The {change} at {frame.time_s or 0:.1f} s, so the video shows more than one animal, or the view changes. "
        "Cut it into one clip per animal."
    )


def _find_step(values: NDArray[np.float64], min_step: float, max_step: float) -> tuple[int, float] | None:
    """Fit two levels to (N, D) `values`: one to a run of consecutive rows, and one to the other rows.

    Returns:
        The index at which the level first changes and the distance between the levels, if that is significant.
    """
    row_count = len(values)
    min_length = max(MIN_SEGMENT_FRAMES, MIN_SEGMENT_FRACTION * row_count)
    runs = [
        run
        for run in itertools.combinations(range(1, row_count + 1), 2)
        if min_length <= run[1] - run[0] <= row_count - min_length
    ]
    if not runs:
        return None
    starts, ends = np.array(runs).T
    sums = np.vstack([np.zeros_like(values[:1]), (values - values.mean(0)).cumsum(0)])
    explained_variances = np.square(sums[ends] - sums[starts]).sum(1) / ((ends - starts) * (row_count - ends + starts))
    start, end = runs[explained_variances.argmax()]

    segments = [values[start:end], np.vstack([values[:start], values[end:]])]
    levels = [np.median(segment, 0) for segment in segments]
    size = float(np.linalg.norm(levels[0] - levels[1]))
    deviations = [np.linalg.norm(segment - level, axis=1) for segment, level in zip(segments, levels, strict=True)]
    # The larger of the two, so that one outlier cannot raise the level of a short run.
    noise = max(float(np.median(segment_deviations)) for segment_deviations in deviations) * 1.4826
    threshold = max(np.clip(STEP_NOISE_RATIO * noise, min_step, max_step), 2 * noise)
    # An animal that approaches the camera also has two levels, but no jump between them.
    before, after = values[max(start - JUMP_WINDOW, 0) : start], values[start:end][:JUMP_WINDOW]
    jump = float(np.linalg.norm(np.median(before, 0) - np.median(after, 0)))
    return (start, size) if min(size, jump) > threshold else None
