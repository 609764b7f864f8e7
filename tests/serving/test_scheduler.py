import threading
import time
from collections import Counter

import numpy as np

from livestock_vision.media.streams import CameraFrame, CameraStream
from livestock_vision.serving import scheduler as scheduler_module
from livestock_vision.serving.scheduler import FrameScheduler
from tests.support.farm import load_cameras, write_farm

GATE = {"zones": "lane.yaml"}


def collect_results(monkeypatch, cameras, result_count, predict=lambda frame_input: None, worker_count=2):
    """Run an overloaded farm, in which every camera but `hung` always has a frame."""

    def poll_frame(stream):
        stream.received_count += 1
        stream.first_attempt_done.set()
        return None if stream.name == "hung" else CameraFrame(stream, stream.received_count, 0.0, None)

    monkeypatch.setattr(CameraStream, "poll_frame", poll_frame)
    monkeypatch.setattr(CameraStream, "_read_until_stopped", lambda _: None)
    monkeypatch.setattr(scheduler_module, "predict_camera_frame", lambda _, frame, *__: predict(frame) or frame)
    scheduler = FrameScheduler(*load_cameras(write_farm(cameras)), worker_count)
    results = []
    with scheduler.connect(0.0):
        while len(results) < result_count:
            results += scheduler.poll_results()
    return results[:result_count]


def count_frames(results):
    return Counter(result.source.name for result in results)


def test_pens_get_equal_fractions(monkeypatch):
    results = collect_results(monkeypatch, {"a": {}, "hung": {}, "b": {}, "c": {}}, 90, worker_count=1)
    assert count_frames(results) == {"a": 30, "b": 30, "c": 30}


def test_gates_come_first_without_starving_pens(monkeypatch):
    results = collect_results(monkeypatch, {"a": {}, "b": {}, "in": GATE, "out": GATE}, 200, worker_count=1)
    assert count_frames(results) == {"in": 80, "out": 80, "a": 20, "b": 20}


def test_slow_pen_model_does_not_delay_gates(monkeypatch):
    gate_is_counted = threading.Event()

    def predict(frame_input):
        if frame_input.source.name != "gate":
            assert gate_is_counted.wait(30)
        elif frame_input.frame.index >= 100:
            gate_is_counted.set()

    results = collect_results(monkeypatch, {"a": {}, "b": {}, "gate": GATE}, 100, predict)
    assert count_frames(results)["gate"] >= 98


def test_results_of_a_camera_stay_in_order(monkeypatch):
    results = collect_results(monkeypatch, {"a": {}}, 20, lambda frame: time.sleep(0.005 * (frame.frame.index % 2)))
    assert [result.frame.index for result in results] == list(range(1, 21))


def test_failing_model_affects_only_its_camera(monkeypatch):
    def predict(frame_input):
        if frame_input.source.name == "a":
            raise RuntimeError("out of memory")

    results = collect_results(monkeypatch, {"a": {}, "b": {}}, 10, predict, worker_count=1)
    assert {(result.source.name, "out of memory" in result.error) for result in results} == {("a", True), ("b", False)}


def test_gate_starts_after_connection_and_first_inference(monkeypatch):
    image = np.zeros((4, 4, 3), np.uint8)
    script = [(0.0, None), (0.0, image), (1e-9, image), (1e9, image), (1e9, None)]

    def poll_frame(stream):
        if len(script) < 5:
            stream.first_attempt_done.set()
        return CameraFrame(stream, 5 - len(script), *script.pop(0)) if script else None

    monkeypatch.setattr(CameraStream, "poll_frame", poll_frame)
    monkeypatch.setattr(CameraStream, "_read_until_stopped", lambda _: None)
    monkeypatch.setattr(scheduler_module, "predict_camera_frame", lambda _, frame, *__: frame)
    scheduler = FrameScheduler(*load_cameras(write_farm({"gate": GATE})), 1)
    with scheduler.connect(0.0):
        results = [result for _ in range(12) for result in scheduler.poll_results()]
    assert [result.frame.index for result in results] == [3, 4]
