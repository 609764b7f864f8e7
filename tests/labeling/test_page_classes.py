"""Chromium tests of the labeling page: adding, choosing and editing classes."""

import pytest
from playwright.sync_api import expect

from tests.support.labeling_page import (
    PIG_CENTERS,
    PIG_MASKS,
    add_class,
    click_button,
    read_class_names,
    read_masks,
    write_record,
)

pytestmark = [pytest.mark.slow, pytest.mark.extended]


def test_choosing_class_changes_only_explicit_selection(open_tab, root):
    tab = open_tab()
    add_class(tab, "sow")
    tab.click_point(*PIG_CENTERS[0])
    tab.press_keys("1")
    tab.click_point(*PIG_CENTERS[1])
    tab.page.locator("#class-list").get_by_title("sow").click()
    tab.click_point(*PIG_CENTERS[2])
    assert (read_class_names(root), read_masks(root)) == (["sow", "pig", "sow"], PIG_MASKS)

    tab.click_point(*PIG_CENTERS[0])
    tab.press_keys("1")
    assert read_class_names(root) == ["pig", "pig", "sow"]


def test_class_is_renamed_merged_and_removed(open_tab, root):
    def edit_class(class_name, new_name=None):
        click_button(tab, "Rename or remove…")
        tab.page.locator("#class-select").select_option(class_name)
        tab.wait_until_idle()
        if new_name:
            tab.page.get_by_label("New name").fill(new_name)

    write_record(root, "1.jpg", "done", PIG_MASKS[:2], "swo")
    tab = open_tab()
    tab.click_point(*PIG_CENTERS[0])
    edit_class("swo", "sow")
    assert "3 annotations in 2 images" in tab.get_text("class-note")
    expect(tab.page.get_by_role("button", name="Remove", exact=True)).to_be_disabled()
    tab.press_keys("Enter", "Control+z")
    tab.click_point(*PIG_CENTERS[1])
    assert read_class_names(root) == read_class_names(root, "1.jpg") == ["sow", "sow"]

    edit_class("sow", "pig")
    tab.page.get_by_role("dialog").get_by_role("button", name="Merge").click()
    tab.wait_until_idle()
    assert (read_class_names(root, "1.jpg"), read_masks(root, "1.jpg")) == (["pig", "pig"], PIG_MASKS[:2])

    add_class(tab, "<b>typo")
    edit_class("<b>typo")
    click_button(tab, "Remove")
    tab.reload_page()
    expect(tab.page.locator("#class-list .primary-text")).to_have_text(["pig"])
