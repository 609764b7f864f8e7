"""Chromium tests of the labeling page: a session from start to Finish."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

import livestock_vision as lv
from benchmarks.support.labeling_page import LabelingTab, LabelServerProcess
from livestock_vision.pretrained import DEFAULT_SAM
from livestock_vision.pretrained.prompts import find_innermost_point
from livestock_vision.structures.masks import compute_mask_iou
from tests.support.environment import TINY_RUN_ARGUMENTS, require_hub_model
from tests.support.labeling import IMAGE_SIZE
from tests.support.labeling_page import (
    COCO_PATH,
    read_masks,
    read_record,
)

pytestmark = [pytest.mark.slow, pytest.mark.extended]


@pytest.fixture
def gt_instances(dataset_directory):
    """The ground truth of `0.jpg` in `root`, by descending area."""
    instances = lv.read_dataset(dataset_directory).get_samples("train")[0].instances
    return instances[np.argsort(-instances.areas)]


@pytest.mark.usefixtures("skip_plot_rendering")
def test_annotations_survive_reload_and_server_restart_and_train_model(browser, root, gt_instances, run_cli):
    gt_masks = gt_instances.masks[:3]
    points = [find_innermost_point(mask)[0] for mask in gt_masks]
    arguments = (root, "--sam", require_hub_model(DEFAULT_SAM))

    def compute_coverage():
        """Return the fraction of each of `gt_masks` that the first saved mask covers."""
        return compute_mask_iou(gt_masks, read_masks(root)[:1], is_crowd=[True]).ravel()

    with LabelServerProcess(*arguments, "--classes", "pig") as server:
        tab = LabelingTab(browser, server.url, IMAGE_SIZE)
        tab.click_point(*points[0])
        [first_annotation] = read_record(root).annotations
        assert compute_mask_iou([first_annotation.mask], gt_masks[:1], [False]) > 0.8
        tab.click_point(*points[1])
        assert (compute_coverage()[:2] > 0.7).all()
        tab.click_point(*points[0], button="right")
        assert compute_coverage()[0] < 0.2
        tab.press_keys("Control+z", "Control+z")
        assert read_record(root).annotations == [first_annotation]

        tab.click_point(*points[1], modifiers=["Shift"])
        tab.drag_pointer(gt_instances.boxes[2, :2], gt_instances.boxes[2, 2:])
        assert (compute_mask_iou(read_masks(root), gt_masks, [False] * 3).diagonal() > 0.7).all()
        expected_annotations = read_record(root).annotations
        tab.reload_page()
        assert tab.get_text("instance-count") == "3"
        assert tab.get_text("image-state") == "Started"
        assert tab.get_text("save-status") == "Saved"

        server.process.kill()
        server.wait_for_exit()
        assert read_record(root).annotations == expected_annotations
        tab.press_keys("Enter")
        assert tab.get_text("save-status") == "Not saved"
        assert tab.get_text("image-name") == "0.jpg"
        assert "not running" in tab.get_text("error-banner")

    with LabelServerProcess(*arguments, port=server.port) as server:
        expect(tab.page.locator("#save-status")).to_have_text("Saved")
        record = read_record(root)
        assert (record.state, record.annotations) == ("done", expected_annotations)
        tab.press_keys("n", "b")
        tab.drag_pointer((20, 20), (50, 40))
        tab.press_keys("Enter")
        tab.drag_pointer((20, 20), (50, 40))
        assert tab.get_text("progress-text") == "2 of 3 done"
        server.process.terminate()
        assert server.wait_for_exit() == 0
        assert "2 of 3 images are done" in server.output
    tab.page.close()
    assert not tab.uncaught_errors
    coco = json.loads((root / COCO_PATH).read_text())
    assert [image["file_name"] for image in coco["images"]] == ["0.jpg", "1.jpg"]
    assert len(coco["annotations"]) == 4

    result = run_cli("fit", "--data.root", root, "--trainer.max_epochs", 1, "--out", "run", *TINY_RUN_ARGUMENTS)
    assert result.exit_code == 0, result.stderr
    assert "1 train, 1 val" in result.stderr
    assert "2.jpg" in result.stderr
    assert lv.load("run").names == ("pig",)


def test_names_are_escaped_and_all_resources_are_local(open_tab, root):
    image_name = "<img src=x onerror=alert(1)> 돼지 #1%20.jpg"
    class_name = "<b>pig</b> & 'sow'"
    (root / "0.jpg").rename(root / image_name)
    (root / "1.jpg").write_bytes(b"")
    tab = open_tab()
    assert "1.jpg is corrupt" in tab.get_text("load-error")
    tab.press_keys("d", "d", "b")
    tab.page.get_by_label("New class").fill(class_name)
    tab.press_keys("Enter")
    tab.click_point(20, 40)
    tab.press_keys("Enter")
    tab.page.get_by_title(image_name).click()
    tab.wait_until_idle()
    assert tab.get_text("image-name") == image_name
    assert class_name in tab.get_text("annotation-list")
    assert tab.page.locator("img, .row b").count() == 0
    [sample] = lv.read_dataset(root).samples
    assert (sample.name, sample.instances.class_names) == (image_name, [class_name])
    hostnames = tab.page.evaluate("performance.getEntriesByType('resource').map(({ name }) => new URL(name).hostname)")
    assert set(hostnames) == {"127.0.0.1"}


def test_finish_leaves_no_error_and_sends_no_further_request(open_tab):
    tab = open_tab()
    tab.page.clock.install()
    tab.reload_page()
    tab.press_keys("Enter")  # This starts the timer of a toast.
    tab.page.get_by_role("button", name="Finish").dblclick()
    expect(tab.page.locator("#exit-message")).to_contain_text("0 of 3 images are done")
    requests = []
    tab.page.on("request", lambda request: requests.append(request.url))
    tab.page.set_viewport_size({"width": 900, "height": 500})
    tab.page.mouse.click(100, 100)
    tab.page.keyboard.press("Enter")
    tab.page.clock.fast_forward(60_000)
    expect(tab.page.locator("main")).to_be_hidden()
    assert (requests, tab.uncaught_errors) == ([], [])
