"""Chromium tests of the labeling page: the brush, zoom, selection and SAM prompts."""

import base64
import io

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from scipy import ndimage

import livestock_vision as lv
from tests.support.labeling import IMAGE_SIZE, make_rectangle_mask
from tests.support.labeling_page import (
    PIG_CENTERS,
    PIG_MASKS,
    add_class,
    read_class_names,
    read_masks,
    read_record,
    write_record,
)

pytestmark = [pytest.mark.slow, pytest.mark.extended]


def compute_pixel_centers():
    """Return the (H, W) x and y coordinates of the pixel centers."""
    height, width = IMAGE_SIZE
    return np.meshgrid(np.arange(width) + 0.5, np.arange(height) + 0.5)


def rasterize_stroke(start, end, radius):
    """Return the mask of the pixels whose centers are within `radius` of the segment from `start` to `end`."""
    offsets = np.stack(compute_pixel_centers(), axis=-1) - start
    direction = np.subtract(end, start)
    fractions = (offsets @ direction / max(direction @ direction, 1e-9)).clip(0, 1)
    return np.linalg.norm(offsets - fractions[..., None] * direction, axis=-1) < radius


def read_overlay_mask(tab):
    """Return whether the overlay canvas is non-transparent at the center of each image pixel."""
    tab.page.evaluate("new Promise(requestAnimationFrame)")
    data_url = tab.page.locator("#overlay-canvas").evaluate("(canvas) => canvas.toDataURL()")
    alpha = np.asarray(Image.open(io.BytesIO(base64.b64decode(data_url.partition(",")[2]))))[..., 3]
    viewport = tab.page.locator("#viewport").bounding_box()
    screen_x, screen_y = tab.to_screen_point(*compute_pixel_centers())
    return alpha[(screen_y - viewport["y"]).astype(int), (screen_x - viewport["x"]).astype(int)] > 0


def test_brush_and_eraser_preserve_holes_and_components(open_tab, root):
    tab = open_tab()
    tab.press_keys("b")
    scale = tab.to_screen_point(1, 0)[0] - tab.to_screen_point(0, 0)[0]

    def draw_stroke(tool_key, start, end, brush_size):
        tab.press_keys(tool_key)
        tab.page.locator("#brush-size-input").fill(str(brush_size))
        tab.drag_pointer(start, end)
        return rasterize_stroke(start, end, radius=brush_size / 2 / scale)

    diagonal_stroke = draw_stroke("b", (20, 20), (50, 45), 120)
    vertical_stroke = draw_stroke("b", (100, -1), (100, 91), 30)
    hole = draw_stroke("e", (35, 32), (35, 32), 40)
    expected_pixels = (diagonal_stroke | vertical_stroke) & ~hole
    [mask] = read_masks(root)
    actual_pixels = mask.dense()
    # Pointer positions are rounded to screen pixels.
    assert (actual_pixels != expected_pixels).sum() <= 8
    assert ndimage.label(actual_pixels)[1] == 2
    assert ndimage.label(~actual_pixels)[1] == 3

    tab.reload_page()
    tab.press_keys("ArrowDown")
    assert np.array_equal(read_overlay_mask(tab), actual_pixels)


def test_selection_commands_and_state_transitions(open_tab, root):
    tab = open_tab()
    tab.press_keys("Enter")
    assert "empty pen" in tab.get_text("toast")
    assert tab.get_text("image-name") == "0.jpg"

    tab.press_keys("b")
    for x in (20, 50, 80):
        tab.press_keys("Space")
        tab.click_point(x, 40)
    left_mask, middle_mask, right_mask = read_masks(root)
    tab.page.get_by_label("New class").press_sequentially("sow")
    tab.press_keys("Enter", "v")
    tab.click_point(80, 40)
    tab.press_keys("2")
    assert read_class_names(root) == ["pig", "pig", "sow"]

    tab.click_point(20, 40, modifiers=["Shift"])
    tab.press_keys("m")
    assert read_class_names(root) == ["pig", "sow"]
    assert tab.get_text("instance-count") == "2"
    assert np.array_equal(read_masks(root)[1].dense(), left_mask.dense() | right_mask.dense())
    tab.press_keys("Delete", "Control+z", "Control+y")
    assert read_masks(root) == [middle_mask]

    tab.press_keys("p")
    assert read_record(root).state == "started"
    tab.press_keys("Enter", "p")
    assert read_record(root).state == "done"
    assert read_record(root, "1.jpg").state == "empty"
    assert tab.get_text("image-name") == "2.jpg"

    # Deleting the last instance must not mark the image as an empty pen.
    tab.page.locator("#image-list .row").first.click()
    tab.wait_until_idle()
    tab.press_keys("ArrowDown", "Delete")
    assert read_record(root).state == "started"

    tab.press_keys("Control+z", "Control+s")
    assert "2 finished images" in tab.get_text("toast")
    tab.press_keys("?")
    assert "Merge the selection" in tab.get_text("shortcuts-dialog")


def test_zoom_is_anchored_at_pointer_and_pan_follows_it(open_tab, root):
    tab = open_tab()
    tab.press_keys("b")
    tab.page.mouse.move(*tab.to_screen_point(30.5, 60.5))
    for _ in range(4):
        tab.page.mouse.wheel(0, -150)
    tab.drag_pointer((30.5, 60.5), (70.5, 40.5), button="right")
    tab.click_point(70.5, 40.5)
    tab.press_keys("Space", "f")
    tab.click_point(70.5, 40.5)
    zoomed_mask, fitted_mask = read_masks(root)
    assert zoomed_mask.box == (30, 60, 31, 61)
    assert fitted_mask.box == (69, 39, 72, 42)


def test_click_on_mask_selects_it_and_prompts_add_no_duplicate(open_tab, root, mock_sam):
    for image_name in ("0.jpg", "1.jpg", "2.jpg"):
        write_record(root, image_name, "done", PIG_MASKS[:2])
    head_mask = make_rectangle_mask(10, 30, 30, 50)
    mock_sam.objects = [make_rectangle_mask(5, 21, 35, 61), head_mask, *PIG_MASKS[1:]]
    tab = open_tab()
    selected_row = tab.page.locator("#annotation-list [aria-current=true]")
    for prompt, expected_row in (
        (lambda: tab.click_point(*PIG_CENTERS[0]), "pig 1"),
        (lambda: tab.click_point(*PIG_CENTERS[1]), "pig 2"),
        (lambda: tab.click_point(*PIG_CENTERS[0], modifiers=["Shift"]), "pig 1"),
        (lambda: tab.drag_pointer((45, 20), (75, 60)), "pig 2"),
    ):
        prompt()
        expect(selected_row).to_have_text(expected_row)
        assert read_masks(root) == PIG_MASKS[:2]

    add_class(tab, "head")
    tab.click_point(*PIG_CENTERS[0], modifiers=["Shift"])
    assert read_masks(root) == [*PIG_MASKS[:2], head_mask]


def test_right_click_on_foot_keeps_body(open_tab, root, mock_sam):
    foot_mask = make_rectangle_mask(12, 60, 17, 75)
    torso_mask = make_rectangle_mask(10, 20, 100, 60)
    pig_mask = lv.Mask.union([torso_mask, foot_mask])
    write_record(root, "0.jpg", "started", [pig_mask])
    mock_sam.objects = [pig_mask, foot_mask]
    mock_sam.corrected_mask = make_rectangle_mask(48, 20, 100, 60)
    open_tab().click_point(14, 70, button="right")
    assert read_masks(root) == [torso_mask]
