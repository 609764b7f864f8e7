"""`mask_nms` and `rasterization` of a one-stage network as tensor operations, for a GPU or an ONNX graph.

No shape or branch depends on a tensor's values, and nothing is read on the host, so the functions can be captured.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from livestock_vision.inference import mask_nms
from livestock_vision.inference.rasterization import compute_run_boundaries
from livestock_vision.networks.box_overlap import compute_paired_iou
from livestock_vision.networks.stages import PROTOTYPE_STRIDE

# Each round resolves one more link of a chain of suppressions (Zheng et al., 2021, Cluster-NMS).
NMS_ROUND_COUNT = 8
# The static capacities of `rasterize_masks`. About one candidate in ten is kept, and most columns have one run.
COLUMNS_PER_CANDIDATE = 128
EDGES_PER_COLUMN = 4


def suppress_duplicates(
    boxes: Tensor, image_boxes: Tensor, classes: Tensor, mask_logits: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the (N,) mask of the candidates that `MaskNMS` keeps, and whether `NMS_ROUND_COUNT` was sufficient.

    Args:
        boxes: (N, 4) in input pixels, by descending score.
        image_boxes: (N, 4), the same boxes clipped to the image, at any scale.
        classes: (N,).
        mask_logits: (N, H / 4, W / 4).
    """
    masks = (mask_logits > 0).flatten(1) * _fill_boxes(_compute_windows(boxes), mask_logits)
    areas = masks.sum(1)
    starts, stops = (boxes / PROTOTYPE_STRIDE).round().split([2, 2], 1)
    stops = stops.maximum(starts + 1)
    widths, heights = (stops - starts).unbind(1)

    # In these matrices, the candidate of a row may suppress that of a column.
    intersections = masks @ masks.T
    mask_ious = intersections / (areas[:, None] + areas - intersections).clamp(min=1)
    coverages = masks @ _fill_boxes(torch.cat([starts, stops], 1), mask_logits).T / (widths * heights)
    box_ious = compute_paired_iou(image_boxes[:, None], image_boxes[None])
    ranks = torch.arange(boxes.shape[0], device=boxes.device)
    has_higher_score = ranks[:, None] < ranks
    is_same_class = classes[:, None] == classes
    has_high_overlap = box_ious > mask_nms.HIGH_OVERLAP_BOX_IOU
    is_duplicate = (
        (box_ious >= mask_nms.DUPLICATE_BOX_IOU)
        | ((box_ious > mask_nms.DISTINCT_BOX_IOU) & (mask_ious > mask_nms.DUPLICATE_MASK_IOU))
        | (has_high_overlap & (coverages > mask_nms.MAX_BOX_COVERAGE))
    )
    is_cross_class_duplicate = ~is_same_class & has_high_overlap & (mask_ious > mask_nms.CROSS_CLASS_MASK_IOU)

    is_distinct, is_stable = _run_greedy_suppression(has_higher_score & is_same_class & is_duplicate, areas > 0)
    is_kept, is_stable_across_classes = _run_greedy_suppression(
        has_higher_score & is_cross_class_duplicate, is_distinct
    )
    return is_kept, (is_stable & is_stable_across_classes).all()


def _compute_windows(boxes: Tensor) -> Tensor:
    """Return `compute_prototype_windows` of (N, 4) boxes, without clipping them to the grid."""
    cell_boxes = boxes / PROTOTYPE_STRIDE
    return torch.cat([(cell_boxes[:, :2] - 0.5).floor(), (cell_boxes[:, 2:] + 0.5).ceil()], 1)


def _fill_boxes(cell_boxes: Tensor, mask_logits: Tensor) -> Tensor:
    """Return the (N, h * w) float masks of (N, 4) integer boxes on the grid of the (N, h, w) `mask_logits`."""
    y, x = (torch.arange(length, device=cell_boxes.device) for length in mask_logits.shape[1:])
    x1, y1, x2, y2 = cell_boxes.split([1] * 4, 1)
    return (((y >= y1) & (y < y2)).float()[:, :, None] * ((x >= x1) & (x < x2)).float()[:, None]).flatten(1)


def _run_greedy_suppression(can_suppress: Tensor, is_eligible: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (N,) masks of the eligible candidates that no kept one suppresses, and of those that are stable."""
    suppression_matrix = can_suppress.float()
    is_kept = was_kept = is_eligible
    for _ in range(NMS_ROUND_COUNT):
        was_kept, is_kept = is_kept, is_eligible & ((is_kept.float()[None] @ suppression_matrix)[0] < 0.5)
    return is_kept, is_kept == was_kept


def rasterize_masks(
    boxes: Tensor, image_boxes: Tensor, is_kept: Tensor, mask_logits: Tensor, geometry: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Compute the run edges of the kept masks, as `rasterize_mask` does. Their pixel columns are concatenated.

    Args:
        boxes: (N, 4) in input pixels.
        image_boxes: (N, 4) in the pixels of the original image.
        is_kept: (N,).
        mask_logits: (N, H / 4, W / 4).
        geometry: (3,) float64: the x and y scale factors from the original image to the input, and its height.

    Returns:
        The concatenated edges, with padding; the (N,) end index of each mask's; and whether the capacity sufficed.
    """
    candidate_count, row_count, column_count = mask_logits.shape
    scale_x, scale_y, image_height = geometry.unbind()
    left, top, right, bottom = image_boxes.round().unbind(1)
    column_ends = ((right - left).clamp(min=0).nan_to_num().long() * is_kept).cumsum(0)
    slots = torch.arange(COLUMNS_PER_CANDIDATE * candidate_count, device=boxes.device)
    mask_indices = torch.searchsorted(column_ends, slots, right=True).clamp(max=candidate_count - 1)
    x = slots + (right - column_ends)[mask_indices]

    cell_x = ((x + 0.5) * scale_x / PROTOTYPE_STRIDE - 0.5).nan_to_num().clamp(0, column_count - 1)
    lower_indices = cell_x.long()
    upper_indices = (lower_indices + 1).clamp(max=column_count - 1)
    lower, upper = (mask_logits[mask_indices, :, indices] for indices in (lower_indices, upper_indices))
    columns = lower.lerp(upper, cell_x.frac().float()[:, None])
    _, y1, _, y2 = _compute_windows(boxes)[mask_indices].split(1, 1)
    y = torch.arange(row_count, device=boxes.device)
    is_inside = (y >= y1) & (y < y2) & (slots < column_ends[-1])[:, None]
    values = F.pad(columns.masked_fill(~is_inside, -1), (1, 1), value=-1).flatten()

    is_foreground = values > 0
    ranks = torch.arange(1, EDGES_PER_COLUMN * len(slots) + 1, device=boxes.device)
    transitions = torch.searchsorted((is_foreground[1:] != is_foreground[:-1]).cumsum(0), ranks)
    edge_ends = torch.searchsorted(transitions, column_ends * (row_count + 2))
    transitions = transitions.clamp(max=len(values) - 2)
    edge_slots = transitions // (row_count + 2)
    edge_masks = mask_indices[edge_slots]
    rows = compute_run_boundaries(
        torch, values, transitions, row_count, (0, PROTOTYPE_STRIDE / scale_y), top[edge_masks], bottom[edge_masks]
    )
    edges = (x[edge_slots] * image_height + rows).long()
    return edges, edge_ends, (column_ends[-1] < len(slots)) & (edge_ends[-1] < len(ranks))
