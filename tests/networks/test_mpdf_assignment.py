from collections import defaultdict

import torch
from torchvision.ops import box_iou

from livestock_vision.networks.mpdf.assignment import assign_cells
from tests.support.networks import make_random_boxes, make_targets

CELL_CENTERS = torch.cartesian_prod(torch.arange(4.0, 64, 8), torch.arange(4.0, 64, 8))
CELL_COUNT = len(CELL_CENTERS)


def list_reference_candidates(pred_boxes, class_logits, targets):
    """Map each (image, cell) to the (has_few_cells, IoU, instance) priorities of the instances that select it."""
    candidates = defaultdict(list)
    for instance, (image, box) in enumerate(zip(targets.image_indices.tolist(), targets.boxes, strict=True)):
        iou = box_iou(pred_boxes[image], box[None])[:, 0]
        alignment = (class_logits[image, :, 0].sigmoid() ** 0.5 * iou**6).tolist()
        cells = [cell for cell, center in enumerate(CELL_CENTERS) if ((center >= box[:2]) & (center <= box[2:])).all()]
        cells.sort(key=alignment.__getitem__, reverse=True)
        for cell in cells[:10]:
            candidates[image, cell].append((len(cells) < 10, iou[cell].item(), instance))
    return candidates


def test_assign_cells_matches_loop_implementation():
    top_left = CELL_CENTERS - 4 - torch.rand(2, CELL_COUNT, 2) * 16
    bottom_right = CELL_CENTERS + 4 + torch.rand(2, CELL_COUNT, 2) * 16
    pred_boxes = torch.cat([top_left, bottom_right], -1)
    class_logits = torch.randn(2, CELL_COUNT, 1)
    gt_boxes = make_random_boxes(8)
    gt_boxes[:, 2:] = gt_boxes[:, 2:].maximum(gt_boxes[:, :2] + torch.tensor([16.0, 33]))
    targets = make_targets(gt_boxes, [0] * 4 + [1] * 4)

    candidates = list_reference_candidates(pred_boxes, class_logits, targets)
    assert any(len(priorities) > 1 for priorities in candidates.values())
    expected = {(max(priorities)[2], cell) for (_, cell), priorities in candidates.items()}

    assignment = assign_cells(pred_boxes, class_logits, CELL_CENTERS, targets)
    positions = assignment.is_assigned.nonzero().tolist()
    assert {(instance, assignment.cell_indices[instance, rank].item()) for instance, rank in positions} == expected


def test_small_nested_box_between_cell_centers_is_assigned():
    head_box = [16.0, 16, 40, 48]
    eye_box = [21.0, 21, 26, 26]
    pred_boxes = torch.tensor(head_box).expand(1, CELL_COUNT, 4)
    targets = make_targets(torch.tensor([eye_box, head_box]))
    assignment = assign_cells(pred_boxes, torch.zeros(1, CELL_COUNT, 1), CELL_CENTERS, targets)
    assert assignment.is_assigned.any(1).all()
