"""Crowd regions, in which the losses count no prediction as a false positive."""

from torch import Tensor
from torch.nn import functional as F

from livestock_vision.networks.base import Targets

CROWD_LABEL = -1


def separate_crowds(rows: Targets) -> Targets:
    """Move the rows whose label is `CROWD_LABEL` to `Targets.crowds`."""
    is_crowd = rows.labels == CROWD_LABEL
    if not is_crowd.any():
        return rows
    instances = rows.map_tensors(lambda tensor: tensor[~is_crowd])
    return instances._replace(crowds=rows.map_tensors(lambda tensor: tensor[is_crowd]))


def find_points_in_crowds(points: Tensor, crowds: Targets | None) -> Tensor:
    """Return the (B, A) mask of the (B, A, 2) `points` that lie in a crowd region of their image."""
    coverage = points.new_zeros(points.shape[:2])
    if crowds is not None:
        top_left, bottom_right = crowds.boxes[:, None].chunk(2, -1)
        grid = 2 * (points[crowds.image_indices] - top_left) / (bottom_right - top_left) - 1
        samples = F.grid_sample(crowds.masks[:, None] / 255, grid[:, None], align_corners=False)
        coverage.index_add_(0, crowds.image_indices, samples[:, 0, 0])
    return coverage > 0.5
