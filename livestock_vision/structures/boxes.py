"""Operations on NumPy arrays of boxes in (x1, y1, x2, y2) format."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def compute_box_iou(
    pred_boxes: NDArray[Any], gt_boxes: NDArray[Any], is_crowd: NDArray[np.bool_] | bool = False
) -> NDArray[Any]:
    """Compute the pairwise IoU of two sets of boxes.

    Args:
        pred_boxes: (N, 4).
        gt_boxes: (M, 4).
        is_crowd: (M,) or a scalar. For a crowd region the denominator is the predicted box's area, as in COCO.

    Returns:
        (N, M).
    """
    pred_x1, pred_y1, pred_x2, pred_y2 = pred_boxes.T[..., None]
    gt_x1, gt_y1, gt_x2, gt_y2 = gt_boxes.T
    intersection_width = np.maximum(np.minimum(pred_x2, gt_x2) - np.maximum(pred_x1, gt_x1), 0)
    intersection_height = np.maximum(np.minimum(pred_y2, gt_y2) - np.maximum(pred_y1, gt_y1), 0)
    intersection = intersection_width * intersection_height
    pred_areas = (pred_x2 - pred_x1) * (pred_y2 - pred_y1)
    gt_areas = (gt_x2 - gt_x1) * (gt_y2 - gt_y1)
    denominator = np.where(is_crowd, pred_areas, pred_areas + gt_areas - intersection)
    return intersection / np.maximum(denominator, 1e-12)
