"""The status `moved`: a fixed camera against its own reference view."""

import base64
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from livestock_vision.counting.zones import Zones
from livestock_vision.media.images import ImageArray
from livestock_vision.media.view_alignment import (
    FIELD_SIZE,
    OrientationField,
    compute_orientation_field,
    correlate_fields,
    is_displaced,
)

CHECK_INTERVAL_SECONDS = 0.2
STEADY_SECONDS = 2.0  # after which a source without zones is a fixed camera
MAX_KNOCK_SECONDS = 1.0  # in a video without zones, a longer movement is a pan
SAMPLE_INTERVAL_SECONDS = 60.0
MAX_SAMPLE_COUNT = 24 * 60  # one day and night; the reference then stays constant, so that it cannot follow a drift
_SAME_VIEW_CORRELATION = 0.6
_MIN_SAMPLE_CORRELATION = 0.25
_MIN_EDGE_STRENGTH = 0.03  # the root mean square of a field that shows more than noise
_ENCODED_FIELD_LENGTH = math.prod(FIELD_SIZE) * 4 * 4 // 3
_BASE64_PATTERN = r"^[A-Za-z0-9+/]*$"


class ViewReference(BaseModel):
    """One camera's entry in `views.json`: its mean orientation field, which has neither brightness nor color."""

    zones: dict[str, Any]
    sample_count: int = Field(gt=0)
    # Pairs of little-endian float16.
    field: str = Field(pattern=_BASE64_PATTERN, min_length=_ENCODED_FIELD_LENGTH, max_length=_ENCODED_FIELD_LENGTH)


class CameraPositionMonitor:
    """Detects that a fixed camera has moved, and that it has returned.

    A source with zones is a fixed camera. One without is fixed once its view has been steady for `STEADY_SECONDS`. A
    video must be steady from its start, and is no longer fixed once it pans.

    Args:
        zones: The source's zones. Other zones than those of `reference` imply a new position.
        is_live: Whether the source is a camera.
        reference: The reference from before a restart.
        save_reference: Called with each new version of the reference.
    """

    def __init__(
        self,
        zones: Zones,
        is_live: bool,
        reference: ViewReference | None = None,
        save_reference: Callable[[ViewReference], None] = lambda _: None,
    ) -> None:
        self._zones = zones
        self._has_zones = bool(zones.pens or zones.gates)
        self._may_pan = not self._has_zones and not is_live
        self._save_reference = save_reference
        self._reference: OrientationField | None = None
        self._sample_count = 0
        if reference and reference.zones == zones.to_dict():
            components = np.frombuffer(base64.b64decode(reference.field), "<f2").astype(np.float32)
            self._reference = components.view(np.complex64).reshape(FIELD_SIZE[::-1])
            self._sample_count = reference.sample_count
        self._has_moved = False
        self._next_check_s = -math.inf
        self._next_sample_s = -math.inf
        self._steady_start_s = 0.0
        self._motion_start_s: float | None = None
        self._previous_field: OrientationField | None = None
        self._last_search: tuple[OrientationField, bool] | None = None

    def has_moved(self, image: ImageArray, animal_boxes: NDArray[np.floating], time_s: float) -> bool:
        """Update the monitor with the next frame, whose (N, 4) `animal_boxes` are ignored, and return the result."""
        if time_s >= self._next_check_s:
            self._next_check_s = time_s + CHECK_INTERVAL_SECONDS - 1e-6
            field = compute_orientation_field(image, animal_boxes)
            if np.linalg.norm(field) >= _MIN_EDGE_STRENGTH * math.sqrt(field.size):
                if self._sample_count:
                    self._compare_with_reference(field, time_s)
                else:
                    self._initialize_reference(field, time_s)
                self._previous_field = field
        return self._has_moved

    def _initialize_reference(self, field: OrientationField, time_s: float) -> None:
        if not _is_same_view(field, self._reference):
            if self._may_pan and self._reference is not None:
                self._next_check_s = math.inf
            self._reference = field
            self._steady_start_s = time_s
        if self._has_zones or time_s - self._steady_start_s >= STEADY_SECONDS:
            self._add_sample(field, time_s)

    def _compare_with_reference(self, field: OrientationField, time_s: float) -> None:
        assert self._reference is not None
        correlation = correlate_fields(field, self._reference)
        is_aligned = correlation >= _SAME_VIEW_CORRELATION or not self._is_displaced(field)
        if self._may_pan and not self._has_moved:
            self._detect_knock(field, is_aligned, time_s)
        else:
            self._has_moved = not is_aligned
        is_sample_due = time_s >= self._next_sample_s and self._sample_count < MAX_SAMPLE_COUNT
        if is_sample_due and not self._has_moved and correlation >= _MIN_SAMPLE_CORRELATION:
            self._add_sample(field, time_s)

    def _detect_knock(self, field: OrientationField, is_aligned: bool, time_s: float) -> None:
        """Tell a knock from a pan: it is abrupt, and comes to rest within `MAX_KNOCK_SECONDS`."""
        is_at_rest = _is_same_view(field, self._previous_field)
        if not is_at_rest and self._motion_start_s is None:
            self._motion_start_s = time_s
        if is_at_rest and is_aligned:
            self._motion_start_s = None
        elif is_at_rest and self._motion_start_s is not None:
            self._has_moved = True
        elif self._motion_start_s is None or time_s - self._motion_start_s > MAX_KNOCK_SECONDS:
            self._next_check_s = math.inf

    def _is_displaced(self, field: OrientationField) -> bool:
        """The search is ten times slower than a check, so its result is reused while the view stays the same."""
        assert self._reference is not None
        if self._last_search is None or not _is_same_view(field, self._last_search[0]):
            self._last_search = (field, is_displaced(field, self._reference))
        return self._last_search[1]

    def _add_sample(self, field: OrientationField, time_s: float) -> None:
        assert self._reference is not None
        self._next_sample_s = time_s + SAMPLE_INTERVAL_SECONDS
        self._sample_count += 1
        self._reference = self._reference + (field - self._reference) / self._sample_count
        encoded_field = base64.b64encode(self._reference.view(np.float32).astype("<f2").tobytes()).decode()
        self._save_reference(
            ViewReference(zones=self._zones.to_dict(), sample_count=self._sample_count, field=encoded_field)
        )


def _is_same_view(field: OrientationField, other: OrientationField | None) -> bool:
    return other is not None and correlate_fields(field, other) >= _SAME_VIEW_CORRELATION
