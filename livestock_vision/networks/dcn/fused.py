"""DCNv3 as two Triton kernels.

An output is one group of one pixel. Each program processes a block of outputs, with one lane per channel.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

# The tile size is the number of elements per program.
FORWARD_TILE_SIZE = 1024
FORWARD_NUM_WARPS = 4
BACKWARD_TILE_SIZE = 512
BACKWARD_NUM_WARPS = 4


@triton.jit
def _locate_tap(
    offsets_ptr: tl.tensor,
    output_indices: tl.tensor,
    output_mask: tl.tensor,
    tap: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    GROUPS: tl.constexpr,
) -> tuple:
    """Return the x, y and flat row index of a tap's top left corner, and the fractional parts of the tap's x and y."""
    pixel_indices = output_indices // GROUPS
    pixel_x = pixel_indices % width
    pixel_y = pixel_indices // width % height
    tap_offsets_ptr = offsets_ptr + output_indices.to(tl.int64) * 18 + tap * 2
    x = tl.load(tap_offsets_ptr, output_mask, 0).to(tl.float32) + (pixel_x + tap % 3 - 1).to(tl.float32)
    y = tl.load(tap_offsets_ptr + 1, output_mask, 0).to(tl.float32) + (pixel_y + tap // 3 - 1).to(tl.float32)
    # Clamping prevents integer overflow. All four corners of a clamped position are still out of range.
    x = tl.minimum(tl.maximum(x, -2.0), width)
    y = tl.minimum(tl.maximum(y, -2.0), height)
    x_floor = tl.floor(x)
    y_floor = tl.floor(y)
    left = x_floor.to(tl.int32)
    top = y_floor.to(tl.int32)
    row_indices = output_indices + ((top - pixel_y) * width + left - pixel_x) * GROUPS
    return left, top, row_indices, x - x_floor, y - y_floor


@triton.jit
def _locate_corner(
    left: tl.tensor,
    top: tl.tensor,
    row_indices: tl.tensor,
    lanes: tl.tensor,
    element_mask: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    CORNER: tl.constexpr,
    GROUPS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> tuple:
    """Return the element indices of one of the four corners, and the mask of those that are in range."""
    x = left + CORNER % 2
    y = top + CORNER // 2
    is_inside = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    row_indices += (CORNER // 2 * width + CORNER % 2) * GROUPS
    return row_indices.to(tl.int64)[:, None] * CHANNELS + lanes, element_mask & is_inside[:, None]


@triton.jit
def _forward_kernel(
    values_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    output_ptr: tl.tensor,
    output_count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    GROUPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    LANES: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    output_indices = tl.program_id(0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    lanes = tl.arange(0, LANES)[None, :]
    output_mask = output_indices < output_count
    element_mask = output_mask[:, None] & (lanes < CHANNELS)
    total = tl.zeros((BLOCK_SIZE, LANES), tl.float32)
    for tap in tl.static_range(9):
        left, top, row_indices, x_fraction, y_fraction = _locate_tap(
            offsets_ptr, output_indices, output_mask, tap, height, width, GROUPS
        )
        weight = tl.load(weights_ptr + output_indices.to(tl.int64) * 9 + tap, output_mask, 0).to(tl.float32)
        for corner in tl.static_range(4):
            corner_indices, corner_mask = _locate_corner(
                left, top, row_indices, lanes, element_mask, height, width, corner, GROUPS, CHANNELS
            )
            x_weight = x_fraction if corner % 2 else 1 - x_fraction
            y_weight = y_fraction if corner // 2 else 1 - y_fraction
            corner_values = tl.load(values_ptr + corner_indices, corner_mask, 0).to(tl.float32)
            total += corner_values * (weight * x_weight * y_weight)[:, None]
    tl.store(output_ptr + output_indices.to(tl.int64)[:, None] * CHANNELS + lanes, total, element_mask)


@triton.jit
def _backward_kernel(
    values_ptr: tl.tensor,
    offsets_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    grad_output_ptr: tl.tensor,
    grad_values_ptr: tl.tensor,
    grad_offsets_ptr: tl.tensor,
    grad_weights_ptr: tl.tensor,
    output_count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    GROUPS: tl.constexpr,
    CHANNELS: tl.constexpr,
    LANES: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
) -> None:
    output_indices = tl.program_id(0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    lanes = tl.arange(0, LANES)[None, :]
    output_mask = output_indices < output_count
    element_mask = output_mask[:, None] & (lanes < CHANNELS)
    element_indices = output_indices.to(tl.int64)[:, None] * CHANNELS + lanes
    grad_output = tl.load(grad_output_ptr + element_indices, element_mask, 0).to(tl.float32)
    for tap in range(9):
        left, top, row_indices, x_fraction, y_fraction = _locate_tap(
            offsets_ptr, output_indices, output_mask, tap, height, width, GROUPS
        )
        tap_indices = output_indices.to(tl.int64) * 9 + tap
        weight = tl.load(weights_ptr + tap_indices, output_mask, 0).to(tl.float32)
        grad_weight = tl.zeros_like(weight)
        slope_x = tl.zeros_like(weight)
        slope_y = tl.zeros_like(weight)
        for corner in tl.static_range(4):
            corner_indices, corner_mask = _locate_corner(
                left, top, row_indices, lanes, element_mask, height, width, corner, GROUPS, CHANNELS
            )
            x_weight = x_fraction if corner % 2 else 1 - x_fraction
            y_weight = y_fraction if corner // 2 else 1 - y_fraction
            corner_values = tl.load(values_ptr + corner_indices, corner_mask, 0).to(tl.float32)
            dot_product = tl.sum(corner_values * grad_output, 1)
            grad_weight += dot_product * x_weight * y_weight
            slope_x += dot_product * y_weight * (corner % 2 * 2 - 1)
            slope_y += dot_product * x_weight * (corner // 2 * 2 - 1)
            grad_corner = grad_output * (weight * x_weight * y_weight)[:, None]
            tl.atomic_add(grad_values_ptr + corner_indices, grad_corner, corner_mask, sem="relaxed")
        tl.store(grad_weights_ptr + tap_indices, grad_weight, output_mask)
        tl.store(grad_offsets_ptr + tap_indices * 2, slope_x * weight, output_mask)
        tl.store(grad_offsets_ptr + tap_indices * 2 + 1, slope_y * weight, output_mask)


def _launch_kernel(kernel: Any, tile_size: int, num_warps: int, values: Tensor, *tensors: Tensor) -> None:
    batch_size, height, width, groups, channels = values.shape
    output_count = batch_size * height * width * groups
    lane_count = 1 << (channels - 1).bit_length()  # the next power of two
    block_size = max(tile_size // lane_count, 1)
    grid = ((output_count + block_size - 1) // block_size,)
    with torch.cuda.device(values.get_device()):
        kernel[grid](
            values, *tensors, output_count, height, width, groups, channels, lane_count, block_size, num_warps=num_warps
        )


class FusedDCN(torch.autograd.Function):
    """`deformable_conv` for CUDA devices."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
        inputs = (values.contiguous(), offsets.contiguous(), weights.contiguous())
        ctx.save_for_backward(*inputs)
        output = torch.empty_like(inputs[0])
        _launch_kernel(_forward_kernel, FORWARD_TILE_SIZE, FORWARD_NUM_WARPS, *inputs, output)
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        values, offsets, weights = ctx.saved_tensors
        # Accumulate in fp32: a pixel receives about 36 contributions, and can receive thousands.
        grad_values = torch.zeros_like(values, dtype=torch.float32)
        grad_offsets = torch.empty_like(offsets)
        grad_weights = torch.empty_like(weights)
        tensors = (values, offsets, weights, grad_output.contiguous(), grad_values, grad_offsets, grad_weights)
        _launch_kernel(_backward_kernel, BACKWARD_TILE_SIZE, BACKWARD_NUM_WARPS, *tensors)
        return grad_values.to(values.dtype), grad_offsets, grad_weights
