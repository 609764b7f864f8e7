"""The output directory of a command: validation, locking, and overwriting that deletes only recorded files."""

import itertools
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Self

from livestock_vision.errors import InputError
from livestock_vision.utils.files import (
    BOOKKEEPING_FILENAMES,
    RECORD_FILENAME,
    create_directory,
    observe_writes,
    record_output_file,
    resolve_parent,
)
from livestock_vision.utils.locking import lock_directory
from livestock_vision.utils.output_record import OutputRecord

RUNS_DIRECTORY = Path("runs")
FIGURES_DIRECTORY = "report_figures"
REPORT_FILENAME = "report.html"
REPORT_OUTPUTS = (REPORT_FILENAME, FIGURES_DIRECTORY)

# The records of the directories that an enclosing command has locked and shared, by resolved path.
_shared_records: ContextVar[Mapping[Path, OutputRecord]] = ContextVar("shared_records", default=MappingProxyType({}))


class OutputDirectory:
    """The `--out` directory of a command, as a context manager.

    It is validated on construction, locked on entry if it exists, and created only by `create`, so a rejected command
    leaves nothing behind. From `create` until exit, each file that `utils.files` writes in it is recorded before it
    appears. Overwriting deletes only the files recorded for the same command and not modified since.

    Args:
        path: The directory, or None for a new `runs/<command>-<number>`.
        command: The owner key under which files are recorded.
        overwrite: Whether to accept a non-empty directory and delete the recorded files of `command`.
        resume: Whether to accept a non-empty directory and delete nothing. Takes precedence over `overwrite`.
        inputs: The paths that the command reads, which are never deleted or replaced. A directory stands for the
            existing files under it, unless `path` is one of its subdirectories.
        output_names: Files and subdirectories that the command writes. They serve only to reject a collision with
            `inputs` before any work is done.
        default_name: Replaces `command` in the name of a new directory under `runs/`.

    Attributes:
        path: The directory. Without a `path` argument it is None until `create`.
        is_created: Whether `create` has succeeded.
    """

    def __init__(
        self,
        path: str | Path | None,
        command: str,
        *,
        overwrite: bool = False,
        resume: bool = False,
        inputs: Iterable[Path] = (),
        output_names: Iterable[str] = (),
        default_name: str | None = None,
    ) -> None:
        self.path = None if path is None else Path(path).expanduser()
        self.is_created = False
        self._command = command
        self._owner = command
        self._overwrite = overwrite
        self._resume = resume
        self._inputs = tuple(inputs)
        self._output_names = tuple(output_names)
        self._default_name = default_name or command
        self._exit_stack: ExitStack | None = None
        self._record: OutputRecord | None = None  # Set while the directory is locked.
        self._written_entries: set[str] = set()
        self._created_directories: list[Path] = []
        self._is_discarded = False
        self._validate_path()

    def __enter__(self) -> Self:
        with ExitStack() as exit_stack:
            self._exit_stack = exit_stack
            if self.path is not None and self.path.is_dir():
                self._acquire_lock(self.path)
            self._exit_stack = exit_stack.pop_all()
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._require_exit_stack().close()
        self._exit_stack = None
        self._record = None
        if self._is_discarded:
            for directory in self._created_directories:
                with suppress(OSError):  # Not empty.
                    directory.rmdir()

    def create(self) -> Path:
        """Create and lock the directory, delete the command's previous files, and start recording. Idempotent."""
        exit_stack = self._require_exit_stack()
        if self.path is not None and self.is_created:
            return self.path
        path = self._create_path()
        record = self._record or self._acquire_lock(path)
        # An enclosing command deletes this record together with the files that it lists.
        record_output_file(record.path)
        if record.root not in _shared_records.get():
            record.compact_entries()
        if not self._resume:
            record.drop_modified_entries()
            self.remove_recorded_files(self._command)
        exit_stack.callback(record.write_checksums)
        exit_stack.enter_context(observe_writes(self))
        self.is_created = True
        return path

    @contextmanager
    def share_lock(self) -> Iterator[None]:
        """Let commands that are called in this context open the same directory without locking it again."""
        self.create()
        record = self._require_record()
        token = _shared_records.set({**_shared_records.get(), record.root: record})
        try:
            yield
        finally:
            _shared_records.reset(token)

    def set_owner(self, owner: str) -> None:
        """Record subsequent writes under the key `owner`."""
        self._owner = owner

    def list_owners(self) -> list[str]:
        record = self._read_record()
        return [] if record is None else record.list_owners()

    def list_recorded_files(self, owner: str | None = None) -> list[Path]:
        """Return the existing files that `owner` wrote. It defaults to the current owner."""
        record = self._read_record()
        if self.path is None or record is None:
            return []
        paths = record.list_files(owner or self._owner)
        return [self.path / path.relative_to(record.root) for path in paths if path.name != RECORD_FILENAME]

    def remove_recorded_files(self, owner: str | None = None) -> None:
        """Delete the files that `owner` wrote, and the recorded directories that this leaves empty.

        Raises:
            InputError: If one of the files is an input, or a nested output directory is in use. Nothing is deleted.
        """
        record = self._require_record()
        owner = owner or self._owner
        for path in record.list_files(owner):
            self.check_replaceable(path)
            if path.name == RECORD_FILENAME and path != record.path:
                with lock_directory(path.parent):
                    pass
        record.delete_entries(record.list_entries(owner))

    def discard_outputs(self) -> None:
        """Delete the files that this run wrote and the directories that it created, for use after a failure."""
        self._is_discarded = True
        if self._record is not None:
            with suppress(OSError):  # The failure that led here is the one to report.
                self._record.delete_entries(self._written_entries.copy())
                if not self._record.list_owners():  # A full disk can leave an empty record file.
                    self._record.path.unlink()

    def check_replaceable(self, path: Path) -> None:
        """Raise `InputError` if the existing file `path` is an input or lies in a protected input directory."""
        if not self._inputs or path.name in BOOKKEEPING_FILENAMES or self._to_entry(path) in self._written_entries:
            return
        if path in self._resolved_inputs:
            raise self._make_input_error(path)
        root = self._resolve_root()
        for parent in path.parents:
            if parent in self._resolved_inputs and parent.is_relative_to(root):
                raise self._make_input_error(path)

    def record_file(self, path: Path) -> None:
        entry = self._to_entry(path)
        if entry is None or entry == RECORD_FILENAME:
            return
        self._add_entry(entry, is_discardable=not (self._resume and os.path.lexists(path)))

    def record_directory(self, path: Path) -> None:
        entry = self._to_entry(path)
        if entry is not None:
            self._add_entry(f"{entry}/", is_discardable=True)

    def _add_entry(self, entry: str, is_discardable: bool) -> None:
        record = self._record
        if record is None:  # Another thread has just exited the context.
            return
        record.add_entry(self._owner, entry)
        if is_discardable:
            self._written_entries.add(entry)

    def _to_entry(self, path: Path) -> str | None:
        """Return `path` relative to the locked directory, or None if it lies outside."""
        record = self._record
        if record is None or not path.is_relative_to(record.root):
            return None
        return path.relative_to(record.root).as_posix()

    @cached_property
    def _resolved_inputs(self) -> set[Path]:
        """The existing inputs. For a symlink, both the link and its target."""
        inputs = [Path(path) for path in self._inputs if os.path.exists(path)]
        links = {resolve_parent(path) for path in inputs if path.is_symlink()}
        return links | {path.resolve() for path in inputs}

    def _validate_path(self) -> None:
        if self.path is None or not self.path.exists():
            return
        if not self.path.is_dir():
            raise InputError(f"--out {self.path} is a file. Specify a directory.")
        if self._resume or all(path.name in BOOKKEEPING_FILENAMES for path in self.path.iterdir()):
            return
        self._validate_inputs()
        if not self._overwrite:
            raise InputError(f"--out {self.path} is not empty. Specify a new directory, or add --overwrite true.")

    def _validate_inputs(self) -> None:
        root = self._resolve_root()
        for name in self._output_names:
            output_path = root / name
            if not output_path.exists():
                continue
            for input_path in self._resolved_inputs:
                if input_path.is_relative_to(output_path):
                    raise self._make_input_error(input_path)
            if output_path.is_file():
                self.check_replaceable(output_path)
        if self._inputs:
            for path in (self._record or OutputRecord(root)).list_files(self._command):
                self.check_replaceable(path)

    def _make_input_error(self, input_path: Path) -> InputError:
        return InputError(
            f"Writing to --out {self.path} would overwrite the input {input_path}. Specify a different directory."
        )

    def _create_path(self) -> Path:
        base_directory = RUNS_DIRECTORY if self.path is None else self.path
        self._created_directories = [path for path in (base_directory, *base_directory.parents) if not path.exists()]
        create_directory(base_directory)
        if self.path is None:
            self.path = _create_numbered_directory(RUNS_DIRECTORY, self._default_name)
            self._created_directories.insert(0, self.path)
        return self.path

    def _acquire_lock(self, path: Path) -> OutputRecord:
        root = path.resolve()
        record = _shared_records.get().get(root)
        if record is None:
            self._require_exit_stack().enter_context(lock_directory(path))
            record = OutputRecord(root)
        self._validate_path()  # Another command may have written here before the lock was acquired.
        self._record = record
        return record

    def _resolve_root(self) -> Path:
        assert self.path is not None
        return self.path.resolve() if self._record is None else self._record.root

    def _read_record(self) -> OutputRecord | None:
        if self._record is not None or self.path is None:
            return self._record
        return OutputRecord(self.path.resolve())

    def _require_record(self) -> OutputRecord:
        if self._record is None:
            raise RuntimeError("The output directory is not locked. Call create() inside its `with` block first.")
        return self._record

    def _require_exit_stack(self) -> ExitStack:
        if self._exit_stack is None:
            raise RuntimeError("OutputDirectory must be used in a `with` block.")
        return self._exit_stack


def _create_numbered_directory(parent: Path, name: str) -> Path:
    """Create `parent/<name>-<number>`, numbered after the existing directories of that name."""
    prefix = f"{name}-"
    suffixes = [path.name.removeprefix(prefix) for path in parent.iterdir() if path.name.startswith(prefix)]
    last_number = max((int(suffix) for suffix in suffixes if suffix.isdecimal()), default=0)
    numbers = itertools.count(last_number + 1)
    while True:
        path = parent / f"{prefix}{next(numbers)}"
        with suppress(FileExistsError):  # A concurrent command has taken this number.
            path.mkdir()
            return path
