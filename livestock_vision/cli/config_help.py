"""The part of `--help` that describes config options, generated from the docstrings of the configured classes."""

import shutil
import textwrap
from collections import defaultdict
from typing import Literal, get_args, get_origin

import docstring_parser

from livestock_vision.datamodules.base import LivestockDataModule
from livestock_vision.datamodules.transforms import Augmentation
from livestock_vision.training.config_options import MODEL_CLASSES, get_option_annotations
from livestock_vision.training.configs import list_bundled_configs, list_bundled_tables

_DESCRIPTION_COLUMN = 36
_MIN_WIDTH = 80

# Lightning's docstring describes about 40 options at length, and states defaults that this package changes.
_TRAINER_OPTIONS = {
    "--trainer.max_epochs": "Number of epochs.",
    "--trainer.max_time": "Time budget as DD:HH:MM:SS. The learning rate schedule is fitted to it.",
    "--trainer.accelerator": "cpu or gpu. By default a GPU if there is one.",
    "--trainer.devices": "Number of devices. More than one uses DDP.",
    "--trainer.precision": "32, bf16-mixed or 16-mixed. By default bf16-mixed where the hardware supports it.",
    "--trainer.check_val_every_n_epoch": "Number of epochs between validations.",
    "--trainer.gradient_clip_val": "Maximum gradient norm. By default 10.",
    "--trainer.OPTION": "Any other argument of Lightning's Trainer.",
}
_GENERAL_OPTIONS = {
    "--print_config": "Print every config option with its value, and exit.",
    "--seed_everything": "The training seed.",
    "--model": f"The model class: {', '.join(model_class.__name__ for model_class in MODEL_CLASSES)}.",
    "--optimizer": "A torch.optim class that replaces AdamW, as in `--optimizer SGD --optimizer.lr 0.01`.",
    "--lr_scheduler": "A torch.optim.lr_scheduler class that replaces the default schedule. It steps once per epoch.",
}
_EVALUATION_DATA_OPTIONS = ("--data.root", "--data.image_size", "--data.batch_size", "--data.skip_unusable")
_EVALUATION_TRAINER_OPTIONS = ("--trainer.accelerator", "--trainer.devices", "--trainer.precision")


def format_config_help(command_name: str) -> str:
    """Describe the config options of `fit`, `distill`, `ablate`, `test` or `validate`."""
    data_options = _describe_options(LivestockDataModule, "data")
    if command_name in ("test", "validate"):
        options = {name: data_options[name] for name in _EVALUATION_DATA_OPTIONS}
        options |= {name: _TRAINER_OPTIONS[name] for name in _EVALUATION_TRAINER_OPTIONS}
        return _format_section("config options (by default the run's; `livestock fit --help` lists all)", options)

    augmentation_options = _describe_options(Augmentation, "data.augmentation")
    sections = [
        _format_section("config options (each overrides the value in --config)", _GENERAL_OPTIONS),
        _format_section("data options", data_options),
        _format_section("augmentation options (probabilities, unless stated otherwise)", augmentation_options),
        *(_format_section(title, options) for title, options in _group_model_options().items()),
        _format_section("trainer options", _TRAINER_OPTIONS),
        _format_names("bundled configs", list_bundled_configs()),
        _format_names("bundled ablation tables", list_bundled_tables()),
    ]
    return "\n\n".join(sections)


def _describe_options(configured_class: type, section: str) -> dict[str, str]:
    """Map each option of a class to its description in the docstring of that class or the nearest base class."""
    descriptions: dict[str, str] = {}
    for base_class in reversed(configured_class.__mro__):
        if base_class.__module__.startswith("livestock_vision"):
            parameters = docstring_parser.parse(base_class.__doc__ or "").params
            descriptions |= {parameter.arg_name: parameter.description or "" for parameter in parameters}

    options = {}
    for name, annotation in get_option_annotations(configured_class).items():
        description = descriptions.get(name, "")
        if get_origin(annotation) is Literal:
            description += f" One of {', '.join(map(str, get_args(annotation)))}."
        options[f"--{section}.{name}"] = description
    return options


def _group_model_options() -> dict[str, dict[str, str]]:
    """Group the model options under titles that name the models that share them."""
    model_names_by_option = defaultdict(list)
    for model_class in MODEL_CLASSES:
        for option in _describe_options(model_class, "model").items():
            model_names_by_option[option].append(model_class.__name__)

    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for (name, description), model_names in model_names_by_option.items():
        groups[f"model options of {', '.join(model_names)}"][name] = description
    return groups


def _format_section(title: str, options: dict[str, str]) -> str:
    lines = [f"{title}:"]
    for name, description in options.items():
        label = f"  {name} ".ljust(_DESCRIPTION_COLUMN)
        lines.append(_wrap_text(label + " ".join(description.split()), indent=_DESCRIPTION_COLUMN))
    return "\n".join(lines)


def _format_names(title: str, names: list[str]) -> str:
    return f"{title}:\n" + _wrap_text("  " + ", ".join(names), indent=2)


def _wrap_text(text: str, indent: int) -> str:
    width = max(shutil.get_terminal_size().columns - 2, _MIN_WIDTH)
    return textwrap.fill(text, width, subsequent_indent=" " * indent, break_on_hyphens=False)
