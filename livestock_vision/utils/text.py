"""Readers for text, JSON and YAML files that report errors as `InputError`."""

import json
import re
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import yaml

from livestock_vision.errors import InputError


class UnreadableFileError(InputError):
    """A file cannot be read or parsed. `reason` is the message without the path."""

    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path} {reason}")
        self.reason = reason


def read_text(path: Path) -> str:
    try:
        content = path.read_bytes()
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        raise UnreadableFileError(path, "is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise UnreadableFileError(path, f"cannot be read ({error.strerror}).") from None


def read_lines(path: Path) -> list[str]:
    """Return the non-blank lines of `path`, stripped of surrounding whitespace."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def read_json(path: Path, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    text = read_text(path)
    try:
        return json.loads(text, object_hook=object_hook)
    except (ValueError, RecursionError) as error:
        raise UnreadableFileError(path, f"is not valid JSON ({error}). Fix the syntax, or export it again.") from None


class _UniqueKeyLoader(yaml.SafeLoader):
    """Rejects duplicate keys, of which PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        key_counts = Counter(key.value for key, _ in node.value if isinstance(key, yaml.ScalarNode))
        for key, occurrence_count in key_counts.items():
            if occurrence_count > 1:
                raise yaml.MarkedYAMLError(
                    problem=f"duplicate key {key}, given {occurrence_count} times", problem_mark=node.start_mark
                )
        return super().construct_mapping(node, deep)


def read_yaml(path: Path, scalars_as_strings: bool = False) -> Any:
    """Parse a YAML file. With `scalars_as_strings`, a class name such as `no` or `01` is not converted."""
    return parse_yaml(read_text(path), path, scalars_as_strings)


def parse_yaml(text: str, path: Path, scalars_as_strings: bool = False) -> Any:
    """Parse the `text` of the file `path`, as `read_yaml` does."""
    try:
        return yaml.load(text, yaml.BaseLoader if scalars_as_strings else _UniqueKeyLoader)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        location = f"line {mark.line + 1}: " if mark else ""
        reason = str(getattr(error, "problem", error))
        hint = "Write paths with forward slashes or in single quotes." if "escape" in reason else "Fix the syntax."
        if token := re.search(r"\b(alias|tag|handle) ['\"]", reason):  # the quoted value may be a password
            reason, hint = reason[: token.end(1)], "Put a value that starts with * or ! in quotes."
        raise UnreadableFileError(path, f"is not valid YAML ({location}{reason}). {hint}") from None
