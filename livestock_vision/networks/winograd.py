"""Winograd convolution F(4x4, 3x3) (Lavin and Gray, 2016) in fp32, which needs a quarter of the multiplications."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

MIN_CHANNELS = 64  # with fewer channels, the transforms cost more than they save
_TILE_BATCH_SIZE = 512


def is_winograd_compatible(layer: nn.Module) -> bool:
    """Return whether `layer` is a dense 3x3 convolution that `WinogradConv` can replace and speed up."""
    return (
        type(layer) is nn.Conv2d
        and layer.kernel_size == (3, 3)
        and layer.padding == (1, 1)
        and layer.padding_mode == "zeros"
        and layer.stride == (1, 1)
        and layer.dilation == (1, 1)
        and layer.groups == 1
        and min(layer.in_channels, layer.out_channels) >= MIN_CHANNELS
    )


def _build_transforms() -> list[Tensor]:
    """Build the input (36, 36), kernel (36, 9) and output (16, 36) transforms, which act on flattened tiles.

    Convolution is the transpose of polynomial multiplication, which is computed by evaluation at five finite points
    and at infinity, followed by interpolation.
    """
    points = torch.tensor([0, 1, -1, 2, -0.5], dtype=torch.float64)

    def build_vandermonde(term_count: int) -> Tensor:
        infinity_row = F.one_hot(torch.tensor([term_count - 1]))
        return torch.cat([torch.vander(points, term_count, increasing=True), infinity_row])

    input_transform = build_vandermonde(6).inverse().T.contiguous()
    kernel_transform = build_vandermonde(3)
    output_transform = build_vandermonde(4).T.contiguous()
    return [torch.kron(matrix, matrix).float() for matrix in (input_transform, kernel_transform, output_transform)]


class WinogradConv(nn.Module):
    """Replaces a frozen convolution that satisfies `is_winograd_compatible`. The output is channels-last."""

    def __init__(self, conv: Any) -> None:
        super().__init__()
        self.weight = conv.weight
        self.bias = conv.bias
        self.input_transform, kernel_transform, self.output_transform = _build_transforms()
        self.transformed_weight = torch.einsum("pk,ock->pco", kernel_transform, conv.weight.flatten(2)).contiguous()

    def forward(self, x: Tensor) -> Tensor:
        batch_size, in_channels, height, width = x.shape
        padded = F.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1 + -width % 4, 1, 1 + -height % 4))
        # Overlapping 6x6 input tiles, (6, 6, B, rows, columns, C), each of which produces a 4x4 output tile.
        input_tiles = padded.unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3)
        row_count, column_count = input_tiles.shape[3:5]
        output = x.new_empty(batch_size, row_count, 4, column_count, 4, len(self.weight))
        output_tiles = output.permute(2, 4, 0, 1, 3, 5)

        rows_per_chunk = max(_TILE_BATCH_SIZE // (batch_size * column_count), 1)
        input_chunks = input_tiles.split(rows_per_chunk, 3)
        output_chunks = output_tiles.split(rows_per_chunk, 3)
        for input_chunk, output_chunk in zip(input_chunks, output_chunks, strict=True):
            chunk = (self.input_transform @ input_chunk.reshape(36, -1)).view(36, -1, in_channels)
            chunk = chunk @ self.transformed_weight
            chunk = (self.output_transform @ chunk.view(36, -1)).view(output_chunk.shape)
            torch.add(chunk, 0 if self.bias is None else self.bias, out=output_chunk)
        output = output.view(batch_size, 4 * row_count, 4 * column_count, -1)
        return output[:, :height, :width].permute(0, 3, 1, 2)
