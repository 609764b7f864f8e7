import math

import pytest
import torch
from torchvision.ops import complete_box_iou_loss, distance_box_iou_loss, generalized_box_iou_loss

from livestock_vision.networks.box_overlap import compute_box_loss
from tests.support.networks import make_random_boxes


@pytest.mark.parametrize(
    ("loss_type", "reference_loss"),
    [("ciou", complete_box_iou_loss), ("diou", distance_box_iou_loss), ("giou", generalized_box_iou_loss)],
)
def test_box_loss_matches_torchvision(loss_type, reference_loss):
    pred_boxes = make_random_boxes(200)
    gt_boxes = make_random_boxes(200)
    torch.testing.assert_close(compute_box_loss(pred_boxes, gt_boxes, loss_type), reference_loss(pred_boxes, gt_boxes))


def test_mpdiou_variants_match_their_formulas():
    box = torch.tensor([[0.0, 0, 10, 10]])
    larger_box = torch.tensor([[0.0, 0, 13, 14]])
    iou_loss = 1 - 100 / 182
    assert compute_box_loss(box, larger_box, "mpdiou", 50).item() == pytest.approx(iou_loss + 25 / 2500)
    assert compute_box_loss(box, larger_box, "mpdiou_printed", 50).item() == pytest.approx(iou_loss, abs=1e-4)
    expected_shifted_loss = 1 - 81 / 119 + math.sqrt(2) / 50
    assert compute_box_loss(box + 1, box, "mpdiou_printed", 50).item() == pytest.approx(expected_shifted_loss)
