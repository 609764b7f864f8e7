"""Network introspection: backbone feature maps, class activation maps and DCNv3 sampling points."""

from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from livestock_vision.networks.backbones import STRIDES
from livestock_vision.networks.base import Network

HEATMAP_STRIDE = 8
_EPSILON = 1e-30


class SamplingPoints(NamedTuple):
    """The points that the last block of an ICNet stage samples for one pixel, by branch, group and kernel tap."""

    stride: int
    coordinates: Tensor  # (branches, groups, 9, 2) x, y in input pixels
    weights: Tensor  # (branches, groups, 9)


class Activations(NamedTuple):
    feature_maps: list[Tensor]  # the backbone's outputs, each (C, h, w)
    heatmaps: Tensor  # (K, H / HEATMAP_STRIDE, W / HEATMAP_STRIDE); zero for a class with no detection
    sampling_points: list[SamplingPoints]  # one per stage for ICNet, otherwise empty


def compute_activations(
    network: Network, image: Tensor, boxes: Tensor, labels: Tensor, pixel: tuple[float, float]
) -> Activations:
    """Run a frozen network on one image and collect its activations.

    Args:
        network: In evaluation mode.
        image: (H, W, 3) uint8.
        boxes: (N, 4) boxes of the detections to explain.
        labels: (N,) class indices of those detections.
        pixel: The x, y position whose DCNv3 sampling points are returned.
    """
    feature_maps: list[Tensor] = []
    layer_outputs: dict[nn.Module, Tensor] = {}

    def record_feature_maps(_module: nn.Module, _inputs: object, outputs: list[Tensor]) -> list[Tensor]:
        feature_maps.extend(output.detach().requires_grad_() for output in outputs)
        return list(feature_maps)

    def record_layer_output(module: nn.Module, _inputs: object, output: Tensor) -> None:
        layer_outputs[module] = output[0]

    backbone = network.backbone
    last_blocks = backbone.get_last_deformable_blocks()
    with ExitStack() as hooks:
        hooks.enter_context(backbone.register_forward_hook(record_feature_maps))
        for block in last_blocks:
            for branch in block.branches:
                hooks.enter_context(branch.offset_proj.register_forward_hook(record_layer_output))
                hooks.enter_context(branch.weight_proj.register_forward_hook(record_layer_output))
        logit_sums = network.compute_class_logit_sums(image[None], boxes, labels)

    heatmap_size = (image.shape[0] // HEATMAP_STRIDE, image.shape[1] // HEATMAP_STRIDE)
    heatmaps = _compute_layer_cam(logit_sums, labels, feature_maps[1:3], heatmap_size)
    sampling_points = [
        _compute_sampling_points(block, layer_outputs, pixel, STRIDES[index]) for index, block in enumerate(last_blocks)
    ]
    return Activations([feature_map.detach()[0] for feature_map in feature_maps], heatmaps, sampling_points)


def _compute_layer_cam(logit_sums: Tensor, labels: Tensor, feature_maps: list[Tensor], size: tuple[int, int]) -> Tensor:
    """Compute LayerCAM (Jiang et al., 2021) for each class in `labels`.

    The map of a level is the activation times the positive gradient, summed over channels. The maps of all levels
    are normalized to a maximum of 1 and summed, and the sum is normalized again.
    """
    heatmaps = torch.zeros(len(logit_sums), *size)
    for label in labels.unique().tolist():
        gradients = torch.autograd.grad(logit_sums[label], feature_maps, retain_graph=True)
        for feature_map, gradient in zip(feature_maps, gradients, strict=True):
            level_heatmap = (feature_map.detach() * gradient.relu()).sum(1, keepdim=True).relu()
            level_heatmap = level_heatmap / level_heatmap.max().clamp(min=_EPSILON)
            heatmaps[label] += F.interpolate(level_heatmap, size, mode="bilinear")[0, 0]
    return heatmaps / heatmaps.amax((1, 2), keepdim=True).clamp(min=_EPSILON)


def _compute_sampling_points(
    block: Any, layer_outputs: dict[nn.Module, Tensor], pixel: tuple[float, float], stride: int
) -> SamplingPoints:
    x = int(pixel[0] // stride)
    y = int(pixel[1] // stride)
    offsets = [layer_outputs[branch.offset_proj][y, x].view(-1, 9, 2) for branch in block.branches]
    weights = [layer_outputs[branch.weight_proj][y, x].view(-1, 9).softmax(-1) for branch in block.branches]
    kernel_grid = torch.tensor([(x + dx, y + dy) for dy in (-1, 0, 1) for dx in (-1, 0, 1)])
    coordinates = (kernel_grid + torch.stack(offsets) + 0.5) * stride
    return SamplingPoints(stride, coordinates, torch.stack(weights))
