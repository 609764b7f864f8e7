import json
import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest
import torch

import livestock_vision as lv
from livestock_vision.deployment.tracing import trace_stage
from livestock_vision.inference.exports import EXPORT_BACKENDS
from livestock_vision.structures.masks import compute_mask_iou
from livestock_vision.utils.locking import lock_directory

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module", params=list(EXPORT_BACKENDS))
def export_directory(request, trained_run, tmp_path_factory):
    """An export of `trained_run` for each runtime. Copy it before modifying it."""
    return lv.export(trained_run, request.param, tmp_path_factory.mktemp(request.param), max_ap_loss=0.05).folder


@cache
def compute_fp32_test_metrics(model_path):
    return lv.test(model_path, trainer={"precision": 32}).metrics


def test_export_matches_checkpoint_on_any_shape(trained_run, export_directory):
    checkpoint_predictor = lv.load(trained_run, "cpu", "fp32")
    export_predictor = lv.load(export_directory, precision="fp32")
    assert export_predictor.names == checkpoint_predictor.names
    assert export_predictor.threshold == checkpoint_predictor.threshold
    assert export_predictor.count_threshold == checkpoint_predictor.count_threshold

    image = lv.read_image(trained_run.parent / "data/test/test-001.jpg")
    # More shapes than OpenVINO compiles statically, at a threshold far below the stored one.
    for height, width in ((120, 160), (120, 120), (120, 70), (70, 160), (40, 160), (120, 35)):
        expected = checkpoint_predictor(image[:height, :width], 0.02)
        actual = export_predictor(image[:height, :width], 0.02)
        assert actual.scores == pytest.approx(expected.scores, abs=1e-4)
        assert (compute_mask_iou(actual.masks, expected.masks, [False] * len(expected)).diagonal() > 0.98).all()
    assert len(export_predictor(image)) > len(export_predictor(image, 1)) == 0


@pytest.mark.usefixtures("skip_plot_rendering")
def test_test_command_accepts_export_and_detects_training_images(trained_run, export_directory):
    expected = compute_fp32_test_metrics(trained_run)
    actual = compute_fp32_test_metrics(export_directory)
    assert actual["mask_ap"] == pytest.approx(expected["mask_ap"], abs=0.005)
    assert actual["mask_ap"] > 0.2
    assert (actual["split"], actual["images"], actual["number_format"], actual["notes"]) == ("test", 12, "fp32", [])

    train_metrics = lv.test(export_directory, data={"root": trained_run.parent / "data/train"}).metrics
    assert "trained on 96" in train_metrics["notes"][0]


def test_export_runs_without_torch_or_telemetry(trained_run, export_directory, tmp_path):
    image_directory = trained_run.parent / "data/test"
    script = f"""
import sys
from livestock_vision.cli.main import main
for command in ("count", "predict"):
    assert main([command, {str(image_directory)!r}, "--ckpt_path", {str(export_directory)!r}]) == 0
print([name for name in ("torch", "openvino_telemetry") if sys.modules.get(name)])
"""
    home_directory = tmp_path / "home"
    home_directory.mkdir()
    environment = {name: value for name, value in os.environ.items() if name not in ("CI", "ORT_DISABLE_TELEMETRY")}
    environment["HOME"] = str(home_directory)

    stdout = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)

    assert stdout.splitlines()[-1] == "[]"
    assert not list(home_directory.iterdir())
    expected_count = sum(lv.count(image_directory, trained_run, overlays=False).totals.values())
    assert expected_count > 12
    assert int(stdout.split()[0]) == pytest.approx(expected_count, abs=2)


def test_export_contains_no_image_filenames_or_source_paths(export_directory):
    content = b"".join(path.read_bytes() for path in export_directory.rglob("*") if path.is_file())
    for private_text in ("train-0", "val-0", str(Path(lv.__file__).parent), sys.prefix):
        assert private_text.encode() not in content


def test_truncated_or_missing_graph_file_is_rejected(export_directory):
    shutil.copytree(export_directory, "copy")
    graph_paths = sorted(Path("copy/graphs").iterdir())
    # With OpenVINO, the last is a graph (.xml) and the first is a weights file (.bin).
    os.truncate(graph_paths[-1], 100)
    with pytest.raises(lv.InputError, match="truncated"):
        lv.load("copy")
    shutil.copy(export_directory / "graphs" / graph_paths[-1].name, graph_paths[-1])
    graph_paths[0].unlink()
    with pytest.raises(lv.InputError, match=rf"{graph_paths[0].name}.*missing"):
        lv.load("copy")


def test_unsupported_uses_of_export_are_rejected(export_directory, dataset_directory, run_cli, monkeypatch):
    run_cli("export", "--ckpt_path", export_directory).assert_error("is an export")
    run_cli("fit", "--ckpt_path", export_directory).assert_error("is an export")
    count_arguments = ("count", dataset_directory, "--ckpt_path")
    run_cli(*count_arguments, export_directory, "--device", "cuda").assert_error("device cuda")
    graph_path = max((export_directory / "graphs").iterdir())
    run_cli(*count_arguments, graph_path).assert_error("Pass the export directory")
    with pytest.raises(lv.InputError, match="not in fp16"):
        lv.load(export_directory, precision="fp16")

    for module_name in ("onnxruntime", "openvino"):
        monkeypatch.setitem(sys.modules, module_name, None)
    run_cli(*count_arguments, export_directory).assert_error("pip install")


def test_failed_parity_check_writes_nothing(trained_run, run_cli, monkeypatch):
    def trace_with_corrupted_stem(network, stage, example_inputs):
        stem_weight = network.backbone.stem.conv.weight
        stem_weight.copy_(-stem_weight.flip(1))
        graph = trace_stage(network, stage, example_inputs)
        stem_weight.copy_(-stem_weight.flip(1))
        return graph

    monkeypatch.setattr("livestock_vision.deployment.conversion.trace_stage", trace_with_corrupted_stem)
    run_cli("export", "--ckpt_path", trained_run, "--format", "onnx", "--out", "out").assert_error("fp32", "0.005")
    assert not Path("out").exists()


def test_static_shape_graph_writes_nothing(trained_run, run_cli, monkeypatch):
    export_onnx = torch.onnx.export

    def export_without_dynamic_axes(*args, **kwargs):
        return export_onnx(*args, **kwargs | {"dynamic_axes": {}})

    monkeypatch.setattr(torch.onnx, "export", export_without_dynamic_axes)
    run_cli("export", "--ckpt_path", trained_run, "--format", "onnx", "--out", "out").assert_error("one input shape")
    assert not Path("out").exists()


@pytest.mark.parametrize("filename", ["data.json", "export.json", "graphs/extract_features.xml"])
def test_overwrite_rejects_user_file_at_export_path(filename, trained_run, run_cli):
    user_path = Path("out", filename)
    user_path.parent.mkdir(parents=True)
    user_path.write_text("{}")
    result = run_cli("export", "--ckpt_path", trained_run, "--out", "out", "--overwrite", "true")
    result.assert_error(user_path.name, "would be overwritten")
    assert user_path.read_text() == "{}"


@pytest.mark.parametrize("export_directory", ["openvino"], indirect=True)
def test_overwrite_replaces_export_and_keeps_user_files(trained_run, export_directory):
    shutil.copytree(export_directory, "out")
    user_paths = [Path("out/notes.txt"), Path("out/graphs/growth.xml")]
    for path in user_paths:
        path.write_text("user data")

    lv.export(trained_run, "onnx", "out", overwrite=True, photos=1)

    assert all(path.read_text() == "user data" for path in user_paths)
    assert not Path("out/graphs/extract_features.xml").exists()
    assert "growth" not in Path("out/export.json").read_text()
    assert lv.load("out").backend.runtime == "onnx"


def test_run_directory_is_rejected_as_output(trained_run, run_cli):
    run_cli("export", "--ckpt_path", trained_run, "--out", trained_run, "--overwrite", "true").assert_error("is a run")


def test_locked_output_directory_is_rejected(trained_run, run_cli, tmp_path):
    output_directory = tmp_path / "out"
    output_directory.mkdir()
    with lock_directory(output_directory):
        result = run_cli("export", "--ckpt_path", trained_run, "--out", output_directory, "--overwrite", "true")
    result.assert_error("in use")


@pytest.mark.parametrize("runtime", list(EXPORT_BACKENDS))
@pytest.mark.extended
def test_int8_export_is_small_and_reports_metrics(runtime, trained_run, run_cli, monkeypatch):
    monkeypatch.setenv("HOME", str(trained_run.parent))
    monkeypatch.setattr("livestock_vision.commands.export.CALIBRATION_IMAGE_COUNT", 12)

    result = run_cli(
        "export", "--ckpt_path", trained_run, "--format", runtime, "--int8", "--max_ap_loss", "0.1", "--out", "out"
    )

    assert result.exit_code == 0, result.stderr
    assert "int8" in result.stdout and "count MAE" in result.stdout
    predictor = lv.load("out")
    assert predictor.backend.precision == "int8"
    assert len(predictor(trained_run.parent / "data/test/test-001.jpg"))
    network = lv.load(trained_run, "cpu", "fp32").backend.network
    parameter_count = sum(parameter.numel() for parameter in network.parameters())
    graph_bytes = sum(path.stat().st_size for path in Path("out/graphs").iterdir())
    assert graph_bytes < 2.5 * parameter_count  # fp32 takes 4 bytes per parameter.
    assert json.loads(Path("out/data.json").read_text())["data"]["root"] == "~/data"


def test_int8_keeps_more_layers_in_float_until_check_passes(trained_run, monkeypatch):
    monkeypatch.setattr("livestock_vision.commands.export.CALIBRATION_IMAGE_COUNT", 2)
    failures = iter(["Too inaccurate.", None])
    monkeypatch.setattr("livestock_vision.commands.export.describe_parity_failure", lambda *_: next(failures))

    result = lv.export(trained_run, "onnx", "out", int8=True, photos=1)

    output_layer_count = 9  # three predictors at each of three strides
    assert result.precisions == ["int8"]
    assert output_layer_count < result.checks["int8"]["float_layers"] < 100
