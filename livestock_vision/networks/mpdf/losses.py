"""MPDF-DetSeg's four losses, computed in fp32 and vectorized over the batch."""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from livestock_vision.networks.base import Targets
from livestock_vision.networks.box_overlap import BoxLossType, compute_box_loss
from livestock_vision.networks.crowds import find_points_in_crowds
from livestock_vision.networks.layers import compute_dice_loss
from livestock_vision.networks.mpdf.assignment import Assignment, assign_cells
from livestock_vision.networks.mpdf.head import NUM_BINS, HeadOutput, decode_boxes
from livestock_vision.networks.sampling import FeatureTable
from livestock_vision.networks.stages import PROTOTYPE_STRIDE

LOSS_WEIGHTS = {"box": 7.5, "distribution": 1.5, "class": 0.5, "mask": 7.5}


def compute_mpdf_losses(
    output: HeadOutput, targets: Targets, box_loss_type: BoxLossType, use_dice: bool
) -> dict[str, Tensor]:
    """Compute the losses named in `LOSS_WEIGHTS`, multiplied by their weights."""
    all_boxes = decode_boxes(output.distance_logits.detach(), output.centers, output.strides)
    assignment = assign_cells(all_boxes, output.class_logits, output.centers, targets)

    # These have one entry per selected cell. An unassigned one has a target score of 0, and so no weight.
    instance_count, cells_per_instance = assignment.cell_indices.shape
    instance_indices = torch.arange(instance_count * cells_per_instance, device=all_boxes.device) // cells_per_instance
    image_indices = targets.image_indices[instance_indices]
    cell_indices = assignment.cell_indices.flatten()
    target_scores = assignment.target_scores.flatten()
    distance_logits = output.distance_logits[image_indices, cell_indices]
    centers = output.centers[cell_indices]
    strides = output.strides[cell_indices]
    gt_boxes = targets.boxes[instance_indices]

    # All instances have equal weight in the box losses. With the target scores as weights, a small part that starts
    # with an inaccurate box and few cells would get too little gradient to improve.
    instance_score_sums = assignment.target_scores.sum(1)
    assigned_instance_count = instance_score_sums.count_nonzero().clamp(min=1)
    cell_weights = target_scores / instance_score_sums[instance_indices].clamp(min=1e-30) / assigned_instance_count

    image_diagonal = PROTOTYPE_STRIDE * math.hypot(*output.prototypes.shape[2:])
    pred_boxes = decode_boxes(distance_logits, centers, strides)
    box_loss = (compute_box_loss(pred_boxes, gt_boxes, box_loss_type, image_diagonal) * cell_weights).sum()

    gt_distances = torch.cat([centers - gt_boxes[:, :2], gt_boxes[:, 2:] - centers], 1) / strides
    distribution_loss = (compute_distribution_loss(distance_logits, gt_distances) * cell_weights).sum()

    _, cell_count, class_count = output.class_logits.shape
    labels = targets.labels[instance_indices].clamp(min=0)
    flat_indices = (image_indices * cell_count + cell_indices) * class_count + labels
    class_targets = target_scores.new_zeros(output.class_logits.numel()).index_add_(0, flat_indices, target_scores)
    class_targets = class_targets.view(output.class_logits.shape)
    class_weights = None
    if targets.crowds:
        is_in_crowd = find_points_in_crowds(output.centers.expand(len(class_targets), -1, -1), targets.crowds)
        class_weights = (~is_in_crowd[..., None] | (class_targets > 0)).float()
    cross_entropy = F.binary_cross_entropy_with_logits(
        output.class_logits, class_targets, class_weights, reduction="sum"
    )

    losses = {
        "box": box_loss,
        "distribution": distribution_loss,
        "class": cross_entropy / target_scores.sum().clamp(min=1),
        "mask": compute_mask_loss(output, targets, assignment, use_dice),
    }
    return {name: LOSS_WEIGHTS[name] * loss for name, loss in losses.items()}


def compute_distribution_loss(distance_logits: Tensor, gt_distances: Tensor) -> Tensor:
    """Compute the distribution focal loss: the cross-entropy against the two bins around each distance.

    Args:
        distance_logits: (N, 4, NUM_BINS).
        gt_distances: (N, 4) in strides.

    Returns:
        (N,).
    """
    bins = torch.arange(NUM_BINS, device=gt_distances.device)
    bin_distances = (gt_distances.clamp(0, NUM_BINS - 1)[..., None] - bins).abs()
    target_distribution = (1 - bin_distances).clamp(min=0)
    return -(target_distribution * distance_logits.log_softmax(-1)).sum(-1).mean(-1)


def compute_mask_loss(output: HeadOutput, targets: Targets, assignment: Assignment, use_dice: bool) -> Tensor:
    """Compute the mean cross-entropy inside each ground-truth box, plus the Dice loss if `use_dice`.

    The prototypes are sampled once per instance, and all cells of the instance use those samples.
    """
    prototype_table = FeatureTable.from_feature_maps([output.prototypes], [PROTOTYPE_STRIDE])
    prototypes = prototype_table.sample_boxes(targets.image_indices, targets.boxes, targets.masks.shape[-1])
    logits = output.coefficients[targets.image_indices[:, None], assignment.cell_indices] @ prototypes.mT
    mask_targets = (targets.masks.flatten(1)[:, None] / 255).expand_as(logits)
    cell_losses = F.binary_cross_entropy_with_logits(logits, mask_targets, reduction="none").mean(-1)
    if use_dice:
        cell_losses = cell_losses + compute_dice_loss(logits, mask_targets)
    return (cell_losses * assignment.is_assigned).sum() / assignment.is_assigned.sum().clamp(min=1)
