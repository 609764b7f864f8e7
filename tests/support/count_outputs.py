"""Helpers for the output directories of `count` and `predict`."""

import csv
import errno
from pathlib import Path


def read_rows(path):
    """Return the rows of a CSV file, or an empty list if it does not exist yet."""
    path = Path(path)
    return list(csv.DictReader(path.read_text("utf-8").splitlines())) if path.exists() else []


def find_files_containing(directory, text):
    """Return the files under `directory`, hidden ones included, whose path or content contains `text`."""
    paths = [path for path in Path(directory).rglob("*") if path.is_file()]
    return [path for path in paths if text in path.as_posix() or text.encode() in path.read_bytes()]


def mock_open_files(monkeypatch):
    """Return a set of filenames whose replacement raises PermissionError, as on Windows for a file open in Excel."""
    open_filenames = set()
    original_replace = Path.replace

    def replace_unless_open(source, destination):
        if Path(destination).name in open_filenames:
            raise PermissionError(errno.EACCES, "Access is denied", str(source), None, str(destination))
        return original_replace(source, destination)

    monkeypatch.setattr(Path, "replace", replace_unless_open)
    return open_filenames
