"""Replacement of format 1 camera names, which may contain a secret, in the files of a live count.

Each file is replaced atomically, renaming is idempotent, and `state.json` is written last. A migration that was
interrupted therefore runs again at the next start and completes.
"""

import csv
import io
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from markupsafe import escape

from livestock_vision.counting.state import (
    TIMELINES_FILENAME,
    CounterState,
    read_timelines,
    write_source_entries,
    write_state,
)
from livestock_vision.counting.store import COUNTS_FILENAME, CROSSINGS_FILENAME, GATES_FILENAME
from livestock_vision.errors import InputError
from livestock_vision.utils.files import atomic_write, write_bytes
from livestock_vision.utils.output_directory import REPORT_FILENAME

logger = logging.getLogger(__name__)

_FORMAT_1_LOCK_FILENAME = ".lock"


def migrate_camera_names(directory: Path, state: CounterState, legacy_names: Mapping[str, str]) -> None:
    """Rename the cameras of this command in `state` and in all files. Other cameras are left for a later start.

    Args:
        directory: The output directory, which the caller has locked.
        state: The state read from `directory`. It is modified in place and saved.
        legacy_names: The format 1 name of each camera, by its current name. Of several cameras with the same format 1
            name, one whose name is unchanged inherits the data, and otherwise the first.
    """
    if state.migrated_cameras is None:
        return
    unmigrated_names = [name for name in legacy_names if name not in state.migrated_cameras]
    if not unmigrated_names:
        return
    current_names = {*legacy_names, *state.migrated_cameras}
    new_names: dict[str, str] = {}  # by format 1 name
    for name in unmigrated_names:
        if legacy_names[name] not in current_names:
            new_names.setdefault(legacy_names[name], name)

    with _lock_format_1_directory(directory):
        if new_names:
            logger.info("Updating the camera names in %s to %s", directory, ", ".join(new_names.values()))
            for filename in (COUNTS_FILENAME, CROSSINGS_FILENAME, GATES_FILENAME):
                _rename_table_sources(directory / filename, new_names)
            _rename_report_sources(directory / REPORT_FILENAME, new_names)
            timelines = _rename_source_keys(read_timelines(directory), new_names)
            write_source_entries(directory / TIMELINES_FILENAME, timelines)
        state.gate_totals = _rename_source_keys(state.gate_totals, new_names)
        state.gate_states = _rename_source_keys(state.gate_states, new_names)
        for row in state.unwritten_crossings:
            row["source"] = new_names.get(row["source"], row["source"])
        state.migrated_cameras += unmigrated_names
        write_state(directory, state)


@contextmanager
def _lock_format_1_directory(directory: Path) -> Iterator[None]:
    """Exclude a running count of version 0.4.0, which uses a different lock file."""
    lock = FileLock(directory / _FORMAT_1_LOCK_FILENAME, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"{directory} is in use by a count of an earlier release. Stop that count first.") from None
    try:
        yield
    finally:
        lock.release()


def _rename_source_keys[T](values: Mapping[str, T], new_names: Mapping[str, str]) -> dict[str, T]:
    return {new_names.get(name, name): value for name, value in values.items()}


def _rename_table_sources(path: Path, new_names: Mapping[str, str]) -> None:
    """Rewrite the first column of a CSV file. The file is streamed, since it can be gigabytes long."""
    if not path.exists():
        return
    new_prefixes = {_encode_row_prefix(old): _encode_row_prefix(new) for old, new in new_names.items()}
    old_prefixes = tuple(new_prefixes)
    with path.open("rb") as input_file:
        if not any(line.startswith(old_prefixes) for line in input_file):
            return
    # The input closes first, since Windows cannot replace an open file.
    with atomic_write(path, "wb") as output_file, path.open("rb") as input_file:
        for line in input_file:
            if not line.endswith(b"\n"):  # truncated by a crash, possibly inside the name
                break
            for old_prefix, new_prefix in new_prefixes.items():
                if line.startswith(old_prefix):
                    line = new_prefix + line.removeprefix(old_prefix)
                    break
            output_file.write(line)


def _encode_row_prefix(source_name: str) -> bytes:
    """Return `source_name` as a CSV field, quoted if necessary, with the delimiter that follows it."""
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="").writerow([source_name, ""])
    return buffer.getvalue().encode(errors="backslashreplace")


def _rename_report_sources(path: Path, new_names: Mapping[str, str]) -> None:
    """Replace the names in table cells and plot captions. The figure files contain no source name."""
    if not path.exists():
        return
    escaped_names = {str(escape(old)): str(escape(new)) for old, new in new_names.items()}
    page = path.read_text("utf-8")
    for prefix in ("<td>", "; from "):
        pattern = rf'(?<={prefix})[^<"]+'
        page = re.sub(pattern, lambda match: escaped_names.get(match[0], match[0]), page)
    write_bytes(path, page.encode())
