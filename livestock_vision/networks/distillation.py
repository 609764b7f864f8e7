"""Feature distillation from a teacher model into a backbone. Used in training only."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from livestock_vision.networks.base import normalize_images

FEATURE_CHANNELS = 128
FEATURE_STRIDE = 16


class DistillationTargets(NamedTuple):
    """The teacher's features for a batch of B labeled images followed by U unlabeled images."""

    unlabeled_images: Tensor  # (U, S, S, 3) uint8
    features: Tensor  # (B + U, S / FEATURE_STRIDE, S / FEATURE_STRIDE, FEATURE_CHANNELS); zero in the padding


class FeatureDistillationLoss(nn.Module):
    """Cosine loss between the teacher's features and a linear projection of the backbone's feature maps.

    Args:
        backbone_channels: The channels of the backbone's outputs. The stride-16 output and the last one are used.
    """

    def __init__(self, backbone_channels: list[int]) -> None:
        super().__init__()
        self.stride16_proj = nn.Conv2d(backbone_channels[2], FEATURE_CHANNELS, 1)
        self.stride32_proj = nn.Conv2d(backbone_channels[-1], 4 * FEATURE_CHANNELS, 1)

    def forward(self, feature_maps: list[Tensor], teacher_features: Tensor) -> Tensor:
        projected = self.stride16_proj(feature_maps[2]) + F.pixel_shuffle(self.stride32_proj(feature_maps[-1]), 2)
        student_features = projected.permute(0, 2, 3, 1).float()
        is_valid = teacher_features.any(-1)
        distances = 1 - F.cosine_similarity(student_features, teacher_features, dim=-1)
        return (distances * is_valid).sum() / is_valid.sum().clamp(min=1)

    @contextmanager
    def attach_hooks(self, backbone: nn.Module, targets: DistillationTargets) -> Iterator[list[Tensor]]:
        """Compute the loss during the network's forward pass.

        The unlabeled images are appended to the backbone's input and removed from its output, so the heads never
        process them.

        Yields:
            A list to which each call of `backbone` appends its loss.
        """
        losses: list[Tensor] = []
        unlabeled_count = len(targets.unlabeled_images)
        labeled_count = len(targets.features) - unlabeled_count

        def append_unlabeled_images(_module: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor | None:
            if not unlabeled_count:
                return None
            return torch.cat([inputs[0], normalize_images(targets.unlabeled_images)])

        def record_loss(_module: nn.Module, _inputs: object, feature_maps: list[Tensor]) -> list[Tensor]:
            losses.append(self(feature_maps, targets.features))
            if not unlabeled_count:
                return feature_maps
            return [feature_map[:labeled_count] for feature_map in feature_maps]

        with backbone.register_forward_pre_hook(append_unlabeled_images), backbone.register_forward_hook(record_loss):
            yield losses
