import errno
import shutil
import sys
from contextlib import closing
from datetime import date, datetime
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from livestock_vision.errors import InputError
from livestock_vision.serving.daily_files import delete_expired_days
from livestock_vision.serving.disk import DiskMonitor
from livestock_vision.serving.store import DailyCountStore, validate_output_directory
from livestock_vision.utils.files import CSVAppender, write_text
from tests.support.count_outputs import read_rows

BEFORE_MIDNIGHT = datetime(2025, 1, 9, 23, 59, 50).timestamp()


def open_store(clock=lambda: BEFORE_MIDNIGHT):
    return closing(DailyCountStore(Path(), True, DiskMonitor(Path(), 10**9), clock))


def add_count(store, time_s):
    store.append_counts([{"source": "a", "frame": time_s, "time_s": time_s, "time": store.format_time(time_s)}])


def add_crossing(store, time_s):
    still = store.write_still(np.zeros((8, 8, 3), np.uint8), time_s)
    row = {"gate": "door", "class": "pig", "direction": "in", "still": still, "time": store.format_time(time_s)}
    store.add_crossings("a", [row])


def mock_free_space(monkeypatch, free_bytes):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free_bytes))


@pytest.fixture(autouse=True)
def large_disk(monkeypatch):
    mock_free_space(monkeypatch, 10**12)


def test_rows_and_stills_go_to_the_day_of_their_time():
    with open_store() as store:
        for time_s in (5, 15, 9, 16):
            add_count(store, time_s)
            add_crossing(store, time_s)
    for day, expected in (("2025-01-09", ["5", "9"]), ("2025-01-10", ["15", "16"])):
        assert [row["frame"] for row in read_rows(f"{day}/counts.csv")] == expected
        assert [Path(day, row["still"]).exists() for row in read_rows(f"{day}/crossings.csv")] == [True, True]
    assert read_rows("gates.csv")[0]["in"] == "4"
    with open_store() as store:
        assert store.compute_offset("a", 0).frame_index == 17


@pytest.mark.parametrize("is_row_written", [False, True])
@pytest.mark.parametrize(
    "error", [SystemExit(), OSError(errno.ENOSPC, "No space left on device")], ids=["kill", "full"]
)
def test_crossing_is_written_once_after_failure(error, is_row_written, monkeypatch):
    original_write_rows = CSVAppender.write_rows

    def write_rows_and_fail(table, rows, fsync):
        if is_row_written:
            original_write_rows(table, rows)
        raise error

    with open_store() as store:
        add_crossing(store, 15)  # so that the failed row is not in the newest file
        with monkeypatch.context() as patch:
            patch.setattr(CSVAppender, "write_rows", write_rows_and_fail)
            if isinstance(error, SystemExit):
                with pytest.raises(SystemExit):
                    add_crossing(store, 5)
            else:
                add_crossing(store, 5)
        if isinstance(error, OSError):
            store.disk.update_status()
            assert (store.disk.status, "No space left" in store.disk.message) == ("error", True)
            store.save_progress()
            assert len(read_rows("2025-01-09/crossings.csv")) == 1
    with open_store():
        assert len(read_rows("2025-01-09/crossings.csv")) == 1
        assert read_rows("gates.csv")[0]["in"] == "2"


def test_full_disk_keeps_only_crossings(monkeypatch):
    with open_store() as store:
        for time_s, (free_bytes, expected) in enumerate([(10**8 * 5, "low"), (10**6, "full"), (10**10, "ok")]):
            mock_free_space(monkeypatch, free_bytes)
            store.disk.update_status()
            assert store.disk.status == expected
            add_count(store, time_s)
            add_crossing(store, time_s)
    assert [row["frame"] for row in read_rows("2025-01-09/counts.csv")] == ["0", "2"]
    assert len(read_rows("2025-01-09/crossings.csv")) == 3


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot move an open file")
def test_moved_table_is_recreated():
    with open_store() as store:
        add_count(store, 0)
        Path("2025-01-09").rename("archive")
        add_count(store, 1)
    assert [row["frame"] for row in read_rows("2025-01-09/counts.csv")] == ["1"]


@pytest.mark.parametrize("step_seconds", [-3600, 3600])
def test_time_follows_a_step_of_the_clock(step_seconds):
    clock = SimpleNamespace(timestamp=BEFORE_MIDNIGHT)
    with open_store(lambda: clock.timestamp) as store:
        clock.timestamp += 100 + step_seconds
        store.synchronize_clock(100)
        assert datetime.fromisoformat(store.format_time(100)).timestamp() == clock.timestamp


@pytest.mark.parametrize(
    ("today", "expected_days"),
    [(date(2025, 1, 5), [3, 4, 5]), (date(2040, 1, 1), [3, 4, 5]), (date(2025, 1, 4), [2, 3, 4, 5])],
)
def test_retention_deletes_only_old_results(today, expected_days):
    for day in range(1, 6):
        for filename in ("counts.csv", "activity.csv", "crossings/000001.jpg"):
            write_text(Path(f"2025-01-0{day}", filename), "")
    write_text(Path("2025-01-01/notes.txt"), "")
    delete_expired_days(Path(), 2, today)
    assert [path.parent.name for path in sorted(Path().glob("*/counts.csv"))] == [
        f"2025-01-0{day}" for day in expected_days
    ]
    assert [path.name for path in Path("2025-01-01").iterdir()] == ["notes.txt"]
    assert Path("2025-01-02").exists() == (2 in expected_days)


def test_directory_of_another_command_is_rejected():
    write_text(Path("barn/state.json"), "{}")
    with pytest.raises(InputError, match="--out barn is not empty"):
        validate_output_directory(Path("barn"))


def test_damaged_rows_do_not_prevent_a_restart():
    with open_store() as store:
        add_count(store, 3)
    path = Path("2025-01-09/counts.csv")
    path.write_text(path.read_text() + "a,4," + "\0" * 200_000 + "\n" + path.read_text())
    with open_store() as store:
        assert store.compute_offset("a", 0) == (4, 3)
