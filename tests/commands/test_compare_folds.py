import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import livestock_vision as lv
from livestock_vision.evaluation.storage import write_match_records
from tests.support.evaluation import SQUARE_CLASSES, make_random_records, read_csv_rows


@pytest.fixture(autouse=True)
def skip_plots(monkeypatch):
    for name in ("_add_interval_plot", "_add_radar_charts"):
        monkeypatch.setattr(f"livestock_vision.reports.comparison_report.{name}", lambda *_: None)


def write_evaluation(model_name, fold, seed=0, image_ids=None, **overrides):
    """Write the output of `test` for one of three folds, with random predictions, and return its directory."""
    directory = Path(f"{model_name}-{fold}-{len(list(Path().glob(f'{model_name}-*')))}")
    directory.mkdir()
    image_ids = image_ids or [2 * fold, 2 * fold + 1]
    records = make_random_records(np.random.default_rng([ord(model_name), fold, seed]), len(image_ids))
    for record, image_id in zip(records, image_ids, strict=True):
        record.fingerprint = str(image_id)
    write_match_records(directory / "matches.jsonl", records)
    config = {
        "seed_everything": seed,
        "trainer": {},
        "model": {"init_args": {"backbone": model_name}},
        "data": {"init_args": {"root": "data", "num_folds": 3, "fold": fold}},
    }
    metadata = {
        "fingerprint": str(image_ids),
        "data": "data",
        "split": "test",
        "images": len(image_ids),
        "threshold": 0.5,
        "count_threshold": 0.5,
        "per_class": dict.fromkeys(SQUARE_CLASSES),
        "notes": [],
        "checkpoint": f"{model_name}-fold{fold}/checkpoints/best.ckpt",
        "config": config,
        "trained_on": str(fold),
        "fold": fold,
        "num_folds": 3,
    }
    (directory / "metrics.json").write_text(json.dumps(metadata | overrides))
    return directory


def write_folds(model_name, folds=(0, 1, 2), **options):
    return [write_evaluation(model_name, fold, **options) for fold in folds]


def test_compare_reports_fold_statistics_and_pairs_by_fold():
    result = lv.compare([*write_folds("a", (2, 0, 1)), *write_folds("b"), *write_folds("b", seed=1)], "out")
    assert [(row["name"], row["folds"], row["seeds"]) for row in result.rows] == [("a", 3, 1), ("b", 3, 2)]
    fold_rows = read_csv_rows("out/folds.csv")
    assert [row["fold"] for row in fold_rows] == list("012012")
    baseline_values, values = np.array([float(row["mask_ap"]) for row in fold_rows]).reshape(2, 3)
    seed_values = [lv.compare(path).rows[0]["mask_ap"] for path in Path().glob("b-0-*")]
    assert values[0] == pytest.approx(np.mean(seed_values))

    row = result.rows[1]
    differences = values - baseline_values
    assert (row["mask_ap"], row["mask_ap_sd"]) == pytest.approx((values.mean(), values.std(ddof=1)))
    standard_error = differences.std(ddof=1) * np.sqrt(1 / 3 + 1 / 2)
    expected_interval = stats.t.interval(0.95, 2, differences.mean(), standard_error)
    assert (row["mask_ap_diff_low"], row["mask_ap_diff_high"]) == pytest.approx(expected_interval)
    assert 0 <= row["mask_ap_low"] < row["mask_ap"] < row["mask_ap_high"] <= 1

    cell = f"{values.mean():.3f} ± {values.std(ddof=1):.3f}"
    assert cell in str(result) and cell in Path("out/report.html").read_text("utf-8")
    assert "b & 3 & 2 & " + cell.replace("±", r"$\pm$") in Path("out/table.tex").read_text("utf-8")
    assert float(read_csv_rows("out/table.csv")[1]["mask_ap_diff_sd"]) == pytest.approx(differences.std(ddof=1))


def test_compare_names_missing_folds_and_unequal_seed_counts(run_cli):
    result = run_cli("compare", *write_folds("a", (0, 2)), write_evaluation("a", 2, seed=1), "--out", "out")
    assert result.exit_code == 0 and "2 of 3" in result.stdout
    for text in (result.stderr, Path("out/report.html").read_text("utf-8")):
        assert "a lacks fold 1" in text and "a has more runs of fold 2" in text


def test_compare_matches_other_tool_to_folds_by_images():
    other_tool = write_folds("b", (1, 2, 0), name="YOLO", config=None, checkpoint=None, num_folds=None)
    rows = lv.compare([*other_tool, *write_folds("a")]).rows
    assert [(row["name"], row["folds"]) for row in rows] == [("YOLO", 3), ("a", 3)]


@pytest.mark.parametrize("student_seed", [0, 1])
def test_compare_separates_student_from_same_recipe_without_pseudo_labels(student_seed):
    student_paths = write_folds("a", seed=student_seed)
    for path in student_paths:
        metadata = json.loads((path / "metrics.json").read_text())
        metadata["config"]["data"]["init_args"]["pseudo_labels"] = f"{path}/pseudo_labels"
        (path / "metrics.json").write_text(json.dumps(metadata))
    rows = lv.compare([*write_folds("a"), *student_paths]).rows
    assert [(row["folds"], row["seeds"]) for row in rows] == [(3, 1), (3, 1)]


def test_compare_accepts_overlapping_validation_splits():
    paths = [write_evaluation("a", fold, image_ids=[fold, 9], split="val") for fold in range(3)]
    assert lv.compare(paths).rows[0]["folds"] == 3


@pytest.mark.parametrize(
    ("model_name", "fold", "options", "expected_message"),
    [
        ("b", 0, {}, "b lacks fold 1"),
        ("a", 1, {}, "both fold 1 of 3 of one model, with the seed 0"),
        ("b", 1, {"image_ids": [7, 8]}, "both fold 1 of 3, but their images or annotations differ"),
        ("a", 2, {"image_ids": [3, 4]}, "1 test images in common"),
        ("a", 2, {"num_folds": 4}, "is fold 0 of 3, but .* is fold 2 of 4"),
        ("a", 2, {"split": "val"}, "on the same split"),
        ("b", 2, {"num_folds": None}, "not evaluated on any fold"),
    ],
)
def test_compare_rejects_inconsistent_folds(model_name, fold, options, expected_message):
    paths = [*write_folds("a", (0, 1)), write_evaluation(model_name, fold, **options)]
    with pytest.raises(lv.InputError, match=expected_message):
        lv.compare(paths, "out")
    assert not Path("out").exists()


def test_compare_groups_fold_runs_on_one_external_test_set():
    [row] = lv.compare(write_folds("a", image_ids=[8, 9], num_folds=None)).rows
    assert (row["name"], row["seeds"]) == ("a", 3) and "folds" not in row


@pytest.mark.parametrize("fold_options", [{}, {"num_folds": None}])
def test_compare_pairs_models_that_exclude_different_images(fold_options):
    first = write_evaluation("a", 0, image_ids=[0, 1, 2], excluded_images={"d.jpg": "3"}, **fold_options)
    second = write_evaluation("b", 0, image_ids=[1, 2, 3], excluded_images={"a.jpg": "0"}, **fold_options)
    lv.compare([first, second], "out")
    report = Path("out/report.html").read_text("utf-8")
    assert "<dd>2 images" in report and report.count("excludes 1 of its 3 images") == 2

    third = write_evaluation("c", 0, image_ids=[0, 3], excluded_images={"b.jpg": "1", "c.jpg": "2"}, **fold_options)
    with pytest.raises(lv.InputError, match="Every evaluated image"):
        lv.compare([first, second, third])
