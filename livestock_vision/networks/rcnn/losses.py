"""Mask R-CNN's original losses, and the IoU-aware losses of the tuned heads."""

import torch
from torch import Tensor
from torch.nn import functional as F

from livestock_vision.networks.base import Targets
from livestock_vision.networks.box_overlap import compute_box_loss, compute_paired_iou
from livestock_vision.networks.layers import compute_dice_loss
from livestock_vision.networks.rcnn.box_coding import ROI_DELTA_STDS, decode_boxes, encode_boxes
from livestock_vision.networks.rcnn.matching import PaddedTargets, match_boxes, subsample_labels
from livestock_vision.networks.rcnn.proposals import RPNOutput

ANCHORS_PER_IMAGE = 256
POSITIVE_ANCHOR_IOU = 0.7
NEGATIVE_ANCHOR_IOU = 0.3

TUNED_POSITIVE_ANCHOR_IOU = 0.5
TUNED_CLASS_WEIGHT = 2
TUNED_BOX_WEIGHT = 2.5


def compute_rpn_losses(output: RPNOutput, targets: PaddedTargets) -> dict[str, Tensor]:
    """Compute the objectness cross-entropy and the L1 box loss on a random subsample of the anchors."""
    matches = match_boxes(output.anchors[None], targets)
    is_positive = (matches.iou >= POSITIVE_ANCHOR_IOU) | matches.is_best_match
    is_negative = (matches.iou < NEGATIVE_ANCHOR_IOU) & ~is_positive & ~targets.find_ignored_boxes(output.anchors)
    subsample = subsample_labels(is_positive, is_negative, ANCHORS_PER_IMAGE, ANCHORS_PER_IMAGE // 2)
    anchor_indices = subsample.indices
    image_indices = torch.arange(len(anchor_indices), device=anchor_indices.device)[:, None]

    gt_boxes = targets.boxes[image_indices, matches.gt_indices[image_indices, anchor_indices]]
    target_deltas = encode_boxes(gt_boxes, output.anchors[anchor_indices])
    box_errors = (output.box_deltas[image_indices, anchor_indices] - target_deltas).abs().sum(-1)
    cross_entropy = F.binary_cross_entropy_with_logits(
        output.objectness_logits[image_indices, anchor_indices], subsample.is_positive.float(), reduction="none"
    )
    valid_count = subsample.is_valid.sum().clamp(min=1)
    return {
        "proposal_class": (cross_entropy * subsample.is_valid).sum() / valid_count,
        "proposal_box": (box_errors * subsample.is_positive).sum() / valid_count,
    }


def compute_tuned_rpn_losses(output: RPNOutput, targets: PaddedTargets) -> dict[str, Tensor]:
    """Compute the quality focal loss (Li et al., 2020) on all anchors, and the GIoU loss on the positive ones.

    The objectness target of a positive anchor is the IoU of its predicted box.
    """
    matches = match_boxes(output.anchors[None], targets)
    is_positive = (matches.iou >= TUNED_POSITIVE_ANCHOR_IOU) | matches.is_best_match
    image_indices, anchor_indices = is_positive.nonzero().T
    pred_boxes = decode_boxes(output.box_deltas[image_indices, anchor_indices], output.anchors[anchor_indices])
    gt_boxes = targets.boxes[image_indices, matches.gt_indices[image_indices, anchor_indices]]

    logits = output.objectness_logits
    target_scores = torch.zeros_like(logits)
    target_scores.index_put_((image_indices, anchor_indices), compute_paired_iou(pred_boxes.detach(), gt_boxes))
    cross_entropy = F.binary_cross_entropy_with_logits(logits, target_scores, reduction="none")
    focal_loss = cross_entropy * (logits.sigmoid() - target_scores).square()
    focal_loss = focal_loss * (is_positive | ~targets.find_ignored_boxes(output.anchors))
    positive_count = max(len(image_indices), 1)
    return {
        "proposal_class": TUNED_CLASS_WEIGHT * focal_loss.sum() / positive_count,
        "proposal_box": TUNED_BOX_WEIGHT * compute_box_loss(pred_boxes, gt_boxes, "giou").sum() / positive_count,
    }


def compute_box_head_losses(
    class_logits: Tensor,
    box_deltas: Tensor,
    rois: Tensor,
    gt_boxes: Tensor,
    labels: Tensor,
    is_valid: Tensor,
    *,
    tuned: bool,
) -> dict[str, Tensor]:
    """Compute the classification and box regression losses of N RoIs.

    Args:
        class_logits: (N, K + 1), with the background last.
        box_deltas: (N, 4) for the class in `labels`.
        rois: (N, 4).
        gt_boxes: (N, 4) matched ground-truth boxes.
        labels: (N,) class indices; K for the background.
        is_valid: (N,) False for padding.
        tuned: Use the IoU of the predicted box as a soft class target, and the GIoU loss instead of L1.
    """
    is_positive = labels < class_logits.shape[1] - 1
    valid_count = is_valid.sum().clamp(min=1)
    cross_entropy = F.cross_entropy(class_logits, labels, reduction="none")
    if not tuned:
        box_errors = (box_deltas - encode_boxes(gt_boxes, rois, ROI_DELTA_STDS)).abs().sum(-1)
        return {
            "class": (cross_entropy * is_valid).sum() / valid_count,
            "box": (box_errors * is_positive).sum() / valid_count,
        }

    pred_boxes = decode_boxes(box_deltas, rois, ROI_DELTA_STDS)
    background_cross_entropy = -class_logits.log_softmax(-1)[:, -1]
    iou = compute_paired_iou(pred_boxes.detach(), gt_boxes)
    soft_cross_entropy = torch.lerp(background_cross_entropy, cross_entropy, iou)
    giou_loss = compute_box_loss(pred_boxes, gt_boxes, "giou")
    return {
        "class": (soft_cross_entropy * is_valid).sum() / valid_count * TUNED_CLASS_WEIGHT,
        "box": TUNED_BOX_WEIGHT * (giou_loss * is_positive).sum() / is_positive.sum().clamp(min=1),
    }


def compute_mask_loss(logits: Tensor, mask_targets: Tensor, is_positive: Tensor, use_dice: bool) -> Tensor:
    """Compute the cross-entropy of (N, G, G) masks, plus the Dice loss if `use_dice`, averaged over the positives."""
    losses = F.binary_cross_entropy_with_logits(logits, mask_targets, reduction="none").mean((1, 2))
    if use_dice:
        losses = losses + compute_dice_loss(logits.flatten(1), mask_targets.flatten(1))
    return (losses * is_positive).sum() / is_positive.sum().clamp(min=1)


def sample_mask_targets(targets: Targets, instance_indices: Tensor, rois: Tensor, grid_size: int) -> Tensor:
    """Resample ground-truth masks from the grids over their boxes to grids over the RoIs.

    Args:
        targets: The instances of the batch.
        instance_indices: (N,) indices into `targets`; -1 selects an empty mask.
        rois: (N, 4).
        grid_size: G, the side length of the result.

    Returns:
        (N, G, G) in [0, 1].
    """
    masks = F.pad(targets.masks, (0, 0, 0, 0, 0, 1))[instance_indices, None] / 255
    gt_boxes = F.pad(targets.boxes, (0, 0, 0, 1))[instance_indices]
    gt_sizes = (gt_boxes[:, 2:] - gt_boxes[:, :2]).clamp(min=1)
    steps = ((torch.arange(grid_size, device=rois.device) + 0.5) / grid_size)[:, None]
    points = rois[:, None, :2] + (rois[:, 2:] - rois[:, :2])[:, None] * steps
    x, y = ((points - gt_boxes[:, None, :2]) / gt_sizes[:, None] * 2 - 1).unbind(-1)
    grid = torch.stack(torch.broadcast_tensors(x[:, None], y[..., None]), -1)
    return F.grid_sample(masks, grid, align_corners=False)[:, 0]
