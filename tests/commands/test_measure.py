import csv
import json
import math
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import livestock_vision as lv
from benchmarks.support.synthetic_horse import colorize_mask, composite_marker, render_horse_mask
from livestock_vision.measurement.landmark_files import to_named_landmarks
from livestock_vision.measurement.measures import LANDMARKS, MEASURES, compute_measures
from livestock_vision.pretrained import DEFAULT_DETECTOR, DEFAULT_SAM
from livestock_vision.reports.measurement_files import MeasurementWriter
from livestock_vision.utils.output_directory import OutputDirectory
from tests.support.environment import require_hub_model
from tests.support.measurement import (
    REFERENCE_LANDMARKS,
    REFERENCE_MEASURES,
    segment_by_color,
    write_image_and_mask,
    write_mask_video,
    write_png,
)

HORSE_MASK = render_horse_mask(px_per_cm=2)
MEASURE_WITH_MASKS = ("measure", "images", "--masks", "masks")
MEASURE_WITH_CORRECTIONS = ("measure", "images", "--landmarks", "corrected.json")
# A name that requires both CSV formula escaping and HTML escaping, and a non-ASCII name.
ESCAPED_NAME = "=a<b>.png"
KOREAN_NAME = "말.png"


def read_csv_rows(path):
    """Return the rows of a CSV file, keyed by the first column."""
    with open(path, encoding="utf-8") as file:
        reader = csv.DictReader(file)
        return {row[reader.fieldnames[0]]: row for row in reader}


def write_corrections(corrections):
    Path("corrected.json").write_text(json.dumps(corrections))


@pytest.fixture(scope="module")
def marker_image():
    return composite_marker(colorize_mask(HORSE_MASK), [(580, 40), (640, 40), (640, 100), (580, 100)])


@pytest.fixture
def mixed_size_images():
    """`a.png` is 1020x810; `b.png` and `c.png` are 680x540."""
    write_image_and_mask("a", render_horse_mask(px_per_cm=3))
    write_image_and_mask("b", HORSE_MASK)
    write_image_and_mask("c", HORSE_MASK)


@pytest.fixture
def corrections():
    """The content of `corrected.json`, for two valid images. A third image is corrupt."""
    for name in (ESCAPED_NAME, KOREAN_NAME):
        write_image_and_mask(Path(name).stem, HORSE_MASK)
    Path("images/corrupt.png").write_bytes(b"")
    content = {
        ESCAPED_NAME: to_named_landmarks(REFERENCE_LANDMARKS),
        KOREAN_NAME: to_named_landmarks(REFERENCE_LANDMARKS / 2),
    }
    write_corrections(content)
    return content


@pytest.mark.parametrize(
    ("scale_options", "expected_unit", "expected_height"),
    [
        ("--rod 10,10,130,170 --rod_cm 100", "cm", 150),
        ("--cm_per_px 0.5", "cm", 150),
        ("--marker_cm 30", "cm", 150),
        ("--scales scales.csv", "cm", 150),
        ("", "px", 300),
    ],
)
def test_scale_options_agree(run_cli, marker_image, scale_options, expected_unit, expected_height):
    write_image_and_mask("bay", HORSE_MASK, marker_image)
    Path("scales.csv").write_text("source,x1,y1,x2,y2,rod_cm\nbay,10,10,130,170,100\n")
    assert run_cli(*MEASURE_WITH_MASKS, "--out", "output", *scale_options.split()).exit_code == 0

    row = read_csv_rows("output/measurements.csv")["bay.png"]
    assert row["unit"] == expected_unit
    assert float(row["withers_height"]) == pytest.approx(expected_height, rel=0.01)
    assert Path("output/overlays/bay.jpg").exists()
    assert tuple(json.loads(Path("output/landmarks.json").read_text())["bay.png"]) == LANDMARKS


def test_measure_rejects_invalid_scale_options(run_cli, mixed_size_images):
    run_cli(*MEASURE_WITH_MASKS, "--cm_per_px", 0.5).assert_error("--fixed_camera")
    run_cli(*MEASURE_WITH_MASKS, "--rod", "0,0,0,200").assert_error("rod_cm")
    run_cli(*MEASURE_WITH_MASKS, "--marker_cm", 20, "--cm_per_px", 1).assert_error("only one")
    result = run_cli(
        "measure", "images/a.png", "images/b.png", "--masks", "masks", "--cm_per_px", 0.5, "--fixed_camera"
    )
    result.assert_error("1020x810", "680x540", "--scales")


@pytest.mark.parametrize(
    ("scale_options", "expected_measured"),
    [
        ("--cm_per_px 0.5 --fixed_camera true", {"b.png", "c.png"}),
        ("--scales scales.csv", {"a.png"}),
        ("--marker_cm 20", set()),
    ],
)
def test_source_without_applicable_scale_is_rejected(run_cli, mixed_size_images, scale_options, expected_measured):
    Path("scales.csv").write_text("source,cm_per_px\na.png,0.5\nb.png,\n")
    assert run_cli(*MEASURE_WITH_MASKS, "--out", "output", *scale_options.split()).exit_code == 1
    rows = read_csv_rows("output/measurements.csv")
    assert len(rows) == 3
    for name, row in rows.items():
        is_measured = name in expected_measured
        assert row["status"] == ("ok" if is_measured else "refused")
        assert bool(row["withers_height"]) == is_measured
        assert bool(row["reason"]) != is_measured


def test_unedited_landmarks_reproduce_measurements(corrections):
    original = lv.measure("images", masks="masks", out="original", overlays=False)
    assert list(original.failed) == ["corrupt.png"]
    assert lv.measure("images", landmarks="original/landmarks.json").rows == original.rows


def test_corrected_landmarks_are_compared_with_ground_truth(run_cli, corrections, skip_plot_rendering):
    tape_text = "Source;Withers height (cm);croup_angle;Owner\r\n'=a<b>;148,0;;Li\r\n말.PNG;81;90;\r\n;;;\r\n"
    Path("tape.csv").write_text(tape_text, "utf-16")
    options = "--truth tape.csv --cm_per_px 1 --fixed_camera true --out output"
    assert run_cli(*MEASURE_WITH_CORRECTIONS, *options.split()).exit_code == 1

    row = read_csv_rows("output/measurements.csv")[f"'{ESCAPED_NAME}"]
    assert {measure: float(row[measure]) for measure in MEASURES} == REFERENCE_MEASURES

    agreement = read_csv_rows("output/agreement.csv")
    assert list(agreement) == ["withers_height", "croup_angle"]
    assert agreement["croup_angle"]["lower_limit"] == ""
    half_width = 1.96 * math.sqrt(32)
    expected_statistics = [2, (2 / 148 + 6 / 81) / 2, -2, -2 - half_width, -2 + half_width]
    _, *cells = agreement["withers_height"].values()
    assert [float(cell) for cell in cells] == pytest.approx(expected_statistics, abs=1e-4)

    report = Path("output/report.html").read_text()
    assert "a<b>" not in report
    assert report.count("data:image/svg") == 3


@pytest.mark.parametrize("title", ["Withers height (cm)", "withers_height"])
def test_ground_truth_lengths_require_scale(run_cli, corrections, title):
    Path("tape.csv").write_text(f"source,{title}\n말,148\n")
    run_cli(*MEASURE_WITH_CORRECTIONS, "--truth", "tape.csv").assert_error(title, "no scale")


@pytest.mark.parametrize(("cm_per_px", "species"), [(10, "horse"), (0.1, "horse"), (1, "sheep")])
def test_implausible_size_is_rejected(corrections, cm_per_px, species):
    options = {"landmarks": "corrected.json", "overlays": False}
    result = lv.measure(f"images/{ESCAPED_NAME}", cm_per_px=cm_per_px, species=species, **options)
    assert f"withers_height would be {150 * cm_per_px:.1f} cm" in result.failed[ESCAPED_NAME]
    assert result.rows[ESCAPED_NAME]["withers_height"] is None


@pytest.mark.parametrize("option", ["truth", "animals"])
def test_sources_of_one_animal_are_combined(option, skip_plot_rendering):
    heights = {"a": 150, "b": 153, "c": 120, "d": 150, "e": 150}
    for name in heights:
        write_png(f"images/{name}.png", np.zeros((210, 270), np.uint8))
    write_corrections(
        {name: to_named_landmarks(REFERENCE_LANDMARKS * height / 150) for name, height in heights.items()}
    )
    Path("tape.csv").write_text("source,Animal,withers_height\na,Bay,150\nb,bay,\nc,Gray,\nd,Gray,\ne,,149\n")
    options = {option: "tape.csv", "cm_per_px": 1, "fixed_camera": True, "overlays": False}
    result = lv.measure("images", landmarks="corrected.json", out="output", **options)

    rows = read_csv_rows("output/animals.csv")
    assert [(name, row["status"], row["withers_height"]) for name, row in rows.items()] == [
        ("Bay", "ok", "151.5"),
        ("Gray", "refused", ""),
    ]
    assert result.rows["b.png"]["animal"] == "Bay"
    if option == "truth":
        assert result.agreement["withers_height"]["animals"] == 2
        assert result.agreement["withers_height"]["bias"] == pytest.approx(1.25)


def test_swapped_landmarks_are_rejected(corrections):
    landmarks = corrections[KOREAN_NAME]
    landmarks["elbow"], landmarks["withers"] = landmarks["withers"], landmarks["elbow"]
    write_corrections(corrections)
    assert "chest_depth of -40" in lv.measure("images", landmarks="corrected.json").failed[KOREAN_NAME]


def test_missing_landmark_is_an_input_error(run_cli, corrections):
    del corrections[KOREAN_NAME]["elbow"]
    write_corrections(corrections)
    run_cli(*MEASURE_WITH_CORRECTIONS).assert_error(KOREAN_NAME, "elbow")


def test_measure_fails_without_output_if_no_source_is_readable(run_cli, corrections):
    run_cli("measure", "images/corrupt.png", "--masks", "masks", "--out", "output").assert_error("corrupt.png")
    assert not Path("output").exists()


def test_overwrite_rejects_landmarks_input_in_output_directory(run_cli):
    write_image_and_mask("bay", HORSE_MASK)
    lv.measure("images", masks="masks", out="output", overlays=False)
    result = run_cli("measure", "images", "--landmarks", "output/landmarks.json", "--out", "output", "--overwrite")
    result.assert_error("input")


def test_overwrite_removes_only_recorded_files(skip_plot_rendering):
    write_image_and_mask("bay", HORSE_MASK)
    Path("tape.csv").write_text("source,withers_height (px)\nbay,300\n")
    lv.measure("images", masks="masks", truth="tape.csv", out="output")
    user_paths = [Path("output", name) for name in ("frames.csv", "overlays/notes.jpg", "report_figures/notes.svg")]
    for path in user_paths:
        path.write_text("user data")

    lv.measure("images", masks="masks", out="output", overwrite=True, overlays=False)
    assert all(path.read_text() == "user data" for path in user_paths)
    assert not Path("output/agreement.csv").exists()
    assert not Path("output/overlays/bay.jpg").exists()


def test_measure_rejects_locked_output_directory(run_cli):
    write_image_and_mask("bay", HORSE_MASK)
    with OutputDirectory("output", "measure") as output:
        output.create()
        run_cli(*MEASURE_WITH_MASKS, "--out", "output", "--overwrite", "true").assert_error("in use")


def test_overlays_of_interrupted_run_are_not_sources(monkeypatch):
    write_image_and_mask("bay", HORSE_MASK)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(MeasurementWriter, "write_files", Mock(side_effect=KeyboardInterrupt))
        lv.measure(".", masks="masks")
    assert list(lv.measure(".", masks="masks").rows) == ["images/bay.png"]


def test_video_source_writes_frame_table(monkeypatch):
    monkeypatch.setattr("livestock_vision.measurement.pipeline.load_segmenter", lambda *_: segment_by_color)
    write_mask_video("walk.mp4", [render_horse_mask(px_per_cm=1)] * 6)
    row = lv.measure("walk.mp4", cm_per_px=1, out="output").rows["walk.mp4"]
    assert row["frames_used"] == 5
    assert row["withers_height_sd"] < 1
    with open("output/frames.csv") as file:
        assert sorted(frame["used"] for frame in csv.DictReader(file)) == ["false"] + ["true"] * 5
    assert Path("output/overlays/walk.jpg").exists()


@pytest.mark.slow
def test_pretrained_models_measure_real_images(real_data_directory):
    standing_path = next(real_data_directory.glob("horses/*/horse027.jpg"))
    galloping_path = next(real_data_directory.glob("horses/*/horse008.jpg"))
    image = lv.read_image(standing_path)
    write_png("images/original.png", image)
    write_png("images/flipped.png", image[:, ::-1])
    write_png("images/empty.png", image[:40])
    write_png("images/pair.png", np.hstack([image, image]))
    write_png("images/galloping.png", lv.read_image(galloping_path))
    result = lv.measure("images", detector=require_hub_model(DEFAULT_DETECTOR), sam=require_hub_model(DEFAULT_SAM))

    gt_landmarks = json.loads((real_data_directory / "horse-landmarks/landmarks.json").read_text())[standing_path.name]
    expected = compute_measures(np.array([gt_landmarks[name] for name in LANDMARKS]))
    actual = {measure: result.rows["original.png"][measure] for measure in MEASURES}
    actual_flipped = {measure: result.rows["flipped.png"][measure] for measure in MEASURES}
    assert actual == pytest.approx(expected, rel=0.07)
    assert actual_flipped == pytest.approx(actual, rel=0.003)
    assert "No horse" in result.failed["empty.png"]
    assert "several" in result.failed["pair.png"]
    assert "gallop" in result.failed["galloping.png"]


def test_partial_row_has_only_reliable_measures():
    mask = render_horse_mask(px_per_cm=2)
    mask[425:] = 0
    write_image_and_mask("grass", mask)
    result = lv.measure("images", masks="masks", out="out", cm_per_px=0.5, overlays=False)

    [row] = result.rows.values()
    assert (row["status"], row["withers_height"], row["cm_per_px"]) == ("partial", None, 0.5)
    assert row["body_length"] == pytest.approx(155, rel=0.03)
    assert list(result.failed.values()) == [row["reason"]]
    assert "Withheld measures" in (result.folder / "report.html").read_text()


def test_animal_with_only_partial_sources_is_partial():
    grass_mask = HORSE_MASK.copy()
    grass_mask[425:] = 0
    for name, mask in (("a", grass_mask), ("b", grass_mask), ("c", HORSE_MASK)):
        write_image_and_mask(name, mask)
    Path("animals.csv").write_text("source,animal\na,bay\nb,gray\nc,gray\n")
    animals = lv.measure("images", masks="masks", animals="animals.csv", overlays=False).animals

    assert (animals["bay"]["status"], animals["bay"]["withers_height"]) == ("partial", None)
    assert animals["gray"]["status"] == "ok"
