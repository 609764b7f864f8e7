"""File writers. Each reports its path to the open output directories, and all but `CSVAppender` are atomic."""

import csv
import json
import logging
import os
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Protocol, Self

logger = logging.getLogger(__name__)

LOCK_FILENAME = ".livestock-vision.lock"
RECORD_FILENAME = ".livestock-vision.files"
BOOKKEEPING_FILENAMES = frozenset({LOCK_FILENAME, RECORD_FILENAME})

_MAX_FILENAME_BYTES = 255
_CSV_TAIL_BYTES = 2**20
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_TEXT_OPTIONS: dict[str, Any] = {"encoding": "utf-8", "errors": "backslashreplace", "newline": ""}

CSVRow = Mapping[str, object]


class FileInUseError(PermissionError):
    """A file could not be replaced. Windows denies this while another program, such as Excel, has it open."""


class WriteObserver(Protocol):
    """Receives each path before it is written, as `resolve_parent` returns it."""

    def check_replaceable(self, path: Path) -> None:
        """Raise `InputError` if the existing file `path` must not be replaced."""

    def record_file(self, path: Path) -> None: ...

    def record_directory(self, path: Path) -> None: ...


# Process-wide rather than context-local, because worker threads write files too.
_observers: list[WriteObserver] = []


@contextmanager
def observe_writes(observer: WriteObserver) -> Iterator[None]:
    """Report the writes of every thread to `observer`."""
    _observers.append(observer)
    try:
        yield
    finally:
        _observers.remove(observer)


def resolve_parent(path: Path) -> Path:
    """Return the absolute path of a directory entry, without following the entry itself if it is a symlink."""
    return Path(os.path.realpath(path.parent), path.name)


def get_temporary_path(path: Path) -> Path:
    """Return the hidden sibling in which an atomic write of `path` is staged."""
    filename = f".{path.name}.partial"
    if len(os.fsencode(filename)) > _MAX_FILENAME_BYTES:
        filename = f".{zlib.crc32(os.fsencode(path.name)):08x}.partial"
    return path.with_name(filename)


def create_directory(path: Path) -> None:
    """Create `path` and its missing parents, and record them."""
    if path.is_dir():
        return
    if path.parent != path:
        create_directory(path.parent)
    for observer in tuple(_observers):
        observer.record_directory(resolve_parent(path))
    path.mkdir(exist_ok=True)


def record_output_file(path: Path) -> Path:
    """Record `path` and create its parent directories. Call this before a library writes the file.

    Raises:
        InputError: If `path` is an input of a running command.
    """
    if os.path.lexists(path):
        _check_replaceable(path)
    create_directory(path.parent)
    resolved_path = resolve_parent(path)
    for observer in tuple(_observers):
        observer.record_file(resolved_path)
    return path


def _check_replaceable(path: Path) -> None:
    for observer in tuple(_observers):
        observer.check_replaceable(resolve_parent(path))


@contextmanager
def _stage_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds."""
    temporary_path = get_temporary_path(path)
    # An existing file may be the user's, so it is recorded only once its replacement is complete.
    is_replacement = os.path.lexists(path)
    try:
        if is_replacement:
            _check_replaceable(path)
        else:
            record_output_file(path)
        yield temporary_path
        if is_replacement:
            record_output_file(path)
        try:
            temporary_path.replace(path)
        except PermissionError as error:
            raise FileInUseError(error.errno, error.strerror, str(path)) from error
    except BaseException as error:
        with suppress(OSError):
            temporary_path.unlink()
        if isinstance(error, OSError):
            _set_error_filename(error, path, temporary_path)
        raise


def _set_error_filename(error: OSError, path: Path, temporary_path: Path) -> None:
    """Make `error` name `path`, unless it concerns another file."""
    if error.filename is None or str(temporary_path) in (str(error.filename), str(error.filename2)):
        error.filename = str(path)
        del error.filename2


@contextmanager
def atomic_write(path: Path, mode: str = "w", *, fsync: bool = True) -> Iterator[IO[Any]]:
    """Open a temporary file that replaces `path` when the block succeeds.

    Args:
        path: The destination. Missing parent directories are created.
        mode: "w" for UTF-8 text, or "wb".
        fsync: Whether to flush the content to disk before the rename, so that it survives a power failure.

    Raises:
        FileInUseError: If the rename is denied.
    """
    open_options = {} if "b" in mode else _TEXT_OPTIONS
    with _stage_file(path) as temporary_path, temporary_path.open(mode, **open_options) as file:
        yield file
        if fsync:
            file.flush()
            os.fsync(file.fileno())


def write_bytes(path: Path, content: bytes, *, fsync: bool = True) -> None:
    with atomic_write(path, "wb", fsync=fsync) as file:
        file.write(content)


def write_text(path: Path, text: str, *, fsync: bool = True) -> None:
    with atomic_write(path, fsync=fsync) as file:
        file.write(text)


def write_json(path: Path, content: object) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def copy_file(source: Path, destination: Path, *, fsync: bool = True) -> None:
    with source.open("rb") as source_file, atomic_write(destination, "wb", fsync=fsync) as destination_file:
        shutil.copyfileobj(source_file, destination_file)


def move_file(source: Path, destination: Path) -> None:
    with _stage_file(destination) as temporary_path:
        shutil.move(source, temporary_path, copy_function=shutil.copyfile)


def copy_directory(source: Path, destination: Path) -> None:
    """Copy the files under `source` into `destination`, which may exist."""
    for path in _list_content_files(source):
        copy_file(path, destination / path.relative_to(source))


def move_directory(source: Path, destination: Path) -> None:
    """Move the files under `source` into `destination`, which may exist, and remove `source`."""
    for path in _list_content_files(source):
        move_file(path, destination / path.relative_to(source))
    shutil.rmtree(source)


def _list_content_files(directory: Path) -> list[Path]:
    return sorted(path for path in directory.rglob("*") if path.is_file() and path.name not in BOOKKEEPING_FILENAMES)


class DeferredWrites:
    """Postpones the replacement of files that another program has open, so that a long-running command continues."""

    def __init__(self) -> None:
        self._pending: dict[Path, Callable[[], object]] = {}

    @property
    def pending_paths(self) -> list[Path]:
        return list(self._pending)

    def write(self, path: Path, write_file: Callable[[], object]) -> bool:
        """Call `write_file`, which writes `path` and any related files. If one is in use, defer it to `retry_writes`.

        Returns:
            Whether the file was written.
        """
        try:
            write_file()
        except FileInUseError as error:
            if path not in self._pending:
                logger.warning("%s is open in another program. It will be updated after it is closed.", error.filename)
            self._pending[path] = write_file
            return False
        self._pending.pop(path, None)
        return True

    def retry_writes(self) -> None:
        """Attempt the latest deferred write of each pending path."""
        for path, write_file in list(self._pending.items()):
            self.write(path, write_file)


def escape_csv_formula(value: object) -> object:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate as a formula."""
    if isinstance(value, str) and value.startswith(_FORMULA_PREFIXES):
        return f"'{value}"
    return value


def _escape_csv_row(row: CSVRow) -> CSVRow:
    return {column: escape_csv_formula(value) for column, value in row.items()}


@contextmanager
def open_csv_writer(path: Path, columns: Sequence[str]) -> Iterator[Callable[[CSVRow], None]]:
    """Write a CSV file atomically. Yields a function that writes one row."""
    with atomic_write(path) as file:
        writer = csv.DictWriter(file, columns, lineterminator="\n")

        def write_row(row: CSVRow) -> None:
            writer.writerow(_escape_csv_row(row))

        write_row({column: column for column in columns})
        yield write_row


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[CSVRow]) -> None:
    with open_csv_writer(path, columns) as write_row:
        for row in rows:
            write_row(row)


class CSVAppender:
    """A CSV file whose rows are visible to readers as soon as they are written.

    Args:
        path: The file.
        columns: The column names. Other keys of a row are ignored.
        resume: Whether to append to an existing file, after removing an incomplete last row. Otherwise an existing
            file is replaced.
        key_columns: Columns that identify a row. A row with the key of one of `last_rows` is not appended.

    Attributes:
        last_rows: The rows in the last mebibyte of the resumed file.
    """

    def __init__(
        self, path: Path, columns: Sequence[str], *, resume: bool = False, key_columns: Sequence[str] = ()
    ) -> None:
        self.last_rows: list[dict[str, str]] = []
        if resume and path.exists():
            tail = _truncate_incomplete_line(record_output_file(path))
            # The first line is the header, or a row that begins before the tail.
            self.last_rows = list(csv.DictReader(tail.replace("\0", "").split("\n")[1:], columns))
        self._key_columns = key_columns
        self._existing_keys = set(map(self._get_key, self.last_rows)) if key_columns else set()
        has_header = resume and path.exists() and path.stat().st_size > 0
        if not has_header:
            write_csv(path, columns, [])
        self._file = path.open("a", **_TEXT_OPTIONS)
        self._writer = csv.DictWriter(self._file, columns, lineterminator="\n", extrasaction="ignore")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def write_rows(self, rows: Iterable[CSVRow], fsync: bool = False) -> None:
        """Append `rows`. With `fsync`, they also survive a power failure."""
        escaped_rows = map(_escape_csv_row, rows)
        try:
            self._writer.writerows(row for row in escaped_rows if self._get_key(row) not in self._existing_keys)
            self._file.flush()
            if fsync:
                os.fsync(self._file.fileno())
        except OSError as error:
            error.filename = self._file.name
            raise

    def _get_key(self, row: CSVRow) -> tuple[object, ...]:
        return tuple(map(row.get, self._key_columns))

    def close(self) -> None:
        with suppress(OSError):  # A full disk, which `write_rows` has already reported.
            self._file.close()


def _truncate_incomplete_line(path: Path) -> str:
    """Truncate `path` after its last newline, and return up to `_CSV_TAIL_BYTES` of the text before that offset."""
    with path.open("a+b") as file:
        tail_offset = file.seek(max(file.tell() - _CSV_TAIL_BYTES, 0))
        tail = file.read()
        complete_lines = tail[: tail.rfind(b"\n") + 1]
        file.truncate(tail_offset + len(complete_lines))
    return complete_lines.decode(errors="replace")
