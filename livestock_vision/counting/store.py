"""Crash-safe output files of a count of videos or cameras.

`state.json` is a write-ahead log: a crossing and the totals that include it are saved there before its row is appended
to `crossings.csv`. A row that a crash prevented is appended at the next start.
"""

import csv
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Protocol

from pydantic import BaseModel

from livestock_vision.counting.camera_position import ViewReference
from livestock_vision.counting.gate_reliability import format_reliability_columns
from livestock_vision.counting.gates import GateCounterState
from livestock_vision.counting.records import (
    ACTIVITY_COLUMNS,
    COUNT_COLUMNS,
    CROSSING_COLUMNS,
    FORMAT_1_LIVE_COUNT_COLUMNS,
    GATE_COLUMNS,
    LIVE_ACTIVITY_COLUMNS,
    LIVE_COUNT_COLUMNS,
    LIVE_CROSSING_COLUMNS,
    LIVE_INSTANCE_COLUMNS,
    TOTAL_KEYS,
    GateTotals,
    Row,
)
from livestock_vision.counting.state import (
    STATE_FILENAME,
    TIMELINES_FILENAME,
    VIEWS_FILENAME,
    CounterState,
    read_state,
    read_timelines,
    read_view_references,
    write_source_entries,
    write_state,
)
from livestock_vision.counting.timeline import TimelineState
from livestock_vision.errors import InputError
from livestock_vision.inference.instance_rows import INSTANCES_FILENAME, STREAM_INSTANCE_COLUMNS
from livestock_vision.media.images import ImageArray, write_jpeg
from livestock_vision.utils.files import (
    CSVAppender,
    CSVRow,
    DeferredWrites,
    atomic_write,
    escape_csv_formula,
    write_csv,
)

ACTIVITY_FILENAME = "activity.csv"
COUNTS_FILENAME = "counts.csv"
CROSSINGS_FILENAME = "crossings.csv"
GATES_FILENAME = "gates.csv"
STILL_DIRECTORY = "crossings"
CAMERA_INSTANCE_ROW_SECONDS = 5.0  # every frame of a pen would add gigabytes a day


class Table(Protocol):
    """The interface of `CSVAppender`."""

    last_rows: list[dict[str, str]]

    def write_rows(self, rows: Iterable[CSVRow], fsync: bool = False) -> None: ...

    def close(self) -> None: ...


class StreamOffset(NamedTuple):
    """Added to a camera's frame indices and timestamps, so that both continue across a restart."""

    frame_index: int = 0
    time_s: float = 0.0


def read_resumable_state(directory: Path) -> CounterState:
    """Read the state of a live count, and verify that a count of files has not replaced its rows since."""
    counts_path = directory / COUNTS_FILENAME
    columns = _read_columns(counts_path)
    if "raw_count" in columns and "dropped" not in columns:
        raise InputError(
            f"{counts_path} is from a count of files, so {STATE_FILENAME} is stale. "
            "Use a different --out, or add --overwrite true."
        )
    for filename, expected in ((INSTANCES_FILENAME, LIVE_INSTANCE_COLUMNS), (ACTIVITY_FILENAME, LIVE_ACTIVITY_COLUMNS)):
        if _read_columns(directory / filename) not in ((), ("",), expected):
            raise InputError(f"{directory / filename} was not written by this count. Move it out of the directory.")
    return read_state(directory)


def _read_columns(path: Path) -> tuple[str, ...]:
    if not path.exists():
        return ()
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return tuple(file.readline().rstrip().split(","))


def _add_interval_columns(path: Path) -> None:
    """Extend the rows that version 0.4.0 wrote with empty bounds. The file is streamed, since it can be gigabytes."""
    if _read_columns(path) != FORMAT_1_LIVE_COUNT_COLUMNS:
        return
    # The input closes first, since Windows cannot replace an open file.
    with atomic_write(path) as output_file, path.open(encoding="utf-8-sig", errors="replace", newline="") as input_file:
        rows = csv.reader(line for line in input_file if line.endswith("\n"))  # a crash may truncate the last line
        next(rows, None)
        writer = csv.writer(output_file, lineterminator="\n")
        writer.writerow(LIVE_COUNT_COLUMNS)
        writer.writerows(row + [""] * (len(LIVE_COUNT_COLUMNS) - len(row)) for row in rows)


def _read_numbers(table: Table, column: str, source_name: str | None = None) -> list[float]:
    """Return a column of a live table's last rows, without the rows that a power failure has damaged."""
    numbers = []
    for row in table.last_rows:
        if row["time"] and (source_name is None or row["source"] == escape_csv_formula(source_name)):
            with suppress(ValueError):
                numbers.append(float(row[column]))
    return numbers


class CountStore:
    """Writes the tables, stills and gate totals of any number of sources. It is not thread-safe.

    A live store also persists its state, and defers the replacement of a file that another program has open until
    `retry_deferred_writes`.

    Args:
        directory: The output directory, which the caller has locked.
        is_live: Whether the sources are cameras.
        has_gates: Whether to write `crossings.csv` and `gates.csv`.
        state: The state to resume from. With None, existing files are replaced.
        clock: Returns the Unix time.
        elapsed_seconds: For a new live count, the time since its cameras were connected.
        state_directory: The directory of the state files. By default `directory`.
    """

    def __init__(
        self,
        directory: Path,
        *,
        is_live: bool,
        has_gates: bool,
        state: CounterState | None = None,
        clock: Callable[[], float] = time.time,
        elapsed_seconds: float = 0.0,
        state_directory: Path | None = None,
    ) -> None:
        self.directory = directory
        self.state_directory = state_directory or directory
        self.is_live = is_live
        self.state = state or CounterState(start_timestamp=clock() - elapsed_seconds)
        self.timelines = read_timelines(self.state_directory) if state else {}
        self.view_references = read_view_references(self.state_directory) if state else {}
        self._clock = clock
        self._deferred_writes = DeferredWrites()
        if state:
            _add_interval_columns(directory / COUNTS_FILENAME)
        count_columns = LIVE_COUNT_COLUMNS if is_live else COUNT_COLUMNS
        instance_columns = LIVE_INSTANCE_COLUMNS if is_live else STREAM_INSTANCE_COLUMNS
        activity_columns = LIVE_ACTIVITY_COLUMNS if is_live else ACTIVITY_COLUMNS
        resume = state is not None
        self._count_table = self._open_table(COUNTS_FILENAME, count_columns, resume)
        self._instance_table = self._open_table(INSTANCES_FILENAME, instance_columns, resume)
        self._activity_table = self._open_table(ACTIVITY_FILENAME, activity_columns, resume, ("source", "zone", "time"))
        self._crossing_table = self._open_crossing_table() if has_gates or self.state.unwritten_crossings else None
        if is_live:
            # Stale files are replaced, since the next start would load them.
            self.save_timelines({})
            self.save_view_references({})
            self.save_progress()

    def _open_table(self, filename: str, columns: Sequence[str], resume: bool, key: Sequence[str] = ()) -> Table:
        return CSVAppender(self.directory / filename, columns, resume=resume, key_columns=key)

    def _open_crossing_table(self) -> Table:
        """The key skips an unwritten crossing that the file already contains."""
        columns = LIVE_CROSSING_COLUMNS if self.is_live else CROSSING_COLUMNS
        return self._open_table(CROSSINGS_FILENAME, columns, self.state.crossing_count > 0, ("still",))

    def format_time(self, time_s: float, timespec: str = "milliseconds") -> str:
        """Convert a camera's `time_s` to local time in ISO 8601."""
        local_time = datetime.fromtimestamp(self.state.start_timestamp + time_s).astimezone()
        return local_time.isoformat(timespec=timespec)

    def compute_offset(self, source_name: str, elapsed_seconds: float) -> StreamOffset:
        """Return the offset of a source whose `time_s`, without the offset, is `elapsed_seconds` now."""
        if not self.is_live:
            return StreamOffset()
        time_offset = max(self._clock() - self.state.start_timestamp - elapsed_seconds, 0.0)
        # `time_s` stays monotonic even if the system clock was set back.
        time_offset = max([time_offset, *_read_numbers(self._count_table, "time_s")])
        last_frame_index = max(_read_numbers(self._count_table, "frame", source_name), default=-1)
        return StreamOffset(int(last_frame_index) + 1, time_offset)

    def find_last_track_id(self, source_name: str) -> int:
        """Return the highest track ID before a restart. The rows can be more recent than the state."""
        track_ids = list(map(int, _read_numbers(self._instance_table, "track", source_name)))
        if gate_state := self.state.gate_states.get(source_name):
            track_ids.append(gate_state.last_animal_id)
        return max([self.state.last_track_ids.get(source_name, 0), *track_ids])

    def register_gates(self, source_name: str, gate_names: Sequence[str], class_names: Sequence[str]) -> GateTotals:
        """Add zero totals where a source has none, and return its totals, which `add_crossings` updates in place."""
        gate_totals = self.state.gate_totals.setdefault(source_name, {})
        for gate_name in gate_names:
            for class_name in class_names:
                gate_totals.setdefault(gate_name, {}).setdefault(class_name, dict.fromkeys(TOTAL_KEYS, 0))
        return gate_totals

    def append_counts(self, rows: Sequence[Row]) -> None:
        self._write_result(lambda: self._count_table.write_rows(rows))

    def append_instances(self, rows: Sequence[Row]) -> None:
        self._write_result(lambda: self._instance_table.write_rows(rows))

    def append_activity(self, rows: Sequence[Row]) -> None:
        self._write_result(lambda: self._activity_table.write_rows(rows))

    def write_still(self, image: ImageArray, time_s: float) -> str:
        """Write the still of the next crossing, and return its path relative to the directory of its row."""
        self.state.crossing_count += 1
        relative_path = f"{STILL_DIRECTORY}/{self.state.crossing_count:06}.jpg"
        self._write_result(lambda: write_jpeg(self._get_result_directory(time_s) / relative_path, image))
        return relative_path

    def _get_result_directory(self, time_s: float) -> Path:
        return self.directory

    def _write_result(self, write_file: Callable[[], object]) -> None:
        """Write something that the gate totals do not depend on. A subclass may skip it to save disk space."""
        write_file()

    def add_crossings(self, source_name: str, rows: Sequence[Row], gate_state: GateCounterState | None = None) -> None:
        """Commit the crossings in `rows`, if any, atomically with the `gate_state` that results from them."""
        if not rows and gate_state == self.state.gate_states.get(source_name):
            return
        if gate_state:
            self.state.gate_states[source_name] = gate_state
        for row in rows:
            totals = self.register_gates(source_name, [row["gate"]], [row["class"]])[row["gate"]][row["class"]]
            totals[row["direction"]] += 1
            totals["net"] = totals["in"] - totals["out"]
        self.state.unwritten_crossings += rows
        self._commit_state()
        if rows and self.is_live:
            self.write_gate_totals()

    def save_progress(self) -> None:
        """Write the state and the gate totals of a live count."""
        if self.is_live:
            self._commit_state()
            self.write_gate_totals()

    def _commit_state(self) -> None:
        """Save the state, then append its unwritten crossings. They stay queued while the save is deferred."""

        def commit_crossings() -> None:
            self._save_state()
            if self._crossing_table and self.state.unwritten_crossings:
                self._crossing_table.write_rows(self.state.unwritten_crossings, fsync=self.is_live)
                self.state.unwritten_crossings = []
                self._save_state()

        self._write_or_defer(STATE_FILENAME, commit_crossings)

    def _save_state(self) -> None:
        if self.is_live:
            write_state(self.state_directory, self.state)

    def write_gate_totals(self) -> None:
        if not self._crossing_table:
            return
        rows = []
        for source_name, gate_totals in self.state.gate_totals.items():
            issues = self.state.gate_issues.get(source_name, {})
            for gate_name, class_totals in gate_totals.items():
                reliability_columns = format_reliability_columns(issues.get(gate_name, {}))
                gate_columns = {"source": source_name, "gate": gate_name, **reliability_columns}
                rows += [{**gate_columns, "class": name, **totals} for name, totals in class_totals.items()]
        self._write_or_defer(GATES_FILENAME, lambda: write_csv(self.directory / GATES_FILENAME, GATE_COLUMNS, rows))

    def save_timelines(self, timelines: Mapping[str, TimelineState]) -> None:
        """Update the stored `timelines` by source name, keeping those of other sources."""
        if self.is_live:
            self.timelines.update(timelines)
            self._save_source_entries(TIMELINES_FILENAME, self.timelines)

    def save_view_references(self, references: Mapping[str, ViewReference]) -> None:
        """Update the stored `references` by source name, keeping those of other sources."""
        if self.is_live:
            self.view_references.update(references)
            self._save_source_entries(VIEWS_FILENAME, self.view_references)

    def _save_source_entries(self, filename: str, entries: Mapping[str, BaseModel]) -> None:
        self._write_or_defer(filename, lambda: write_source_entries(self.state_directory / filename, entries))

    def _write_or_defer(self, filename: str, write_file: Callable[[], object]) -> None:
        if self.is_live:
            self._deferred_writes.write(self.directory / filename, write_file)
        else:
            write_file()

    def retry_deferred_writes(self) -> None:
        self._deferred_writes.retry_writes()

    def close(self) -> None:
        try:
            self.retry_deferred_writes()
        finally:
            for table in (self._count_table, self._instance_table, self._activity_table):
                table.close()
            if self._crossing_table:
                self._crossing_table.close()
