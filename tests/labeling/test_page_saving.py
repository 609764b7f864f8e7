"""Chromium tests of the labeling page: failed saves and conflicts between tabs."""

import pytest
from playwright.sync_api import expect

from tests.support.labeling_page import (
    PIG_MASKS,
    click_button,
    read_masks,
    read_record,
    write_record,
)

pytestmark = [pytest.mark.slow, pytest.mark.extended]


def test_concurrent_edits_in_two_tabs_raise_conflict(open_tab, root):
    first_tab = open_tab()
    second_tab = open_tab()
    for tab, x in ((first_tab, 20), (second_tab, 80)):
        tab.press_keys("b")
        tab.click_point(x, 40)
    [first_mask] = read_masks(root)
    assert first_mask.box[0] < 20
    assert second_tab.get_text("save-status") == "Not saved"
    assert "another tab" in second_tab.get_text("error-banner")

    second_tab.page.get_by_text("Keep mine").click()
    second_tab.wait_until_idle()
    [second_annotation] = read_record(root).annotations
    assert second_annotation.mask.box[0] > 70

    first_tab.press_keys("Delete")
    first_tab.page.get_by_text("Load saved version").click()
    first_tab.wait_until_idle()
    assert first_tab.get_text("instance-count") == "1"
    assert first_tab.get_text("save-status") == "Saved"
    assert read_record(root).annotations == [second_annotation]


def test_failed_save_is_reported_and_retried(open_tab, root):
    tab = open_tab()
    store_path = root / "livestock-labels"
    store_path.write_text("not a directory")
    tab.press_keys("b")
    tab.click_point(20, 40)
    tab.press_keys("d")
    assert tab.get_text("save-status") == "Not saved"
    assert tab.get_text("image-name") == "0.jpg"
    assert "livestock-labels" in tab.get_text("error-banner")
    store_path.unlink()
    expect(tab.page.locator("#error-banner")).to_be_hidden()
    assert len(read_masks(root)) == 1


def test_stale_tab_raises_conflict_without_an_edit(open_tab, root):
    for image_name in ("0.jpg", "1.jpg", "2.jpg"):
        write_record(root, image_name, "done", PIG_MASKS)
    stale_tab = open_tab()
    other_tab = open_tab()
    other_tab.press_keys("d", "u", "a", "u")
    expect(stale_tab.page.locator("#error-banner")).to_contain_text("another tab")
    assert (stale_tab.get_text("save-status"), stale_tab.get_text("progress-text")) == ("Not saved", "1 of 3 done")
    click_button(stale_tab, "Keep mine")
    assert read_record(root).state == "done"


@pytest.mark.parametrize("key", ["Enter", "Shift+Q"])
def test_stale_tab_checks_for_conflict_before_confirming(open_tab, root, key):
    for image_name in ("0.jpg", "1.jpg", "2.jpg"):
        write_record(root, image_name, "done", PIG_MASKS)
    stale_tab = open_tab()
    # A hidden tab does not poll.
    stale_tab.page.evaluate("Object.defineProperty(document, 'hidden', { value: true }).hidden")
    open_tab().press_keys("u")
    stale_tab.press_keys(key)
    assert (stale_tab.get_text("image-name"), stale_tab.get_text("save-status")) == ("0.jpg", "Not saved")
    click_button(stale_tab, "Load saved version")
    assert (stale_tab.get_text("image-state"), read_record(root).state) == ("Started", "started")
