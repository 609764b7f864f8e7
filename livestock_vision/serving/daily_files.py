"""One directory of results per local day, and the deletion of old ones."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path

from livestock_vision.counting.store import ACTIVITY_FILENAME, COUNTS_FILENAME, CROSSINGS_FILENAME, STILL_DIRECTORY
from livestock_vision.inference.instance_rows import INSTANCES_FILENAME
from livestock_vision.utils.files import CSVAppender, CSVRow

_DAY_PATTERN = re.compile(r"\d{4}-\d\d-\d\d")
_STILL_PATTERN = re.compile(r"\d{6,}\.jpg")
_TABLE_FILENAMES = (COUNTS_FILENAME, INSTANCES_FILENAME, ACTIVITY_FILENAME, CROSSINGS_FILENAME)


def get_day(iso_time: object) -> str:
    return str(iso_time).partition("T")[0]


def list_day_directories(directory: Path) -> list[Path]:
    """Return the directories of the days, oldest first."""
    return sorted(path for path in directory.iterdir() if _DAY_PATTERN.fullmatch(path.name) and path.is_dir())


def _list_recent_files(directory: Path, filename: str) -> list[Path]:
    """Return the files of the last two days. A future day, which a wrong clock has created, counts as the oldest."""
    today = date.today().isoformat()
    days = sorted(list_day_directories(directory), key=lambda day: day.name <= today)
    return [day / filename for day in days if (day / filename).exists()][-2:]


class DailyTable:
    """A `CSVAppender` that appends each row to `<day>/<filename>`, by its `time` column."""

    def __init__(self, directory: Path, filename: str, columns: Sequence[str], key_columns: Sequence[str] = ()) -> None:
        self._directory = directory
        self._filename = filename
        self._columns = columns
        self._key_columns = key_columns
        self._path: Path | None = None
        self._appender: CSVAppender | None = None
        paths = _list_recent_files(directory, filename)
        self.last_rows = self._open_day(paths[-1].parent.name).last_rows if paths else []

    def write_rows(self, rows: Iterable[CSVRow], fsync: bool = False) -> None:
        for day, day_rows in itertools.groupby(rows, lambda row: get_day(row["time"])):
            try:
                self._open_day(day).write_rows(day_rows, fsync)
            except OSError:
                self.close()  # reopening removes a partial row, and finds the keys of the rows that were written
                raise

    def close(self) -> None:
        if self._appender:
            self._appender.close()
        self._appender = None

    def _open_day(self, day: str) -> CSVAppender:
        path = self._directory / day / self._filename
        if self._appender is None or path != self._path or not path.exists():  # the user may move the open file
            self.close()
            self._path = path
            self._appender = CSVAppender(path, self._columns, resume=True, key_columns=self._key_columns)
        return self._appender


def read_recent_rows(directory: Path, filename: str) -> Iterator[dict[str, str]]:
    """Yield the complete rows of the last two days that have results. Names keep their formula escape."""
    for path in _list_recent_files(directory, filename):
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            lines = (line.replace("\0", "") for line in file)  # a power failure can leave blocks of zeros
            yield from (row for row in csv.DictReader(lines) if row.get("time"))


def delete_expired_days(directory: Path, retention_days: int, today: date) -> None:
    """Delete the results from before the last `retention_days` full days. Other files and symlinks stay.

    That many days are kept whatever their dates, so that a wrong clock cannot delete recent results.
    """
    first_day = (today - timedelta(retention_days)).isoformat()
    days = [day for day in list_day_directories(directory) if (day / COUNTS_FILENAME).exists()]
    for day_directory in days[: -retention_days - 1]:
        still_directory = day_directory / STILL_DIRECTORY
        if day_directory.name >= first_day or day_directory.is_symlink():
            continue
        stills = [] if still_directory.is_symlink() else list(still_directory.glob("*.jpg"))
        for path in stills:
            if _STILL_PATTERN.fullmatch(path.name):
                path.unlink()
        for filename in reversed(_TABLE_FILENAMES):  # the counts last, so that an interrupted deletion is repeated
            (day_directory / filename).unlink(missing_ok=True)
        for path in (still_directory, day_directory):
            with suppress(OSError):  # absent or not empty
                path.rmdir()
