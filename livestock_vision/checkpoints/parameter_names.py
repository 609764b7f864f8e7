"""Mapping of the `state_dict` keys of checkpoint formats 1 and 2 to those of format 3."""

from livestock_vision.registry import ARCHITECTURES, ArchitectureKind

# Each table maps an old attribute name, which is one component of a dotted key, to the current name.
_SHARED_NAMES = {"last": "predictor"}
_ONE_STAGE_NAMES = _SHARED_NAMES | {
    # Backbone and neck blocks
    "pair": "convs",
    "long": "main_branch",
    "short": "shortcut_conv",
    "kept": "shortcut_conv",
    "worked": "main_conv",
    "attended": "main_conv",
    "chain": "main_branch",
    "unit": "block",
    "position": "position_encoding",
    "project": "output_proj",
    # Neck
    "spread": "upsample",
    "lower8": "downsample8",
    "lower16": "downsample16",
    "raise_stage": "upsample_stage",
    "raise_context": "upsample_context",
    "raise_node": "upsample_node",
    # Head
    "sides": "box_branches",
    "classes": "class_branches",
    "coefficients": "coefficient_branches",
    "prototypes": "prototype_branch",
}
_TWO_STAGE_NAMES = _SHARED_NAMES | {
    # ICNet backbone
    "entries": "downsamples",
    "layers": "stages",
    "project_in": "input_proj",
    "project_out": "output_proj",
    "context": "depthwise_conv",
    "context_norm": "depthwise_norm",
    "offsets": "offset_proj",
    "weights": "weight_proj",
    # Mask R-CNN
    "pyramid": "fpn",
    "proposer": "rpn",
    "class_logits": "class_predictor",
    "box_codes": "box_predictor",
    "mask_logits": "mask_predictor",
    # Mask upsampler
    "fine_masks": "mask_upsampler",
    "detail": "detail_conv",
    "doublings": "blocks",
    "narrow": "reduce",
    "mix": "convs",
    "change": "residual_predictor",
}
_TIMM_BACKBONE_NAMES = {"gain": "input_scale", "shift": "input_shift"}
_DISTILLATION_NAMES = {"fine": "stride16_proj", "coarse": "stride32_proj"}

_TIMM_MODEL_PREFIX = "backbone.body."


def rename_parameter(network: str, key: str) -> str:
    """Return the current name of a parameter or buffer.

    Args:
        network: The name of the architecture in `ARCHITECTURES`.
        key: The format 1 or 2 key, relative to the network, such as "head.sides.0.last.bias".
    """
    if key.startswith(_TIMM_MODEL_PREFIX):  # timm defines these names, and some also occur in the tables
        return key
    is_one_stage = ARCHITECTURES[network].kind is ArchitectureKind.ONE_STAGE
    names = _ONE_STAGE_NAMES if is_one_stage else _TWO_STAGE_NAMES
    return _rename_components(key, names | _TIMM_BACKBONE_NAMES)


def rename_distillation_parameter(key: str) -> str:
    """Return the current name of a format 2 key that is relative to the feature distillation loss."""
    return _rename_components(key, _DISTILLATION_NAMES)


def _rename_components(key: str, names: dict[str, str]) -> str:
    return ".".join(names.get(component, component) for component in key.split("."))
