import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

import livestock_vision as lv
from livestock_vision.media import streams
from tests.support.count_outputs import find_files_containing, read_rows
from tests.support.environment import REPOSITORY_ROOT, wait_until
from tests.support.farm import fetch, find_free_port, is_listening, run_broker, write_farm
from tests.support.lane import LoopbackCamera
from tests.support.lane_model import mock_model


@pytest.fixture(autouse=True)
def lane_model(monkeypatch):
    mock_model(monkeypatch)


def read_all_days(filename, directory="runs/serve-farm"):
    return [row for path in sorted(Path(directory).glob(f"*/{filename}")) for row in read_rows(path)]


@pytest.mark.slow
def test_kill_neither_loses_nor_repeats_crossings(run_cli):
    port, broker_port = find_free_port(), find_free_port()

    def start_service():
        command = [sys.executable, "-m", "tests.support.lane_model", "serve", "farm.yaml", "--port", str(port)]
        with open("log", "a") as log:
            process = subprocess.Popen(
                command, stdout=log, stderr=log, env=os.environ | {"PYTHONPATH": str(REPOSITORY_ROOT)}
            )
        cleanup.callback(process.kill)
        wait_until(lambda: process.poll() is not None or is_listening(port), timeout_seconds=90)
        assert process.poll() is None, Path("log").read_text()
        return process

    def get_lane():
        return json.loads(fetch(port, "/api/cameras")[1])["lane"]

    def move_pig(*x_positions):
        for camera.x in x_positions:
            frame_count = get_lane()["frames"] + 5
            wait_until(lambda frame_count=frame_count: get_lane()["frames"] >= frame_count)

    with closing(LoopbackCamera()) as camera, run_broker(broker_port) as payloads, ExitStack() as cleanup:
        cameras = {
            "lane": {"source": camera.url, "zones": "lane.yaml"},
            "absent": {"source": camera.url.replace("admin", "other")},
        }
        write_farm(cameras, mqtt={"host": "127.0.0.1", "port": broker_port})
        process = start_service()
        move_pig(30, 45, 60, 75, 90, 105, 90, 76)  # one crossing, then back into the hysteresis band
        run_cli("serve", "farm.yaml", "--port", 0).assert_error("in use")
        process.kill()
        wait_until(lambda: payloads.get("livestock/status") == "offline")
        process = start_service()
        move_pig(76, 60, 45)
        expected = {"in": 1, "out": 1, "net": 0}
        assert get_lane()["gates"]["door"]["pig"] == expected
        wait_until(lambda: json.loads(payloads["livestock/cameras/lane/gates/door/pig"]) == expected)
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0, Path("log").read_text()
        wait_until(lambda: payloads.get("livestock/status") == "offline")
        assert json.loads(payloads["livestock/cameras/lane/zones/left/pig"])["count"] is None

    assert [(row["direction"], row["track"]) for row in read_all_days("crossings.csv")] == [("in", "1"), ("out", "1")]
    assert {row["track"] for row in read_all_days("instances.csv")} == {"1"}
    minute_keys = [(row["source"], row["zone"], row["time"]) for row in read_all_days("activity.csv")]
    assert len(minute_keys) == len(set(minute_keys)) >= 2
    assert not find_files_containing("runs", "s3cret") and "s3cret" not in Path("log").read_text() + str(payloads)


@pytest.mark.slow
def test_hung_camera_does_not_affect_others(monkeypatch):
    monkeypatch.setattr(streams, "TIMEOUT_SECONDS", 3)
    with closing(LoopbackCamera()) as camera, socket.create_server(("127.0.0.1", 0)) as silent_server:
        hung_url = f"http://127.0.0.1:{silent_server.getsockname()[1]}/video"
        write_farm({"hung": {"source": hung_url}, "pen": {"source": camera.url, "fps": 5}})
        result = lv.serve("farm.yaml", port=0, out="out", duration=2.5)
    assert result.frames["hung"] == 0
    assert 2 <= result.frames["pen"] <= 14
    assert {row["count"] for row in read_all_days("counts.csv", "out") if row["source"] == "pen"} == {"1"}
    assert len(list(Path("out/to_label").glob("pen_frame_*.jpg"))) == 1


@pytest.mark.parametrize(
    ("arguments", "settings", "expected"),
    [
        (["--host", "0.0.0.0"], {}, "requires a token"),
        (["--accept_position", "south"], {}, "--accept_position south is not a camera"),
        (["--duration", "0"], {}, "--duration must be"),
        ([], {"mqtt": {"host": "127.0.0.1", "ca_file": "absent.pem"}}, "key `mqtt`: `ca_file` absent.pem"),
    ],
)
def test_invalid_options_are_rejected_before_any_output(arguments, settings, expected, run_cli):
    write_farm({"north": {}}, **settings)
    run_cli("serve", "farm.yaml", *arguments).assert_error(expected)
    assert not Path("runs").exists()
