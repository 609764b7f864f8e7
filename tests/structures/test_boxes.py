import numpy as np
from pycocotools import mask as coco_mask

from livestock_vision.structures.boxes import compute_box_iou


def test_box_iou_matches_pycocotools():
    xywh_boxes = np.random.default_rng(0).uniform(1, 50, (20, 4))
    xyxy_boxes = np.hstack([xywh_boxes[:, :2], xywh_boxes[:, :2] + xywh_boxes[:, 2:]])
    is_crowd = np.arange(8) % 3 == 0
    expected = coco_mask.iou(xywh_boxes[:12], xywh_boxes[12:], is_crowd.tolist())
    np.testing.assert_allclose(compute_box_iou(xyxy_boxes[:12], xyxy_boxes[12:], is_crowd), expected)


def test_box_iou_is_zero_for_degenerate_boxes():
    assert compute_box_iou(np.zeros((1, 4)), np.zeros((2, 4))).tolist() == [[0, 0]]
