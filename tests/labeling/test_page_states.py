"""Chromium tests of the labeling page: image states: done, empty and box-only."""

import json
import time

import numpy as np
import pytest

import livestock_vision as lv
from tests.support.environment import wait_until
from tests.support.labeling import IMAGE_SIZE
from tests.support.labeling_page import (
    COCO_PATH,
    PIG_CENTERS,
    PIG_MASKS,
    double_click_slowly,
    read_masks,
    read_record,
    write_record,
)

pytestmark = [pytest.mark.slow, pytest.mark.extended]


def write_yolo_boxes(path, masks):
    corners = np.array([mask.box for mask in masks]).reshape(-1, 2, 2) / IMAGE_SIZE[::-1]
    rows = [[0, *(top_left + bottom_right) / 2, *(bottom_right - top_left)] for top_left, bottom_right in corners]
    np.savetxt(path, rows, "%g")


def test_imported_boxes_get_masks_and_unload_exports_coco(open_tab, root):
    write_yolo_boxes(root / "0.txt", PIG_MASKS[:1])
    tab = open_tab()
    tab.press_keys("Enter")
    assert "only boxes" in tab.get_text("toast")
    assert "box only" in tab.get_text("annotation-list")

    tab.press_keys("o", "Enter")
    [sample] = lv.read_dataset(root).samples
    assert sample.is_model_labelled
    assert list(sample.instances.masks) == PIG_MASKS[:1]

    tab.page.goto("about:blank")
    wait_until((root / COCO_PATH).exists)
    assert len(json.loads((root / COCO_PATH).read_text())["annotations"]) == 1


def test_corrected_box_only_image_stays_in_dataset(open_tab, root):
    write_yolo_boxes(root / "0.txt", PIG_MASKS)
    tab = open_tab()
    tab.click_point(*PIG_CENTERS[0])
    tab.press_keys("Delete")
    assert (tab.get_text("image-state"), tab.get_text("progress-text")) == ("Boxes only", "0 of 3 done")
    [sample] = lv.read_dataset(lv.convert(root, out="boxes").folder).samples
    assert sample.instances.boxes == pytest.approx(np.array([mask.box for mask in PIG_MASKS[1:]]), abs=0.01)

    tab.press_keys("o")
    assert tab.get_text("image-state") == "Done"
    [sample] = lv.read_dataset(root).samples
    assert list(sample.instances.masks) == PIG_MASKS[1:]


@pytest.mark.parametrize(("button_name", "expected_state"), [("Done, next image", "done"), ("Empty pen", "empty")])
def test_double_click_marks_only_one_image(open_tab, root, button_name, expected_state):
    for image_name in ("0.jpg", "1.jpg"):
        write_record(root, image_name, "proposed", PIG_MASKS)
    tab = open_tab()
    double_click_slowly(tab, tab.page.get_by_role("button", name=button_name, exact=True))
    assert tab.get_text("image-name") == "1.jpg"
    assert (read_record(root).state, read_record(root, "1.jpg").state) == (expected_state, "proposed")
    assert read_masks(root, "1.jpg") == PIG_MASKS


def test_double_key_press_marks_only_one_image(open_tab, root):
    tab = open_tab()
    session = tab.page.context.new_cdp_session(tab.page)
    start_time = time.time()
    # Explicit timestamps make the intervals independent of the machine's load.
    for delay, expected_image_name in ((0, "1.jpg"), (0.2, "1.jpg"), (1, "2.jpg")):
        session.send("Input.dispatchKeyEvent", {"type": "keyDown", "key": "p", "timestamp": start_time + delay})
        tab.wait_until_idle()
        assert tab.get_text("image-name") == expected_image_name


def test_empty_pen_reports_removed_proposals_and_can_be_undone(open_tab, root):
    write_record(root, "0.jpg", "proposed", PIG_MASKS)
    tab = open_tab()
    tab.press_keys("p")
    assert "Removed 3 model-labeled masks from 0.jpg" in tab.get_text("toast")
    tab.press_keys("a", "Control+z")
    assert read_masks(root) == PIG_MASKS
