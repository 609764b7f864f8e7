"""The DCNv3 operator (Wang et al., InternImage, 2023), implemented without a compiled extension."""

from importlib.util import find_spec

import torch
from torch import Tensor

from livestock_vision.networks.dcn.exportable import exportable_deformable_conv
from livestock_vision.networks.dcn.portable import PortableDCN

_HAS_TRITON = find_spec("triton") is not None


def deformable_conv(values: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
    """Compute a weighted sum of 9 bilinear samples for each pixel and group, with zero padding.

    Tap k of pixel (x, y) is located at (x + k % 3 - 1, y + k // 3 - 1) plus its offset. Positions and sums are fp32
    for every input dtype.

    Args:
        values: (B, H, W, G, C), with G groups of C channels.
        offsets: (B, H, W, G, 9, 2), as x, y in pixels.
        weights: (B, H, W, G, 9).

    Returns:
        (B, H, W, G, C), with the dtype of `values`.
    """
    if torch.jit.is_tracing():
        return exportable_deformable_conv(values, offsets, weights)
    if values.is_cuda and _HAS_TRITON:
        from livestock_vision.networks.dcn.fused import FusedDCN

        return FusedDCN.apply(values, offsets, weights)
    return PortableDCN.apply(values, offsets, weights)
