"""The per-frame result of `count`, and the rows of its CSV files."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Iterator
from typing import Any, NamedTuple

from livestock_vision.counting.counter import CountSettings, Interval, ZoneCounts, ZoneIntervals
from livestock_vision.inference.frames import FrameStatus
from livestock_vision.inference.instance_rows import STREAM_INSTANCE_COLUMNS
from livestock_vision.media.images import ImageArray
from livestock_vision.structures.instances import Instances

_FRAME_COLUMNS = ("source", "frame", "time_s", "zone", "class", "count", "raw_count", "status")
_INTERVAL_COLUMNS = ("count_low", "count_high")
COUNT_COLUMNS = (*_FRAME_COLUMNS, *_INTERVAL_COLUMNS)
FORMAT_1_LIVE_COUNT_COLUMNS = (*_FRAME_COLUMNS, "time", "dropped")  # as written by version 0.4.0
LIVE_COUNT_COLUMNS = (*FORMAT_1_LIVE_COUNT_COLUMNS, *_INTERVAL_COLUMNS)
CROSSING_COLUMNS = ("source", "time_s", "gate", "class", "track", "direction", "still")
LIVE_CROSSING_COLUMNS = (*CROSSING_COLUMNS, "time")
LIVE_INSTANCE_COLUMNS = (*STREAM_INSTANCE_COLUMNS, "time")
ACTIVITY_COLUMNS = ("source", "time_s", "zone", "frames", "mean_count", "moving_fraction", "mean_speed")
LIVE_ACTIVITY_COLUMNS = (*ACTIVITY_COLUMNS, "time")
GATE_COLUMNS = ("source", "gate", "class", "in", "out", "net", "status", "reasons", "last_unreliable_s")
TOTAL_KEYS = ("in", "out", "net")
BLANK_STATUSES = (FrameStatus.BLACK, FrameStatus.BLANK)
# In these frames the positions of the detections are meaningless. Other unreliable frames are still tracked.
UNTRACKED_STATUSES = (FrameStatus.MOVED, FrameStatus.CORRUPT)

_MAX_SPOOL_MEMORY_BYTES = 2**20

Row = dict[str, Any]
GateTotals = dict[str, dict[str, dict[str, int]]]  # gate -> class -> one of TOTAL_KEYS -> count


class FrameRecord(NamedTuple):
    """The counts of one image or frame."""

    source: str
    frame: int
    time_s: float | None  # None for an image
    status: FrameStatus
    counts: ZoneCounts  # empty unless the status is `ok`
    raw_counts: ZoneCounts  # the model's numbers, also for a view that is not reliable
    intervals: ZoneIntervals  # of `counts`; empty if the model has no calibration
    totals: dict[str, int]  # by class; an animal that is in several pens counts once
    total_intervals: dict[str, Interval]
    crossings: tuple[Row, ...] = ()  # rows of `crossings.csv`
    gates: GateTotals | None = None  # cumulative
    time: str | None = None  # ISO 8601; cameras only
    dropped: int | None = None  # cameras only
    instances: Instances | None = None
    image: ImageArray | None = None
    unreliable_gates: dict[str, list[str]] | None = None  # the reasons so far, by gate
    tracks: list[int] | None = None  # the ID of each of `instances`; None if the frame was not tracked
    activity: tuple[Row, ...] = ()  # the rows of `activity.csv` that this frame completed

    def to_fields(self) -> Row:
        """Return the columns that all rows of the frame share."""
        frame_fields: Row = {"source": self.source, "frame": self.frame, "time_s": self.time_s, "status": self.status}
        if self.time:
            frame_fields |= {"time": self.time, "dropped": self.dropped}
        return frame_fields

    def to_rows(self, settings: CountSettings) -> list[Row]:
        """Return the rows of `counts.csv`."""
        frame_fields = self.to_fields()
        rows = []
        for zone in settings.zones.pen_names:
            for class_name in settings.class_names:
                row = frame_fields | {"zone": zone, "class": class_name}
                if self.counts:
                    row["count"] = self.counts[zone][class_name]
                if self.raw_counts:
                    row["raw_count"] = self.raw_counts[zone][class_name]
                if self.intervals:
                    row["count_low"], row["count_high"] = self.intervals[zone][class_name]
                rows.append(row)
        return rows


class RecordSpool:
    """Stores records, without images and instances, in a temporary file so that memory use is constant."""

    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(_MAX_SPOOL_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, record: FrameRecord) -> None:
        pickle.dump(record._replace(instances=None, image=None), self._file)

    def __iter__(self) -> Iterator[FrameRecord]:
        # Each iterator tracks its offset, so several can be active at once.
        end_offset = self._file.seek(0, os.SEEK_END)
        offset = 0
        while offset < end_offset:
            self._file.seek(offset)
            record = pickle.load(self._file)
            offset = self._file.tell()
            yield record
