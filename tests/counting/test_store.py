import json
import sys
from contextlib import closing
from pathlib import Path

import pytest

from livestock_vision.counting.state import read_state
from livestock_vision.counting.store import CountStore, StreamOffset
from livestock_vision.errors import InputError
from livestock_vision.utils.files import CSVAppender
from tests.support.count_outputs import mock_open_files, read_rows


def open_store(state=None, timestamp=1000.0):
    return closing(CountStore(Path(), is_live=True, has_gates=True, state=state, clock=lambda: timestamp))


def add_crossing(store):
    store.state.crossing_count += 1
    still = f"crossings/{store.state.crossing_count:06}.jpg"
    store.add_crossings(
        "camera", [{"source": "camera", "gate": "door", "class": "pig", "direction": "in", "still": still}]
    )


@pytest.mark.parametrize("is_row_written", [False, True])
def test_crossing_is_written_once_after_crash(is_row_written, monkeypatch):
    original_write_rows = CSVAppender.write_rows

    def write_rows_and_exit(table, rows, fsync):
        if is_row_written:
            original_write_rows(table, rows)
        sys.exit()

    with open_store() as store, monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(CSVAppender, "write_rows", write_rows_and_exit)
        add_crossing(store)
    with open_store(read_state(Path())):
        pass
    assert len(read_rows("crossings.csv")) == 1
    assert read_rows("gates.csv")[0]["net"] == "1"


def test_crossings_are_queued_while_state_file_is_open(monkeypatch):
    open_filenames = mock_open_files(monkeypatch)
    with open_store() as store:
        open_filenames.add("state.json")
        add_crossing(store)
        add_crossing(store)
        assert read_rows("crossings.csv") == []
        open_filenames.clear()
        store.retry_deferred_writes()
        assert len(read_rows("crossings.csv")) == 2
    assert read_state(Path()).gate_totals["camera"]["door"]["pig"]["net"] == 2


@pytest.mark.parametrize(("timestamp", "expected_time_s"), [(1500.0, 498.0), (900.0, 60.0)], ids=["later", "set_back"])
def test_offset_continues_frames_and_time(timestamp, expected_time_s):
    with open_store() as store:
        store.append_counts([{"source": "camera", "frame": 41, "time_s": 60.0, "time": store.format_time(60)}])
    with open_store(read_state(Path()), timestamp) as store:
        assert store.compute_offset("camera", elapsed_seconds=2) == StreamOffset(42, expected_time_s)


def test_offset_is_never_negative():
    with open_store() as store:
        assert store.compute_offset("camera", elapsed_seconds=2) == StreamOffset(0, 0.0)


def test_format_1_rows_get_empty_interval_columns():
    with open_store():
        Path("counts.csv").write_text(
            'source,frame,time_s,zone,class,count,raw_count,status,time,dropped\ncamera,0,0.0,"a,b",pig,7,7,ok,t,0\ncam'
        )
    with open_store(read_state(Path())) as store:
        store.append_counts([{"source": "camera", "zone": "a,b", "count_low": 6, "count_high": 8}])
    assert [(row["zone"], row["count_high"]) for row in read_rows("counts.csv")] == [("a,b", ""), ("a,b", "8")]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        ([], "not a valid counter state"),
        ({"format_version": 1, "began": 0, "gates": {"camera": 3}}, "not a valid counter state"),
        ({"format_version": 2}, "start_timestamp"),
        ({"format_version": 3}, "Upgrade livestock-vision"),
    ],
)
def test_read_state_rejects_invalid_file(content, expected_message):
    Path("state.json").write_text(json.dumps(content))
    with pytest.raises(InputError, match=expected_message):
        read_state(Path())
