import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import livestock_vision as lv
from livestock_vision.utils.files import RECORD_FILENAME
from livestock_vision.utils.locking import lock_directory
from tests.support.environment import TINY_RUN_ARGUMENTS
from tests.support.runs import LIVESTOCK_COMMAND, ONE_EPOCH_ARGUMENTS, read_json, read_last_weights
from tests.support.training import read_history

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("skip_plot_rendering")]


def test_run_directory_has_documented_files(trained_run):
    names = {path.relative_to(trained_run).as_posix() for path in trained_run.rglob("*") if path.is_file()}
    figure_names = {name for name in names if name.startswith("report_figures/")}
    assert {f"report_figures/training-losses.{suffix}" for suffix in ("pdf", "svg", "csv")} < figure_names
    assert names - figure_names == {
        RECORD_FILENAME,
        "config.yaml",
        "split.json",
        "metrics.csv",
        "report.html",
        "training_batch.jpg",
        "checkpoints/best.ckpt",
        "checkpoints/last.ckpt",
    }
    rows = read_history(trained_run)
    assert len(rows) == 10 and float(rows[-1]["loss/total"]) < float(rows[0]["loss/total"])
    assert not re.search(r'(src|href)="(?!data:)', (trained_run / "report.html").read_text())


def test_fit_replaces_run_only_with_overwrite_and_keeps_user_files(dataset_directory, run_cli):
    command = ["fit", "--data.root", dataset_directory, *ONE_EPOCH_ARGUMENTS]
    assert run_cli(*command).exit_code == 0
    assert run_cli(*command, "--trainer.limit_val_batches=0", "--trainer.limit_train_batches=1").exit_code == 0
    assert sorted(path.name for path in Path("runs").iterdir()) == ["deer-1", "deer-2"]
    run = Path("runs/deer-1")
    run_cli(*command, "--out", run).assert_error("runs/deer-1", "--overwrite")

    overwrite_command = [*command, "--out", run, "--overwrite", "true"]
    run_cli(*overwrite_command, "--init_from", run).assert_error("overwrite the input")
    run_cli(*overwrite_command, "--config", run / "config.yaml").assert_error("overwrite the input")
    with lock_directory(run):
        run_cli(*overwrite_command).assert_error("in use")

    user_files = [run / "notes.txt", run / "checkpoints/backup.ckpt", run / "report_figures/custom.pdf"]
    for path in user_files:
        path.write_text("user data")
    result = run_cli(*overwrite_command, "--trainer.limit_val_batches", "0")
    assert result.exit_code == 0 and "Validation is disabled" in result.stderr
    assert sorted(path.name for path in (run / "checkpoints").iterdir()) == ["backup.ckpt", "last.ckpt"]
    assert [path.read_text() for path in user_files] == ["user data"] * 3
    assert not (run / "report.html").exists()


def test_overwriting_unrecorded_run_does_not_keep_its_results(trained_run, dataset_directory, run_cli):
    run = shutil.copytree(trained_run, Path("run"), ignore=shutil.ignore_patterns(".*"))
    command = ["fit", "--data.root", dataset_directory, *ONE_EPOCH_ARGUMENTS, "--out", run, "--overwrite"]

    run_cli(*command, "--data.image_size", "100").assert_error("--data.image_size")
    assert lv.load(run).metadata.image_size == 96

    run_cli(*command, "--model.learning_rate", "1e30").assert_error("not finite", "learning_rate")
    assert not any((run / name).exists() for name in ("checkpoints/best.ckpt", "metrics.csv", "report.html"))
    assert all(tensor.isfinite().all() for tensor in read_last_weights(run).values())
    run_cli("test", "--ckpt_path", run).assert_error("untrained")


def test_insufficient_memory_error_names_batch_size(dataset_directory, run_cli, monkeypatch):
    monkeypatch.setattr("livestock_vision.training.fit_cli.get_memory_limit", lambda: 2**20)
    run_cli("fit", "--data.root", dataset_directory, *ONE_EPOCH_ARGUMENTS).assert_error("memory", "--data.batch_size")
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("limits", "expected_steps"),
    [({"max_epochs": 3, "check_val_every_n_epoch": 2, "limit_train_batches": 1}, "3"), ({"max_steps": 4}, "4")],
)
def test_final_weights_are_validated(limits, expected_steps, dataset_directory):
    run = lv.fit(data={"root": dataset_directory}, trainer=limits, arguments=TINY_RUN_ARGUMENTS)
    last_row = read_history(run)[-1]
    assert last_row["val/mask_ap"] and last_row["step"] == expected_steps


def test_corrupt_image_is_rejected_unless_skipped(dataset_directory, run_cli):
    image_path = shutil.copytree(dataset_directory, Path("data")) / "train/train-003.jpg"
    image_path.write_bytes(image_path.read_bytes()[:900])
    command = ["fit", "--data.root", "data", *ONE_EPOCH_ARGUMENTS]
    run_cli(*command).assert_error("train-003.jpg", "--data.skip_unusable")
    assert "train-003.jpg" in run_cli(*command, "--data.skip_unusable", "true").stderr
    assert len(read_json("runs/deer-1/split.json")["train"]) == 11


@pytest.mark.extended
def test_ddp_trains_on_batches_without_instances(dataset_directory):
    annotation_path = shutil.copytree(dataset_directory, Path("data")) / "train/_annotations.coco.json"
    coco = read_json(annotation_path)
    annotation_path.write_text(json.dumps(coco | {"annotations": coco["annotations"][:1]}))
    options = ["--trainer.devices=2", "--trainer.max_epochs=2", "--data.batch_size=2", "--data.augmentation.mosaic=0"]
    command = [*LIVESTOCK_COMMAND, "fit", "--data.root", "data", *TINY_RUN_ARGUMENTS, *options]
    subprocess.run(command, check=True, timeout=240)
    assert [path.name for path in Path().iterdir() if not path.name.startswith(".") and path.is_file()] == []
    assert [path.name for path in Path("runs").iterdir()] == ["deer-1"]
    assert [row["step"] for row in read_history("runs/deer-1")] == ["3", "6"]
    assert Path("runs/deer-1/report.html").exists()
