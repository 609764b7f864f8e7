"""R-CNN's box parameterization: center offsets and log scales relative to an anchor. Tensors are (..., 4) fp32."""

import math

import torch
from torch import Tensor

ROI_DELTA_STDS = (0.1, 0.2)  # the units of the box head's center offsets and log scales
_MAX_LOG_SCALE = math.log(1000 / 16)


def encode_boxes(boxes: Tensor, anchors: Tensor, stds: tuple[float, float] = (1, 1)) -> Tensor:
    """Return the deltas that transform `anchors` into `boxes`, in units of the offset and log scale `stds`."""
    offset_std, scale_std = stds
    centers, sizes = _to_centers_and_sizes(boxes)
    anchor_centers, anchor_sizes = _to_centers_and_sizes(anchors)
    offsets = (centers - anchor_centers) / anchor_sizes / offset_std
    log_scales = (sizes / anchor_sizes).log() / scale_std
    return torch.cat([offsets, log_scales], -1)


def decode_boxes(box_deltas: Tensor, anchors: Tensor, stds: tuple[float, float] = (1, 1)) -> Tensor:
    """Apply `box_deltas` to `anchors`. This is the inverse of `encode_boxes`."""
    offset_std, scale_std = stds
    anchor_centers, anchor_sizes = _to_centers_and_sizes(anchors)
    centers = anchor_centers + box_deltas[..., :2] * offset_std * anchor_sizes
    sizes = anchor_sizes * (box_deltas[..., 2:] * scale_std).clamp(max=_MAX_LOG_SCALE).exp()
    return torch.cat([centers - sizes / 2, centers + sizes / 2], -1)


def _to_centers_and_sizes(boxes: Tensor) -> tuple[Tensor, Tensor]:
    centers = (boxes[..., :2] + boxes[..., 2:]) / 2
    sizes = (boxes[..., 2:] - boxes[..., :2]).clamp(min=0.01)
    return centers, sizes
