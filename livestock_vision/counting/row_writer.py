"""Selection of the frames whose rows are written, so that a camera's files grow slowly."""

import math

from livestock_vision.counting.counter import CountSettings
from livestock_vision.counting.records import FrameRecord
from livestock_vision.counting.store import CountStore
from livestock_vision.inference.instance_rows import generate_instance_rows


class FrameRowWriter:
    """Appends the rows of one source to `counts.csv` and `instances.csv`, at the intervals in `settings`."""

    def __init__(self, settings: CountSettings, store: CountStore) -> None:
        self._settings = settings
        self._store = store
        self._last_result: object = None
        self._last_count_time_s = -math.inf
        self._last_instance_time_s = -math.inf
        self._unwritten_dropped_count = 0

    def write_record(self, record: FrameRecord, time_s: float) -> None:
        """A change of the status or of a count is written at once."""
        self._unwritten_dropped_count += record.dropped or 0
        result = (record.status, record.counts)
        if result != self._last_result or time_s - self._last_count_time_s >= self._settings.count_row_seconds:
            self._store.append_counts(record._replace(dropped=self._unwritten_dropped_count).to_rows(self._settings))
            self._last_result = result
            self._last_count_time_s = time_s
            self._unwritten_dropped_count = 0
        if record.instances and time_s - self._last_instance_time_s >= self._settings.instance_row_seconds:
            self._store.append_instances([*generate_instance_rows(record.to_fields(), record.instances, record.tracks)])
            self._last_instance_time_s = time_s
