"""The output directory of the service."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path

from livestock_vision.counting.state import STATE_FILENAME, read_state
from livestock_vision.counting.store import CountStore, Table
from livestock_vision.errors import InputError
from livestock_vision.serving.daily_files import DailyTable, get_day
from livestock_vision.serving.disk import DiskMonitor, DiskStatus
from livestock_vision.utils.files import LOCK_FILENAME

STATE_DIRECTORY = "state"
_MAX_CLOCK_ERROR_SECONDS = 2.0


def validate_output_directory(directory: Path) -> None:
    """Accept a new directory, an empty one, or one that the service has written."""
    if directory.is_file():
        raise InputError(f"--out {directory} is a file. Specify a directory.")
    if not directory.exists() or (directory / STATE_DIRECTORY / STATE_FILENAME).exists():
        return
    if {path.name for path in directory.iterdir()} - {LOCK_FILENAME, STATE_DIRECTORY, "lost+found"}:
        raise InputError(f"--out {directory} is not empty, and has no state of `serve`. Specify a new directory.")


class DailyCountStore(CountStore):
    """A live store that resumes if it can, rotates its tables by day, and survives write errors.

    A row or still that cannot be written is lost. Crossings stay in the state until they are written.

    Args:
        directory: The output directory, which the caller has locked.
        has_gates: Whether any camera has a gate.
        disk: Receives the write errors, and decides whether there is space for rows and stills.
        clock: Returns the Unix time.
    """

    def __init__(
        self, directory: Path, has_gates: bool, disk: DiskMonitor, clock: Callable[[], float] = time.time
    ) -> None:
        self.disk = disk
        state_directory = directory / STATE_DIRECTORY
        has_state = (state_directory / STATE_FILENAME).exists()
        state = read_state(state_directory, hint="Use a different --out.") if has_state else None
        super().__init__(
            directory, is_live=True, has_gates=has_gates, state=state, clock=clock, state_directory=state_directory
        )

    def synchronize_clock(self, time_s: float) -> None:
        """Make `time` follow a step of the system clock, as after a boot without one. `time_s` is the present."""
        if abs(self._clock() - self.state.start_timestamp - time_s) > _MAX_CLOCK_ERROR_SECONDS:
            self.state.start_timestamp = self._clock() - time_s

    def write_guarded(self, write_file: Callable[[], object]) -> None:
        """Call `write_file`, and report its failure as the disk's status."""
        try:
            write_file()
        except OSError as error:
            self.disk.report_error(error)

    def retry_deferred_writes(self) -> None:
        self.write_guarded(super().retry_deferred_writes)

    def _open_table(self, filename: str, columns: Sequence[str], resume: bool, key: Sequence[str] = ()) -> Table:
        return DailyTable(self.directory, filename, columns, key)

    def _get_result_directory(self, time_s: float) -> Path:
        return self.directory / get_day(self.format_time(time_s))

    def _write_result(self, write_file: Callable[[], object]) -> None:
        if self.disk.status is not DiskStatus.FULL:
            self.write_guarded(write_file)

    def _write_or_defer(self, filename: str, write_file: Callable[[], object]) -> None:
        write_or_defer = super()._write_or_defer
        self.write_guarded(lambda: write_or_defer(filename, write_file))
