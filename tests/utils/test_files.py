import errno
import os
from pathlib import Path

import pytest

from livestock_vision.utils.files import (
    CSVAppender,
    DeferredWrites,
    atomic_write,
    copy_file,
    move_directory,
    write_csv,
    write_text,
)
from tests.support.file_size_limit import limit_file_size

PATH = Path("out/table.csv")


def test_atomic_write_keeps_previous_content_after_exception():
    write_text(PATH, "old")
    with pytest.raises(KeyboardInterrupt), atomic_write(PATH) as file:
        file.write("new")
        raise KeyboardInterrupt
    assert PATH.read_text() == "old"
    assert os.listdir("out") == [PATH.name]


def test_atomic_write_accepts_maximum_filename_length():
    path = Path("x" * 255)
    write_text(path, "content")
    assert path.read_text() == "content"


def test_full_disk_error_names_destination():
    write_text(Path("source"), "x" * 100)
    with limit_file_size(10), pytest.raises(OSError, match=r"table\.csv'$"):
        copy_file(Path("source"), PATH)
    assert os.listdir("out") == []

    with CSVAppender(PATH, ["name"]) as appender, limit_file_size(10), pytest.raises(OSError, match=r"table\.csv'$"):
        appender.write_rows([{"name": "x" * 100}])


def test_move_directory_merges_into_destination():
    write_text(Path("source/graphs/model.onnx"), "graph")
    write_text(Path("out/graphs/notes.txt"), "user")
    move_directory(Path("source"), Path("out"))
    assert sorted(os.listdir("out/graphs")) == ["model.onnx", "notes.txt"]
    assert not Path("source").exists()


def test_write_csv_escapes_formulas():
    write_csv(PATH, ["=name", "count"], [{"=name": "@pen", "count": -1}])
    assert PATH.read_text() == "'=name,count\n'@pen,-1\n"


def test_csv_appender_replaces_existing_file_by_default():
    write_text(PATH, "count\n1\n")
    with CSVAppender(PATH, ["count"]) as appender:
        appender.write_rows([{"count": 2}])
        assert PATH.read_text() == "count\n2\n"


@pytest.mark.parametrize(
    ("content", "expected_rows", "expected_content"),
    [("count\n1\n23", [{"count": "1"}], "count\n1\n4\n"), ("cou", [], "count\n4\n")],
)
def test_csv_appender_resumes_after_last_complete_row(content, expected_rows, expected_content):
    write_text(PATH, content)
    with CSVAppender(PATH, ["count"], resume=True) as appender:
        appender.write_rows([{"count": 4}], fsync=True)
    assert appender.last_rows == expected_rows
    assert PATH.read_text() == expected_content


def test_deferred_write_is_retried_when_file_is_closed(monkeypatch, caplog):
    def deny_replace(source, destination):
        raise PermissionError(errno.EACCES, "Access is denied")

    write_text(PATH, "first")
    deferred_writes = DeferredWrites()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", deny_replace)
        assert not deferred_writes.write(PATH, lambda: write_text(PATH, "second"))
        assert not deferred_writes.write(PATH, lambda: write_text(PATH, "third"))
        deferred_writes.retry_writes()
    assert deferred_writes.pending_paths == [PATH]
    assert PATH.read_text() == "first"
    assert caplog.text.count("open in another program") == 1

    deferred_writes.retry_writes()
    assert deferred_writes.pending_paths == []
    assert PATH.read_text() == "third"
