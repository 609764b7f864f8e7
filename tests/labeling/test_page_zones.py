"""End-to-end tests of the zone editor in headless Chromium."""

import pytest
import yaml
from playwright.sync_api import expect

from livestock_vision.counting.zones import read_zones
from tests.support.labeling_page import double_click_slowly

pytestmark = [pytest.mark.slow, pytest.mark.extended]

TRIANGLE = [[10, 10], [60, 10], [60, 80]]
SAVE_URL = "**/api/zones/zones"


def read_saved_zones(root, file_stem="zones"):
    return read_zones(root / f"{file_stem}.yaml").to_dict()


def write_zones(root, file_stem="zones", **sections):
    (root / f"{file_stem}.yaml").write_text(yaml.safe_dump(sections))


def click_points(tab, points):
    for point in points:
        tab.click_point(*point)


def draw_pen(tab, vertices):
    click_points(tab, [*vertices, vertices[0]])


def enter_filename(tab, file_stem):
    tab.page.get_by_label("File name").fill(file_stem)
    tab.press_keys("Enter")


def test_zone_editor_saves_validates_and_reloads_zones(open_tab, root):
    tab = open_tab()
    tab.page.get_by_role("button", name="Pens and gates").click()
    tab.page.wait_for_url("**/zones.html*")
    tab.wait_until_idle()
    assert tab.leave_warnings == []
    for vertex in ((10, 10), (60, 10), (60, 80), (10, 80), (10, 10)):
        tab.click_point(*vertex)
    tab.press_keys("g")
    for point in ((90, 5), (90, 85), (110, 40)):
        tab.click_point(*point)
    tab.drag_pointer((60, 80), (65, 80), (70, 85))
    tab.page.get_by_label("Name of pen 1").fill("<b>no: 1")
    tab.press_keys("Enter")
    expected_zones = {
        "size": [120, 90],
        "pens": {"<b>no: 1": [[10, 10], [60, 10], [70, 85], [10, 80]]},
        "gates": {"gate 1": {"line": [[90, 5], [90, 85]], "inside": [110, 40]}},
    }
    assert read_saved_zones(root) == expected_zones

    # A self-intersecting pen is not saved.
    tab.reload_page()
    tab.drag_pointer((10, 10), (40, 40), (100, 60))
    assert "intersect" in tab.get_text("error-banner")
    assert read_saved_zones(root) == expected_zones
    tab.press_keys("Control+z")
    tab.page.get_by_role("button", name="Delete").last.click()
    tab.wait_until_idle()
    assert read_saved_zones(root) == expected_zones | {"gates": {}}

    # An unrelated YAML file is not overwritten.
    (root / "data.yaml").write_text("names: [pig]")
    tab.page.get_by_label("File name").fill("data")
    tab.page.keyboard.press("Enter")
    expect(tab.page.locator("#error-banner")).to_contain_text("Unknown section `names`")
    expect(tab.page.get_by_label("File name")).to_have_value("zones")
    draw_pen(tab, [(80, 10), (110, 10), (110, 60)])
    assert len(read_saved_zones(root)["pens"]) == 2
    assert (root / "data.yaml").read_text() == "names: [pig]"


@pytest.mark.parametrize("is_applied", [False, True])
def test_failed_save_is_retried(open_tab, root, is_applied):
    def drop_response(route):
        if is_applied:
            route.fetch()
        route.abort()

    tab = open_tab("zones.html")
    tab.page.route(SAVE_URL, drop_response)
    draw_pen(tab, TRIANGLE)
    expect(tab.page.locator("#error-banner")).to_contain_text("Not saved")
    tab.page.unroute(SAVE_URL)
    expect(tab.page.locator("#save-status")).to_have_text("Saved")
    assert read_saved_zones(root)["pens"] == {"pen 1": TRIANGLE}


def test_changing_filename_keeps_unsaved_zones(open_tab, root):
    write_zones(root, "other", pens={"other": TRIANGLE})
    tab = open_tab("zones.html")
    (root / ".zones.yaml.partial").mkdir()  # The file cannot be staged.
    draw_pen(tab, TRIANGLE)
    for file_stem in ("other", "a/b", ""):
        enter_filename(tab, file_stem)
        expect(tab.page.get_by_label("File name")).to_have_value("zones")
    assert tab.get_text("save-status") == "Not saved"
    enter_filename(tab, "north")
    assert tab.get_text("save-status") == "Saved"
    assert read_saved_zones(root, "north")["pens"] == {"pen 1": TRIANGLE}
    assert read_saved_zones(root, "other")["pens"] == {"other": TRIANGLE}


def test_conflict_keeps_drawing(open_tab, root):
    tab = open_tab("zones.html")
    write_zones(root, pens={"other": TRIANGLE})
    draw_pen(tab, TRIANGLE)
    assert list(read_saved_zones(root)["pens"]) == ["other"]
    tab.page.get_by_text("Keep mine").click()
    expect(tab.page.locator("#save-status")).to_have_text("Saved")
    assert list(read_saved_zones(root)["pens"]) == ["pen 1"]


def test_unclosed_pen_is_not_shown_as_saved_and_is_not_lost(open_tab, root):
    tab = open_tab("zones.html")
    click_points(tab, TRIANGLE[:2])
    assert tab.get_text("save-status") == "Not saved"
    with tab.page.expect_event("dialog"):
        tab.page.evaluate("location.reload()")
    enter_filename(tab, "north")
    tab.click_point(*TRIANGLE[2])
    tab.page.get_by_role("button", name="Back to labeling").click()
    expect(tab.page.locator("#image-name")).to_have_text("0.jpg")
    assert read_saved_zones(root, "north")["pens"] == {"pen 1": TRIANGLE}
    assert tab.leave_warnings == ["beforeunload"]


def test_name_is_saved_while_it_is_typed(open_tab, root):
    write_zones(root, pens={"a": TRIANGLE, "north": TRIANGLE, "west": TRIANGLE})
    tab = open_tab("zones.html")
    tab.page.get_by_label("Name of a").select_text()
    tab.press_keys(*"nort")
    assert (tab.get_text("save-status"), list(read_saved_zones(root)["pens"])) == ("Saved", ["nort", "north", "west"])
    tab.press_keys("h")
    assert (tab.get_text("save-status"), list(read_saved_zones(root)["pens"])) == ("Not saved", ["a", "north", "west"])
    tab.press_keys("2", "Enter")
    assert list(read_saved_zones(root)["pens"]) == ["north2", "north", "west"]

    tab.press_keys("Control+z")
    double_click_slowly(tab, tab.page.get_by_role("button", name="Delete").nth(1))
    assert list(read_saved_zones(root)["pens"]) == ["a", "west"]


@pytest.mark.parametrize(("size_section", "scale"), [({"size": [1200, 450]}, (10, 5)), ({}, (1, 1))])
def test_dragging_zone_changes_only_that_zone(open_tab, root, size_section, scale):
    def scale_points(points):
        return [[x * scale[0], y * scale[1]] for x, y in points]

    gate = {"line": scale_points([[100.25, 3], [100.25, 80]]), "inside": scale_points([[111.5, 40]])[0]}
    pens = {"large": scale_points([[0.25, 0], [90.5, 0], [90.5, 88], [0.25, 88]]), "small": scale_points(TRIANGLE)}
    write_zones(root, pens=pens, gates={"door": gate}, **size_section)
    tab = open_tab("zones.html")
    # The pen stops at the bottom left corner of the image.
    tab.drag_pointer((50, 30), (40, 40), (20, 60))
    pens["small"] = scale_points([[0, 20], [50, 20], [50, 90]])
    assert read_saved_zones(root) == size_section | {"pens": pens, "gates": {"door": gate}}

    tab.drag_pointer((100, 20), (100, 10))
    moved_line = read_saved_zones(root)["gates"]["door"]["line"]
    assert moved_line == scale_points([[100.25, 0], [100.25, 77]])
