"""Construction of a pretrained backbone from a model's options."""

from collections.abc import Mapping

from livestock_vision.networks.backbones import PretrainedBackbone, TimmBackbone
from livestock_vision.networks.vit import DEFAULT_DETAIL_CHANNELS, ViTBackbone, is_timm_vit


def create_backbone(
    name: str,
    config: Mapping[str, int] | None = None,
    freeze_backbone: bool = False,
    frozen_stem: bool = False,
    detail_channels: int = DEFAULT_DETAIL_CHANNELS,
) -> PretrainedBackbone:
    """Create a randomly initialized backbone.

    Args:
        name: A timm model name, or with `config` the name or directory of a DINOv2 model.
        config: The architecture of a DINOv2 model.
        freeze_backbone: Freeze the published model. The layers that adapt its output are still trained.
        frozen_stem: Freeze a hierarchical model up to stride 4. A ViT has no such layers.
        detail_channels: The number of channels at stride 4 in a ViT's adapter.
    """
    backbone = ViTBackbone(name, config, detail_channels) if config or is_timm_vit(name) else TimmBackbone(name)
    if freeze_backbone:
        backbone.freeze_layers([backbone.body])
    elif frozen_stem and isinstance(backbone, TimmBackbone):
        backbone.freeze_layers(backbone.get_stem_layers())
    return backbone
