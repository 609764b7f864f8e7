"""`count` on cameras: restarts, dropped frames, secrets, and files that another program has open."""

import os
import signal
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import livestock_vision as lv
from livestock_vision.counting.state import read_timelines
from livestock_vision.inference.predictor import Predictor
from livestock_vision.media.streams import CameraFrame, CameraGroup, CameraStream
from tests.support import lane
from tests.support.count_outputs import find_files_containing, mock_open_files, read_rows
from tests.support.environment import REPOSITORY_ROOT, wait_until
from tests.support.lane import (
    LANE_ZONES,
    LoopbackCamera,
    make_camera_script,
    mock_cameras,
    render_lane_frame,
    write_video,
)
from tests.support.lane_model import mock_model

MOCK_URL = "rtsp://127.0.0.1/live"
INWARD_WALK = range(50, 115, 5)


@pytest.fixture(autouse=True)
def lane_model(monkeypatch):
    mock_model(monkeypatch)
    Path("zones.yaml").write_text(LANE_ZONES)


def count_script(monkeypatch, script, **options):
    mock_cameras(monkeypatch, script)
    return lv.count(MOCK_URL, out="out", lazy=False, **{"zones": "zones.yaml", **options})


@pytest.mark.slow
def test_outage_and_kill_neither_lose_nor_repeat_crossings(run_cli):
    def start_process():
        command = [sys.executable, "-m", "tests.support.lane_model", *arguments]
        environment = os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT)}
        with open("log", "a") as log:
            return subprocess.Popen(command, stdout=log, stderr=log, env=environment)

    def wait_for_status(status, min_row_count=1):
        def has_status():
            assert process.poll() is None, Path("log").read_text()
            rows = read_rows("out/counts.csv")
            return len(rows) >= min_row_count and rows[-1]["status"] == status

        wait_until(has_status, timeout_seconds=90)

    def move_pig(*x_positions):
        for x in x_positions:
            camera.x = x
            wait_for_status("ok", len(read_rows("out/counts.csv")) + 8)

    with closing(LoopbackCamera()) as camera:
        arguments = ["count", camera.url, "--zones", "zones.yaml", "--out", "out"]
        process = start_process()
        try:
            move_pig(30, 45, 60, 75, 90, 105, 90, 76)  # one crossing, then back into the hysteresis band
            run_cli(*arguments).assert_error("in use")
            process.kill()
            process.wait()
            with open("out/counts.csv", "a") as file:
                file.write("http://127.0.0.1,9")  # a truncated row
            process = start_process()
            move_pig(76, 90, 105, 90)
            camera.is_online = False
            wait_for_status("offline")
            camera.is_online = True
            wait_for_status("ok")
            move_pig(90, 75, 60, 45, 60, 75, 90, 105)
            process.send_signal(signal.SIGTERM)
            assert process.wait(60) == 0
        finally:
            process.kill()
    assert [row["direction"] for row in read_rows("out/crossings.csv")] == ["in", "out", "in"]
    assert [(row["in"], row["out"], row["net"]) for row in read_rows("out/gates.csv")] == [("2", "1", "1")]
    rows = [row for row in read_rows("out/counts.csv") if row["zone"] == "left"]
    assert {row["count"] for row in rows if row["status"] != "ok"} == {""}
    assert (np.diff([float(row["time_s"]) for row in rows]) >= 0).all()
    assert (np.diff([int(row["frame"]) for row in rows if row["status"] == "ok"]) > 0).all()
    assert Path("out/report.html").exists()
    assert Path("out/overlays/camera-1.jpg").exists()
    assert find_files_containing(".", "s3cret") == []


@pytest.mark.slow
def test_slow_consumer_gets_latest_frames_and_dropped_count(skip_plot_rendering):
    with closing(LoopbackCamera(fps=100)) as camera, lv.count(camera.url, overlays=False) as result:
        iterator = iter(result)
        records = [next(iterator)]
        camera.x = 130
        target_count = camera.sent_count + 40
        wait_until(lambda: camera.sent_count >= target_count)
        records += [next(iterator), next(iterator)]
    assert records[-1].instances.boxes[0, 0] > 80
    assert records[1].dropped > 5
    assert sum(record.dropped + 1 for record in records) == records[-1].frame + 1


@pytest.mark.slow
def test_url_secrets_reach_no_file_or_message(run_cli):
    secrets = ["0b1e7c52-9f3a-4d68-a1b4-77c0de5f9e21", "qwzxkvbnmlpoiuyt", "8274619305718264", "hunter"]
    paths = [*secrets[:3], f"admin/{secrets[3]}/stream1"]
    with closing(LoopbackCamera()) as camera:
        urls = [f"{camera.base_url}/{path}" for path in paths]
        options = ["--out", "out", "--duration", "0.5"]
        results = [
            run_cli("count", *urls, "--zones", "zones.yaml", *options),
            run_cli("predict", *urls, *options, "--overwrite", "true"),
            run_cli("count", *(url.replace("s3cret", "s3cret2") for url in urls)),
        ]
    assert [result.exit_code for result in results] == [0, 0, 2], [result.stderr for result in results]
    assert len(read_rows("out/gates.csv")) == len(urls)
    for secret in [*secrets, "s3cret"]:
        assert find_files_containing(".", secret) == []
        assert all(secret not in result.stdout + result.stderr for result in results)


@pytest.mark.parametrize(
    ("arguments", "expected_substrings"),
    [
        ("count {url}", ["returned no frames"]),
        ("count a.avi {url}", ["not together with files"]),
        ("count a.avi --every 2 {url}", ["Unrecognized arguments"]),
        ("count a.avi --zones {url}", ["cannot be read"]),
        ("count {mistyped_url}", ["rtsp"]),
        ("count a.avi --every 0", ["--every", "0"]),
        ("count a.avi --duration 5", ["--duration", "cameras"]),
        ("count {url} --duration 0", ["--duration", "positive"]),
        ("count a.avi --zones zones.yaml", ["120x160", "160 wide"]),
        ("measure {url}", ["camera"]),
    ],
)
def test_invalid_source_is_rejected_without_password(arguments, expected_substrings, run_cli):
    write_video("a.avi", [render_lane_frame()], (120, 160))
    with closing(LoopbackCamera()) as camera:
        url = camera.url.replace("s3cret", "s3cret2")
        result = run_cli(*arguments.format(url=url, mistyped_url=url.replace("http", "rtps")).split())
    result.assert_error(*expected_substrings)
    assert "s3cret" not in result.stderr
    assert not Path("runs").exists()


@pytest.mark.slow
@pytest.mark.parametrize("filename", ["gates.csv", "report.html", "gates-door-pig.csv", "camera-1.jpg"])
def test_count_continues_while_output_file_is_open(filename, monkeypatch, caplog, skip_plot_rendering):
    open_filenames = mock_open_files(monkeypatch)
    open_filenames.add(filename)

    def generate_script():
        yield from make_camera_script(INWARD_WALK)
        yield from [(11, 110), (12, 112)]  # the first report, and a retry
        wait_until(lambda: "open in another program" in caplog.text)
        assert not list(Path("out").rglob(filename))
        open_filenames.clear()
        yield 40, 110
        wait_until(lambda: list(Path("out").rglob(filename)))

    count_script(monkeypatch, generate_script())
    assert caplog.text.count("open in another program") == 1
    assert filename in caplog.text
    assert len(read_rows("out/crossings.csv")) == 1
    assert read_rows("out/gates.csv")[0]["in"] == "1"


def test_totals_are_written_at_next_start_if_file_stays_open(monkeypatch, skip_plot_rendering):
    open_filenames = mock_open_files(monkeypatch)
    open_filenames.update(["gates.csv", "report.html", "camera-1.jpg"])
    assert count_script(monkeypatch, make_camera_script(INWARD_WALK)).failed == {}
    open_filenames.clear()
    count_script(monkeypatch, make_camera_script([110]))
    assert read_rows("out/gates.csv")[0]["in"] == "1"


def test_camera_without_frames_fails_even_in_short_count(monkeypatch, skip_plot_rendering, run_cli):
    def read_frames(group):
        working_stream, dead_stream = group.streams
        for index in range(3):
            yield CameraFrame(working_stream, index, time.monotonic(), render_lane_frame())
        yield CameraFrame(dead_stream, 0, time.monotonic(), None)

    mock_cameras(monkeypatch, [])
    monkeypatch.setattr(CameraGroup, "read_frames", read_frames)
    result = run_cli("count", MOCK_URL, "rtsp://127.0.0.1/cam2", "--duration", "1e-9", "--out", "out")
    assert result.exit_code == 1
    assert "rtsp://127.0.0.1/cam2 was offline throughout" in result.stderr
    rows = read_rows("out/counts.csv")
    assert [row["status"] for row in rows] == ["ok", "offline"]
    assert all(float(row["time_s"]) >= 0 for row in rows)


def test_count_ends_if_finished_playback_has_no_frame(monkeypatch, skip_plot_rendering):
    def read_frames(group):
        for index in range(3):
            yield CameraFrame(group.streams[0], index, time.monotonic(), render_lane_frame())
        pytest.fail("The count did not end at its duration.")

    mock_cameras(monkeypatch, [])
    monkeypatch.setattr(CameraGroup, "read_frames", read_frames)
    monkeypatch.setattr(CameraStream, "is_exhausted", property(lambda stream: stream.name != MOCK_URL))
    assert len(list(lv.count([MOCK_URL, "rtsp://127.0.0.1/cam2"], duration=1e-9, overlays=False))) == 1


def test_downtime_marks_gate_total_across_restarts(monkeypatch, skip_plot_rendering):
    assert count_script(monkeypatch, make_camera_script([30])).unreliable_gates == {}
    count_script(monkeypatch, make_camera_script([30], start_s=60))
    result = count_script(monkeypatch, make_camera_script([30]))
    assert (result.unreliable_gates, result.failed) == ({MOCK_URL: {"door": ["offline"]}}, {})
    assert read_rows("out/gates.csv")[0]["status"] == "unreliable"


@pytest.mark.parametrize(("options", "expected_status"), [({}, "moved"), ({"accept_position": True}, "ok")])
def test_camera_that_moved_during_downtime(options, expected_status, monkeypatch, skip_plot_rendering):
    count_script(monkeypatch, make_camera_script([30]))
    other_view = np.rot90(render_lane_frame((30, 60), (110, 30)), 2).copy()
    monkeypatch.setattr(lane, "render_lane_frame", lambda *_: np.roll(other_view, 25, axis=0))
    monkeypatch.setattr(Predictor, "predict_batch", lambda *_: [lv.Instances((120, 160), [], [], ["pig"])])
    [record] = count_script(monkeypatch, make_camera_script([30]), duration=60, **options)
    assert record.status == expected_status
    [record] = count_script(monkeypatch, make_camera_script([30]), duration=60)
    assert record.status == expected_status


def test_overwrite_does_not_resume_unrecorded_state(monkeypatch, skip_plot_rendering):
    count_script(monkeypatch, make_camera_script(INWARD_WALK))
    Path("out/.livestock-vision.files").unlink()
    count_script(monkeypatch, make_camera_script([30]), overwrite=True, zones=None)
    assert [row["frame"] for row in read_rows("out/counts.csv")] == ["0"]
    assert {key[1] for key, _ in read_timelines(Path("out"))[MOCK_URL].series} == {"all"}
    result = count_script(monkeypatch, make_camera_script([30]))
    assert result.gates[MOCK_URL]["door"]["pig"]["in"] == 0
    assert read_rows("out/crossings.csv") == []


def test_stale_state_is_rejected_after_count_of_files(monkeypatch, skip_plot_rendering):
    count_script(monkeypatch, make_camera_script([30]), zones=None)
    Path("out/.livestock-vision.files").unlink()
    write_video("lane.avi", [render_lane_frame()])
    lv.count("lane.avi", out="out", overwrite=True, overlays=False)
    with pytest.raises(lv.InputError, match="stale"):
        count_script(monkeypatch, make_camera_script([30]))


@pytest.mark.parametrize("command", [lv.count, lv.predict])
def test_instances_of_a_video_have_track_ids(command):
    write_video("lane.avi", [render_lane_frame((x, 30), (160 - x, 90)) for x in INWARD_WALK])
    command("lane.avi", out="out", overlays=False)
    rows = read_rows("out/instances.csv")
    assert len(rows) == 2 * len(INWARD_WALK)
    assert len({(row["track"], float(row["centroid_y"]) < 60) for row in rows}) == 2
    assert {row["track"] for row in rows} == {"1", "2"}
