"""Restoring the config that a checkpoint stores, for evaluation, resuming and fine-tuning.

A checkpoint is untrusted input, and LightningCLI imports the classes that a config names. A stored config may
therefore name only this package's classes and an allowlist of Lightning's and PyTorch's.
"""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from livestock_vision.checkpoints.metadata import CheckpointMetadata
from livestock_vision.datamodules.base import LivestockDataModule
from livestock_vision.datasets.dataset import Fold
from livestock_vision.errors import format_truncated_list
from livestock_vision.models.base import SegmentationModule
from livestock_vision.training.config_options import PYTHON_ONLY_PARAMETERS
from livestock_vision.training.configs import (
    Config,
    find_config,
    get_command_entry,
    has_class_selection,
    is_bundled,
    read_config,
)

logger = logging.getLogger(__name__)

OPTIMIZATION_SECTIONS = ("optimizer", "lr_scheduler")

_DATA_MODULE_NAMES = ("LivestockDataModule", "DeerDataModule", "PigDataModule", "HorseDataModule")
_CLASS_VALUED_TRAINER_OPTIONS = ("accelerator", "strategy", "logger", "callbacks", "profiler", "plugins")
_TRAINER_CLASS_MODULES = ("lightning.pytorch.loggers", "lightning.pytorch.callbacks")
_TRAINER_CLASS_SUFFIXES = ("Logger", "Monitor", "Stopping", "Checkpoint")
_OPTIMIZATION_CLASS_PATHS = {
    "lightning.pytorch.cli.ReduceLROnPlateau",
    *(f"torch.optim.{name}" for name, value in vars(torch.optim).items() if isinstance(value, type)),
    *(f"torch.optim.lr_scheduler.{name}" for name in torch.optim.lr_scheduler.__all__),
}

# Fine-tuning inherits the length of training, and nothing that was specific to the source's dataset.
_INHERITED_TRAINER_OPTIONS = ("max_epochs", "max_time", "check_val_every_n_epoch")
_DATASET_SPECIFIC_OPTIONS = {
    "data": ("root", "pseudo_labels", "split", "split_seed", "group_by", "skip_unusable", "crop_size", *Fold._fields),
    "model": ("proposals", "regions", "mask_regions"),
}


def load_evaluation_configs(names: Sequence[str | Path], metadata: CheckpointMetadata) -> list[Config]:
    """Return the checkpoint's model and data sections, followed by the configs that may override them."""
    stored_config = _restore_model_and_data(metadata)
    # The data module restores the run's fold from the split record. These options would divide any other dataset too.
    for name in Fold._fields:
        stored_config["data"]["init_args"].pop(name, None)
    return [stored_config, *_read_overriding_configs(names)]


def load_resume_configs(names: Sequence[str | Path], metadata: CheckpointMetadata) -> list[Config]:
    """Return the checkpoint's config without its unsafe entries, followed by the configs that may override it."""
    stored_config, unsafe_names = _restore_training_config(metadata)
    overriding_configs = _read_overriding_configs(names)
    if unsafe_names and not overriding_configs:
        logger.warning(
            "A checkpoint's config cannot name code to import, so %s is ignored. Pass it with --config.",
            ", ".join(unsafe_names),
        )
    return [stored_config, *overriding_configs]


def load_fine_tuning_configs(names: Sequence[str | Path], source_metadata: CheckpointMetadata) -> list[Config]:
    """Return the source checkpoint's recipe, followed by the configs. A bundled config does not change the model."""
    recipe, _ = _restore_training_config(source_metadata)
    recipe["trainer"] = {name: value for name, value in recipe["trainer"].items() if name in _INHERITED_TRAINER_OPTIONS}
    for section, option_names in _DATASET_SPECIFIC_OPTIONS.items():
        for name in option_names:
            recipe[section]["init_args"].pop(name, None)

    configs = [recipe]
    for path in map(find_config, names):
        config = read_config(path)
        if is_bundled(path) and has_class_selection(config, "model"):
            logger.info("Using the model of --init_from instead of the model of %s.", path.name)
            del config["model"]
        configs.append(config)
    return configs


def resolve_refine(names: Sequence[str | Path], metadata: CheckpointMetadata | None) -> bool:
    """Return the `refine:` entry of the last config that has one, or else the value stored with the checkpoint."""
    refine = get_command_entry(names, "refine", bool)
    if refine is None and metadata:
        refine = metadata.config.get("refine")
    return refine is True


def is_bundled_recipe(path: Path) -> bool:
    return is_bundled(path) and path.parent.name != "hardware"


def _read_overriding_configs(names: Sequence[str | Path]) -> list[Config]:
    """Read all configs but the bundled recipes, which hold only defaults and must not override a trained model's."""
    paths = [find_config(name) for name in names]
    recipe_paths = [path for path in paths if is_bundled_recipe(path)]
    if recipe_paths:
        recipe_names = format_truncated_list([path.name for path in recipe_paths])
        logger.info("Using the checkpoint's config instead of %s.", recipe_names)
    return [read_config(path) for path in paths if path not in recipe_paths]


def _restore_model_and_data(metadata: CheckpointMetadata) -> Config:
    model_options = metadata.config.get("model", {}).get("init_args", {}) | metadata.network_options
    model_options.pop("backbone_config", None)  # It is derived from `backbone`, and is not a model argument.
    data_options = metadata.data_options | {"image_size": metadata.image_size}
    data_class_name = str(metadata.config.get("data", {}).get("class_path")).rpartition(".")[2]
    if data_class_name not in _DATA_MODULE_NAMES:
        data_class_name = "LivestockDataModule"
    return {
        "model": {
            "class_path": f"livestock_vision.{metadata.network}",
            "init_args": _drop_python_only_options(model_options, SegmentationModule),
        },
        "data": {
            "class_path": f"livestock_vision.{data_class_name}",
            "init_args": _drop_python_only_options(data_options, LivestockDataModule),
        },
    }


def _drop_python_only_options(options: dict[str, Any], base_class: type) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in PYTHON_ONLY_PARAMETERS[base_class]}


def _restore_training_config(metadata: CheckpointMetadata) -> tuple[Config, list[str]]:
    """Return the stored config without the entries that could import code, and the names of those entries."""
    config = _restore_model_and_data(metadata)
    config["seed_everything"] = metadata.config.get("seed_everything", 0)
    config["trainer"] = {}
    unsafe_names = []
    for name, value in metadata.config.get("trainer", {}).items():
        if is_safe_trainer_option(name, value):
            config["trainer"][name] = value
        else:
            unsafe_names.append(f"trainer.{name}")
    for name in OPTIMIZATION_SECTIONS:
        section = metadata.config.get(name)
        if is_safe_optimization_section(section):
            config[name] = section
        elif section is not None:
            unsafe_names.append(name)
    return config, unsafe_names


def is_safe_trainer_option(name: str, value: object) -> bool:
    """Return whether a stored Trainer option names no class other than Lightning's loggers and plain callbacks."""
    if not name.isidentifier():  # A dotted or `+` key would reach a class-valued option under another name.
        return False
    if name not in _CLASS_VALUED_TRAINER_OPTIONS:
        return True
    if isinstance(value, list):
        return all(is_safe_trainer_option(name, item) for item in value)
    if not isinstance(value, dict):
        return not isinstance(value, str) or value.isidentifier()

    module_name, _, class_name = str(value.get("class_path")).rpartition(".")
    is_allowed_class = module_name in _TRAINER_CLASS_MODULES and class_name.endswith(_TRAINER_CLASS_SUFFIXES)
    arguments = _get_init_arguments(value)
    return (
        is_allowed_class
        and arguments is not None
        and all(isinstance(item, str | float | int | None) for item in arguments)
    )


def is_safe_optimization_section(section: object) -> bool:
    """Return whether a stored `optimizer` or `lr_scheduler` names an allowlisted class, with plain arguments."""
    if not isinstance(section, dict) or str(section.get("class_path")) not in _OPTIMIZATION_CLASS_PATHS:
        return False
    arguments = _get_init_arguments(section)
    return arguments is not None and _is_plain_value(arguments)


def _get_init_arguments(class_section: dict[str, Any]) -> list[object] | None:
    """Return the values of `init_args`, or None if the section has any structure besides those and `class_path`."""
    init_args = class_section.get("init_args", {})
    if not isinstance(init_args, dict) or not class_section.keys() <= {"class_path", "init_args"}:
        return None
    return list(init_args.values())


def _is_plain_value(value: object) -> bool:
    if isinstance(value, list):
        return all(_is_plain_value(item) for item in value)
    if isinstance(value, str):
        # `min` and `val/mask_ap` are plain. A dotted string would be imported for a callable such as `lr_lambda`.
        return value.replace("/", "_").isidentifier()
    return isinstance(value, float | int | None)
