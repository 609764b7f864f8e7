"""Task-aligned assignment of cells to ground-truth instances (Feng et al., TOOD, 2021)."""

from typing import NamedTuple

import torch
from torch import Tensor

from livestock_vision.networks.base import PADDING_LABEL, Targets
from livestock_vision.networks.box_overlap import compute_paired_iou
from livestock_vision.networks.stages import CELL_STRIDES

CELLS_PER_INSTANCE = 10
SCORE_EXPONENT = 0.5
IOU_EXPONENT = 6.0
_INSTANCE_CHUNK_SIZE = 256


class Assignment(NamedTuple):
    """The T best-aligned cells of each of N instances."""

    cell_indices: Tensor  # (N, T)
    is_assigned: Tensor  # (N, T): False if the instance contains fewer cells, or another instance won this cell
    target_scores: Tensor  # (N, T): the classification target of the cell; 0 where it is not assigned


@torch.no_grad()
def assign_cells(pred_boxes: Tensor, class_logits: Tensor, centers: Tensor, targets: Targets) -> Assignment:
    """Assign each instance the cells inside its box that have the highest alignment metric.

    Args:
        pred_boxes: (B, A, 4) predictions of the A cells.
        class_logits: (B, A, K).
        centers: (A, 2) cell centers in pixels.
        targets: The instances. Their masks are not used, and padding rows get no cell.
    """
    batch_size, cell_count, _ = pred_boxes.shape
    # Chunks bound the memory of the (N, A) matrices of a crowded batch.
    instance_tensors = targets.image_indices, targets.boxes, targets.labels
    chunks = zip(*(tensor.split(_INSTANCE_CHUNK_SIZE) for tensor in instance_tensors), strict=True)
    top_cells = [_find_top_cells(pred_boxes, class_logits, centers, *chunk) for chunk in chunks]
    alignment, cell_indices = map(torch.cat, zip(*top_cells, strict=True))

    # A cell that several instances selected is assigned to the one with the highest IoU, and on a tie to the last.
    # Instances with fewer than CELLS_PER_INSTANCE cells take priority. Otherwise a head would win every cell of its
    # eye. The three criteria are encoded in one integer, so that a single scatter resolves all conflicts.
    instance_count = len(cell_indices)
    has_few_cells = alignment[:, -1:] < 0
    iou = compute_paired_iou(pred_boxes[targets.image_indices[:, None], cell_indices], targets.boxes[:, None])
    tie_breakers = torch.arange(instance_count, device=cell_indices.device)[:, None]
    priorities = ((iou + has_few_cells) * 2**24).long() * instance_count + tie_breakers
    priorities = priorities.masked_fill(alignment < 0, -1)
    flat_indices = targets.image_indices[:, None] * cell_count + cell_indices
    max_priorities = priorities.new_zeros(batch_size * cell_count)
    max_priorities.scatter_reduce_(0, flat_indices.flatten(), priorities.flatten(), "amax")
    is_assigned = priorities == max_priorities[flat_indices]

    alignment = alignment * is_assigned
    max_iou = (iou * is_assigned).amax(1, keepdim=True)
    target_scores = alignment / alignment.amax(1, keepdim=True).clamp(min=1e-30) * max_iou
    return Assignment(cell_indices, is_assigned, target_scores)


def _find_top_cells(
    pred_boxes: Tensor, class_logits: Tensor, centers: Tensor, image_indices: Tensor, gt_boxes: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the (N, T) alignment and indices of each instance's best cells. Outside its box, the alignment is -1."""
    is_inside = _find_cells_inside_boxes(centers, gt_boxes) & (labels != PADDING_LABEL)[:, None]
    # With the coordinates as the leading axis in memory, each of them is contiguous.
    instance_boxes = pred_boxes.permute(2, 0, 1).contiguous()[:, image_indices].permute(1, 2, 0)
    iou = compute_paired_iou(instance_boxes, gt_boxes[:, None])
    scores = class_logits[image_indices, :, labels.clamp(min=0)].sigmoid()
    alignment = torch.where(is_inside, scores**SCORE_EXPONENT * iou**IOU_EXPONENT, -1)
    return alignment.topk(min(CELLS_PER_INSTANCE, len(centers)))


def _find_cells_inside_boxes(centers: Tensor, boxes: Tensor) -> Tensor:
    """Return the (N, A) mask of the (A, 2) cell centers that lie inside each of the (N, 4) boxes."""
    box_centers = (boxes[:, :2] + boxes[:, 2:]) / 2
    # A box smaller than the finest cell is enlarged. Otherwise it could contain no center and get no positive cell.
    half_sizes = ((boxes[:, 2:] - boxes[:, :2]) / 2).clamp(min=CELL_STRIDES[0] / 2)
    top_left = box_centers - half_sizes
    bottom_right = box_centers + half_sizes
    x, y = centers.T.contiguous()
    return (x >= top_left[:, :1]) & (x <= bottom_right[:, :1]) & (y >= top_left[:, 1:]) & (y <= bottom_right[:, 1:])
