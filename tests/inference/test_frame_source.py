from types import SimpleNamespace

from livestock_vision.inference.frame_source import FrameSource
from livestock_vision.inference.pipeline import resolve_predictor
from tests.support.lane import make_camera_script, mock_cameras
from tests.support.lane_model import mock_model


def test_cameras_stop_after_duration(monkeypatch):
    mock_model(monkeypatch)
    mock_cameras(monkeypatch, make_camera_script([30] * 10))
    clock = SimpleNamespace(now=0.0)
    frame_source = FrameSource("rtsp://127.0.0.1/live", duration=60, clock=lambda: clock.now)
    frame_indices = []
    for result in frame_source.start_prediction(resolve_predictor("mock", None), 0.5):
        frame_indices.append(result.frame.index)
        clock.now += 20
    assert frame_indices == [0, 1, 2]
