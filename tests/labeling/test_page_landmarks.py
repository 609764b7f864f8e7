"""End-to-end tests of the landmark editor in headless Chromium."""

import json
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import livestock_vision as lv
from livestock_vision.labeling.landmark_project import LandmarkProject
from livestock_vision.labeling.landmark_routes import build_landmark_app
from livestock_vision.measurement.landmark_files import to_named_landmarks, write_landmarks
from livestock_vision.web.server import create_listener, serve_in_thread
from tests.support.labeling import IMAGE_SIZE
from tests.support.measurement import REFERENCE_LANDMARKS, write_image_and_mask

pytestmark = [pytest.mark.slow, pytest.mark.extended]

LANDMARKS_PATH = Path("result/landmarks.json")
POINTS = REFERENCE_LANDMARKS * 0.4
REFUSED_NAME = "b <i>말.png"


@pytest.fixture
def server_context():
    """Serves a result in which `a.png` is measured, and `REFUSED_NAME` is refused."""
    for name in ("a.png", REFUSED_NAME):
        write_image_and_mask(Path(name).stem, np.zeros(IMAGE_SIZE, np.uint8))
    write_landmarks(Path("initial.json"), {"a.png": to_named_landmarks(POINTS)})
    lv.measure("images", masks="masks", landmarks="initial.json", out="result", overlays=False)

    @contextmanager
    def serve_result():
        app = build_landmark_app(LandmarkProject(Path("result")), on_shutdown=lambda: None)
        with create_listener(0) as listener, serve_in_thread(app, listener):
            yield listener.getsockname()[1]

    return serve_result()


def read_saved_landmarks():
    return json.loads(LANDMARKS_PATH.read_text())


def test_dragged_and_placed_landmarks_are_measured(open_tab):
    tab = open_tab()
    tab.drag_pointer(POINTS[0], (40, 15), (40, 10))
    assert tab.get_text("image-state") == "Corrected"

    tab.press_keys("n")
    assert tab.get_text("image-name") == REFUSED_NAME
    assert "No horse" in tab.get_text("refusal-reason")
    for point in POINTS[:-1]:
        tab.click_point(*point)
    # An incomplete set is not saved, survives navigation, and prevents Finish.
    assert tab.get_text("save-status") == "Not saved"
    assert list(read_saved_landmarks()) == ["a.png"]
    tab.press_keys("ArrowLeft", "Shift+Q")
    assert "hind hoof" in tab.get_text("hint")
    tab.click_point(*POINTS[-1])
    tab.page.keyboard.press("Shift+Q")
    tab.page.get_by_text("2 images corrected").wait_for()

    rows = lv.measure("images", landmarks=LANDMARKS_PATH, overlays=False).rows
    assert rows["a.png"]["withers_height"] == pytest.approx(70, abs=0.3)
    assert rows[REFUSED_NAME]["withers_height"] == pytest.approx(60, abs=0.3)


def test_edits_are_validated_reverted_and_protected_from_other_writers(open_tab):
    original = read_saved_landmarks()
    tab = open_tab()
    tab.press_keys("3")
    tab.click_point(50, 5)
    assert "swapped" in tab.get_text("landmark-warning")
    tab.press_keys("Control+z")
    assert read_saved_landmarks() == original
    tab.press_keys("Delete")
    assert read_saved_landmarks() == {}
    tab.press_keys("r")
    assert read_saved_landmarks() == original

    external = {"a.png": to_named_landmarks(POINTS + 1), "other.png": to_named_landmarks(POINTS)}
    write_landmarks(LANDMARKS_PATH, external)
    tab.drag_pointer(POINTS[0], (40, 10))
    assert read_saved_landmarks() == external
    tab.page.get_by_role("button", name="Keep mine").click()
    tab.page.wait_for_selector("#save-status.saved")
    assert read_saved_landmarks()["a.png"]["withers"] == pytest.approx([40, 10], abs=0.3)
    assert read_saved_landmarks()["other.png"] == external["other.png"]

    Path("images", REFUSED_NAME).unlink()
    tab.press_keys("ArrowRight")
    assert "does not exist" in tab.get_text("load-error")
