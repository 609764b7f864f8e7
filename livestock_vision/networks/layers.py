"""Layers and tensor operations that several networks use."""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.fusion import fuse_conv_bn_eval

from livestock_vision.checkpoints.loading import SkipRandomInitialization
from livestock_vision.networks.timm_fusion import fuse_child_batch_norms


class ConvNormAct(nn.Module):
    """Convolution with "same" padding, batch norm and, if `apply_act`, SiLU."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 1,
        stride: int = 1,
        groups: int = 1,
        apply_act: bool = True,
    ) -> None:
        super().__init__()
        self.conv: nn.Conv2d | nn.ConvTranspose2d = nn.Conv2d(
            in_channels, out_channels, kernel_size, stride, padding=kernel_size // 2, groups=groups, bias=False
        )
        self.norm: nn.Module = nn.BatchNorm2d(out_channels, eps=1e-3)
        self.apply_act = apply_act

    def forward_conv(self, x: Tensor) -> Tensor:
        return self.conv(x)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm(self.forward_conv(x))
        if self.apply_act:
            return F.silu(x, inplace=not x.requires_grad)
        if x.requires_grad and x.is_cpu:
            # The gradient of a later concatenation is a strided slice, on which batch norm's backward pass is 50
            # times slower.
            x.register_hook(lambda gradient: gradient.contiguous(memory_format=torch.channels_last))
        return x

    def forward_patches(self, patches: Tensor) -> Tensor:
        """Evaluate the fused layer at N selected cells.

        Args:
            patches: (N, kernel_size ** 2 * in_channels), from `gather_patches`.

        Returns:
            (N, out_channels).
        """
        # An export would keep `flatten` as a graph node, and the weights would then never be quantized.
        out_channels = int(self.conv.weight.shape[0])
        weight = self.conv.weight.permute(0, 2, 3, 1).reshape(out_channels, -1)
        return F.silu(F.linear(patches, weight, self.conv.bias))

    def fuse_batch_norm(self) -> None:
        """Fold the batch norm into the convolution in place, for inference."""
        is_transposed = isinstance(self.conv, nn.ConvTranspose2d)
        self.conv = fuse_conv_bn_eval(self.conv, self.norm, is_transposed)  # type: ignore[arg-type]
        self.norm = nn.Identity()


class DepthwiseConvNormAct(ConvNormAct):
    """A `ConvNormAct` with one group per channel."""

    def __init__(self, channels: int, kernel_size: int, apply_act: bool = True) -> None:
        super().__init__(channels, channels, kernel_size, groups=channels, apply_act=apply_act)


class UpsampleConvNormAct(ConvNormAct):
    """A 2x2 transposed convolution of stride 2, dense or depthwise, followed by a `ConvNormAct`.

    There is no nonlinearity between the two convolutions, so training and the fused network compose them into one
    transposed convolution. That computes the same function without the wide intermediate feature map and, for a
    3x3 kernel, with 40% of the arithmetic.
    """

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, depthwise: bool = False) -> None:
        super().__init__(in_channels, out_channels, kernel_size)
        groups = in_channels if depthwise else 1
        self.upsample: Any = nn.ConvTranspose2d(in_channels, in_channels, 2, stride=2, groups=groups, bias=False)
        self.padding = kernel_size // 2
        if depthwise:
            # Start as nearest-neighbor upsampling, which has no checkerboard artifacts.
            nn.init.ones_(self.upsample.weight)

    def _compose_weights(self) -> Tensor:
        """Return the composed kernel, (in_channels, out_channels, kernel_size + 1, kernel_size + 1)."""
        upsample_weight = self.upsample.weight
        conv_weight = self.conv.weight.flip(2, 3).transpose(0, 1)
        taps = [(y, x) for y in (0, 1) for x in (0, 1)]
        is_depthwise = upsample_weight.shape[1] == 1
        if is_depthwise:
            kernels = [upsample_weight[:, :, y, x, None, None] * conv_weight for y, x in taps]
        else:
            kernels = [torch.tensordot(upsample_weight[:, :, y, x], conv_weight, 1) for y, x in taps]
        shifted = [F.pad(kernel, (x, 1 - x, y, 1 - y)) for kernel, (y, x) in zip(kernels, taps, strict=True)]
        return sum(shifted[1:], shifted[0]).contiguous(memory_format=torch.channels_last)

    def forward_conv(self, x: Tensor) -> Tensor:
        if self.training:
            return F.conv_transpose2d(x, self._compose_weights(), stride=2, padding=self.padding)
        return self.conv(self.upsample(x))

    def forward_patches(self, patches: Tensor) -> Tensor:
        """Evaluate the fused layer, for a `kernel_size` of 3, at the center of N patches of 2x2 cells.

        Args:
            patches: (N, 4 * in_channels), with the cells of each patch in reverse order.

        Returns:
            (4 * N, out_channels): the 2x2 upsampled cells of each patch.
        """
        in_channels, out_channels = map(int, self.conv.weight.shape[:2])
        weight = self.conv.weight.view(in_channels, out_channels, 2, 2, 2, 2)
        weight = weight.permute(3, 5, 1, 2, 4, 0).reshape(4 * out_channels, -1)
        assert self.conv.bias is not None
        bias = torch.cat([self.conv.bias] * 4)
        return F.silu(F.linear(patches, weight, bias)).view(-1, out_channels)

    def fuse_batch_norm(self) -> None:
        weight = self._compose_weights()
        in_channels, out_channels, kernel_size, _ = weight.shape
        with SkipRandomInitialization():  # on the meta device, the initialization would import SymPy
            self.conv = nn.ConvTranspose2d(
                in_channels, out_channels, kernel_size, stride=2, padding=self.padding, bias=False, device="meta"
            ).eval()
        self.conv.weight = nn.Parameter(weight, requires_grad=False)
        self.upsample = nn.Identity()
        super().fuse_batch_norm()


class Float32Linear(nn.Linear):
    """An output layer that ignores autocast, because bf16 would produce tied scores and imprecise box edges."""

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.float())


def gather_patches(features: Tensor, indices: Tensor) -> Tensor:
    """Gather the receptive fields of N cells.

    Args:
        features: (M, C), one row per cell.
        indices: (N, K) one-based row indices. Index 0 selects zero padding.

    Returns:
        (N, K * C).
    """
    return F.embedding(indices, F.pad(features, (0, 0, 1, 0))).flatten(1)


def flatten_cells(feature_map: Tensor) -> Tensor:
    """Reshape (B, C, H, W) to (B, H * W, C)."""
    return feature_map.permute(0, 2, 3, 1).flatten(1, 2)


def compute_cell_centers(feature_map: Tensor) -> Tensor:
    """Return the (H * W, 2) centers of the cells of a (B, C, H, W) feature map, as x, y in units of cells."""
    height, width = feature_map.shape[2:]
    y = torch.arange(height, device=feature_map.device, dtype=torch.float32) + 0.5
    x = torch.arange(width, device=feature_map.device, dtype=torch.float32) + 0.5
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), -1).flatten(0, 1)


def compute_dice_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Compute the smoothed Dice loss over the last axis of two tensors of the same shape."""
    probabilities = logits.sigmoid()
    return 1 - (2 * (probabilities * targets).sum(-1) + 1) / ((probabilities + targets).sum(-1) + 1)


def fuse_batch_norms[ModuleT: nn.Module](network: ModuleT, dtype: torch.dtype = torch.float32) -> ModuleT:
    """Return a frozen, channels-last copy of `network` with each batch norm folded into its convolution.

    Convolution and linear weights are stored as `dtype`, so that autocast does not convert them on every call.
    """
    network = copy.deepcopy(network).eval().requires_grad_(False)
    for layer in list(network.modules()):
        if isinstance(layer, ConvNormAct):
            layer.fuse_batch_norm()
        else:
            fuse_child_batch_norms(layer)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear) and not isinstance(layer, Float32Linear):
            layer.to(dtype)
    return network.to(memory_format=torch.channels_last)
