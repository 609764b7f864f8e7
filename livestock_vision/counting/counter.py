"""Per-frame pen counts and their intervals, without file output."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from livestock_vision.checkpoints.count_calibration import CountCalibration
from livestock_vision.counting.smoothing import CountArray, CountSmoother
from livestock_vision.counting.tracking import LOW_SCORE_FRACTION
from livestock_vision.counting.zones import Points, Zones
from livestock_vision.evaluation.count_intervals import compute_count_interval
from livestock_vision.structures.instances import Instances

Interval = tuple[int, int]  # inclusive
ZoneCounts = dict[str, dict[str, int]]  # zone -> class -> count
ZoneIntervals = dict[str, dict[str, Interval]]  # zone -> class -> interval


class CountSettings(NamedTuple):
    """What is counted in the frames of a source."""

    zones: Zones
    class_names: Sequence[str]
    threshold: float  # the minimum score of a counted instance
    calibration: CountCalibration | None = None  # without one, there are no intervals
    accept_position: bool = False  # discard a camera's stored reference view, and skip the check of a video
    min_smoothing_frames: int = 0  # lengthens the smoothing window at a low frame rate
    count_row_seconds: float = 0.0  # between the rows of a stream whose counts do not change
    instance_row_seconds: float = 0.0  # between the frames of a stream in `instances.csv`

    def compute_min_score(self, is_tracking: bool) -> float:
        """Return the lowest score that affects a count, a track or an interval."""
        min_score = self.threshold * LOW_SCORE_FRACTION if is_tracking else self.threshold
        return min(min_score, self.calibration.min_score) if self.calibration else min_score


class PenCounts(NamedTuple):
    """Reliable counts. In a total, an animal that is in several pens counts once."""

    counts: ZoneCounts
    intervals: ZoneIntervals  # empty without a calibration
    totals: dict[str, int]  # by class
    total_intervals: dict[str, Interval]


NO_COUNTS = PenCounts({}, {}, {}, {})


def compute_centroids(instances: Instances) -> Points:
    """Return the (N, 2) centroids, in image coordinates."""
    return np.array([mask.centroid for mask in instances.masks], np.float64).reshape(-1, 2)


class FrameDetections:
    """The predictions of one frame, with their positions. An instance is in each pen that contains its centroid."""

    def __init__(self, settings: CountSettings, predictions: Instances) -> None:
        self.settings = settings
        self.predictions = predictions

    @cached_property
    def centroids(self) -> Points:
        return compute_centroids(self.predictions)

    @cached_property
    def membership(self) -> NDArray[np.bool_]:
        """(zones + 1, N). The last row is the union of the zones."""
        zones = self.settings.zones
        if not zones.pens:
            return np.ones((2, len(self.predictions)), bool)
        membership = zones.compute_pen_membership(self.centroids, self.predictions.size)
        return np.vstack([membership, membership.any(axis=0)])

    @cached_property
    def count_array(self) -> CountArray:
        """(zones + 1, classes). The last row has the totals."""
        is_counted = self.membership & (self.predictions.scores >= self.settings.threshold)
        class_count = len(self.settings.class_names)
        return np.array([np.bincount(self.predictions.classes[row], minlength=class_count) for row in is_counted])

    @property
    def raw_counts(self) -> ZoneCounts:
        return _label_rows(self.settings, self.count_array.tolist())[0]

    @property
    def counted_indices(self) -> list[int]:
        return np.flatnonzero(self.membership[-1] & (self.predictions.scores >= self.settings.threshold)).tolist()

    @property
    def counted_instances(self) -> Instances:
        return self.predictions[np.array(self.counted_indices, np.intp)]

    def estimate_counts(self, smoothed_counts: CountArray | None = None) -> PenCounts:
        """Return the counts with their intervals, which are extended to contain `smoothed_counts` if it is given."""
        counts = self.count_array if smoothed_counts is None else smoothed_counts
        return label_counts(self.settings, counts, self._compute_bounds(counts))

    def _compute_bounds(self, counts: CountArray) -> CountArray | None:
        calibration = self.settings.calibration
        if calibration is None:
            return None
        class_masks = self.predictions.classes == np.arange(len(self.settings.class_names))[:, None]
        threshold = self.settings.threshold
        scores = self.predictions.scores
        bounds = [
            [compute_count_interval(calibration, scores[in_zone & in_class], threshold) for in_class in class_masks]
            for in_zone in self.membership
        ]
        lower_bounds, upper_bounds = np.moveaxis(np.array(bounds), -1, 0)
        return np.stack([np.minimum(lower_bounds, counts), np.maximum(upper_bounds, counts)], axis=-1)


class PenCountSmoother:
    """Smooths the counts of one video or camera."""

    def __init__(self, min_frame_count: int = 0) -> None:
        self._smoother = CountSmoother(min_frame_count)
        self._has_overlapping_pens = False

    def smooth_counts(self, detections: FrameDetections, time_s: float) -> PenCounts:
        raw_counts = detections.count_array
        self._has_overlapping_pens |= bool((raw_counts[:-1].sum(axis=0) > raw_counts[-1]).any())
        counts = self._smoother.smooth_counts(time_s, raw_counts).copy()
        # The rows are smoothed separately, so the total is made consistent with the pens.
        max_totals = counts[:-1].sum(axis=0)
        min_totals = counts[:-1].max(axis=0) if self._has_overlapping_pens else max_totals
        counts[-1] = counts[-1].clip(min_totals, max_totals)
        return detections.estimate_counts(counts)


def label_counts(settings: CountSettings, counts: CountArray, bounds: CountArray | None) -> PenCounts:
    """Convert (zones + 1, classes) `counts` and their (zones + 1, classes, 2) `bounds` to dictionaries."""
    zone_counts, totals = _label_rows(settings, counts.tolist())
    if bounds is None:
        return PenCounts(zone_counts, {}, totals, {})
    intervals, total_intervals = _label_rows(settings, [list(map(tuple, row)) for row in bounds.tolist()])
    return PenCounts(zone_counts, intervals, totals, total_intervals)


def _label_rows(settings: CountSettings, rows: list[list[Any]]) -> tuple[dict[str, dict[str, Any]], dict[str, Any]]:
    *zone_rows, total_row = (dict(zip(settings.class_names, row, strict=True)) for row in rows)
    return dict(zip(settings.zones.pen_names, zone_rows, strict=True)), total_row
