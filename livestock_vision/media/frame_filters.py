"""Filters that drop video frames that are not worth annotating."""

import statistics
from collections import deque
from collections.abc import Iterable, Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from livestock_vision.media.images import ImageArray
from livestock_vision.media.resize import resize_longest_side
from livestock_vision.media.video import Frame

_WINDOW_RADIUS = 3  # frames
_MIN_SHARPNESS_RATIO = 0.4  # to the median of the window
_SHARPNESS_IMAGE_SIZE = 480
_SIMILARITY_IMAGE_SIZE = 96
_PIXEL_CHANGE_THRESHOLD = 16  # gray levels
_MIN_CHANGED_FRACTION = 0.01  # More than a timestamp overlay changes, and less than one animal that stands up.


def drop_blurred_frames(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Drop frames that are much less sharp than their neighbors.

    The threshold is relative, because a soft lens or low light reduces the sharpness of an entire video.
    """
    previous_sharpness: deque[float] = deque(maxlen=_WINDOW_RADIUS)
    lookahead: deque[tuple[Frame, float]] = deque()

    def filter_oldest_frame() -> Iterator[Frame]:
        window = [*previous_sharpness, *(sharpness for _, sharpness in lookahead)]
        frame, sharpness = lookahead.popleft()
        previous_sharpness.append(sharpness)
        if sharpness >= _MIN_SHARPNESS_RATIO * statistics.median(window):
            yield frame

    for frame in frames:
        lookahead.append((frame, _compute_sharpness(frame)))
        if len(lookahead) > _WINDOW_RADIUS:
            yield from filter_oldest_frame()
    while lookahead:
        yield from filter_oldest_frame()


def drop_similar_frames(frames: Iterable[Frame]) -> Iterator[Frame]:
    """Drop frames that differ from the last kept frame only by noise or global brightness."""
    reference = None
    for frame in frames:
        thumbnail = create_thumbnail(frame.image)
        if reference is None or compute_changed_fraction(thumbnail, reference) > _MIN_CHANGED_FRACTION:
            reference = thumbnail
            yield frame


def compute_changed_fraction(thumbnail: NDArray[np.float32], reference: NDArray[np.float32]) -> float:
    """Return the fraction of the pixels that differ by more than noise and global brightness."""
    if thumbnail.shape != reference.shape:
        return 1.0
    difference = thumbnail - reference
    is_changed = np.abs(difference - np.median(difference)) > _PIXEL_CHANGE_THRESHOLD
    return float(is_changed.mean())


def _compute_sharpness(frame: Frame) -> float:
    """Return the variance of the Laplacian."""
    return float(cv2.Laplacian(create_thumbnail(frame.image, _SHARPNESS_IMAGE_SIZE), cv2.CV_32F).var())


def create_thumbnail(image: ImageArray, longest_side: int = _SIMILARITY_IMAGE_SIZE) -> NDArray[np.float32]:
    """Downsample an RGB image to grayscale."""
    pixels = resize_longest_side(image, longest_side).pixels
    return cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY).astype(np.float32)
