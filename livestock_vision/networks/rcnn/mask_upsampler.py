"""Progressive upsampling of 28x28 masks, guided by the stride-4 feature map and the input pixels."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from livestock_vision.networks.layers import ConvNormAct, Float32Linear
from livestock_vision.networks.sampling import FeatureTable
from livestock_vision.networks.stages import FINE_MASK_SIZES

# An upsampled mask extends past its box by this fraction of the box size, because a slightly tight box would
# otherwise crop a hoof.
BOX_MARGIN = 0.06

_DETAIL_FEATURE_CHANNELS = 16
_DETAIL_CHANNELS = _DETAIL_FEATURE_CHANNELS + 3  # with the RGB input
_BLOCK_CHANNELS = (64, 32, 16)


def expand_boxes(boxes: Tensor) -> Tensor:
    """Add `BOX_MARGIN` to each edge of (N, 4) boxes."""
    margins = BOX_MARGIN * (boxes[:, 2:] - boxes[:, :2])
    return boxes + torch.cat([-margins, margins], 1)


def compute_mask_boxes(logits: Tensor, rois: Tensor) -> Tensor:
    """Return the (N, 4) bounding boxes of (N, G, G) mask logits that span the (N, 4) `rois`.

    The boxes have a margin of half a cell, for interpolation.
    """
    is_foreground = logits > 0
    projections = torch.stack([is_foreground.any(1), is_foreground.any(2)], 1).float()  # (N, 2, G), onto x and y
    cell_sizes = (rois[:, 2:] - rois[:, :2]) / logits.shape[1]
    leading_cells = (projections.argmax(-1) - 0.5).clamp(min=0)
    trailing_cells = (projections.flip(-1).argmax(-1) - 0.5).clamp(min=0)
    return rois + torch.cat([leading_cells * cell_sizes, -trailing_cells * cell_sizes], 1)


class _UpsampleBlock(nn.Module):
    """Doubles the mask resolution by interpolation plus a predicted residual."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.reduce = ConvNormAct(in_channels, out_channels)
        self.convs = nn.Sequential(
            ConvNormAct(out_channels + _DETAIL_CHANNELS + 1, out_channels, 3),
            ConvNormAct(out_channels, out_channels, 3),
        )
        self.residual_predictor = Float32Linear(out_channels, 1)
        for parameter in self.residual_predictor.parameters():
            nn.init.zeros_(parameter)  # the block starts as plain interpolation

    def forward(self, features: Tensor, logits: Tensor, details: Tensor) -> tuple[Tensor, Tensor]:
        """Upsample (N, C, G, G) `features` and (N, G, G) `logits`, given (N, _DETAIL_CHANNELS, 2G, 2G) `details`."""
        features = F.interpolate(self.reduce(features), scale_factor=2)
        logits = F.interpolate(logits[:, None], scale_factor=2, mode="bilinear")
        inputs = (features, details, (logits / 2).tanh())
        nhwc_inputs = [tensor.to(features.dtype).permute(0, 2, 3, 1) for tensor in inputs]
        features = self.convs(torch.cat(nhwc_inputs, -1).permute(0, 3, 1, 2))
        return features, logits[:, 0] + self.residual_predictor(features.permute(0, 2, 3, 1))[..., 0]


class MaskUpsampler(nn.Module):
    """Upsamples the mask head's output to `mask_size`, which is 56, 112 or 224."""

    def __init__(self, in_channels: int, mask_size: int) -> None:
        super().__init__()
        self.sizes = [size for size in FINE_MASK_SIZES if size <= mask_size]
        channels = [in_channels, *_BLOCK_CHANNELS[: len(self.sizes)]]
        self.detail_conv = ConvNormAct(in_channels, _DETAIL_FEATURE_CHANNELS)
        self.blocks = nn.ModuleList(_UpsampleBlock(*block_channels) for block_channels in pairwise(channels))

    def build_detail_sources(self, normalized_images: Tensor, stride4_features: Tensor) -> list[FeatureTable]:
        """Build the tables that `pool_details` samples, from (B, 3, H, W) images and (B, C, H / 4, W / 4) features."""
        return [
            FeatureTable.from_feature_maps([self.detail_conv(stride4_features)], strides=[4]),
            FeatureTable.from_feature_maps([normalized_images], strides=[1]),
        ]

    def pool_details(
        self, sources: Sequence[FeatureTable], image_indices: Tensor, rois: Tensor, max_size: int
    ) -> list[Tensor]:
        """Sample `sources` inside N RoIs, as (N, G, G, _DETAIL_CHANNELS) for each size G up to `max_size`."""
        details = []
        for grid_size in self.sizes[: self.sizes.index(max_size) + 1]:
            samples = [source.sample_boxes(image_indices, rois, grid_size) for source in sources]
            details.append(torch.cat(samples, -1).view(-1, grid_size, grid_size, _DETAIL_CHANNELS))
        return details

    def forward(self, features: Tensor, logits: Tensor, details: Sequence[Tensor]) -> list[Tensor]:
        """Return the mask logits at the input's resolution and at each of those of `details`.

        Args:
            features: (N, C, 28, 28) from the mask head.
            logits: (N, 28, 28) from the mask head.
            details: The result of `pool_details`.
        """
        logits_by_size = [logits]
        for block, block_details in zip(self.blocks, details, strict=False):
            features, logits = block(features, logits, block_details.permute(0, 3, 1, 2))
            logits_by_size.append(logits)
        return logits_by_size
