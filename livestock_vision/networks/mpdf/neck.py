"""The deer paper's MPDFPN neck (section 2.2.1), and the YOLO11 neck that it replaces."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from livestock_vision.networks.layers import ConvNormAct, UpsampleConvNormAct
from livestock_vision.networks.mpdf.backbone import C3k2, ModelScale


class Neck(nn.Module):
    """A top-down and a bottom-up path from the backbone's five feature maps to outputs at strides 8, 16 and 32.

    Subclasses define the inputs of the two top-down nodes. A number in a name is a stride.
    """

    def __init__(self, scale: ModelScale, node8_channels: int, node16_channels: int, context_channels: int) -> None:
        super().__init__()
        channels8 = scale.scale_channels(128)
        channels16 = scale.scale_channels(256)
        channels32 = scale.scale_channels(512)
        self.channels = (channels8, channels16, channels32)
        self.node16 = C3k2(node16_channels, channels16, channels16 // 2, scale.always_use_c3k)
        self.node8 = C3k2(node8_channels, channels8, channels8 // 2, scale.always_use_c3k)
        self.downsample8 = ConvNormAct(channels8, channels8, 3, stride=2)
        self.out16 = C3k2(channels8 + channels16, channels16, channels16 // 2, scale.always_use_c3k)
        self.downsample16 = ConvNormAct(channels16, channels16, 3, stride=2)
        self.out32 = C3k2(channels16 + context_channels, channels32, channels32 // 2, use_c3k=True)

    def forward_top_down(self, feature_maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Return the outputs of `node8` and `node16`."""
        raise NotImplementedError

    def forward(self, feature_maps: list[Tensor]) -> list[Tensor]:
        out8, node16 = self.forward_top_down(feature_maps)
        out16 = self.out16(torch.cat([self.downsample8(out8), node16], 1))
        out32 = self.out32(torch.cat([self.downsample16(out16), feature_maps[-1]], 1))
        return [out8, out16, out32]


class YOLO11Neck(Neck):
    """Each top-down node fuses a lateral input with the next deeper level, upsampled by nearest neighbor."""

    def __init__(self, scale: ModelScale, backbone_channels: list[int]) -> None:
        _, channels8, channels16, _, context_channels = backbone_channels
        super().__init__(
            scale,
            node8_channels=channels8 + scale.scale_channels(256),
            node16_channels=channels16 + context_channels,
            context_channels=context_channels,
        )

    def forward_top_down(self, feature_maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        _, stage8, stage16, _, context = feature_maps
        node16 = self.node16(torch.cat([stage16, F.interpolate(context, scale_factor=2.0)], 1))
        node8 = self.node8(torch.cat([stage8, F.interpolate(node16, scale_factor=2.0)], 1))
        return node8, node16


class MPDFPN(Neck):
    """Each top-down node fuses a lateral input, pooled shallower levels and upsampled deeper levels."""

    def __init__(self, scale: ModelScale, backbone_channels: list[int]) -> None:
        channels4, channels8, channels16, channels32, context_channels = backbone_channels
        upsampled_channels = scale.scale_channels(128)
        super().__init__(
            scale,
            node8_channels=channels4 + channels8 + upsampled_channels,
            node16_channels=channels4 + channels8 + channels16 + 2 * upsampled_channels,
            context_channels=context_channels,
        )
        self.upsample_stage = UpsampleConvNormAct(channels32, upsampled_channels, 1, depthwise=True)
        self.upsample_context = UpsampleConvNormAct(context_channels, upsampled_channels, 1, depthwise=True)
        self.upsample_node = UpsampleConvNormAct(scale.scale_channels(256), upsampled_channels, 1, depthwise=True)

    def forward_top_down(self, feature_maps: list[Tensor]) -> tuple[Tensor, Tensor]:
        stage4, stage8, stage16, stage32, context = feature_maps
        # Input sizes are multiples of 32, so the paper's adaptive pooling has a fixed kernel, which is exportable.
        shallow8 = [F.avg_pool2d(stage4, 2), stage8]
        shallow16 = [F.avg_pool2d(feature_map, 2) for feature_map in shallow8]
        upsampled16 = [self.upsample_stage(stage32), self.upsample_context(context)]
        node16 = self.node16(torch.cat([*shallow16, stage16, *upsampled16], 1))
        node8 = self.node8(torch.cat([*shallow8, self.upsample_node(node16)], 1))
        return node8, node16
