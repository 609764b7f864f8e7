"""DCNv3 in standard ONNX operators, for feature maps of any size."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from livestock_vision.networks.sampling import sum_weighted_rows


def exportable_deformable_conv(values: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
    """Compute the forward pass of `deformable_conv` for a batch of one image.

    A position is represented as an integer cell and a fraction, never as one float, so it stays exact in a runtime
    that converts every float to bf16.
    """
    height, width = values.shape[1:3]
    groups, channels = map(int, values.shape[3:])
    # Every out-of-range sample is clamped to a one-cell border of zeros.
    table = F.pad(values.view(1, height, width, -1), (0, 0, 1, 1, 1, 1)).view(-1, channels)

    # Groups, corners and taps share one axis, because runtimes are slow on short axes. The index arithmetic uses
    # NumPy so that the tracer records only its results, as constants.
    group, corner, tap = np.indices((groups, 4, 9), np.int32).reshape(3, -1)
    tap_indices = group * 9 + tap
    offsets = offsets.reshape(height, width, groups * 18)
    corner_weights = weights.reshape(height, width, groups * 9).index_select(2, torch.from_numpy(tap_indices))

    # For x and then y: the axis length, each corner's step of 0 or 1, and each tap's position in the kernel.
    axes = [(width, corner % 2, tap % 3), (height, corner // 2, tap // 3)]
    coordinates = []
    for axis, (length, corner_step, tap_position) in enumerate(axes):
        offset = offsets.index_select(2, torch.from_numpy(2 * tap_indices + axis))
        integer_offset = offset.floor()
        # The interpolation weight is 1 - fraction for a step of 0, and the fraction for a step of 1.
        slope = torch.from_numpy(2 * corner_step - 1).float()
        intercept = torch.from_numpy(1 - corner_step).float()
        corner_weights = corner_weights * ((offset - integer_offset) * slope + intercept)

        pixel_positions = torch.arange(length).int().view(-1, *[1] * (axis + 1))
        coordinate = integer_offset.int() + pixel_positions + torch.from_numpy(tap_position + corner_step)
        coordinates.append(coordinate.clamp(0, None).clamp(None, length + 1))

    x, y = coordinates
    indices = (y * (width + 2) + x) * groups + torch.from_numpy(group)
    output = sum_weighted_rows(table, indices.view(-1, 36), corner_weights.view(-1, 36))
    return output.view(1, height, width, groups, channels)
