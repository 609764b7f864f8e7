from pathlib import Path

import pytest

import livestock_vision as lv
from livestock_vision.checkpoints.loading import read_checkpoint
from tests.support.runs import ONE_EPOCH_ARGUMENTS, read_json
from tests.support.training import read_history

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def skip_reports(monkeypatch):
    for module_name in ("training.fit_cli", "reports.score_files"):
        monkeypatch.setattr(f"livestock_vision.{module_name}.write_evaluation_report", lambda *_: None)


def test_fold_run_is_tested_and_fine_tuned(dataset_directory, run_cli, monkeypatch):
    monkeypatch.setattr("livestock_vision.measurement.refinement.refine_mask", lambda _, mask: mask)
    Path("refined.yaml").write_text("refine: true")
    options = ["--data.root", dataset_directory, "--trainer.limit_train_batches=1", "--trainer.limit_val_batches=1"]
    fold_options = ["--data.num_folds=3", "--data.fold=1"]
    result = run_cli("fit", "--config=refined.yaml", *options, *fold_options, *ONE_EPOCH_ARGUMENTS, "--out=source")
    assert result.exit_code == 0, result.stderr
    metrics = lv.test("source", "test").metrics
    assert (metrics["fold"], metrics["num_folds"], metrics["notes"]) == (1, 3, [])
    assert "without_refinement" in metrics
    test_paths = {Path(image["path"]) for image in read_json("test/predictions.json")["images"]}
    assert test_paths == {dataset_directory / name for name in read_json("source/split.json")["test"]}

    result = run_cli("fit", "--init_from=source", *options, "--out=tuned")
    assert "fold 1 of 3, which this run does not inherit" in result.stderr
    assert run_cli("test", "--ckpt_path=tuned", "--refine", "false", "--out=tuned-test").exit_code == 0
    metrics = read_json("tuned-test/metrics.json")
    assert metrics.keys().isdisjoint({"fold", "without_refinement"}) and metrics["config"]["refine"]
    assert "The model was trained on" in metrics["notes"][0]

    source, tuned = (read_checkpoint(Path(name, "checkpoints/last.ckpt"))[1] for name in ("source", "tuned"))
    assert tuned.threshold_prior.count_threshold == source.count_threshold
    assert float(read_history("tuned")[-1]["val/count_threshold"]) == tuned.count_threshold
