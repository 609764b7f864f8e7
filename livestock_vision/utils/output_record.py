"""The record of the files that commands have written to an output directory.

It is a hidden JSON Lines file of `[owner, entry]` pairs. An entry is a POSIX path relative to the directory, with a
trailing slash if it names a subdirectory. When a command ends, it adds a checksum as a third element for each file
that it wrote. The last line of an entry determines its checksum.
"""

import json
import os
import threading
import zlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from livestock_vision.utils.files import RECORD_FILENAME, get_temporary_path, resolve_parent, write_text

_CHECKSUM_PREFIX_BYTES = 2**20


class OutputRecord:
    """A thread-safe record of files by owner. Only the holder of the directory's lock may modify it.

    Args:
        root: The resolved path of the output directory.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.path = root / RECORD_FILENAME
        self._mutex = threading.RLock()
        self._entries_by_owner: dict[str, set[str]] = {}
        self._checksums: dict[str, str] = {}  # by entry
        self._added_entries: set[str] = set()  # since the last `write_checksums`
        if self.path.is_file():
            for line in self.path.read_bytes().splitlines():
                self._load_line(line)

    def _load_line(self, line: bytes) -> None:
        with suppress(ValueError):  # A kill or a full disk can truncate a line.
            match json.loads(line):
                case [str(owner), str(entry)]:
                    self._entries_by_owner.setdefault(owner, set()).add(entry)
                    self._checksums.pop(entry, None)
                case [str(owner), str(entry), str(checksum)]:
                    self._entries_by_owner.setdefault(owner, set()).add(entry)
                    self._checksums[entry] = checksum

    def add_entry(self, owner: str, entry: str) -> None:
        """Append `entry`, which `owner` is about to write, and invalidate its checksum."""
        with self._mutex:
            entries = self._entries_by_owner.setdefault(owner, set())
            self._added_entries.add(entry)
            if entry in entries and entry not in self._checksums:
                return
            try:
                with self.path.open("ab") as file:
                    file.write(_format_line(owner, entry).encode())
            except OSError as error:
                error.filename = str(self.path)
                raise
            entries.add(entry)
            self._checksums.pop(entry, None)

    def write_checksums(self) -> None:
        """Store the checksums of the added files, so that `drop_modified_entries` can detect a later change."""
        with self._mutex, suppress(OSError):  # On a full disk, the entries stay recorded without a checksum.
            checksums = {entry: value for entry in self._added_entries if (value := self._compute_checksum(entry))}
            self._added_entries.clear()
            if checksums:
                self._checksums |= checksums
                self._write_entries()

    def drop_modified_entries(self) -> None:
        """Drop the entries of files that were edited or replaced after their command ended. They are the user's."""
        with self._mutex:
            self._drop_entries(
                {
                    entry
                    for entry, checksum in self._checksums.items()
                    if self._compute_checksum(entry) not in (checksum, None)
                }
            )

    def _compute_checksum(self, entry: str) -> str | None:
        """Return a file's size and the CRC of its first mebibyte, or None for a nested record or a non-file."""
        for path in self._resolve_entries([entry]):
            if path.name != RECORD_FILENAME and path.is_file():
                with suppress(OSError), path.open("rb") as file:
                    return f"{path.stat().st_size}:{zlib.crc32(file.read(_CHECKSUM_PREFIX_BYTES)):08x}"
        return None

    def list_owners(self) -> list[str]:
        with self._mutex:
            return sorted(owner for owner, entries in self._entries_by_owner.items() if entries)

    def list_entries(self, owner: str) -> list[str]:
        with self._mutex:
            return sorted(self._entries_by_owner.get(owner, ()))

    def list_files(self, owner: str) -> list[Path]:
        """Return the absolute paths of the existing files of `owner`."""
        file_entries = [entry for entry in self.list_entries(owner) if not entry.endswith("/")]
        return [path for path in self._resolve_entries(file_entries) if path.is_file()]

    def delete_entries(self, entries: Collection[str]) -> None:
        """Delete the files among `entries`, then the recorded directories that this leaves empty."""
        if not entries:
            return
        with self._mutex:
            for path in self._resolve_entries([entry for entry in entries if not entry.endswith("/")]):
                if path.is_file():
                    path.unlink()
                with suppress(OSError):
                    get_temporary_path(path).unlink()
            # A directory is recorded by the owner that created it, which may not be the last one to use it.
            candidates = {entry for entry in entries if entry.endswith("/")}
            candidates.update(f"{parent.as_posix()}/" for entry in entries for parent in Path(entry).parents)
            directories = candidates & set().union(*self._entries_by_owner.values())
            for path in self._resolve_entries(sorted(directories, reverse=True)):
                with suppress(OSError):  # Not empty.
                    path.rmdir()
            self._drop_missing_entries({*entries, *directories})

    def compact_entries(self) -> None:
        """Drop the entries of deleted files, so that a file that the user later creates there is not recorded."""
        with self._mutex:
            self._drop_missing_entries(set().union(*self._entries_by_owner.values()))

    def _drop_missing_entries(self, candidates: set[str]) -> None:
        self._drop_entries({entry for entry in candidates if not self._has_entry_file(entry)})

    def _drop_entries(self, dropped_entries: set[str]) -> None:
        if not dropped_entries:
            return
        for entry in dropped_entries:
            self._checksums.pop(entry, None)
        for entries in self._entries_by_owner.values():
            entries -= dropped_entries
        self._write_entries()

    def _write_entries(self) -> None:
        lines = []
        for owner, entries in self._entries_by_owner.items():
            lines += [_format_line(owner, entry, self._checksums.get(entry)) for entry in sorted(entries)]
        if lines:
            write_text(self.path, "".join(lines))
        else:
            self.path.unlink(missing_ok=True)

    def _has_entry_file(self, entry: str) -> bool:
        """Return whether `entry` exists, or the temporary file of an interrupted write of it does."""
        return any(
            os.path.lexists(path) or os.path.lexists(get_temporary_path(path))
            for path in self._resolve_entries([entry])
        )

    def _resolve_entries(self, entries: list[str]) -> list[Path]:
        """Return the absolute paths of `entries`, omitting any that leaves the directory or involves a symlink.

        No command creates symlinks, so a symlink and its target belong to the user.
        """
        paths = []
        for entry in entries:
            path = self.root / entry
            if "\0" in entry or ".." in Path(entry).parts or self.root not in path.parents:
                continue
            if resolve_parent(path) == path and not os.path.islink(path):
                paths.append(path)
        return paths


def _format_line(owner: str, entry: str, checksum: str | None = None) -> str:
    # The newline comes first, so that a truncated line cannot corrupt the next one.
    return "\n" + json.dumps([owner, entry, checksum] if checksum else [owner, entry])
