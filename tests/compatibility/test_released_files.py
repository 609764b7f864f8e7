"""Files that the released code writes open with the same results.

These tests share a module so that one worker runs them all, and each release runs once.
"""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

import livestock_vision as lv
from livestock_vision.checkpoints.loading import read_checkpoint
from livestock_vision.checkpoints.lookup import LAST_CHECKPOINT
from livestock_vision.datasets.file_index import FileIndex
from livestock_vision.datasets.store import Annotation, AnnotationStore, RecordState
from livestock_vision.media.urls import get_camera_name
from livestock_vision.training.configs import load_new_run_configs
from livestock_vision.training.lightning_cli import resolve_config
from tests.support.count_outputs import find_files_containing, read_rows
from tests.support.lane import make_camera_script, mock_cameras
from tests.support.lane_model import mock_model
from tests.support.training import create_datamodule, create_trainer, read_history

pytestmark = [pytest.mark.slow, pytest.mark.extended, pytest.mark.usefixtures("skip_plot_rendering")]

RUN_VERSIONS = {"two_stage": "0.1.0", "one_stage": "0.2.0", "distilled": "0.4.0", "fine_masks": "0.4.0"}
MIN_SCORE = 0.001


@pytest.fixture
def released_run(request, get_released_files):
    """The directory of the run that the test's parameter names."""
    return get_released_files(RUN_VERSIONS[request.param]) / request.param


def parametrize_runs(*names):
    return pytest.mark.parametrize("released_run", names, indirect=True)


def assert_same_predictions(model, predictions_path):
    expected = json.loads(predictions_path.read_text())
    instances = model(expected["image_path"], threshold=MIN_SCORE)
    assert len(instances) > 0
    assert [model.threshold, model.count_threshold] == expected["thresholds"]
    assert list(instances.class_names) == expected["class_names"]
    # Folding a backbone's batch norms changes the rounding, which can flip a pixel at a mask's edge.
    np.testing.assert_allclose(instances.boxes, expected["boxes"], atol=1)
    np.testing.assert_allclose(instances.scores, expected["scores"], atol=1e-6)
    for mask, expected_rle in zip(instances.masks, expected["masks"], strict=True):
        assert np.count_nonzero(mask.dense() != lv.Mask.from_rle(expected_rle).dense()) <= 1


def assert_same_history(run_directory, expected_directory):
    for row, expected_row in zip(read_history(run_directory), read_history(expected_directory), strict=True):
        del row["images_per_second"], expected_row["images_per_second"]
        assert parse_numbers(row) == pytest.approx(parse_numbers(expected_row), rel=1e-4)


def parse_numbers(row):
    return {name: float(value) for name, value in row.items() if value}


def assert_same_weights(run_directory, expected_directory):
    """The losses sum in another order than the releases' did. A step changes a weight by about 1e-3."""
    checkpoint, _ = read_checkpoint(run_directory / LAST_CHECKPOINT)
    expected_checkpoint, _ = read_checkpoint(expected_directory / LAST_CHECKPOINT)
    for entry in ("current_model_state", "state_dict"):
        weights = select_network_weights(checkpoint[entry])
        expected_weights = select_network_weights(expected_checkpoint[entry])
        assert weights.keys() == expected_weights.keys()
        differences = torch.cat([(weights[key] - expected_weights[key]).flatten() for key in weights])
        assert differences.abs().mean() < 1e-6


def select_network_weights(state_dict):
    """Omit what the releases did not average: the distillation layers and batch norm's step counters."""
    return {
        key: tensor for key, tensor in state_dict.items() if key.startswith("network.") and tensor.is_floating_point()
    }


@parametrize_runs("one_stage", "distilled", "fine_masks")
def test_checkpoint_gives_same_predictions(released_run):
    model = lv.load(released_run / "completed" / LAST_CHECKPOINT, device="cpu", precision="fp32")
    assert_same_predictions(model, released_run / "predictions.json")


@parametrize_runs("two_stage")
def test_version_0_1_checkpoint_gives_same_best_prediction(released_run):
    """0.2.0 changed the rounding, and the suppression of every prediction after the first."""
    expected = json.loads((released_run / "predictions.json").read_text())
    model = lv.load(released_run / "completed", device="cpu", precision="fp32")
    instances = model(expected["image_path"], threshold=MIN_SCORE)
    assert instances.scores[0] == pytest.approx(expected["scores"][0], rel=1e-4)
    assert instances.boxes[0].tolist() == pytest.approx(expected["boxes"][0], abs=0.02)
    assert (instances.masks[0].dense() != lv.Mask.from_rle(expected["masks"][0]).dense()).sum() <= 2


@parametrize_runs("two_stage", "one_stage", "distilled")
def test_resumed_run_matches_released_training(released_run):
    run_directory = shutil.copytree(released_run / "interrupted", Path("run"), copy_function=os.link)
    released_config = yaml.safe_load((run_directory / "config.yaml").read_text())
    lv.fit(ckpt_path=run_directory)

    assert_same_history(run_directory, released_run / "completed")
    assert_same_weights(run_directory, released_run / "completed")
    augmentation = yaml.safe_load((run_directory / "config.yaml").read_text())["data"]["init_args"]["augmentation"]
    assert augmentation == {"bars": 0, "patches": 0} | released_config["data"]["init_args"]["augmentation"]
    shutil.rmtree(run_directory)


@parametrize_runs("one_stage")
def test_config_file_reproduces_released_training(released_run):
    run_directory = lv.fit(released_run / "completed" / "config.yaml", out="run")
    assert_same_history(run_directory, released_run / "completed")
    assert_same_weights(run_directory, released_run / "completed")


@parametrize_runs("two_stage")
def test_version_0_1_config_file_gains_no_later_defaults(released_run):
    config = resolve_config(load_new_run_configs([released_run / "completed" / "config.yaml"])).config
    assert config["data"]["init_args"]["augmentation"]["bars"] == 0
    assert config["model"]["init_args"]["tuned_heads"] is False


@pytest.mark.parametrize(
    ("released_run", "model_class"),
    [("distilled", "MPDFDetSeg"), ("fine_masks", "MaskRCNN")],
    indirect=["released_run"],
)
def test_load_from_checkpoint_gives_same_predictions(released_run, model_class):
    model = getattr(lv, model_class).load_from_checkpoint(released_run / "completed" / LAST_CHECKPOINT, "cpu")
    expected = json.loads((released_run / "predictions.json").read_text())
    model.metadata.threshold = MIN_SCORE
    [prediction] = model([torch.tensor(lv.read_image(expected["image_path"])).permute(2, 0, 1)])
    # `lv.load` fuses layers, which changes the rounding.
    np.testing.assert_allclose(prediction["scores"], expected["scores"], rtol=1e-4)


@parametrize_runs("distilled")
def test_stock_trainer_validates_checkpoint(released_run, dataset_directory):
    run_directory = released_run / "completed"
    datamodule = create_datamodule(dataset_directory, batch_size=2)
    trainer = create_trainer(limit_val_batches=1)
    model = lv.MPDFDetSeg(size="n", dice_loss=True)
    [metrics] = trainer.validate(model, datamodule=datamodule, ckpt_path=run_directory / LAST_CHECKPOINT, verbose=False)

    checkpoint, _ = read_checkpoint(run_directory / LAST_CHECKPOINT)
    assert all(torch.equal(tensor, checkpoint["state_dict"][key]) for key, tensor in model.state_dict().items())
    expected_row = read_history(run_directory)[-1]
    for key in ("val/mask_ap", "val/count_mae"):
        assert metrics[key] == pytest.approx(float(expected_row[key]))


@parametrize_runs("one_stage")
def test_stock_trainer_resumes_checkpoint(released_run, dataset_directory):
    model = lv.MPDFDetSeg(size="n")
    datamodule = create_datamodule(dataset_directory, batch_size=2)
    trainer = create_trainer(max_epochs=2, limit_train_batches=1, limit_val_batches=0)
    trainer.fit(model, datamodule=datamodule, ckpt_path=released_run / "interrupted" / LAST_CHECKPOINT)
    assert trainer.global_step == model.metadata.trained_steps == 2
    assert {state["step"].item() for state in trainer.optimizers[0].state.values()} == {2}


def test_onnx_export_gives_same_predictions(get_released_files):
    directory = get_released_files("0.2.0")
    model = lv.load(directory / "export", device="cpu", precision="fp32")
    assert_same_predictions(model, directory / "export_predictions.json")


def test_annotation_store_keeps_every_field(get_released_files):
    directory = get_released_files("0.2.0")
    masks = [lv.Mask.from_rle(rle) for rle in json.loads((directory / "annotated_masks.json").read_text())]
    annotations = [
        Annotation("돼지", masks[0]),
        Annotation("sow", masks[1], box=(1, 2, 30.5, 40), model="sam", score=0.75),
        Annotation("sow", masks[2], is_crowd=True),
    ]
    expected_records = {
        "done.jpg": (RecordState.DONE, annotations),
        "empty.jpg": (RecordState.EMPTY, []),
        "pen/started.jpg": (RecordState.STARTED, [Annotation("sow", None, box=(5, 5, 20, 25))]),
        "pen/proposed.jpg": (RecordState.PROPOSED, annotations[1:2]),
    }
    store = AnnotationStore(FileIndex(directory / "annotated"))
    records = {name: store.read_record(name) for name in expected_records}
    assert {name: (record.state, record.annotations) for name, record in records.items()} == expected_records
    assert (records["pen/proposed.jpg"].uncertainty, records["pen/proposed.jpg"].proposed_by) == (0.25, "abc")
    assert store.read_class_list().classes == ["돼지", "sow", "unused"]

    samples = {sample.name: sample for sample in lv.read_dataset(directory / "annotated").samples}
    assert samples.keys() == {"done.jpg", "empty.jpg"}
    assert list(samples["done.jpg"].instances.masks) == masks[:2]
    assert len(samples["done.jpg"].crowds) == 1


def test_live_count_continues_totals_and_pending_crossing(get_released_files, monkeypatch):
    directory = get_released_files("0.4.0")
    shutil.copytree(directory / "count", "out")
    [released_crossing] = read_rows("out/crossings.csv")
    released_row_count = len(read_rows("out/counts.csv"))
    assert find_files_containing("out", "streamsecret")

    # The second pig starts past the line, so only the stored state can tell that it has crossed.
    mock_model(monkeypatch)
    mock_cameras(monkeypatch, make_camera_script(range(83, 120, 4)))
    url = "rtsp://127.0.0.1/streamsecret"
    lv.count(url, out="out", zones=directory / "zones.yaml", lazy=False)

    camera_name = get_camera_name(url)
    assert [(row["source"], row["in"], row["out"]) for row in read_rows("out/gates.csv")] == [(camera_name, "2", "0")]
    first_crossing, second_crossing = read_rows("out/crossings.csv")
    assert first_crossing == released_crossing | {"source": camera_name}
    assert second_crossing["still"] == "crossings/000002.jpg"
    frame_indices = [int(row["frame"]) for row in read_rows("out/counts.csv")]
    assert frame_indices[released_row_count] == frame_indices[released_row_count - 1] + 1
    assert find_files_containing("out", "streamsecret") == []
