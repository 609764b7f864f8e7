import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import livestock_vision as lv
from livestock_vision.datasets.formats.coco import open_coco_writer
from livestock_vision.utils.output_directory import OutputDirectory
from tests.support.evaluation import (
    SQUARE_IMAGE_SIZE,
    make_squares,
    write_perfect_results,
    write_user_files,
)
from tests.support.plots import mock_plot_rendering

pytestmark = pytest.mark.usefixtures("skip_plot_rendering")


@pytest.fixture(scope="module")
def score_result(trained_run, tmp_path_factory):
    with mock_plot_rendering():
        return lv.test(trained_run, tmp_path_factory.mktemp("test"))


@pytest.mark.slow
@pytest.mark.parametrize("results_format", ["predictions_json", "coco_results", "stem_ids"])
def test_score_reproduces_metrics_of_test(results_format, trained_run, score_result):
    expected = score_result.metrics
    content = json.loads((score_result.folder / "predictions.json").read_text())
    stems = {image["id"]: Path(image["file_name"]).stem for image in content["images"]}
    compared_keys = ["mask_ap", "miou", "precision", "count_mae", "fingerprint", "split"]
    thresholds = {}
    if results_format == "predictions_json":
        compared_keys.append("intervals")
    else:
        thresholds = {key: expected[key] for key in ("threshold", "count_threshold")}
        result_keys = ("image_id", "category_id", "segmentation", "score")
        content = [{key: annotation[key] for key in result_keys} for annotation in content["annotations"]]
    if results_format == "stem_ids":
        content = [result | {"image_id": stems[result["image_id"]], "category_id": 0} for result in content]
    Path("results.json").write_text(json.dumps(content))

    actual = lv.score("results.json", trained_run.parent / "data", **thresholds).metrics
    assert {key: actual[key] for key in compared_keys} == {key: expected[key] for key in compared_keys}


@pytest.mark.parametrize(
    ("invalid_fields", "expected_substrings"),
    [
        ({"image_id": 999}, ["999", "not among the test"]),
        ({"score": 87}, ["from 0 to 1"]),
        ({"segmentation": {"size": [2, 2], "counts": [4]}}, ["height and width"]),
        ({"category_id": 7}, ["categories 7", "1 (pig)"]),
    ],
)
def test_score_rejects_invalid_results(invalid_fields, expected_substrings, dataset_directory, run_cli):
    first_result, second_result, *_ = write_perfect_results("results.json", dataset_directory)
    Path("results.json").write_text(json.dumps([first_result, second_result | invalid_fields]))
    run_cli("score", "results.json", dataset_directory).assert_error("results.json", *expected_substrings)


def test_score_rejects_threshold_out_of_range(dataset_directory):
    write_perfect_results("results.json", dataset_directory)
    with pytest.raises(lv.InputError, match="count_threshold must be a number from 0 to 1; got 50"):
        lv.score("results.json", dataset_directory, "out", count_threshold=50)
    assert not Path("out").exists()


@pytest.mark.parametrize("split", ["val", "test"])
def test_score_infers_image_and_category_id_conventions(split):
    """Each split has image IDs 1 to 4, ordered differently from its stems. The results' category IDs start at 1."""
    rng = np.random.default_rng(0)
    results = []
    for split_name in ("train", "val", "test"):
        split_directory = Path("data", split_name)
        with open_coco_writer(split_directory / "labels.json", {"a": 0, "b": 1, "c": 2}) as writer:
            for stem in (3, 1, 4, 2):
                targets = make_squares(rng.integers(60, size=(2, 2)), [0, 1])
                pixels = rng.integers(255, size=(*SQUARE_IMAGE_SIZE, 3), dtype=np.uint8)
                Image.fromarray(pixels).save(split_directory / f"000{stem}.png")
                writer.add_image(f"000{stem}.png", SQUARE_IMAGE_SIZE)
                writer.add_instances(targets)
                if split_name == split:
                    results += [
                        {"image_id": stem, "category_id": category_id, "segmentation": mask.rle, "score": 0.5}
                        for category_id, mask in enumerate(targets.masks, 1)
                    ]
    Path("results.json").write_text(json.dumps(results))

    metrics = lv.score("results.json", "data").metrics
    assert (metrics["split"], metrics["mask_ap"]) == (split, 1)
    assert "file stem" in metrics["notes"][0]
    assert ("optimistically biased" in " ".join(metrics["notes"])) == (split == "test")


def test_score_overwrite_preserves_user_files(dataset_directory):
    write_perfect_results("results.json", dataset_directory)
    lv.score("results.json", dataset_directory, "out")
    user_files = write_user_files("out/notes.txt", "out/report_figures/user.svg")
    assert lv.score("results.json", dataset_directory, "out", overwrite=True, name="second").metrics["name"] == "second"
    assert all(path.read_text() == "user data" for path in user_files)

    with pytest.raises(lv.InputError, match="would overwrite the input"):
        lv.score("out/predictions.json", dataset_directory, "out", overwrite=True)


def test_score_rejects_locked_output_directory(dataset_directory, run_cli):
    write_perfect_results("results.json", dataset_directory)
    with OutputDirectory("out", "score") as output:
        output.create()
        result = run_cli("score", "results.json", dataset_directory, "--out", "out", "--overwrite", "true")
    result.assert_error("in use")
