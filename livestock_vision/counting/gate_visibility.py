"""Whether the frames without the status `ok` may have hidden a crossing."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from livestock_vision.counting.gate_reliability import MAX_GAP_SECONDS
from livestock_vision.inference.frames import FrameStatus
from livestock_vision.media.images import ImageArray

# A lane can get these merely because few animals are in it.
EMPTY_LANE_STATUSES = (
    FrameStatus.BLANK,
    FrameStatus.DARK,
    FrameStatus.OVEREXPOSED,
    FrameStatus.BLURRED,
    FrameStatus.OCCLUDED,
)
# These begin some seconds after their cause, or last to the end of the source.
_PERSISTENT_STATUSES = (FrameStatus.OFFLINE, FrameStatus.FROZEN, FrameStatus.MISFIT, FrameStatus.UNREADABLE)
_DECAY_RATE = 0.2  # the hidden seconds that one visible second cancels, so that a flickering status accumulates
_TEXTURE_SIZE = (160, 90)
_MIN_TEXTURE_RANGE = 8  # gray levels
_THUMBNAIL_SIZE = (64, 48)  # width, height
_RELATIVE_TOLERANCE = 0.15
_ABSOLUTE_TOLERANCE = 3  # gray levels
_MAX_CHANGED_FRACTION = 0.005  # a caption, but not an animal
_MIN_BACKGROUND_FRACTION = 0.3


class LaneView(NamedTuple):
    image: ImageArray
    animal_boxes: NDArray[np.floating]  # (N, 4), in the image's pixels


class VisibilityMonitor:
    """Accumulates the time in which the gates of one source were hidden.

    A frame with one of `EMPTY_LANE_STATUSES` hides nothing if, outside the detected animals, it equals the last `ok`
    frame: neither the view has changed, nor is there an undetected animal.

    Args:
        is_resuming: Whether the time before the first frame is the downtime of a restart.

    Attributes:
        hiding_status: The status of the last frame if it hid the gates, and otherwise `OK`.
        has_visible_frame: Whether any frame has shown the gates.
        started_with_empty_lane: Whether the last frame is the first `ok` one, and equals the hidden frames before it.
    """

    def __init__(self, is_resuming: bool) -> None:
        self.hiding_status = FrameStatus.OFFLINE if is_resuming else FrameStatus.OK
        self.has_visible_frame = False
        self.started_with_empty_lane = False
        self._hidden_seconds = 0.0
        self._reference: LaneView | None = None  # the last `ok` frame
        self._initial_view: LaneView | None = None  # the first frame, while all frames equal it and none is `ok`
        self._is_first_frame = True

    def check_frame(self, status: FrameStatus, view: LaneView | None, elapsed_s: float) -> list[FrameStatus]:
        """Return the statuses that may have hidden a crossing in the `elapsed_s` seconds before the next frame."""
        self._update_initial_view(status, view)
        if status is FrameStatus.OK:
            self._reference = view
        elif view and self._shows_lane(status, view):
            status = FrameStatus.OK
        statuses = dict.fromkeys((self.hiding_status, status))
        causes: list[FrameStatus] = [cause for cause in statuses if cause is not FrameStatus.OK]
        self.hiding_status = status
        self.has_visible_frame |= status is FrameStatus.OK

        if not causes or self.started_with_empty_lane:
            self._hidden_seconds = max(min(self._hidden_seconds, MAX_GAP_SECONDS) - _DECAY_RATE * elapsed_s, 0.0)
            return []
        self._hidden_seconds += elapsed_s
        return causes if self._hidden_seconds > MAX_GAP_SECONDS or status in _PERSISTENT_STATUSES else []

    def _shows_lane(self, status: FrameStatus, view: LaneView) -> bool:
        if status is FrameStatus.BLANK and _has_texture(view.image):
            return True
        return self._reference is not None and _is_unchanged(status, view, self._reference)

    def _update_initial_view(self, status: FrameStatus, view: LaneView | None) -> None:
        initial_view = view if self._is_first_frame and status is not FrameStatus.OK else self._initial_view
        self._is_first_frame = False
        is_unchanged = bool(view and initial_view and _is_unchanged(status, view, initial_view))
        self.started_with_empty_lane = is_unchanged and status is FrameStatus.OK
        self._initial_view = initial_view if is_unchanged and status is not FrameStatus.OK else None


def _is_unchanged(status: FrameStatus, view: LaneView, reference: LaneView) -> bool:
    """Return whether `view`, which has `status`, differs from `reference` only by the detected animals of both."""
    # Blur does not change a thumbnail, but it makes the model merge animals.
    if status not in (FrameStatus.OK, *EMPTY_LANE_STATUSES) or (
        status is FrameStatus.BLURRED and view.animal_boxes.size
    ):
        return False
    is_background = _mask_background(view) & _mask_background(reference)
    if is_background.mean() < _MIN_BACKGROUND_FRACTION:
        return False
    actual, expected = (_create_thumbnail(image)[is_background] for image in (view.image, reference.image))
    is_changed = np.abs(actual - expected) > _RELATIVE_TOLERANCE * expected + _ABSOLUTE_TOLERANCE
    return bool(is_changed.any(axis=1).mean() <= _MAX_CHANGED_FRACTION)


def _create_thumbnail(image: ImageArray) -> NDArray[np.float32]:
    """Resize in two steps, since area interpolation of the full image would be slow."""
    width, height = _THUMBNAIL_SIZE
    sampled_image = cv2.resize(image, (4 * width, 4 * height))
    return cv2.resize(sampled_image, _THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA).astype(np.float32)


def _mask_background(view: LaneView) -> NDArray[np.bool_]:
    """Return the cells of the thumbnail that are more than one cell from every animal's box."""
    is_background = np.ones(_THUMBNAIL_SIZE[::-1], bool)
    scale = np.tile(np.divide(_THUMBNAIL_SIZE, view.image.shape[1::-1]), 2)
    for left, top, right, bottom in (view.animal_boxes * scale + (-1, -1, 2, 2)).clip(0).astype(int).tolist():
        is_background[top:bottom, left:right] = False
    return is_background


def _has_texture(image: ImageArray) -> bool:
    """Tell an evenly slatted floor, which is also `blank`, from a covered lens or a missing signal."""
    low, high = np.percentile(cv2.resize(image[..., 1], _TEXTURE_SIZE, interpolation=cv2.INTER_AREA), (10, 90))
    return bool(high - low >= _MIN_TEXTURE_RANGE)
