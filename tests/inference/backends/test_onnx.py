from unittest.mock import Mock

import onnx
import pytest

from livestock_vision.errors import InputError
from livestock_vision.inference.backends.onnx import ONNXBackend
from livestock_vision.networks.stages import StageName


@pytest.fixture
def backend(tmp_path):
    """A backend on an empty graph from a future ONNX release."""
    path = tmp_path / "graph.onnx"
    graph = onnx.helper.make_graph([], "empty", [], [])
    onnx.save(onnx.helper.make_model(graph, ir_version=999), path)
    return ONNXBackend({StageName.EXTRACT_FEATURES: path}, "fp32")


def test_newer_ir_version_suggests_upgrade(backend):
    with pytest.raises(InputError, match="Upgrade"):
        backend.run_stage(StageName.EXTRACT_FEATURES)


def test_allocation_failure_propagates_unchanged(backend, monkeypatch):
    monkeypatch.setattr("onnxruntime.InferenceSession", Mock(side_effect=RuntimeError("std::bad_alloc")))
    with pytest.raises(RuntimeError, match="bad_alloc"):
        backend.run_stage(StageName.EXTRACT_FEATURES)


@pytest.mark.parametrize(("device", "message"), [("cuda", "onnxruntime-gpu"), ("mps", "cuda:INDEX")])
def test_unavailable_device_is_rejected(backend, monkeypatch, device, message):
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(InputError, match=message):
        backend.select_device(device)


def test_silent_fallback_from_gpu_to_cpu_is_rejected(backend, monkeypatch):
    session_class = Mock(**{"return_value.get_providers.return_value": ["CPUExecutionProvider"]})
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr("onnxruntime.InferenceSession", session_class)
    backend.select_device("cuda:1")
    with pytest.raises(InputError, match="cuda:1"):
        backend.run_stage(StageName.EXTRACT_FEATURES)
    assert session_class.call_args.args[2][0] == ("CUDAExecutionProvider", {"device_id": 1})
