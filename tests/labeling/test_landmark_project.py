import json

import pytest

import livestock_vision as lv
from benchmarks.support.synthetic_horse import render_horse_mask
from livestock_vision.labeling.landmark_project import LandmarkProject
from livestock_vision.measurement.measures import LANDMARKS
from tests.support.measurement import write_image_and_mask


def test_estimate_of_partial_image_is_saved_only_when_edited():
    mask = render_horse_mask(px_per_cm=2)
    mask[425:] = 0
    write_image_and_mask("grass", mask)
    project = LandmarkProject(lv.measure("images", masks="masks", overlays=False).folder)
    [source] = project.sources.values()

    assert list(project.read_states().values()) == ["partial"]
    estimate, revision = project.load_landmarks(source)
    assert tuple(estimate) == LANDMARKS
    assert estimate["fore_hoof"][1] == pytest.approx(425, abs=2)
    # Saved landmarks bypass the stance checks, and would restore the wrong heights in a second run.
    assert json.loads(project.landmarks_path.read_text()) == {}

    corrected = estimate | {"fore_hoof": [280.0, 470.0]}
    revision = project.save_landmarks(source, corrected, revision)
    assert json.loads(project.landmarks_path.read_text()) == {"grass.png": corrected}
    assert list(project.read_states().values()) == ["corrected"]

    revision = project.save_landmarks(source, estimate, revision)
    assert json.loads(project.landmarks_path.read_text()) == {}
    assert project.load_landmarks(source) == (estimate, revision)
