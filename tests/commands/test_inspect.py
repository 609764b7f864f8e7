import json
from pathlib import Path

import pytest

import livestock_vision as lv
from livestock_vision.utils.locking import lock_directory
from tests.support.annotation_files import (
    IMAGE,
    RECTANGLE,
    YOLO_FILES,
    read_directory_files,
    write_files,
    write_noise_image,
)


def make_labelme_content(*labels):
    return {"shapes": [{"label": label, "points": RECTANGLE} for label in labels], "imageHeight": 40, "imageWidth": 60}


@pytest.mark.slow
@pytest.mark.usefixtures("skip_plot_rendering")
@pytest.mark.parametrize(
    ("dataset_name", "expected_format", "expected_instance_count"),
    [
        ("roboflow-coco", "coco", 49),
        ("cvat-coco", "coco", 29),
        ("labelme-groups", "labelme", 12),
        ("labelme-embedded", "labelme", 4),
        ("labelme-shapes", "labelme", 5),
        ("x-anylabeling", "labelme", 2),
        ("isat", "isat", 11),
        ("yolo-seg", "yolo", 174),
        ("yolo-boxes", "yolo", 24),
    ],
)
def test_inspect_reads_real_tool_exports(real_data_directory, dataset_name, expected_format, expected_instance_count):
    summary = lv.inspect(real_data_directory / "formats" / dataset_name).summary
    assert summary["format"] == expected_format
    assert summary["instances"] == expected_instance_count
    assert not {"custom", "__ignore__", "__background__"} & summary["classes"].keys()


def test_inspect_rejects_dataset_without_images(real_data_directory, run_cli):
    result = run_cli("inspect", real_data_directory / "formats/cvat-rle-no-images")
    result.assert_error("images", "missing", "11590157.tiff")


@pytest.mark.usefixtures("skip_plot_rendering")
def test_inspect_reports_each_issue_by_file(run_cli):
    write_files("data", {f"{stem}.jpg": IMAGE for stem in ("valid", "empty", "truncated", "unlabeled", "typo")})
    write_noise_image(Path("data/resized.jpg"), (20, 30))
    truncated_path = Path("data/truncated.jpg")
    truncated_path.write_bytes(truncated_path.read_bytes()[:-400])
    annotated_stems = ("valid", "resized", "truncated", "missing")
    write_files("data", {f"{stem}.json": make_labelme_content("<b>pig$") for stem in annotated_stems})
    write_files("data", {"typo.json": make_labelme_content("<b>Pig$"), "empty.json": make_labelme_content()})

    assert run_cli("inspect", "data", "--out", "out").exit_code == 1
    summary = json.loads(Path("out/summary.json").read_text())
    assert {(issue["file"], issue["kind"]) for issue in summary["problems"]} == {
        ("resized.jpg", "size_mismatch"),
        ("truncated.jpg", "unreadable_image"),
        ("missing", "missing_image"),
        ("unlabeled.jpg", "unlabelled_image"),
        (".", "similar_classes"),
    }
    assert (summary["images"], summary["instances"], summary["empty_images"]) == (3, 2, 1)
    assert summary["coverage"]["max"] == pytest.approx(200 / 2400)
    report_html = Path("out/report.html").read_text()
    assert "&lt;b&gt;pig$" in report_html
    assert "<b>pig" not in report_html


@pytest.mark.slow
def test_overwrite_deletes_stale_figures_and_keeps_user_files(dataset_directory):
    write_files("out", {"notes.txt": "notes", "report_figures/figure.pdf": "figure"})
    user_files = read_directory_files("out")
    lv.inspect(dataset_directory, "out", overwrite=True)
    assert list(Path("out/report_figures").glob("*nearest*.pdf"))

    # With one instance per image, there is no nearest-neighbor histogram.
    write_files("data", YOLO_FILES)
    lv.inspect("data", "out", overwrite=True)
    assert not list(Path("out/report_figures").glob("*nearest*"))
    assert user_files.items() <= read_directory_files("out").items()


def test_inspect_rejects_locked_output_directory(dataset_directory, run_cli, tmp_path):
    with lock_directory(tmp_path):
        run_cli("inspect", dataset_directory, "--out", tmp_path, "--overwrite", "true").assert_error("in use")
