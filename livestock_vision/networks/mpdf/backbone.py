"""MPDF-DetSeg's backbone: YOLO11's, with DWEResBlocks as its stages (section 2.2.2 of the deer paper).

YOLO11 splits the output of one 1x1 convolution into a shortcut and a main branch. The blocks here use two
convolutions instead, because slicing the channels of a channels-last tensor requires a copy.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from livestock_vision.networks.backbones import Backbone, PretrainedBackbone
from livestock_vision.networks.layers import ConvNormAct, DepthwiseConvNormAct, flatten_cells

MAX_CHANNELS = 512


@dataclass(frozen=True)
class ModelScale:
    """A model size, relative to size "s". All channel counts in this package are those of size "s"."""

    width_multiplier: float
    always_use_c3k: bool = False

    def scale_channels(self, channels: int) -> int:
        return min(int(channels * self.width_multiplier), MAX_CHANNELS)


MODEL_SCALES = {
    "t": ModelScale(0.25),
    "n": ModelScale(0.5),
    "s": ModelScale(1),
    "m": ModelScale(2, always_use_c3k=True),
}


class _StageConfig(NamedTuple):
    in_channels: int  # after the stride-2 convolution
    out_channels: int
    kernel_size: int  # of the improved bottlenecks
    depth: int  # the number of improved bottlenecks
    use_c3k: bool  # in YOLO11; the DWEResBlock that replaces such a stage has no residual connections


_STAGE_CONFIGS = (
    _StageConfig(64, 128, kernel_size=3, depth=1, use_c3k=False),
    _StageConfig(128, 256, kernel_size=3, depth=1, use_c3k=False),
    _StageConfig(256, 256, kernel_size=5, depth=2, use_c3k=True),
    _StageConfig(512, 512, kernel_size=7, depth=1, use_c3k=True),
)


class Bottleneck(nn.Module):
    """Two 3x3 convolutions with a residual connection."""

    def __init__(self, channels: int, hidden_channels: int) -> None:
        super().__init__()
        self.convs = nn.Sequential(ConvNormAct(channels, hidden_channels, 3), ConvNormAct(hidden_channels, channels, 3))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.convs(x)


class C3k(nn.Module):
    """A cross-stage partial block with two bottlenecks."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_channels = channels // 2
        self.main_branch = nn.Sequential(
            ConvNormAct(channels, hidden_channels),
            Bottleneck(hidden_channels, hidden_channels),
            Bottleneck(hidden_channels, hidden_channels),
        )
        self.shortcut_conv = ConvNormAct(channels, hidden_channels)
        self.merge = ConvNormAct(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([self.main_branch(x), self.shortcut_conv(x)], 1))


class C3k2(nn.Module):
    """YOLO11's stage: a cross-stage partial block around a `C3k` or a `Bottleneck`."""

    def __init__(self, in_channels: int, out_channels: int, hidden_channels: int, use_c3k: bool) -> None:
        super().__init__()
        self.shortcut_conv = ConvNormAct(in_channels, hidden_channels)
        self.main_conv = ConvNormAct(in_channels, hidden_channels)
        self.block = C3k(hidden_channels) if use_c3k else Bottleneck(hidden_channels, hidden_channels // 2)
        self.merge = ConvNormAct(3 * hidden_channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.main_conv(x)
        return self.merge(torch.cat([self.shortcut_conv(x), hidden, self.block(hidden)], 1))


class ImprovedBottleneck(nn.Module):
    """The paper's IBB: depthwise 3x3, 1x1 expansion by 2, depthwise k x k and a linear 1x1 projection."""

    def __init__(self, channels: int, kernel_size: int, use_residual: bool) -> None:
        super().__init__()
        self.use_residual = use_residual
        self.layers = nn.Sequential(
            DepthwiseConvNormAct(channels, 3, apply_act=False),
            ConvNormAct(channels, 2 * channels),
            DepthwiseConvNormAct(2 * channels, kernel_size),
            ConvNormAct(2 * channels, channels, apply_act=False),
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + self.layers(x) if self.use_residual else self.layers(x)


class DWEResBlock(nn.Module):
    """A shortcut and a sequence of `ImprovedBottleneck`s, concatenated and merged by a 1x1 convolution."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        hidden_channels: int,
        kernel_size: int,
        depth: int,
        use_residual: bool,
    ) -> None:
        super().__init__()
        self.shortcut_conv = ConvNormAct(in_channels, hidden_channels)
        self.main_branch = nn.Sequential(
            ConvNormAct(in_channels, hidden_channels),
            *(ImprovedBottleneck(hidden_channels, kernel_size, use_residual) for _ in range(depth)),
        )
        self.merge = ConvNormAct(2 * hidden_channels, out_channels)

    def forward(self, x: Tensor) -> Tensor:
        return self.merge(torch.cat([self.shortcut_conv(x), self.main_branch(x)], 1))


class SPPF(nn.Module):
    """Spatial pyramid pooling by three successive 5x5 max pooling layers."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduce = ConvNormAct(channels, channels // 2)
        self.merge = ConvNormAct(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        pooled = [self.reduce(x)]
        for _ in range(3):
            pooled.append(F.max_pool2d(pooled[-1], kernel_size=5, stride=1, padding=2))
        return self.merge(torch.cat(pooled, 1))


class C2PSA(nn.Module):
    """Self-attention with a depthwise position encoding and a feed-forward layer, on half of the channels."""

    KEY_DIM = 32
    VALUE_DIM = 64

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden_channels = channels // 2
        self.num_heads = hidden_channels // self.VALUE_DIM
        self.shortcut_conv = ConvNormAct(channels, hidden_channels)
        self.main_conv = ConvNormAct(channels, hidden_channels)
        self.query = ConvNormAct(hidden_channels, self.num_heads * self.KEY_DIM, apply_act=False)
        self.key = ConvNormAct(hidden_channels, self.num_heads * self.KEY_DIM, apply_act=False)
        self.value = ConvNormAct(hidden_channels, hidden_channels, apply_act=False)
        self.position_encoding = DepthwiseConvNormAct(hidden_channels, 3, apply_act=False)
        self.output_proj = ConvNormAct(hidden_channels, hidden_channels, apply_act=False)
        self.feed_forward = nn.Sequential(
            ConvNormAct(hidden_channels, 2 * hidden_channels),
            ConvNormAct(2 * hidden_channels, hidden_channels, apply_act=False),
        )
        self.merge = ConvNormAct(channels, channels)

    def _split_heads(self, x: Tensor) -> Tensor:
        """Reshape (B, C, H, W) to (B, num_heads, H * W, C / num_heads)."""
        return flatten_cells(x).unflatten(2, (self.num_heads, -1)).transpose(1, 2)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.main_conv(x)
        value = self.value(hidden)
        query = self._split_heads(self.query(hidden))
        key = self._split_heads(self.key(hidden))
        attention = (query @ key.transpose(2, 3) * self.KEY_DIM**-0.5).softmax(-1)
        attended = (attention @ self._split_heads(value)).transpose(1, 2)
        attended = attended.reshape(-1, *x.shape[2:], self.num_heads * self.VALUE_DIM).permute(0, 3, 1, 2)
        hidden = hidden + self.output_proj(self.position_encoding(value) + attended)
        return self.merge(torch.cat([self.shortcut_conv(x), hidden + self.feed_forward(hidden)], 1))


class MPDFBackbone(Backbone):
    """Returns five feature maps: the stages at strides 4, 8, 16 and 32, then the context block at stride 32.

    Args:
        scale: The model size.
        dwe_blocks: Use `DWEResBlock` stages instead of YOLO11's `C3k2`.
    """

    def __init__(self, scale: ModelScale, dwe_blocks: bool) -> None:
        super().__init__()
        previous_channels = scale.scale_channels(32)
        self.stem = ConvNormAct(3, previous_channels, 3, stride=2)
        self.stages = nn.ModuleList()
        self.channels: list[int] = []
        for config in _STAGE_CONFIGS:
            in_channels = scale.scale_channels(config.in_channels)
            out_channels = scale.scale_channels(config.out_channels)
            hidden_channels = in_channels // 2
            block: nn.Module
            if dwe_blocks:
                block = DWEResBlock(
                    in_channels,
                    out_channels,
                    hidden_channels,
                    config.kernel_size,
                    config.depth,
                    use_residual=not config.use_c3k,
                )
            else:
                block = C3k2(in_channels, out_channels, hidden_channels, config.use_c3k or scale.always_use_c3k)
            downsample = ConvNormAct(previous_channels, in_channels, 3, stride=2)
            self.stages.append(nn.Sequential(downsample, block))
            self.channels.append(out_channels)
            previous_channels = out_channels
        self.context = nn.Sequential(SPPF(previous_channels), C2PSA(previous_channels))
        self.channels.append(previous_channels)

    def forward(self, x: Tensor) -> list[Tensor]:
        x = self.stem(x)
        feature_maps = []
        for stage in self.stages:
            x = stage(x)
            feature_maps.append(x)
        return [*feature_maps, self.context(x)]


def append_context_block(backbone: PretrainedBackbone, scale: ModelScale) -> None:
    """Give a pretrained backbone the fifth feature map of `MPDFBackbone`."""
    channels = scale.scale_channels(512)
    backbone.context = nn.Sequential(ConvNormAct(backbone.channels[-1], channels), SPPF(channels), C2PSA(channels))
    backbone.channels.append(channels)
