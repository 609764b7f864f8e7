"""Matching of anchors or RoIs to ground-truth boxes, and their subsampling, vectorized over the batch."""

from typing import NamedTuple

import torch
from torch import Tensor

from livestock_vision.networks.base import Targets
from livestock_vision.networks.box_overlap import compute_paired_iou
from livestock_vision.networks.crowds import find_points_in_crowds

# Instances are matched in chunks, because the IoU matrix of a crowded image and all anchors may not fit in memory.
_INSTANCE_CHUNK_SIZE = 32


class PaddedTargets(NamedTuple):
    """The instances of each of B images, padded to M with zero-area boxes."""

    boxes: Tensor  # (B, M, 4)
    instance_indices: Tensor  # (B, M) indices into the `Targets`; -1 for padding
    crowds: Targets | None = None

    @classmethod
    def from_targets(cls, targets: Targets, batch_size: int) -> "PaddedTargets":
        counts = torch.bincount(targets.image_indices, minlength=batch_size)
        first_indices = counts.cumsum(0) - counts
        flat_indices = torch.arange(len(targets.image_indices), device=counts.device)
        indices_within_image = flat_indices - first_indices[targets.image_indices]

        instance_indices = counts.new_full((batch_size, max(int(counts.max()), 1)), -1)
        instance_indices[targets.image_indices, indices_within_image] = flat_indices
        boxes_with_padding = torch.cat([targets.boxes, targets.boxes.new_zeros(1, 4)])
        return cls(boxes_with_padding[instance_indices], instance_indices, targets.crowds)

    def find_ignored_boxes(self, boxes: Tensor) -> Tensor:
        """Return the (B, A) mask of the (B, A, 4) or (A, 4) `boxes` whose center lies in a crowd region."""
        centers = (boxes[..., :2] + boxes[..., 2:]).float() / 2
        return find_points_in_crowds(centers.expand(len(self.boxes), -1, -1), self.crowds)


class Matches(NamedTuple):
    """The best ground-truth match of each box. All fields are (B, A)."""

    iou: Tensor
    gt_indices: Tensor  # along the M axis of `PaddedTargets`
    is_best_match: Tensor  # whether no other box has a higher IoU with some instance


class Subsample(NamedTuple):
    """A random selection of boxes, with positives first. All fields are (B, num_samples)."""

    indices: Tensor
    is_positive: Tensor
    is_valid: Tensor  # False for padding, where an image has too few boxes


def match_boxes(boxes: Tensor, targets: PaddedTargets) -> Matches:
    """Match (B, A, 4) boxes, or (1, A, 4) boxes that all images share, to the instances of their image."""
    chunk_ious = []
    chunk_gt_indices = []
    chunk_best_matches = []
    for start in range(0, targets.boxes.shape[1], _INSTANCE_CHUNK_SIZE):
        iou = compute_paired_iou(boxes[:, None], targets.boxes[:, start : start + _INSTANCE_CHUNK_SIZE, None])
        max_iou, gt_indices = iou.max(1)
        chunk_ious.append(max_iou)
        chunk_gt_indices.append(gt_indices + start)
        chunk_best_matches.append((iou >= iou.amax(2, keepdim=True).clamp(min=1e-6)).any(1))
    max_iou, chunk_indices = torch.stack(chunk_ious).max(0)
    gt_indices = torch.stack(chunk_gt_indices).gather(0, chunk_indices[None])[0]
    return Matches(max_iou, gt_indices, torch.stack(chunk_best_matches).any(0))


def subsample_labels(is_positive: Tensor, is_negative: Tensor, num_samples: int, max_positives: int) -> Subsample:
    """Randomly select up to `max_positives` positives per image, and fill up to `num_samples` with negatives.

    `is_positive` and `is_negative` are (B, A) masks.
    """
    box_count = is_positive.shape[1]
    random_keys = 1 - torch.rand(is_positive.shape, device=is_positive.device)  # in (0, 1]
    positive_indices = (random_keys * is_positive).topk(min(max_positives, box_count)).indices
    is_selected = torch.zeros_like(is_positive).scatter_(1, positive_indices, True) & is_positive
    # Selected positives have a priority above 2, negatives in (0, 1], and all other boxes 0.
    priorities = torch.where(is_selected, 2 + random_keys, random_keys * is_negative)
    priorities, indices = priorities.topk(min(num_samples, box_count))
    return Subsample(indices, is_positive=priorities > 2, is_valid=priorities > 0)
