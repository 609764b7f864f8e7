import csv
import json
from contextlib import chdir
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

import livestock_vision as lv
from tests.support.barn_camera import compute_tape_values, render_background, render_mask
from tests.support.measurement import write_image_and_mask

pytestmark = pytest.mark.slow

ANIMAL_COUNT = 16


def write_scene(name, size, distance_cm, mirrored=False, background_seed=0, shift=0):
    mask = render_mask(size, distance_cm, mirrored)
    image = np.where(mask[..., None] > 0, np.uint8(60), render_background(background_seed))
    write_image_and_mask(name, np.roll(mask, shift, 0), np.roll(image, shift, 0))


@pytest.fixture(scope="module")
def calibration(tmp_path_factory):
    """A calibration whose `chest_depth` values are random, and whose last image is from another camera."""
    rng = np.random.default_rng(0)
    lines = ["source,withers_height,Weight (kg),chest_depth"]
    with chdir(tmp_path_factory.mktemp("calibration")), patch("matplotlib.figure.Figure.savefig"):
        for index in range(ANIMAL_COUNT + 1):
            size = rng.uniform(0.85, 1.1)
            write_scene(index, size, rng.uniform(400, 560), index % 2, background_seed=index // ANIMAL_COUNT)
            lines.append(",".join(map(str, [index, *compute_tape_values(size).values(), rng.uniform(60, 80)])))
        Path("tape.csv").write_text("\n".join(lines))
        return lv.calibrate("images", truth="tape.csv", masks="masks", out=Path.cwd() / "camera")


def measure_scenes(calibration, **options):
    return lv.measure("images", masks="masks", calibration=calibration.folder, **options)


def test_only_measures_that_beat_baseline_are_offered(calibration):
    offered = {measure: row["offered"] for measure, row in calibration.validation.items()}
    assert offered == {"withers_height": True, "chest_depth": False, "weight_kg": True}
    assert calibration.animals == ANIMAL_COUNT
    assert list(calibration.failed) == [f"{ANIMAL_COUNT}.png"]
    assert "herd&#39;s mean" in (calibration.folder / "report.html").read_text()


def test_calibration_measures_new_animals_and_rejects_other_views(calibration, caplog):
    write_scene("near", 1, 410)
    write_scene("far", 1, 540, mirrored=True)
    write_scene("drifted", 1, 480, shift=-12)
    write_scene("foal", 0.62, 410)
    write_scene("other_camera", 1, 480, background_seed=1)
    write_image_and_mask("cropped", render_mask(1, 480)[:, :-20])
    Path("animals.csv").write_text("source,animal\nnear,Bay\nfar,Bay\n")
    result = measure_scenes(calibration, animals="animals.csv")
    assert "does not offer shoulder_height, chest_depth" in caplog.text

    with (result.folder / "animals.csv").open() as file:
        [combined_row] = csv.DictReader(file)
    for row in (combined_row, *(result.rows[f"{name}.png"] for name in ("near", "far", "drifted"))):
        assert row["unit"] == "cm"
        assert not row["chest_depth"]
        assert float(row["withers_height"]) == pytest.approx(150, rel=0.01)
        assert float(row["weight_kg"]) == pytest.approx(500, rel=0.03)
        assert 460 < float(row["weight_kg_low"]) < float(row["weight_kg"]) < float(row["weight_kg_high"]) < 540
    assert "much smaller" in result.failed["foal.png"]
    assert "background" in result.failed["other_camera.png"]
    assert "460x300" in result.failed["cropped.png"]


def test_only_edited_landmarks_change_estimates(calibration):
    write_scene("a", 1, 480)
    write_scene("b", 1, 480)
    original = measure_scenes(calibration, overlays=False)
    original.landmarks["b.png"]["withers"][1] -= 6
    Path("corrected.json").write_text(json.dumps(original.landmarks))
    rows = measure_scenes(calibration, landmarks="corrected.json", overlays=False).rows
    assert rows["a.png"] == original.rows["a.png"]
    assert rows["b.png"]["withers_height"] > original.rows["b.png"]["withers_height"] + 1


def test_invalid_calibration_input_is_rejected(calibration, run_cli):
    write_scene("a", 1, 480)
    Path("tape.csv").write_text("source,withers_height\na,150\n")
    run_cli("calibrate", "images", "--truth", "tape.csv", "--out", "output").assert_error("at least 15", "values for 1")
    assert not Path("output").exists()

    command = ("measure", "images", "--calibration")
    run_cli(*command, calibration.folder, "--species", "cow").assert_error("horse", "--species cow")
    run_cli(*command, calibration.folder, "--marker_cm", 20).assert_error("only one")
    run_cli(*command, "images").assert_error("calibration.json does not exist")
    content = json.loads((calibration.folder / "calibration.json").read_text())
    content["models"]["silhouette"]["feature_means"].pop()
    Path("edited.json").write_text(json.dumps(content))
    run_cli(*command, "edited.json").assert_error("not a valid calibration")
    Path("edited.json").write_text(json.dumps(content | {"format_version": 99}))
    run_cli(*command, "edited.json").assert_error("Upgrade")
