import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import livestock_vision as lv
from livestock_vision.utils.output_directory import OutputDirectory
from tests.support.evaluation import read_csv_rows, write_perfect_results, write_user_files

pytestmark = pytest.mark.usefixtures("skip_plot_rendering")


@pytest.fixture(scope="module")
def score_directory(dataset_directory, tmp_path_factory):
    """The output directory of `score` on perfect predictions. Copy it before modifying it."""
    directory = tmp_path_factory.mktemp("score")
    write_perfect_results(directory / "results.json", dataset_directory)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("livestock_vision.reports.score_files.write_evaluation_report", lambda *_: None)
        return lv.score(directory / "results.json", dataset_directory, directory / "perfect").folder


@pytest.mark.slow
def test_compare_reports_seed_statistics_paired_intervals_and_costs(trained_run, run_cli):
    score_result = lv.test(trained_run, "test")
    data_directory = trained_run.parent / "data"
    predictions_path = score_result.folder / "predictions.json"
    annotations = json.loads(predictions_path.read_text())["annotations"]
    seed_aps = []
    for seed in (0, 1):
        Path("results.json").write_text(json.dumps([result for result in annotations if result["id"] % 3 != seed]))
        seed_aps.append(lv.score("results.json", data_directory, f"seed{seed}", name="=50% & R_2").metrics["mask_ap"])
    lv.score(predictions_path, data_directory, "identical")

    assert run_cli("compare", trained_run, "seed0", "seed1", "identical", "--out", "out").exit_code == 0
    baseline, degraded, identical = read_csv_rows("out/table.csv")
    assert (degraded["name"], degraded["seeds"], degraded["gflops"]) == ("'=50% & R_2", "2", "")
    assert float(degraded["mask_ap"]) == pytest.approx(np.mean(seed_aps))
    assert float(degraded["mask_ap_sd"]) == pytest.approx(np.std(seed_aps, ddof=1))
    lower_bound, difference, upper_bound = (
        float(degraded[f"mask_ap_diff{suffix}"]) for suffix in ("_low", "", "_high")
    )
    assert lower_bound < difference < upper_bound < 0
    assert float(identical["mask_ap_diff_low"]) == float(identical["mask_ap_diff_high"]) == 0
    baseline_interval = [float(baseline["mask_ap_low"]), float(baseline["mask_ap_high"])]
    assert baseline_interval == score_result.metrics["intervals"]["mask_ap"]
    assert 2 < float(baseline["parameters_m"]) < 3.5
    assert 0.1 < float(baseline["gflops"]) < 0.3
    assert float(baseline["latency_ms"]) > 0
    assert r"=50\% \& R\_2 & 2 & " in Path("out/table.tex").read_text("utf-8")
    assert Path("out/report.html").read_text("utf-8").count("data:image/jpeg") == 3 * 4

    [user_file] = write_user_files("out/compared_tests/1/notes.txt")
    assert Path("out/compared_tests/1/metrics.json").is_file()
    lv.compare("identical", "out", overwrite=True)
    assert [path for path in Path("out/compared_tests").rglob("*") if path.is_file()] == [user_file]


def test_compare_rejects_different_test_sets(score_directory, dataset_directory, run_cli):
    shutil.copytree(dataset_directory / "test", "modified")
    annotation_path = Path("modified/_annotations.coco.json")
    content = json.loads(annotation_path.read_text())
    content["annotations"].pop()
    annotation_path.write_text(json.dumps(content))
    lv.score(score_directory / "predictions.json", "modified", "other")
    run_cli("compare", score_directory, "other").assert_error("different test sets", "3 have identical content")


@pytest.mark.parametrize(
    ("filename", "content", "expected_message"),
    [
        ("matches.jsonl", "", "expected 4 records; got 0"),
        ("matches.jsonl", '{"scores": ', "is corrupt"),
        ("metrics.json", '{"mask_ap": 1}', "fingerprint"),
        ("metrics.json", "[]", "not a valid metrics file"),
    ],
)
def test_compare_rejects_corrupt_files(filename, content, expected_message, score_directory, run_cli):
    shutil.copytree(score_directory, "corrupt")
    Path("corrupt", filename).write_text(content)
    run_cli("compare", "corrupt", "--out", "out").assert_error(filename, expected_message)
    assert not Path("out").exists()


def test_compare_rejects_duplicate_runs_and_wrong_name_count(score_directory):
    with pytest.raises(lv.InputError, match="distinct paths"):
        lv.compare([score_directory, score_directory / "metrics.json"])
    with pytest.raises(lv.InputError, match="each of the 1 runs; got 2"):
        lv.compare(score_directory, names=["a", "b"])


def test_compare_overwrite_removes_stale_outputs_and_preserves_user_files(score_directory):
    shutil.copytree(score_directory, "copy")
    assert "Against perfect" in str(lv.compare([score_directory, "copy"], "out"))
    assert Path("out/differences.tex").is_file()
    user_files = write_user_files("out/notes.txt", "out/report_figures/user.svg", "out/compared_tests/notes.txt")
    lv.compare(score_directory, "out", overwrite=True)
    assert not Path("out/differences.tex").exists()
    assert all(path.read_text() == "user data" for path in user_files)


def test_compare_rejects_locked_output_directory(score_directory, run_cli):
    with OutputDirectory("out", "compare") as output:
        output.create()
        run_cli("compare", score_directory, "--out", "out", "--overwrite", "true").assert_error("in use")
