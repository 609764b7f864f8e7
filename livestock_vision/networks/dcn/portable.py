"""DCNv3 in built-in PyTorch operators. Each output is a weighted sum of gathered rows, which is an embedding bag.

A batch is processed in chunks of I images that fit in the CPU cache. N is the number of outputs of a chunk: its
pixels times its groups. The four corners of a bilinear sample are always ordered top left, top right, bottom left,
bottom right.
"""

import warnings
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

# Out-of-range samples are clamped to a border of zeros. It is two cells wide so that both neighbors of a clamped
# position are zero, which makes its gradient zero.
PADDING = 2
MAX_TAPS_PER_CHUNK = 300_000


class _TableLayout:
    """Index arithmetic for the padded feature map, viewed as a table with one row per pixel and group."""

    def __init__(self, shape: torch.Size, device: torch.device) -> None:
        batch_size, self.height, self.width, self.groups, self.channels = shape
        taps_per_image = 9 * self.height * self.width * self.groups
        max_chunk_size = max(MAX_TAPS_PER_CHUNK // taps_per_image, 1)
        chunk_size = max(size for size in range(1, max_chunk_size + 1) if batch_size % size == 0)
        self.chunks = [slice(start, start + chunk_size) for start in range(0, batch_size, chunk_size)]

        padded_height = self.height + 2 * PADDING
        padded_width = self.width + 2 * PADDING
        self.padded_shape = (chunk_size, padded_height, padded_width, self.groups, self.channels)
        self.y_stride = padded_width * self.groups
        rows_per_image = padded_height * self.y_stride
        self.row_count = chunk_size * rows_per_image
        self.corner_offsets = (0, self.groups, self.y_stride, self.y_stride + self.groups)

        taps = torch.arange(9, device=device).repeat(self.groups)
        self.tap_x = torch.arange(self.width, device=device)[:, None] + (taps % 3 + (PADDING - 1.0))
        self.tap_y = torch.arange(self.height, device=device)[:, None, None] + (taps // 3 + (PADDING - 1.0))
        image_offsets = torch.arange(0, self.row_count, rows_per_image, device=device).view(-1, 1, 1, 1)
        self.base_indices = (image_offsets + torch.arange(self.groups, device=device).repeat_interleave(9)).int()
        self.bag_offsets = torch.arange(0, chunk_size * taps_per_image + 1, 9, dtype=torch.int32, device=device)

    def build_table(self, values: Tensor) -> Tensor:
        """Pad (I, H, W, G, C) values and flatten them to a (row_count, C) fp32 table."""
        return F.pad(values.float(), (0, 0, 0, 0, *[PADDING] * 4)).reshape(-1, self.channels)

    def remove_padding(self, table: Tensor) -> Tensor:
        """Return the (I, H, W, G, C) view of a (row_count, C) table."""
        return table.view(self.padded_shape)[:, PADDING:-PADDING, PADDING:-PADDING]

    def locate_taps(self, offsets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Locate the samples for (I, H, W, G, 9, 2) offsets.

        Returns:
            The row index of each tap's top left corner, and the fractional parts of its x and y. All are (9 * N,).
        """
        offset_x, offset_y = offsets.flatten(3, 4).unbind(-1)
        x = (self.tap_x + offset_x).clamp_(0, self.width + PADDING)
        y = (self.tap_y + offset_y).clamp_(0, self.height + PADDING)
        indices = torch.add(self.base_indices, x.int(), alpha=self.groups).add_(y.int(), alpha=self.y_stride)
        # A NaN offset must produce a NaN output, not an out-of-range index.
        indices.clamp_(0, self.row_count - self.corner_offsets[-1] - 1)
        return indices.view(-1), x.frac_().view(-1), y.frac_().view(-1)


_get_layout = lru_cache(maxsize=32)(_TableLayout)


def _compute_corner_weights(weights: Tensor, x_fractions: Tensor, y_fractions: Tensor) -> tuple[Tensor, ...]:
    """Distribute each tap's weight over its four corners. All tensors are (9 * N,)."""
    bottom = weights * y_fractions
    top = weights - bottom
    top_right = top * x_fractions
    bottom_right = bottom * x_fractions
    return top.sub_(top_right), top_right, bottom.sub_(bottom_right), bottom_right


def _sum_bags(table: Tensor, indices: Tensor, bag_offsets: Tensor, weights: Tensor) -> Tensor:
    """Sum weighted rows by bag. `bag_offsets` holds the start of each bag in `indices`, then the end of the last."""
    return F.embedding_bag(
        indices, table, bag_offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
    )


def _compute_corner_gradients(
    grad_output: Tensor, table: Tensor, indices: Tensor, layout: _TableLayout
) -> list[Tensor]:
    """Compute the dot product of each sampled row with the gradient of its output, as (9 * N,) per corner."""
    row_count = len(table) - layout.corner_offsets[-1]
    with warnings.catch_warnings(), torch.autocast(table.device.type, enabled=False):
        warnings.filterwarnings("ignore", message="Sparse CSR tensor support is in beta", category=UserWarning)
        warnings.filterwarnings("ignore", message="Sparse invariant checks are implicitly", category=UserWarning)
        sparsity_pattern = torch.sparse_csr_tensor(
            layout.bag_offsets,
            indices,
            table.new_zeros(len(indices)),
            size=(len(grad_output), row_count),
            check_invariants=False,
        )
        return [
            torch.sparse.sampled_addmm(sparsity_pattern, grad_output, table[offset : offset + row_count].T).values()
            for offset in layout.corner_offsets
        ]


class PortableDCN(torch.autograd.Function):
    """`deformable_conv` for any device."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(values, offsets, weights)
        # Unless its inputs are detached, an embedding bag also computes buffers for a backward pass.
        values = values.detach()
        offsets = offsets.detach()
        weights = weights.detach()
        layout = _get_layout(values.shape, values.device)
        output = values.new_empty(values.shape)
        for chunk in layout.chunks:
            table = layout.build_table(values[chunk])
            indices, x_fractions, y_fractions = layout.locate_taps(offsets[chunk])
            corner_weights = _compute_corner_weights(weights[chunk].float().reshape(-1), x_fractions, y_fractions)
            # All corners use the same indices into shifted views of the table. Each partial sum is accumulated
            # immediately, so that the next one reuses its memory while that is still in the cache.
            total = _sum_bags(table, indices, layout.bag_offsets, corner_weights[0])
            for corner in (1, 2, 3):
                shifted_table = table[layout.corner_offsets[corner] :]
                destination = output[chunk].view_as(total) if corner == 3 else total
                torch.add(
                    total,
                    _sum_bags(shifted_table, indices, layout.bag_offsets, corner_weights[corner]),
                    out=destination,
                )
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        values, offsets, weights = (tensor.detach() for tensor in ctx.saved_tensors)
        layout = _get_layout(values.shape, values.device)
        grad_values = values.new_empty(values.shape)
        grad_offsets = offsets.new_empty(offsets.shape)
        grad_weights = weights.new_empty(weights.shape)
        for chunk in layout.chunks:
            grad_chunk = grad_output[chunk].float().reshape(-1, layout.channels).contiguous()
            table = layout.build_table(values[chunk])
            indices, x_fractions, y_fractions = layout.locate_taps(offsets[chunk])
            tap_weights = weights[chunk].float().reshape(-1)

            top_left, top_right, bottom_left, bottom_right = _compute_corner_gradients(
                grad_chunk, table, indices, layout
            )
            top = top_left.lerp(top_right, x_fractions)
            bottom = bottom_left.lerp(bottom_right, x_fractions)
            slope_x = (top_right - top_left).lerp_(bottom_right - bottom_left, y_fractions)
            grad_weights[chunk].view(-1).copy_(top.lerp(bottom, y_fractions))
            grad_offsets[chunk].view(-1, 2)[:, 0] = slope_x.mul_(tap_weights)
            grad_offsets[chunk].view(-1, 2)[:, 1] = bottom.sub_(top).mul_(tap_weights)

            # Sorting the taps by row turns the scatter into the table into a gather from the output gradient, which
            # is again an embedding bag.
            order = indices.sort(stable=True).indices
            taps_per_row = torch.bincount(indices, minlength=len(table))
            bag_offsets = F.pad(taps_per_row.cumsum(0), (1, 0))
            output_indices = order.div(9, rounding_mode="trunc")
            corner_weights = _compute_corner_weights(
                tap_weights.index_select(0, order),
                x_fractions.index_select(0, order),
                y_fractions.index_select(0, order),
            )
            grad_table = _sum_bags(grad_chunk, output_indices, bag_offsets, corner_weights[0])
            for offset, corner_weight in zip(layout.corner_offsets[1:], corner_weights[1:], strict=True):
                grad_table[offset:] += _sum_bags(grad_chunk, output_indices, bag_offsets, corner_weight)[:-offset]
            grad_values[chunk] = layout.remove_padding(grad_table)
        return grad_values, grad_offsets, grad_weights
