"""The GPU code path. Without a GPU it runs on the CPU, with a fake implementation of CUDA graphs."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch

import livestock_vision as lv
from livestock_vision.inference.backends.cuda_graphs import CAPTURE_AFTER_CALLS, MAX_CAPTURED_SHAPES, CUDAGraphRunner
from livestock_vision.networks.layers import fuse_batch_norms
from livestock_vision.networks.rcnn import icnet
from livestock_vision.networks.registry import build_network
from livestock_vision.networks.stages import StageName
from livestock_vision.structures.masks import compute_mask_iou
from tests.support.architectures import make_metadata
from tests.support.cuda_graphs import DEVICES, FakeCUDAGraph, assert_no_host_transfers, prepare_device


@pytest.fixture(params=DEVICES)
def device(request, monkeypatch):
    return prepare_device(request.param, monkeypatch)


@pytest.mark.slow
def test_gpu_path_matches_cpu_path_before_and_after_capture(trained_run, device, caplog):
    cpu_predictor = lv.load(trained_run, "cpu", "fp32")
    gpu_predictor = lv.load(trained_run, str(device), "fp32")
    gpu_predictor.backend.uses_dense_stages = True
    gpu_predictor.backend.enable_cuda_graphs()
    gpu_predictor.backend.enable_device_processing()
    images = [cpu_predictor.preprocess_image(path) for path in sorted((trained_run.parent / "data/test").glob("*.jpg"))]

    for start in range(0, 2 * (CAPTURE_AFTER_CALLS + 2), 2):
        batch = images[start : start + 2]
        expected_batch = cpu_predictor.predict_batch(batch, 0.2)
        for actual, expected in zip(gpu_predictor.predict_batch(batch, 0.2), expected_batch, strict=True):
            assert len(expected)
            assert actual.scores == pytest.approx(expected.scores, abs=5e-3)
            np.testing.assert_allclose(actual.boxes, expected.boxes, atol=0.5)
            assert (compute_mask_iou(actual.masks, expected.masks, [False] * len(expected)).diagonal() > 0.97).all()
    assert not len(gpu_predictor.predict_batch(batch, 1)[0])
    assert not caplog.records


def test_replay_skips_python_and_preserves_earlier_outputs(device):
    call_lengths = []

    def double_input(images):
        call_lengths.append(len(images))
        return (2 * images,)

    runner = CUDAGraphRunner(double_input, device)
    for length in range(1, MAX_CAPTURED_SHAPES + 2):
        outputs = [runner(torch.full([length], float(value), device=device))[0] for value in range(20)]
        assert [output.tolist() for output in outputs] == [[2 * value] * length for value in range(20)]
    assert call_lengths.count(1) == call_lengths.count(MAX_CAPTURED_SHAPES) < 10
    assert call_lengths.count(MAX_CAPTURED_SHAPES + 1) == 20


# CPU only, because a failed capture can leave CUDA's random number generator unusable.
@pytest.mark.parametrize("device", ["cpu"], indirect=True)
def test_uncapturable_stage_falls_back_to_eager_execution(device, caplog):
    runner = CUDAGraphRunner(lambda images: (images + float(images.sum()),), device)
    outputs = [float(runner(torch.full([1], float(value), device=device))[0]) for value in range(1, 7)]
    assert outputs == [2, 4, 6, 8, 10, 12]
    assert caplog.text.count("without CUDA graphs") == 1


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["MPDFDetSeg", "ICNet", "SwinMaskRCNN"])
def test_captured_stage_has_no_host_transfers(architecture, monkeypatch):
    monkeypatch.setattr(icnet, "deformable_conv", lambda values, *_: values)  # On a GPU it is one Triton kernel.
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    network = fuse_batch_norms(build_network(make_metadata(architecture))).to("meta")
    images = torch.zeros(2, 64, 96, 3, dtype=torch.uint8, device="meta")

    with FakeCUDAGraph() as graph:
        network.get_dense_stages()[StageName.EXTRACT_FEATURES](images)

    assert_no_host_transfers(graph)
