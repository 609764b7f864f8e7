"""Migration of the resolved configs that earlier releases wrote.

A resolved config lacks the options that later releases added. The current default of such an option can differ from
the behavior that the run was trained with, so migration sets the earlier behavior explicitly.
"""

import copy
from typing import Any

from livestock_vision.registry import ARCHITECTURES, ArchitectureKind

# For each release that added options, the values that reproduce the behavior before it.
_MODEL_OPTIONS_BEFORE_0_2 = {
    ArchitectureKind.ONE_STAGE: {},
    ArchitectureKind.TWO_STAGE: {"tuned_heads": False, "mask_size": 28},
}
_MODEL_OPTIONS_BEFORE_0_3: dict[ArchitectureKind, dict[str, Any]] = {
    ArchitectureKind.ONE_STAGE: {"backbone": None, "teacher": None, "dice_loss": False, "frozen_stem": False},
    ArchitectureKind.TWO_STAGE: {"teacher": None},
}
# Configs have no version field. Each of these releases added one augmentation, whose absence identifies an older file.
_MODEL_OPTIONS_BY_ADDED_AUGMENTATION = {"bars": _MODEL_OPTIONS_BEFORE_0_2, "patches": _MODEL_OPTIONS_BEFORE_0_3}

# Every resolved config has all of these keys, which distinguishes it from a handwritten one.
_RESOLVED_DATA_OPTIONS = {"root", "image_size", "batch_size", "split", "split_seed", "group_by", "skip_unusable"}
_RESOLVED_AUGMENTATIONS = {
    *("mosaic", "plain_finish", "scale", "mirror", "flip", "rotate"),
    *("shift", "crop", "colour", "grey", "noise"),
}


def migrate_checkpoint_config(config: dict[str, Any], network: str, network_options: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of a checkpoint's config in which the defaults of its release are explicit.

    Args:
        config: The config in a checkpoint of format 1 or 2. A stock Trainer stores a partial one.
        network: The architecture name in the checkpoint.
        network_options: The options that the network was built with.
    """
    migrated = _add_earlier_defaults(config, network)
    model_options = _get_mapping(migrated, "model", "init_args")
    # A 0.1.0 run that 0.2.0 or later resumed stores `tuned_heads: null`, although its network has no tuned heads.
    if "tuned_heads" in model_options and "tuned_heads" not in network_options:
        model_options["tuned_heads"] = False
    return migrated


def migrate_config_file(config: dict[str, Any]) -> dict[str, Any]:
    """Return a copy of a config file's content, with explicit defaults if an earlier release resolved it."""
    class_path = str(_get_mapping(config, "model").get("class_path"))
    return _add_earlier_defaults(config, network=class_path.removeprefix("livestock_vision."))


def _add_earlier_defaults(config: dict[str, Any], network: str) -> dict[str, Any]:
    migrated = copy.deepcopy(config)
    data_options = _get_mapping(migrated, "data", "init_args")
    augmentation = _get_mapping(data_options, "augmentation")
    is_resolved = data_options.keys() >= _RESOLVED_DATA_OPTIONS and augmentation.keys() >= _RESOLVED_AUGMENTATIONS
    if not is_resolved:
        return migrated

    model_options = _get_mapping(migrated, "model", "init_args")
    for added_augmentation, earlier_model_options in _MODEL_OPTIONS_BY_ADDED_AUGMENTATION.items():
        if added_augmentation in augmentation:
            continue
        augmentation[added_augmentation] = 0.0
        if network in ARCHITECTURES:
            for name, value in earlier_model_options[ARCHITECTURES[network].kind].items():
                model_options.setdefault(name, value)
    return migrated


def _get_mapping(config: dict[str, Any], *keys: str) -> dict[str, Any]:
    """Return the nested mapping at `keys`, or an empty one if it is absent or has another type."""
    for key in keys:
        value = config.get(key)
        config = value if isinstance(value, dict) else {}
    return config
