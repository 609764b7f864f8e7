"""The usual pure-PyTorch implementation of DCNv3: one `grid_sample` over all taps."""

import torch
from torch import Tensor
from torch.nn import functional as F


def compute_reference_dcn(values: Tensor, offsets: Tensor, weights: Tensor) -> Tensor:
    """Compute `deformable_conv`, with positions in the dtype of `offsets`."""
    batch_size, height, width, groups, channels = values.shape
    rows = torch.arange(height, device=offsets.device, dtype=offsets.dtype)
    columns = torch.arange(width, device=offsets.device, dtype=offsets.dtype)
    y, x = torch.meshgrid(rows, columns, indexing="ij")
    taps = offsets.new_tensor([(dx, dy) for dy in (-1, 0, 1) for dx in (-1, 0, 1)])
    positions = torch.stack([x, y], -1)[:, :, None, None] + taps + offsets
    grid = (positions + 0.5) * offsets.new_tensor([2 / width, 2 / height]) - 1
    samples = F.grid_sample(
        values.permute(0, 3, 4, 1, 2).reshape(batch_size * groups, channels, height, width),
        grid.permute(0, 3, 1, 2, 4, 5).reshape(batch_size * groups, height * width, 9, 2),
        align_corners=False,
    )
    tap_weights = weights.permute(0, 3, 1, 2, 4).reshape(batch_size * groups, 1, height * width, 9)
    output = (samples * tap_weights).sum(-1)
    return output.view(batch_size, groups, channels, height, width).permute(0, 3, 4, 1, 2).contiguous()
