"""The options that a config accepts, and the diagnosis of a config that jsonargparse has rejected.

jsonargparse's error can be a page of union mismatches. The diagnosis checks the options one at a time against the
signatures of the configured classes, and reports the first invalid one in a single line.
"""

import argparse
import dataclasses
import difflib
import inspect
import pkgutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import NoneType
from typing import Any, Literal, get_args, get_origin

import yaml
from jsonargparse import ArgumentParser
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import Logger
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from livestock_vision.datamodules.base import LivestockDataModule
from livestock_vision.errors import InputError
from livestock_vision.models.base import SegmentationModule
from livestock_vision.models.icnet import ICNet
from livestock_vision.models.mask_rcnn import MaskRCNN
from livestock_vision.models.mpdf_detseg import MPDFDetSeg
from livestock_vision.models.swin_mask_rcnn import SwinMaskRCNN
from livestock_vision.training.configs import Config
from livestock_vision.utils.annotations import get_union_members

MODEL_CLASSES = (MPDFDetSeg, ICNet, MaskRCNN, SwinMaskRCNN)

# Constructor parameters that a config cannot set: the dataset determines them, or they are Python objects.
PYTHON_ONLY_PARAMETERS: dict[type, set[str]] = {
    SegmentationModule: {"classes", "image_size"},
    LivestockDataModule: {"transforms"},
    Optimizer: {"params"},
    LRScheduler: {"optimizer"},
}

# The options whose value is a class: its base class, and the modules in which a name with no module is looked up.
_CLASS_OPTIONS: dict[str, tuple[type, tuple[str, ...]]] = {
    "model": (SegmentationModule, ("livestock_vision",)),
    "data": (LivestockDataModule, ("livestock_vision",)),
    "optimizer": (Optimizer, ("torch.optim",)),
    "lr_scheduler": (LRScheduler, ("lightning.pytorch.cli", "torch.optim.lr_scheduler")),
    "trainer.logger": (Logger, ("lightning.pytorch.loggers",)),
    "trainer.callbacks": (Callback, ("lightning.pytorch.callbacks",)),
}
_LIST_VALUED_CLASS_OPTIONS = ("trainer.logger", "trainer.callbacks")
_COMMAND_OPTIONS = ("config", "print_config", "ckpt_path", "init_from", "refine", "seeds", "out", "overwrite")
_TYPE_DESCRIPTIONS = {bool: "true or false", int: "an integer", float: "a number", str: "a string", NoneType: "null"}
_MAX_MESSAGE_LENGTH = 400


def get_option_annotations(configured_class: type) -> dict[str, Any]:
    """Map the options of a class to their annotations, including the options that it forwards to a base class."""
    annotations: dict[str, Any] = {}
    for base_class in configured_class.__mro__[:-1]:
        parameters = inspect.signature(base_class).parameters.values()
        for parameter in parameters:
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                annotations.setdefault(parameter.name, parameter.annotation)
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            break

    for base_class, names in PYTHON_ONLY_PARAMETERS.items():
        if issubclass(configured_class, base_class):
            annotations = {name: annotation for name, annotation in annotations.items() if name not in names}
    return annotations


def diagnose_parse_error(error: Exception, configs: Sequence[Config], arguments: Sequence[str]) -> InputError:
    """Return an error that names the invalid option in `configs` or `arguments`."""
    checker = _OptionChecker()
    try:
        for config in configs:
            for name, value in config.items():
                checker.check_option(str(name), value)
        for name, text in _pair_options_with_values(arguments):
            checker.check_command_line_option(name, text)
        checker.check_required_options()
    except InputError as option_error:
        return option_error
    return condense_error(error)


def condense_error(error: Exception, prefix: str = "") -> InputError:
    """Return the `InputError` that a library has wrapped in `error`, or else the library's message as one line."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, InputError):
            return cause
        cause = cause.__cause__ or cause.__context__
    return InputError(prefix + " ".join(str(error).split())[:_MAX_MESSAGE_LENGTH])


class _OptionChecker:
    """Checks options in order of precedence, tracking the class that each section has selected so far."""

    def __init__(self) -> None:
        self._annotations: dict[str, Any] = {"seed_everything": bool | int}
        self._section_classes: dict[str, type] = {}
        self._given_names: set[str] = set()
        self._add_section("trainer", Trainer)

    def check_command_line_option(self, name: str, text: str | None) -> None:
        name = name.removesuffix("+")
        if name == "print_config" or name.endswith(".help"):
            return
        if text is None:
            self._require_known_option(name.replace(".init_args", ""))
            raise InputError(f"--{name} requires a value.")
        if name not in _CLASS_OPTIONS and name not in self._section_classes:
            self.check_option(name, text)
            return
        try:
            self.check_option(name, yaml.safe_load(text))
        except yaml.YAMLError:
            raise InputError(f"--{name} is not valid YAML: {text}") from None

    def check_option(self, name: str, value: object) -> None:
        name = name.replace(".init_args", "").removesuffix("+")
        self._given_names.add(name)
        is_section = name in _CLASS_OPTIONS or name in self._section_classes
        if ".dict_kwargs" in name:
            return
        if name.endswith(".class_path"):
            self._select_class(name.removesuffix(".class_path"), str(value))
        elif isinstance(value, dict) and (is_section or "class_path" in value):
            for key in sorted(value, key=lambda key: key != "class_path"):
                self.check_option(f"{name}.{key}", value[key])
        elif name in _LIST_VALUED_CLASS_OPTIONS and isinstance(value, list):
            for item in value:
                self.check_option(name, item)
        elif name in _CLASS_OPTIONS and isinstance(value, str):
            self._select_class(name, value)
        elif not is_section:
            self._require_known_option(name)
            _check_value(name, value, self._annotations[name])
        elif not isinstance(value, str | bool | None):
            raise InputError(f"--{name} must be a mapping of options; got {value}.")

    def check_required_options(self) -> None:
        for section, section_class in self._section_classes.items():
            for name, parameter in inspect.signature(section_class).parameters.items():
                option = f"{section}.{name}"
                is_required = option in self._annotations and parameter.default is parameter.empty
                if is_required and option not in self._given_names:
                    raise InputError(f"{section_class.__name__} requires --{option}.")

    def _require_known_option(self, name: str) -> None:
        if name in self._annotations or name in _CLASS_OPTIONS:
            return
        section = name.rpartition(".")[0]
        if section in _CLASS_OPTIONS and section not in self._section_classes:
            raise InputError(f"--{name} requires a class. Pass --{section} CLASS before it.")
        owner = f" for {self._section_classes[section].__name__}" if section in _CLASS_OPTIONS else ""
        suggestions = difflib.get_close_matches(name, [*self._annotations, *_CLASS_OPTIONS, *_COMMAND_OPTIONS], n=1)
        hint = f"Did you mean --{suggestions[0]}?" if suggestions else "See `livestock fit --help`."
        if name in _COMMAND_OPTIONS:
            hint = "It is not a config entry, or this command does not have it."
        raise InputError(f"Unknown option --{name}{owner}. {hint}")

    def _select_class(self, section: str, class_path: str) -> None:
        base_class, module_names = _CLASS_OPTIONS.get(section, (object, ()))
        for candidate in (*(f"{module_name}.{class_path}" for module_name in module_names), class_path):
            try:
                selected_class = pkgutil.resolve_name(candidate)
            except (ImportError, AttributeError, ValueError):
                continue
            if isinstance(selected_class, type) and issubclass(selected_class, base_class):
                self._add_section(section, selected_class)
                return
        if not Path(class_path).is_file():  # jsonargparse also accepts a file that holds the section.
            raise InputError(
                f"--{section} must name an importable subclass of {base_class.__name__}; got {class_path}."
            )

    def _add_section(self, section: str, section_class: type) -> None:
        prefix = f"{section}."
        self._annotations = {name: value for name, value in self._annotations.items() if not name.startswith(prefix)}
        self._section_classes[section] = section_class
        for name, annotation in get_option_annotations(section_class).items():
            if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
                self._add_section(prefix + name, annotation)
            self._annotations[prefix + name] = annotation


def _pair_options_with_values(arguments: Sequence[str]) -> Iterator[tuple[str, str | None]]:
    """Yield the name and value of each `--name value` or `--name=value`. The value is None if it is missing."""
    for index, word in enumerate(arguments):
        if not word.startswith("--"):
            continue
        name, separator, inline_value = word.removeprefix("--").partition("=")
        has_next_value = index + 1 < len(arguments) and not arguments[index + 1].startswith("--")
        if separator:
            yield name, inline_value
        else:
            yield name, arguments[index + 1] if has_next_value else None


def _check_value(name: str, value: object, annotation: Any) -> None:
    """Validate `value` with jsonargparse, if every type that it may have can be described."""
    descriptions = [_describe_type(member) for member in get_union_members(annotation)]
    if not all(descriptions):
        return
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--value", type=annotation)
    try:
        parser.parse_object({"value": value})
    except argparse.ArgumentError:
        raise InputError(f"--{name} must be {' or '.join(dict.fromkeys(descriptions))}; got {value}.") from None


def _describe_type(annotation: Any) -> str:
    """Describe a type that is not a union, or return an empty string if it is not a plain type."""
    origin = get_origin(annotation)
    if origin is Literal:
        return f"one of {', '.join(map(str, get_args(annotation)))}"
    if origin in (Sequence, list, tuple) and get_args(annotation)[0] in (int, float):
        return "a list of numbers such as [8, 2]"
    return _TYPE_DESCRIPTIONS.get(annotation, "")
