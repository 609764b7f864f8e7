import shutil
import subprocess
from pathlib import Path

import pytest
import torch

import livestock_vision as lv
from livestock_vision.checkpoints.loading import read_checkpoint
from livestock_vision.checkpoints.metadata import CHECKPOINT_KEY
from tests.support.runs import LIVESTOCK_COMMAND, read_json
from tests.support.training import read_history

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("skip_plot_rendering")]


def test_thresholds_are_those_of_best_validation_epoch(trained_run):
    best_row = max(read_history(trained_run), key=lambda row: float(row["val/mask_ap"] or 0))
    assert lv.validate(trained_run).metrics["mask_ap"] == pytest.approx(float(best_row["val/mask_ap"]), abs=1e-3)

    predictor = lv.load(trained_run)
    test_metrics = lv.test(trained_run).metrics
    for name in ("threshold", "count_threshold"):
        assert getattr(predictor, name) == float(best_row[f"val/{name}"]) == test_metrics[name]


@pytest.mark.extended
def test_ddp_scores_equal_single_process_scores(trained_run, run_cli):
    # The 9 validation images do not divide evenly between two processes.
    arguments = ["validate", "--ckpt_path", trained_run, "--trainer.accelerator", "cpu", "--trainer.precision", "32"]
    assert run_cli(*arguments, "--trainer.devices", "1").exit_code == 0
    subprocess.run([*LIVESTOCK_COMMAND, *arguments, "--trainer.devices", "2"], check=True, timeout=240)

    assert len(list(Path("runs").iterdir())) == 2
    expected = read_json("runs/validate-1/metrics.json")
    actual = read_json("runs/validate-2/metrics.json")
    for name in ("images", "instances", "mask_ap", "box_ap", "miou", "count_mae"):
        assert actual[name] == pytest.approx(expected[name], abs=1e-4)


def test_update_restores_metadata_of_fit(trained_run, run_cli):
    path = Path(shutil.copy(trained_run / "checkpoints/best.ckpt", "model.ckpt"))
    checkpoint, expected = read_checkpoint(path)
    checkpoint[CHECKPOINT_KEY] |= {"count_threshold": 0.999, "validation_ap": None, "view_statistics": None}
    torch.save(checkpoint, path)
    content = path.read_bytes()

    arguments = ["validate", "--ckpt_path", path, "--update", "true"]
    run_cli(*arguments, "--data.image_size", "64").assert_error("--data.image_size 64", "96")
    assert path.read_bytes() == content

    assert run_cli(*arguments).exit_code == 0
    updated_checkpoint, actual = read_checkpoint(path)
    assert actual.count_threshold == expected.count_threshold
    assert actual.validation_ap == pytest.approx(expected.validation_ap, abs=1e-3)
    assert actual.view_statistics == expected.view_statistics
    assert (actual.config, actual.split) == (expected.config, expected.split)
    torch.testing.assert_close(updated_checkpoint["state_dict"], checkpoint["state_dict"], rtol=0, atol=0)
