import numpy as np
import pytest

from livestock_vision.datasets import duplicate_masks
from livestock_vision.datasets.duplicate_masks import find_duplicate_instances
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.masks import Mask, compute_mask_iou
from tests.support.annotation_files import IMAGE, create_dataset
from tests.support.shapes import make_ellipse_mask, make_instances

SIZE = 100, 140


@pytest.mark.parametrize(
    ("ellipse", "class_index", "expected"),
    [
        pytest.param((70, 50, 80, 40), 0, {1: 0}, id="copy"),
        pytest.param((72, 51, 80, 40), 0, {1: 0}, id="second click"),
        pytest.param((70, 50, 80, 40), 1, {1: 0}, id="copy in another class"),
        pytest.param((70, 50, 72, 40), 1, {}, id="large nested part"),
        pytest.param((60, 50, 40, 30), 0, {}, id="nested instance"),
        pytest.param((80, 55, 80, 40), 0, {}, id="overlapping animal"),
    ],
)
def test_only_near_identical_mask_is_duplicate(ellipse, class_index, expected):
    masks = [make_ellipse_mask(SIZE, 70, 50, 80, 40), make_ellipse_mask(SIZE, *ellipse)]
    assert find_duplicate_instances(make_instances(masks, SIZE, [0, class_index], ("pig", "torso"))) == expected


def test_disjoint_masks_with_overlapping_boxes_are_not_compared(monkeypatch):
    compared_counts = []

    def record_comparison(pred_masks, gt_masks, is_crowd):
        compared_counts.append(len(gt_masks))
        return compute_mask_iou(pred_masks, gt_masks, is_crowd)

    monkeypatch.setattr(duplicate_masks, "compute_mask_iou", record_comparison)
    stripe = np.array([[0, 0], [2, 0], [82, 100], [80, 100]])
    masks = [Mask.from_polygons([stripe + np.array([2 * index, 0])], *SIZE) for index in [*range(29), 7]]
    assert find_duplicate_instances(Instances(SIZE, masks, [0] * 30, ["pig"])) == {29: 7}
    assert sum(compared_counts) == 1


def test_issue_locates_repeated_box(tmp_path):
    files = {"a.jpg": IMAGE, "a.txt": "0 .5 .5 .2 .2\n0 .2 .2 .2 .2\n0 .5 .5 .2 .2", "classes.txt": "pig"}
    [issue] = create_dataset(tmp_path, files).problems
    assert issue.kind == "repeated_label"
    assert "pig at (30, 20)" in issue.message
