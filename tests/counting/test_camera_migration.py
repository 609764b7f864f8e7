"""Resuming a live count of version 0.4.0, whose camera names may contain a secret."""

import json
import sys
import time
from pathlib import Path

import pytest
import yaml
from filelock import FileLock

import livestock_vision as lv
from livestock_vision.counting.camera_migration import migrate_camera_names
from livestock_vision.counting.state import read_state, read_timelines
from livestock_vision.media.urls import get_camera_name, get_legacy_camera_name
from tests.support.count_outputs import find_files_containing, read_rows
from tests.support.lane import LANE_ZONES, make_camera_script, mock_cameras
from tests.support.lane_model import mock_model

DIRECTORY = Path("out")
SECRET = "0b1e7c52-9f3a-4d68-a1b4-77c0de5f9e21"
URL = f"rtsp://127.0.0.1/{SECRET},hd?channel=1&subtype=0"  # requires CSV quoting and HTML escaping
OTHER_URL = "rtsp://127.0.0.1/othersecret"
FORMAT_1_FILENAMES = ("counts.csv", "crossings.csv", "gates.csv", "report.html", "timelines.json", "state.json")


@pytest.fixture(autouse=True)
def format_1_directory(monkeypatch, skip_plot_rendering):
    """Two cameras that were killed with one written crossing, and a pig past the line but within the band."""
    mock_model(monkeypatch)
    Path("zones.yaml").write_text(LANE_ZONES)
    names = [get_legacy_camera_name(url) for url in (URL, OTHER_URL)]
    fields = [f'"{name}"' if "," in name else name for name in names]
    animal = {"number": 7, "class_name": "pig", "point": [83.0, 60.0], "size": 25.0, "passed": {"door": 1}}
    animal |= {"came_from_afar": ["door"], "unseen_s": 0.0, "track": None, "sighting": None}
    gate_state = {"zones": yaml.safe_load(LANE_ZONES), "numbered": 7, "time_s": 4.0, "animals": [animal]}
    unwritten_row = {"source": names[0], "gate": "door", "class": "pig", "direction": "in", "track": 6}
    state = {
        "format_version": 1,
        "began": time.time() - 5,
        "crossings": 3,
        "unwritten": [unwritten_row | {"still": "crossings/000003.jpg"}],
        "totals": {
            name: {"door": {"pig": {"in": total, "out": 0, "net": total}}}
            for name, total in zip(names, (2, 1), strict=True)
        },
        "gates": dict.fromkeys(names, gate_state),
    }
    timeline = {"end_s": 4.0, "step_s": 0.01, "series": [[["count", "left", "pig"], [[0.5, 9]]]]}
    escaped_name = names[0].replace("&", "&amp;")
    contents = [
        "source,frame,time_s,zone,class,count,raw_count,status,time,dropped\n"
        + "".join(f"{field},99,4.0,left,pig,1,1,ok,2026-01-01T00:00:04.000+00:00,0\n" for field in fields)
        + fields[0][:-2],
        "source,time_s,gate,class,track,direction,still,time\n"
        + "".join(f"{field},1.0,door,pig,1,in,crossings/00000{n}.jpg,\n" for n, field in enumerate(fields, start=1)),
        "source,gate,class,in,out,net\n" + "".join(f"{field},door,pig,1,0,1\n" for field in fields),
        f'<td>{escaped_name}</td><img alt="Gates; from {escaped_name}"><figcaption>Gates; from {escaped_name}</',
        json.dumps(dict.fromkeys(names, timeline)),
        json.dumps(state),
    ]
    DIRECTORY.mkdir()
    for filename, content in zip(FORMAT_1_FILENAMES, contents, strict=True):
        (DIRECTORY / filename).write_text(content)


def resume_count(monkeypatch, *urls):
    mock_cameras(monkeypatch, make_camera_script(range(83, 120, 4)))
    return lv.count(urls, out=DIRECTORY, zones="zones.yaml", lazy=False)


def migrate_urls(*urls):
    legacy_names = {get_camera_name(url): get_legacy_camera_name(url) for url in urls}
    migrate_camera_names(DIRECTORY, read_state(DIRECTORY), legacy_names)


def read_inward_totals():
    return {row["source"]: int(row["in"]) for row in read_rows(DIRECTORY / "gates.csv")}


def assert_resumed(url):
    name = get_camera_name(url)
    assert find_files_containing(DIRECTORY, SECRET) == []
    assert read_inward_totals()[name] == 3
    frame_indices = [int(row["frame"]) for row in read_rows(DIRECTORY / "counts.csv") if row["source"] == name]
    assert frame_indices[:2] == [99, 100]
    crossings = [row for row in read_rows(DIRECTORY / "crossings.csv") if row["source"] == name]
    assert [(row["track"], Path(row["still"]).stem) for row in crossings] == [
        ("1", "000001"),
        ("6", "000003"),
        ("7", "000004"),
    ]
    assert dict(read_timelines(DIRECTORY)[name].series)["count", "left", "pig"][0] == (0.5, 9)


def test_count_resumes_under_new_name(monkeypatch):
    resume_count(monkeypatch, URL)
    assert_resumed(URL)
    assert json.loads((DIRECTORY / "state.json").read_text())["format_version"] == 2


def test_secret_is_removed_before_first_frame():
    migrate_urls(URL)
    assert find_files_containing(DIRECTORY, SECRET) == []
    assert (DIRECTORY / "report.html").read_text().count(get_camera_name(URL).replace("&", "&amp;")) == 3


@pytest.mark.slow
def test_absent_camera_is_migrated_when_it_next_appears(monkeypatch):
    resume_count(monkeypatch, URL)
    assert read_inward_totals() == {get_camera_name(URL): 3, OTHER_URL: 1}
    resume_count(monkeypatch, OTHER_URL)
    assert read_inward_totals() == {get_camera_name(URL): 3, get_camera_name(OTHER_URL): 2}
    assert find_files_containing(DIRECTORY, "othersecret") == []


@pytest.mark.slow
@pytest.mark.parametrize("filename", FORMAT_1_FILENAMES)
def test_interrupted_migration_completes_at_next_start(filename, monkeypatch):
    original_replace = Path.replace

    def replace_or_exit(source, destination):
        if destination.name == filename:
            sys.exit()
        return original_replace(source, destination)

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "replace", replace_or_exit)
        migrate_urls(URL)
    resume_count(monkeypatch, URL)
    assert_resumed(URL)


def test_camera_with_unchanged_name_keeps_its_totals():
    plain_url = "rtsp://127.0.0.1/live"
    state_path = DIRECTORY / "state.json"
    state_path.write_text(state_path.read_text().replace(OTHER_URL, plain_url))
    migrate_urls(plain_url)
    migrate_urls(f"{plain_url}?token=abc")  # has the same format 1 name
    assert list(read_state(DIRECTORY).gate_totals) == [get_legacy_camera_name(URL), plain_url]


def test_migration_rejects_running_count_of_earlier_release():
    with FileLock(DIRECTORY / ".lock"), pytest.raises(lv.InputError, match="earlier release"):
        migrate_urls(URL)
    assert json.loads((DIRECTORY / "state.json").read_text())["format_version"] == 1
