"""Loading of published weights into a backbone."""

import logging
from pathlib import Path

from safetensors import SafetensorError
from torch import nn

from livestock_vision.errors import InputError
from livestock_vision.networks.backbones import PretrainedBackbone, create_timm_model
from livestock_vision.networks.vit import ViTBackbone, create_vit
from livestock_vision.pretrained.dinov2 import load_dinov2_weights
from livestock_vision.pretrained.hub import get_file, get_url_file, suppress_logger

logger = logging.getLogger(__name__)

_WEIGHTS_FILENAMES = ("model.safetensors", "pytorch_model.bin")
_FROM_SCRATCH_HINT = "train from scratch with --model.pretrained false."


def load_pretrained_backbone(backbone: nn.Module) -> None:
    """Load the published weights of a `PretrainedBackbone` in place, downloading them unless they are cached.

    Raises:
        InputError: If the backbone has no published weights, or they cannot be downloaded or read.
    """
    if not isinstance(backbone, PretrainedBackbone):
        raise InputError(f"{type(backbone).__name__} has no published weights; {_FROM_SCRATCH_HINT}")
    if isinstance(backbone, ViTBackbone) and not backbone.is_timm_model:
        logger.info("Pretrained backbone weights: %s", backbone.name)
        load_dinov2_weights(backbone.body, backbone.name)
        return
    create_model = create_vit if isinstance(backbone, ViTBackbone) else create_timm_model
    path = _get_weights_file(backbone)
    logger.info("Pretrained backbone weights: timm's %s", backbone.name)
    # timm adapts a checkpoint's keys only while it creates a model. With `custom_load`, it would expect an .npz file.
    overlay = {"file": str(path), "custom_load": False}
    try:
        with suppress_logger("timm"):  # it logs the unused classifier weights
            model = create_model(backbone.name, pretrained=True, pretrained_cfg_overlay=overlay)
    except (InputError, SafetensorError):
        raise InputError(f"The weights of {backbone.name} are corrupt. Delete {path.resolve()} and retry.") from None
    backbone.body.load_state_dict(model.state_dict())


def _get_weights_file(backbone: PretrainedBackbone) -> Path:
    config = backbone.body.pretrained_cfg
    hint = f"Check the network connection and retry, or {_FROM_SCRATCH_HINT}"
    if config.get("hf_hub_id"):
        return get_file(config["hf_hub_id"], _WEIGHTS_FILENAMES, hint)
    if config.get("url"):
        return get_url_file(config["url"], hint)
    raise InputError(f"The backbone {backbone.name} has no published weights; {_FROM_SCRATCH_HINT}")
