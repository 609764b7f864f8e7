"""Masks, store access and input helpers for the Chromium tests."""

from livestock_vision.datasets.store import Annotation, AnnotationRecord
from livestock_vision.labeling.project import LabelingProject
from tests.support.labeling import IMAGE_SIZE, make_rectangle_mask

COCO_PATH = "livestock-labels/annotations.coco.json"
PIG_MASKS = [make_rectangle_mask(left, 20, left + 30, 60) for left in (5, 45, 85)]
PIG_CENTERS = [(20, 40), (60, 40), (100, 40)]


def write_record(root, image_name, state, masks, class_name="pig"):
    record = AnnotationRecord(IMAGE_SIZE, state, [Annotation(class_name, mask) for mask in masks])
    LabelingProject(root).store.write_record(image_name, root / image_name, record, "")


def read_record(root, image_name="0.jpg"):
    return LabelingProject(root).store.read_record(image_name)


def read_masks(root, image_name="0.jpg"):
    return [annotation.mask for annotation in read_record(root, image_name).annotations]


def read_class_names(root, image_name="0.jpg"):
    return [annotation.name for annotation in read_record(root, image_name).annotations]


def click_button(tab, name):
    tab.page.get_by_role("button", name=name, exact=True).click()
    tab.wait_until_idle()


def double_click_slowly(tab, locator):
    """Double-click, and let the page finish processing the first click before the second."""
    locator.hover()
    for click_count in (1, 2):
        tab.page.mouse.down(click_count=click_count)
        tab.page.mouse.up(click_count=click_count)
        tab.wait_until_idle()


def add_class(tab, class_name):
    tab.page.get_by_label("New class").fill(class_name)
    tab.press_keys("Enter")
