import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import livestock_vision as lv
from livestock_vision.deployment.single_graph import resize_and_pad
from livestock_vision.inference.one_stage import build_candidates
from livestock_vision.inference.postprocessing import postprocess_candidates
from livestock_vision.inference.tensor_masks import suppress_duplicates
from livestock_vision.media.resize import resize_longest_side
from tests.test_docs import DOCS_DIRECTORY, read_code_blocks


@pytest.fixture(scope="module")
def model_path(trained_run, tmp_path_factory):
    """The graph alone, under another name."""
    directory = lv.export(trained_run, "onnx", tmp_path_factory.mktemp("single"), single_graph=True).folder
    assert [path.name for path in directory.iterdir() if not path.name.startswith(".")] == ["model.onnx"]
    assert lv.load(directory).names == lv.load(trained_run).names
    return Path(shutil.copy(directory / "model.onnx", tmp_path_factory.mktemp("copy") / "pigs.onnx"))


@pytest.mark.parametrize("size", [(96, 64), (30, 41), (200, 333), (192, 384), (701, 150), (1, 500)])
def test_resize_matches_opencv(size):
    image = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)
    expected = resize_longest_side(image, 96)
    actual = resize_and_pad(torch.from_numpy(image)[None], torch.tensor(expected.pixels.shape[:2]).float())
    np.testing.assert_allclose(actual[0].numpy(), expected.pad_to_stride(), atol=1)


@pytest.mark.parametrize("seed", range(10))
def test_suppression_matches_greedy_mask_nms(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 60, (6, 2)).repeat(5, 0) + rng.uniform(0, 14, (30, 2))
    boxes = np.hstack([corners, corners + rng.uniform(20, 34, (30, 2))]).astype(np.float32)
    scores = np.linspace(0.9, 0.3, 30, dtype=np.float32)
    classes = rng.integers(2, size=30)
    y, x = 4 * np.mgrid[:28, :28, :1][:2] + 2
    distances = np.hypot(x - (boxes[:, 0] + boxes[:, 2]) / 2, y - (boxes[:, 1] + boxes[:, 3]) / 2)
    logits = (rng.uniform(9, 12, 30) - distances).astype(np.float32)

    candidates = build_candidates(boxes, scores, classes, np.eye(30, dtype=np.float32), logits)
    expected = postprocess_candidates(candidates, (1, 1), (112, 112), ["a", "b"])
    is_kept, _ = suppress_duplicates(*map(torch.from_numpy, (boxes, boxes, classes, logits.transpose(2, 0, 1))))
    assert 6 <= len(expected) < 30
    assert scores[is_kept.numpy()].tolist() == pytest.approx(expected.scores.tolist())


@pytest.mark.slow
def test_documented_script_matches_predictor(trained_run, model_path):
    script = {}
    exec(*read_code_blocks(DOCS_DIRECTORY / "single-graph.md", "python"), script)
    session, metadata = script["load_model"](model_path)
    predictors = [lv.load(trained_run, "cpu", "fp32"), lv.load(model_path)]
    instance_count = 0
    for index, path in enumerate(sorted((trained_run.parent / "data/test").glob("*.jpg"))):
        image = lv.read_image(path)[: 120 - 15 * (index % 4), : 160 - 35 * (index % 3)]
        actual = list(script["segment_image"](session, metadata, image))
        instance_count += len(actual)
        for expected in (predictor(image) for predictor in predictors):
            assert [name for name, *_ in actual] == [expected.names[label] for label in expected.classes]
            assert [score for _, score, *_ in actual] == pytest.approx(expected.scores, abs=0.01)
            for (*_, box, mask), expected_box, expected_mask in zip(
                actual, expected.boxes, expected.masks, strict=True
            ):
                assert box == pytest.approx(expected_box, abs=0.5)
                assert (mask ^ expected_mask.dense()).sum() <= 0.05 * mask.sum()
    assert instance_count > 12
    assert not list(script["segment_image"](session, metadata | {"threshold": 1}, image))
    assert {node.domain for node in onnx.load(model_path).graph.node} == {""}


@pytest.mark.slow
@pytest.mark.usefixtures("skip_plot_rendering")
def test_commands_accept_single_graph(trained_run, model_path):
    metrics = lv.test(model_path).metrics
    assert (metrics["split"], metrics["images"]) == ("test", 12)
    assert metrics["mask_ap"] > 0.2
    assert lv.load(model_path).metadata.count_calibration == lv.load(trained_run).metadata.count_calibration


@pytest.mark.slow
def test_invalid_single_graph_is_rejected(trained_run, model_path):
    with pytest.raises(lv.InputError, match="--format onnx"):
        lv.export(trained_run, single_graph=True)
    Path("truncated.onnx").write_bytes(model_path.read_bytes()[:100_000])
    with pytest.raises(lv.InputError, match=r"truncated\.onnx is truncated"):
        lv.load("truncated.onnx")
