"""MPDF-DetSeg's head: a box, class scores and mask coefficients per cell, and mask prototypes per image."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from livestock_vision.networks.layers import (
    ConvNormAct,
    DepthwiseConvNormAct,
    Float32Linear,
    UpsampleConvNormAct,
    compute_cell_centers,
    flatten_cells,
    gather_patches,
)
from livestock_vision.networks.stages import CELL_STRIDES, DecodedCells, PrototypeBlocks

NUM_BINS = 16
NUM_PROTOTYPES = 32
_MAX_BOX_BRANCH_CHANNELS = 64


class HeadOutput(NamedTuple):
    """The output for B images, A cells over all levels, K classes and P prototypes. All but `prototypes` are fp32."""

    distance_logits: Tensor  # (B, A, 4, NUM_BINS): distance from the cell center to each box edge, in strides
    class_logits: Tensor  # (B, A, K)
    coefficients: Tensor  # (B, A, P)
    prototypes: Tensor  # (B, P, H / 4, W / 4)
    centers: Tensor  # (A, 2): x, y in pixels
    strides: Tensor  # (A, 1)


def decode_boxes(distance_logits: Tensor, centers: Tensor, strides: Tensor | int) -> Tensor:
    """Convert distance distributions to boxes by taking their expected values.

    Args:
        distance_logits: (..., 4, NUM_BINS).
        centers: (..., 2) in pixels.
        strides: (..., 1), or one stride for all cells.

    Returns:
        (..., 4) x1, y1, x2, y2 in pixels.
    """
    bins = torch.arange(NUM_BINS, device=distance_logits.device, dtype=torch.float32)
    distances = (distance_logits.softmax(-1) * bins).sum(-1) * strides
    return torch.cat([centers - distances[..., :2], centers + distances[..., 2:]], -1)


class Branch(nn.Module):
    """Convolutions followed by a linear predictor: (B, C, H, W) to (B, H * W, len(initial_bias))."""

    def __init__(self, layers: Sequence[nn.Module], hidden_channels: int, initial_bias: Tensor) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers)
        self.predictor = Float32Linear(hidden_channels, len(initial_bias))
        with torch.no_grad():
            self.predictor.bias.copy_(initial_bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.predictor(flatten_cells(self.layers(x)))

    def forward_patches(self, patches: Tensor, second_indices: Tensor) -> Tensor:
        """Evaluate a fused branch of two 3x3 convolutions at N selected cells.

        Args:
            patches: (M, 9 * C) inputs of the first convolution.
            second_indices: (N, 9) indices of its M outputs that the second convolution reads; see `gather_patches`.
        """
        layers: Any = self.layers
        hidden = layers[0].forward_patches(patches)
        hidden = layers[1].forward_patches(gather_patches(hidden, second_indices))
        return self.predictor(hidden)


def _build_dense_branch(in_channels: int, hidden_channels: int, initial_bias: Tensor) -> Branch:
    layers = [ConvNormAct(in_channels, hidden_channels, 3), ConvNormAct(hidden_channels, hidden_channels, 3)]
    return Branch(layers, hidden_channels, initial_bias)


def _build_separable_branch(in_channels: int, hidden_channels: int, initial_bias: Tensor) -> Branch:
    layers = [
        DepthwiseConvNormAct(in_channels, 3),
        ConvNormAct(in_channels, hidden_channels),
        DepthwiseConvNormAct(hidden_channels, 3),
        ConvNormAct(hidden_channels, hidden_channels),
    ]
    return Branch(layers, hidden_channels, initial_bias)


def _compute_class_bias(num_classes: int, stride: int) -> Tensor:
    """Return the initial class logits for a prior of five objects in a 640-pixel image."""
    return torch.full((num_classes,), math.log(5 / num_classes * (stride / 640) ** 2))


def _run_branches(branches: nn.ModuleList, feature_maps: list[Tensor]) -> Tensor:
    """Run one branch per level and concatenate the cells of all levels."""
    return torch.cat([branch(feature_map) for branch, feature_map in zip(branches, feature_maps, strict=True)], 1)


class Head(nn.Module):
    """YOLO11-seg's head, for one feature map at each of `CELL_STRIDES`."""

    def __init__(self, level_channels: tuple[int, int, int], num_classes: int) -> None:
        super().__init__()
        finest_channels = level_channels[0]
        box_channels = min(finest_channels, _MAX_BOX_BRANCH_CHANNELS)
        class_channels = max(finest_channels, min(num_classes, 100))
        coefficient_channels = max(finest_channels // 4, NUM_PROTOTYPES)
        # Boxes start about five cells wide, so that each level initially matches objects of the corresponding size.
        distance_bias = (-0.35 * torch.arange(NUM_BINS)).repeat(4)
        self.box_branches = nn.ModuleList(
            _build_dense_branch(channels, box_channels, distance_bias) for channels in level_channels
        )
        self.class_branches = nn.ModuleList(
            _build_separable_branch(channels, class_channels, _compute_class_bias(num_classes, stride))
            for channels, stride in zip(level_channels, CELL_STRIDES, strict=True)
        )
        self.coefficient_branches = nn.ModuleList(
            _build_dense_branch(channels, coefficient_channels, torch.zeros(NUM_PROTOTYPES))
            for channels in level_channels
        )
        self.prototype_branch = nn.Sequential(
            ConvNormAct(finest_channels, finest_channels, 3),
            UpsampleConvNormAct(finest_channels, finest_channels, 3),
            ConvNormAct(finest_channels, NUM_PROTOTYPES),
        )

    def forward(self, feature_maps: list[Tensor]) -> HeadOutput:
        # One row of x, y and stride per cell, in pixels.
        cell_geometry = torch.cat(
            [
                F.pad(compute_cell_centers(feature_map), (0, 1), value=1) * stride
                for feature_map, stride in zip(feature_maps, CELL_STRIDES, strict=True)
            ]
        )
        return HeadOutput(
            distance_logits=_run_branches(self.box_branches, feature_maps).unflatten(2, (4, NUM_BINS)),
            class_logits=self.classify_cells(feature_maps),
            coefficients=_run_branches(self.coefficient_branches, feature_maps),
            prototypes=self.prototype_branch(feature_maps[0]),
            centers=cell_geometry[:, :2],
            strides=cell_geometry[:, 2:],
        )

    def classify_cells(self, feature_maps: list[Tensor]) -> Tensor:
        """Return the (B, A, K) class logits."""
        return _run_branches(self.class_branches, feature_maps)

    def decode_cells(
        self, level: int, features: Tensor, first_indices: Tensor, second_indices: Tensor, centers: Tensor
    ) -> DecodedCells:
        """Compute boxes and mask coefficients at N selected cells of one image. The head must be fused.

        Args:
            level: An index into `CELL_STRIDES`.
            features: (h * w, C) feature map of that level.
            first_indices: (M, 9) rows of `features` that the first convolution reads; see `gather_patches`.
            second_indices: (N, 9) rows of its M outputs that the second convolution reads.
            centers: (N, 2) cell centers in pixels.
        """
        patches = gather_patches(features, first_indices)
        box_branch: Any = self.box_branches[level]
        coefficient_branch: Any = self.coefficient_branches[level]
        distance_logits = box_branch.forward_patches(patches, second_indices).view(-1, 4, NUM_BINS)
        coefficients = coefficient_branch.forward_patches(patches, second_indices)
        return DecodedCells(decode_boxes(distance_logits, centers, CELL_STRIDES[level]), coefficients)

    def compute_prototypes(self, features: Tensor, first_indices: Tensor, second_indices: Tensor) -> PrototypeBlocks:
        """Compute the prototypes around N selected corners of the stride-8 grid. The head must be fused.

        Args:
            features: (h * w, C) stride-8 feature map of one image.
            first_indices: (M, 9) rows of `features` that the first convolution reads; see `gather_patches`.
            second_indices: (N, 4) rows of its M outputs that surround each corner, in reverse order.
        """
        layers: Any = self.prototype_branch
        hidden = layers[0].forward_patches(gather_patches(features, first_indices))
        hidden = layers[1].forward_patches(gather_patches(hidden, second_indices))
        return PrototypeBlocks(layers[2].forward_patches(hidden).float().view(-1, 2, 2, NUM_PROTOTYPES))
