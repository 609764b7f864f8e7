"""Conversion of layered configs and command line options to the arguments of LightningCLI's parser."""

import json
from collections.abc import Sequence

from livestock_vision.training.configs import Config

# jsonargparse reads these options' values as YAML on the command line, so that the directory `a: b` becomes a mapping
# and the pattern `[0-9]` a list. Inside a config, it falls back to the text.
_TEXT_OPTIONS = ("--data.root", "--data.pseudo_labels", "--data.group_by", "--model.teacher", "--model.backbone")
_YAML_NULL_WORDS = ("null", "Null", "NULL", "~")


def build_parser_arguments(configs: Sequence[Config], arguments: Sequence[str]) -> list[str]:
    """Return the arguments that apply `configs` in order, and then `arguments`."""
    parser_arguments = [_format_config_argument(config) for config in configs]
    remaining_words = list(arguments)
    while remaining_words:
        word = remaining_words.pop(0)
        option, separator, value = word.partition("=")
        option = option.replace(".init_args.", ".")
        has_value = bool(separator or (remaining_words and not remaining_words[0].startswith("--")))
        if option in _TEXT_OPTIONS and has_value:
            section, name = option.removeprefix("--").split(".")
            text = value if separator else remaining_words.pop(0)
            word = _format_config_argument({section: {"init_args": {name: text}}})
        parser_arguments.append(word)
    return parser_arguments


def _format_config_argument(config: Config) -> str:
    primitives = json.loads(json.dumps(config, default=str))
    _escape_null_root(primitives)
    return f"--config={json.dumps(primitives, ensure_ascii=False)}"


def _escape_null_root(config: Config) -> None:
    """Append a slash to a dataset directory whose name jsonargparse reads as None even inside a config."""
    data_section = config.get("data")
    options = data_section.get("init_args", data_section) if isinstance(data_section, dict) else None
    if isinstance(options, dict) and options.get("root") in _YAML_NULL_WORDS:
        options["root"] += "/"
