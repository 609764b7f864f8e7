"""Bilinear sampling of feature maps inside boxes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F


def sum_weighted_rows(table: Tensor, indices: Tensor, weights: Tensor) -> Tensor:
    """Compute N weighted sums of K table rows each.

    Args:
        table: (R, C).
        indices: (N, K) row indices.
        weights: (N, K).

    Returns:
        (N, C).
    """
    if torch.jit.is_tracing():  # ONNX has no embedding bag operator
        return (weights[:, None] @ F.embedding(indices, table))[:, 0]
    return F.embedding_bag(indices, table, mode="sum", per_sample_weights=weights)


class FeatureTable(NamedTuple):
    """(B, C, H, W) feature maps of several strides, flattened to one fp32 table with a row per cell.

    A bilinear sample is a weighted sum of four rows, so one embedding bag samples all boxes on all levels. The
    result equals RoIAlign's.
    """

    table: Tensor  # (cells, C)
    layout: Tensor  # (levels, 4): the first row, stride, height and width of each level

    @classmethod
    def from_feature_maps(cls, feature_maps: Sequence[Tensor], strides: Sequence[int]) -> "FeatureTable":
        level_tables = [feature_map.permute(0, 2, 3, 1).flatten(0, 2) for feature_map in feature_maps]
        # Sizes are added to a tensor so that tracing does not record them as constants.
        zero = feature_maps[0].new_zeros((), dtype=torch.long)
        first_row = zero
        layout = []
        for feature_map, stride, level_table in zip(feature_maps, strides, level_tables, strict=True):
            height, width = feature_map.shape[2:]
            layout.append(torch.stack([first_row, zero + stride, zero + height, zero + width]))
            first_row = first_row + level_table.shape[0]
        return cls(torch.cat(level_tables).float(), torch.stack(layout))

    def sample_boxes(
        self,
        image_indices: Tensor,
        boxes: Tensor,
        grid_size: int,
        level_indices: Tensor | None = None,
        sampling_ratio: int = 1,
    ) -> Tensor:
        """Average bilinear samples in each cell of a grid over each box, with replicate padding.

        Args:
            image_indices: (N,) the image of each box.
            boxes: (N, 4) x1, y1, x2, y2 in input pixels.
            grid_size: G, the number of grid cells along each axis.
            level_indices: (N,) the level to sample for each box. The default is level 0.
            sampling_ratio: The number of samples along each axis of a grid cell.

        Returns:
            (N, G * G, C).
        """
        if level_indices is None:
            level_indices = torch.zeros_like(image_indices)
        first_row, stride, height, width = self.layout[level_indices].split([1] * 4, 1)
        x1, y1, x2, y2 = (boxes / stride).split([1] * 4, 1)
        x_indices, x_weights = _compute_axis_neighbors(x1, x2, width, grid_size, sampling_ratio)
        y_indices, y_weights = _compute_axis_neighbors(y1, y2, height, grid_size, sampling_ratio)
        image_offsets = first_row + image_indices[:, None] * height * width
        y_offsets = image_offsets[..., None] + y_indices * width[..., None]

        neighbor_count = 2 * sampling_ratio
        indices = torch.add(*_expand_to_pairs(y_offsets, x_indices, neighbor_count)).view(-1, neighbor_count**2)
        weights = torch.mul(*_expand_to_pairs(y_weights, x_weights, neighbor_count)).view_as(indices)
        samples = sum_weighted_rows(self.table, indices, weights)
        return samples.view(-1, grid_size * grid_size, self.table.shape[1])


def _expand_to_pairs(y_values: Tensor, x_values: Tensor, neighbor_count: int) -> tuple[Tensor, Tensor]:
    """Expand two (N, G, K) tensors to (N, G, 1, K * K) and (N, 1, G, K * K), where K is `neighbor_count`.

    Broadcasting along the two K axes instead is six times slower.
    """
    expanded_y = y_values[:, :, None, :, None].repeat(1, 1, 1, 1, neighbor_count).flatten(3)
    expanded_x = x_values[:, None].repeat(1, 1, 1, neighbor_count)
    return expanded_y, expanded_x


def _compute_axis_neighbors(
    start: Tensor, stop: Tensor, length: Tensor, grid_size: int, sampling_ratio: int
) -> tuple[Tensor, Tensor]:
    """Compute the interpolation indices and weights along one axis.

    `start`, `stop` and the feature map's `length` are (N, 1). Both results are (N, grid_size, 2 * sampling_ratio).
    """
    sample_count = grid_size * sampling_ratio
    steps = (torch.arange(sample_count, device=start.device) + 0.5) / sample_count
    # A NaN box must produce a NaN loss, not an out-of-range index.
    positions = (start + (stop - start) * steps - 0.5).nan_to_num().clamp(min=0).minimum(length - 1)
    lower_indices = positions.long()
    fractions = positions - lower_indices
    indices = torch.stack([lower_indices, (lower_indices + 1).minimum(length - 1)], -1)
    weights = torch.stack([1 - fractions, fractions], -1)
    shape = (-1, grid_size, 2 * sampling_ratio)
    return indices.view(shape), weights.view(shape) / sampling_ratio
