"""The measurement of one frame, and of one image or video source."""

import math
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

import numpy as np

from livestock_vision.measurement.measures import Points
from livestock_vision.measurement.scale import Scale
from livestock_vision.measurement.silhouette import Silhouette
from livestock_vision.media.images import ImageArray
from livestock_vision.structures.masks import Mask


@dataclass
class FrameMeasurement:
    """The landmarks and measures of one image or video frame. If it was rejected, `reason` is not empty.

    A rejected frame keeps the `values` that its stance does not affect, if there are any.
    `silhouette` faces left. It is None if the frame has no values, or was measured from the user's landmarks.
    """

    mask: Mask | None = None
    landmarks: Points | None = None
    scale: Scale = field(default_factory=Scale)
    values: dict[str, float] = field(default_factory=dict)
    stance_penalty: float = math.inf
    reason: str = ""
    frame_index: int = 0
    time_s: float | None = None
    silhouette: Silhouette | None = None
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)  # from a camera calibration

    @property
    def leg_ends(self) -> Points | None:
        """The (N, 2) image coordinates of the lowest point of each separate leg, from front to back."""
        return self.silhouette.to_image_coordinates(self.silhouette.leg_ends) if self.silhouette else None


class KeyFrame(NamedTuple):
    """The frame that is drawn in a source's overlay."""

    image: ImageArray
    measurement: FrameMeasurement


@dataclass
class SourceMeasurement:
    """The result for one image or video.

    Attributes:
        selected_frames: The frames that contribute to `values`, best first. Empty if the source was rejected.
        reason: Why the source was rejected or, if it has selected frames, why some measures are withheld.
        key_frame: The best frame, if any was decoded.
        sampled_frames: Every video frame that was analyzed, in temporal order. Empty for an image.
    """

    selected_frames: list[FrameMeasurement] = field(default_factory=list)
    reason: str = ""
    key_frame: KeyFrame | None = None
    sampled_frames: list[FrameMeasurement] = field(default_factory=list)

    @classmethod
    def from_frame(cls, image: ImageArray, measurement: FrameMeasurement) -> Self:
        return cls([measurement] if measurement.values else [], measurement.reason, KeyFrame(image, measurement))

    @property
    def status(self) -> Literal["ok", "partial", "refused"]:
        if not self.selected_frames:
            return "refused"
        return "partial" if self.reason else "ok"

    @property
    def landmarks(self) -> Points | None:
        """The landmarks of the best selected frame."""
        return self.selected_frames[0].landmarks if self.selected_frames else None

    @property
    def values(self) -> dict[str, float]:
        """The median of each measure over the selected frames that have it."""
        return {measure: float(np.median(values)) for measure, values in self._collect_values().items()}

    @property
    def standard_deviations(self) -> dict[str, float]:
        """The sample standard deviation of each measure that at least two selected frames have."""
        values_by_measure = self._collect_values().items()
        return {measure: float(np.std(values, ddof=1)) for measure, values in values_by_measure if len(values) > 1}

    def _collect_values(self) -> dict[str, list[float]]:
        values_by_measure: dict[str, list[float]] = {}
        for frame in self.selected_frames:
            for measure, value in frame.values.items():
                values_by_measure.setdefault(measure, []).append(value)
        return values_by_measure
