"""ICNet's backbone (section 2.2 of the pig paper). See docs/icnet.md.

Within a stage, feature maps are (B, H, W, C).
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import stochastic_depth

from livestock_vision.networks.backbones import Backbone
from livestock_vision.networks.dcn.operator import deformable_conv
from livestock_vision.networks.layers import ConvNormAct

STAGE_CHANNELS = (64, 128, 256, 512)
STAGE_DEPTHS = (2, 2, 8, 2)
STAGE_GROUPS = (2, 4, 8, 16)
MLP_RATIO = 2  # implied by the paper's 33 M parameters
_RESIDUAL_INIT_SCALE = 0.05


class DCNv3(nn.Module):
    """InternImage's DCNv3 layer: `deformable_conv` with its input, offset, weight and output projections.

    Args:
        channels: The number of input and output channels.
        groups: The number of channel groups, each with separate offsets and weights.
        dilation: The dilation of the 3x3 grid that the offsets are initialized to.
    """

    def __init__(self, channels: int, groups: int, dilation: int) -> None:
        super().__init__()
        self.groups = groups
        self.input_proj = nn.Linear(channels, channels)
        self.depthwise_conv = nn.Conv2d(channels, channels, 3, padding=1, groups=channels)
        self.depthwise_norm = nn.LayerNorm(channels)
        self.offset_proj = nn.Linear(channels, groups * 18)
        self.weight_proj = nn.Linear(channels, groups * 9)
        self.output_proj = nn.Linear(channels, channels)
        for layer in (self.input_proj, self.output_proj):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
        nn.init.zeros_(self.offset_proj.weight)
        nn.init.zeros_(self.weight_proj.weight)
        # InternImage initializes the layer as a 3x3 average, which is isotropic. Random tap weights make each group
        # sensitive to a different direction.
        nn.init.normal_(self.weight_proj.bias, std=2)
        steps = torch.arange(-1.0, 2)
        kernel_grid = torch.cartesian_prod(steps, steps).flip(1)
        with torch.no_grad():
            self.offset_proj.bias.copy_((dilation - 1) * kernel_grid.flatten().repeat(groups))

    def forward(self, x: Tensor) -> Tensor:
        context = self.depthwise_conv(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        context = F.gelu(self.depthwise_norm(context))
        grouped_shape = (*x.shape[:3], self.groups)
        values = self.input_proj(x).view(*grouped_shape, -1)
        offsets = self.offset_proj(context).view(*grouped_shape, 9, 2)
        weights = self.weight_proj(context).view(*grouped_shape, 9).softmax(-1)
        return self.output_proj(deformable_conv(values, offsets, weights).view(x.shape))


class ParallelBlock(nn.Module):
    """The paper's PDCB: parallel DCNv3 branches with independent stochastic depth, followed by an MLP."""

    def __init__(self, channels: int, groups: int, num_branches: int, drop_path_rate: float) -> None:
        super().__init__()
        self.drop_path_rate = drop_path_rate
        self.norm = nn.LayerNorm(channels)
        self.branches = nn.ModuleList(DCNv3(channels, groups, dilation=1 + index) for index in range(num_branches))
        hidden_channels = MLP_RATIO * channels
        self.mlp = nn.Sequential(
            nn.LayerNorm(channels),
            nn.Linear(channels, hidden_channels),
            nn.GELU(),
            nn.Linear(hidden_channels, channels),
        )
        # Each block starts close to the identity, so that the network initially trains like a shallow one.
        output_layers: list[Any] = [self.mlp[-1], *(branch.output_proj for branch in self.branches)]
        with torch.no_grad():
            for layer in output_layers:
                layer.weight.mul_(_RESIDUAL_INIT_SCALE)
                layer.bias.mul_(_RESIDUAL_INIT_SCALE)

    def forward(self, x: Tensor) -> Tensor:
        normalized = self.norm(x)
        for branch in self.branches:
            x = x + stochastic_depth(branch(normalized), self.drop_path_rate, "row", self.training)
        return x + self.mlp(x)


class Downsample(nn.Module):
    """Strided convolution, layer norm and optional batch norm: (B, C, H, W) to (B, 2 * C, H / 2, W / 2)."""

    def __init__(self, in_channels: int, batch_norm: bool) -> None:
        super().__init__()
        out_channels = 2 * in_channels
        self.conv = nn.Conv2d(in_channels, out_channels, 3, stride=2, padding=1, bias=False)
        self.layer_norm = nn.LayerNorm(out_channels)
        self.batch_norm = nn.BatchNorm2d(out_channels) if batch_norm else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        x = self.layer_norm(self.conv(x).permute(0, 2, 3, 1))
        return self.batch_norm(x.permute(0, 3, 1, 2))


class ICNetBackbone(Backbone):
    """Four stages of `ParallelBlock`s.

    Args:
        batch_norm: Add a batch norm to each `Downsample`.
        dual_branch: Use two DCNv3 branches per block instead of one.
        drop_path: The stochastic depth rate of the last block. The rate increases linearly from 0 in the first.
    """

    def __init__(self, batch_norm: bool, dual_branch: bool, drop_path: float) -> None:
        super().__init__()
        self.channels = list(STAGE_CHANNELS)
        stem = nn.Sequential(
            ConvNormAct(3, 32, 3, stride=2, apply_act=False),
            nn.ReLU(),
            ConvNormAct(32, STAGE_CHANNELS[0], 3, stride=2, apply_act=False),
        )
        self.downsamples = nn.ModuleList([stem])
        self.downsamples.extend(Downsample(channels, batch_norm) for channels in STAGE_CHANNELS[:-1])

        num_branches = 2 if dual_branch else 1
        block_count = sum(STAGE_DEPTHS)
        drop_path_rates = [drop_path * index / (block_count - 1) for index in range(block_count)]
        self.stages = nn.ModuleList()
        first_block = 0
        for channels, depth, groups in zip(STAGE_CHANNELS, STAGE_DEPTHS, STAGE_GROUPS, strict=True):
            stage_drop_path_rates = drop_path_rates[first_block : first_block + depth]
            blocks = [
                ParallelBlock(channels, groups, num_branches, drop_path_rate)
                for drop_path_rate in stage_drop_path_rates
            ]
            self.stages.append(nn.Sequential(*blocks))
            first_block += depth

    def forward(self, x: Tensor) -> list[Tensor]:
        feature_maps = []
        for downsample, stage in zip(self.downsamples, self.stages, strict=True):
            x = stage(downsample(x).permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
            feature_maps.append(x)
        return feature_maps

    def group_parameters_by_block(self) -> list[list[nn.Parameter]]:
        groups = []
        for downsample, stage in zip(self.downsamples, self.stages, strict=True):
            stage_groups = [list(block.parameters()) for block in stage.children()]
            stage_groups[0] = [*downsample.parameters(), *stage_groups[0]]
            groups.extend(stage_groups)
        return groups

    def get_last_deformable_blocks(self) -> list[nn.Module]:
        return [list(stage.children())[-1] for stage in self.stages]
