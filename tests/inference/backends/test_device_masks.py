"""Mask NMS and rasterization on a device. Without a GPU, the same code runs on the CPU."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch

from livestock_vision.inference import tensor_masks
from livestock_vision.inference.backends import device_masks
from livestock_vision.inference.backends.cuda_graphs import CAPTURE_AFTER_CALLS
from livestock_vision.inference.backends.device_masks import DevicePostprocessor, select_and_rasterize
from livestock_vision.inference.one_stage import build_candidates
from livestock_vision.inference.postprocessing import postprocess_candidates
from tests.support.cuda_graphs import DEVICES, FakeCUDAGraph, assert_no_host_transfers, prepare_device

NAMES = ["sow", "piglet"]


@pytest.fixture(params=DEVICES)
def device(request, monkeypatch):
    monkeypatch.setattr(device_masks, "CANDIDATE_CAPACITIES", (32,))
    return prepare_device(request.param, monkeypatch)


def create_arguments(device, seed, image_shape=(333, 517), candidate_count=30, min_score=0.3):
    """Return the arguments of post-processing for clusters of disks with holes, some of which cross the border."""
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-15, (90, 50), (6, 2))[rng.integers(6, size=candidate_count)]
    corners += rng.uniform(0, 14, corners.shape)
    boxes = np.hstack([corners, corners + rng.uniform(20, 34, corners.shape)]).astype(np.float32)
    y, x = 4 * np.mgrid[:18, :28, :1][:2] + 2
    distances = np.hypot(x - (boxes[:, 0] + boxes[:, 2]) / 2, y - (boxes[:, 1] + boxes[:, 3]) / 2)
    prototypes = (rng.uniform(9, 18, candidate_count) - distances + rng.normal(0, 3, distances.shape)).astype("f4")
    scores = np.linspace(0.9, min_score, candidate_count, dtype=np.float32)
    coefficients = np.eye(candidate_count, dtype=np.float32)
    candidates = build_candidates(boxes, scores, rng.integers(2, size=candidate_count), coefficients, prototypes)
    candidates = candidates._replace(mask_factors=(coefficients, torch.from_numpy(prototypes).to(device)))
    return candidates, (112 / image_shape[1], 70 / image_shape[0]), image_shape, NAMES


def assert_equals_host(actual, arguments):
    expected = postprocess_candidates(*arguments)
    assert (actual.class_names, actual.scores.tolist()) == (expected.class_names, expected.scores.tolist())
    np.testing.assert_array_equal(actual.boxes, expected.boxes)
    assert (actual.dense_masks() ^ expected.dense_masks()).sum() <= 2


def test_device_equals_host_before_and_after_capture(device, monkeypatch, caplog):
    postprocessor = DevicePostprocessor(device, nullcontext())
    host_calls = []
    monkeypatch.setattr(
        device_masks,
        "postprocess_candidates",
        lambda *arguments: host_calls.append(1) or postprocess_candidates(*arguments),
    )
    image_shapes = [(333, 517), (70, 112), (401, 607), (150, 241)]
    for seed in range(4 * CAPTURE_AFTER_CALLS):
        arguments = create_arguments(device, seed, image_shapes[seed % 4])
        actual = postprocessor(*arguments)
        assert 4 < len(actual) < 25
        assert_equals_host(actual, arguments)
    assert len(host_calls) == 1  # the check on first use
    assert not caplog.records


@pytest.mark.parametrize(
    ("limits", "options"),
    [
        ({"COLUMNS_PER_CANDIDATE": 8}, {}),
        ({"EDGES_PER_COLUMN": 1, "COLUMNS_PER_CANDIDATE": 80}, {}),
        ({"NMS_ROUND_COUNT": 1}, {}),
        ({}, {"candidate_count": 40}),
        ({}, {"candidate_count": 0}),
        ({}, {"min_score": 0.01}),
        ({}, {"image_shape": (3, 4)}),  # Some masks contain no pixel.
    ],
)
def test_image_beyond_static_limits_equals_host(device, limits, options, monkeypatch, caplog):
    for name, value in limits.items():
        monkeypatch.setattr(tensor_masks, name, value)
    arguments = create_arguments(device, 0, **options)
    assert_equals_host(DevicePostprocessor(device, nullcontext())(*arguments), arguments)
    assert not caplog.records


def raise_runtime_error(*_):
    raise RuntimeError("out of memory")


@pytest.mark.parametrize("fault", [raise_runtime_error, lambda boxes: boxes + 2])
def test_faulty_device_path_is_disabled_with_one_warning(device, fault, monkeypatch, caplog):
    compute_windows = tensor_masks._compute_windows
    monkeypatch.setattr(tensor_masks, "_compute_windows", lambda boxes: fault(compute_windows(boxes)))
    postprocessor = DevicePostprocessor(device, nullcontext())
    for seed in range(2):
        arguments = create_arguments(device, seed)
        assert_equals_host(postprocessor(*arguments), arguments)
    assert caplog.text.count("on the CPU") == 1


def test_postprocessing_has_static_shapes_and_no_host_transfers():
    table, geometry = (torch.zeros(shape, dtype=torch.float64, device="meta") for shape in ((128, 41), 3))
    prototypes = torch.zeros(72, 128, 32, device="meta")
    with FakeCUDAGraph() as graph:
        summary, edges = select_and_rasterize(table, geometry, prototypes)
    assert (summary.shape, edges.shape) == ((3, 128), (65536,))
    assert_no_host_transfers(graph)
