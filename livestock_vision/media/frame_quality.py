"""Detection of blank and frozen frames, which distinguishes a camera fault from an empty pen."""

from enum import StrEnum

import cv2
import numpy as np

from livestock_vision.media.images import ImageArray

FROZEN_AFTER_SECONDS = 10.0
_THUMBNAIL_SIZE = (96, 72)  # width, height
_ENCODER_NOISE = 1  # gray levels by which re-encoding can change an identical frame
_MAX_CAPTION_FRACTION = 0.005  # A timestamp overlay may keep changing on a frozen frame.
_MIN_INTENSITY_RANGE = 8
_BLACK_THRESHOLD = 32


class BlankFrame(StrEnum):
    """The kind of a frame that has only noise and captions. The values are the statuses in `counts.csv`."""

    BLACK = "black"
    BLANK = "blank"  # any other uniform color


def classify_blank_frame(image: ImageArray, has_detections: bool) -> BlankFrame | None:
    """Classify a frame of uniform color, or return None if it has content.

    Args:
        image: (H, W, 3) RGB.
        has_detections: Whether the model detected animals. If so, fewer cells are trimmed as captions, so the frame
            must be more uniform to be classified as blank.
    """
    cells = cv2.resize(_make_thumbnail(image), None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    intensities = np.sort(cells, axis=None)
    trim_count = len(intensities) // (200 if has_detections else 20)
    min_intensity = intensities[trim_count]
    max_intensity = intensities[-1 - trim_count]
    if max_intensity - min_intensity >= _MIN_INTENSITY_RANGE:
        return None
    return BlankFrame.BLACK if max_intensity < _BLACK_THRESHOLD else BlankFrame.BLANK


class FrozenFrameDetector:
    """Detects a stream that has repeated the same frame for `FROZEN_AFTER_SECONDS`."""

    def __init__(self) -> None:
        self._reference: ImageArray | None = None
        self._reference_time_s = 0.0

    def is_frozen(self, image: ImageArray, time_s: float) -> bool:
        """Update the detector with the next frame, and return whether the stream is frozen."""
        thumbnail = _make_thumbnail(image)
        if self._reference is None or _compute_changed_fraction(thumbnail, self._reference) > _MAX_CAPTION_FRACTION:
            self._reference = thumbnail
            self._reference_time_s = time_s
        return time_s - self._reference_time_s >= FROZEN_AFTER_SECONDS


def _compute_changed_fraction(thumbnail: ImageArray, reference: ImageArray) -> float:
    return float((cv2.absdiff(thumbnail, reference) > _ENCODER_NOISE).mean())


def _make_thumbnail(image: ImageArray) -> ImageArray:
    """Downsample to grayscale. Bilinear interpolation averages only four pixels, which preserves sensor noise."""
    return np.asarray(cv2.cvtColor(cv2.resize(image, _THUMBNAIL_SIZE), cv2.COLOR_RGB2GRAY))
