"""IoU of paired boxes, and IoU-based regression losses. Boxes are x1, y1, x2, y2."""

import math
from typing import Literal

import torch
from torch import Tensor

BoxLossType = Literal["mpdiou", "mpdiou_printed", "ciou", "diou", "giou"]
_EPSILON = 1e-7


def compute_paired_iou(pred_boxes: Tensor, gt_boxes: Tensor) -> Tensor:
    """Compute the elementwise IoU of two broadcastable (..., 4) tensors."""
    iou, _ = _compute_iou_and_union(pred_boxes, gt_boxes)
    return iou


def compute_box_loss(pred_boxes: Tensor, gt_boxes: Tensor, loss_type: BoxLossType, image_diagonal: float = 1) -> Tensor:
    """Compute 1 - IoU plus the penalty term of `loss_type`.

    Args:
        pred_boxes: (N, 4).
        gt_boxes: (N, 4).
        loss_type: "mpdiou" follows Ma and Xu (2023), and "mpdiou_printed" the equation printed in the deer paper.
        image_diagonal: The length in pixels that normalizes the two MPDIoU penalties.

    Returns:
        (N,).
    """
    iou, union = _compute_iou_and_union(pred_boxes, gt_boxes)
    squared_corner_distances = (pred_boxes - gt_boxes).square().unflatten(-1, (2, 2)).sum(-1)
    if loss_type == "mpdiou":
        return 1 - iou + squared_corner_distances.sum(-1) / image_diagonal**2
    if loss_type == "mpdiou_printed":
        return 1 - iou + (squared_corner_distances.amin(-1) + _EPSILON).sqrt() / image_diagonal

    enclosing_size = pred_boxes[:, 2:].maximum(gt_boxes[:, 2:]) - pred_boxes[:, :2].minimum(gt_boxes[:, :2])
    if loss_type == "giou":
        return 2 - iou - union / (enclosing_size.prod(-1) + _EPSILON)

    center_offsets = (pred_boxes[:, :2] + pred_boxes[:, 2:] - gt_boxes[:, :2] - gt_boxes[:, 2:]) / 2
    diou_loss = 1 - iou + center_offsets.square().sum(-1) / (enclosing_size.square().sum(-1) + _EPSILON)
    if loss_type == "diou":
        return diou_loss

    aspect_penalty = 4 / math.pi**2 * (_compute_aspect_angle(pred_boxes) - _compute_aspect_angle(gt_boxes)).square()
    aspect_weight = (aspect_penalty / (1 - iou + aspect_penalty + _EPSILON)).detach()
    return diou_loss + aspect_weight * aspect_penalty


def _compute_iou_and_union(pred_boxes: Tensor, gt_boxes: Tensor) -> tuple[Tensor, Tensor]:
    x1, y1, x2, y2 = pred_boxes.unbind(-1)
    gt_x1, gt_y1, gt_x2, gt_y2 = gt_boxes.unbind(-1)
    intersection = _compute_overlap(x1, x2, gt_x1, gt_x2) * _compute_overlap(y1, y2, gt_y1, gt_y2)
    union = (x2 - x1) * (y2 - y1) + (gt_x2 - gt_x1) * (gt_y2 - gt_y1) - intersection + _EPSILON
    return intersection / union, union


def _compute_overlap(start: Tensor, stop: Tensor, other_start: Tensor, other_stop: Tensor) -> Tensor:
    return (stop.minimum(other_stop) - start.maximum(other_start)).clamp(min=0)


def _compute_aspect_angle(boxes: Tensor) -> Tensor:
    return torch.atan((boxes[:, 2] - boxes[:, 0]) / (boxes[:, 3] - boxes[:, 1] + _EPSILON))
