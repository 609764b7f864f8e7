"""The running statistics of one video or camera, for the summary and the report."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from livestock_vision.counting.counter import NO_COUNTS, CountSettings, PenCounts, label_counts
from livestock_vision.counting.gate_reliability import GateIssues
from livestock_vision.counting.records import FrameRecord, GateTotals
from livestock_vision.counting.smoothing import CountArray
from livestock_vision.counting.timeline import SeriesKey, Timeline
from livestock_vision.inference.frames import FrameStatus


class StreamSummary(NamedTuple):
    """A snapshot of a `StreamCounter` that another thread may read."""

    source_name: str
    timeline: Timeline
    pen_counts: PenCounts
    gate_totals: GateTotals
    gate_issues: GateIssues
    status_counts: dict[FrameStatus, int]
    dropped_count: int


class StreamStatistics:
    """Accumulates the records of one source.

    Args:
        settings: The zones and classes.
        timeline: The time series to extend.
        is_live: Whether the source is a camera.
    """

    def __init__(self, settings: CountSettings, timeline: Timeline, is_live: bool) -> None:
        self.timeline = timeline
        self.status_counts: Counter[FrameStatus] = Counter()
        self.dropped_count = 0
        self._settings = settings
        self._is_live = is_live
        # Both are keyed by the rows of a count array.
        self._count_histogram: Counter[tuple[tuple[int, ...], ...]] = Counter()
        self._bound_sums: dict[tuple[tuple[int, ...], ...], CountArray] = {}

    @property
    def representative_counts(self) -> PenCounts:
        """The mode of a video's counts, with the mean bounds of its frames, or a camera's latest counts, if any."""
        if not self._count_histogram:
            return NO_COUNTS
        [(counts, frame_count)] = self._count_histogram.most_common(1)
        bounds = np.rint(self._bound_sums[counts] / frame_count).astype(np.int64) if self._bound_sums else None
        return label_counts(self._settings, np.array(counts), bounds)

    def add_record(self, record: FrameRecord, time_s: float) -> None:
        self.status_counts[record.status] += 1
        self.dropped_count += record.dropped or 0
        self._add_counts_to_timeline(record, time_s)
        self.add_gate_totals(record.gates or {}, time_s)

        if self._is_live:
            self._count_histogram.clear()
            self._bound_sums.clear()
        if not record.counts:
            return
        counts = tuple(tuple(row.values()) for row in [*record.counts.values(), record.totals])
        self._count_histogram[counts] += 1
        if record.intervals:
            bounds = np.array([list(row.values()) for row in [*record.intervals.values(), record.total_intervals]])
            self._bound_sums[counts] = self._bound_sums.get(counts, 0) + bounds

    def add_gate_totals(self, gate_totals: GateTotals, time_s: float) -> None:
        values: dict[SeriesKey, int | None] = {
            (key, gate_name, class_name): total
            for gate_name, class_totals in gate_totals.items()
            for class_name, totals in class_totals.items()
            for key, total in totals.items()
        }
        self.timeline.add_values(time_s, values)

    def _add_counts_to_timeline(self, record: FrameRecord, time_s: float) -> None:
        values: dict[SeriesKey, int | None] = {}
        for zone in self._settings.zones.pen_names:
            for class_name in self._settings.class_names:
                for series_type, counts in (("count", record.counts), ("raw", record.raw_counts)):
                    values[series_type, zone, class_name] = counts[zone][class_name] if counts else None
                low, high = record.intervals[zone][class_name] if record.intervals else (None, None)
                values["low", zone, class_name] = low
                values["high", zone, class_name] = high
        self.timeline.add_values(time_s, values)
