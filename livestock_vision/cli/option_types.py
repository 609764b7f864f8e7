"""The mapping from a parameter's type annotation to its command line syntax.

jsonargparse reads values as YAML, which would turn a file named `null`, `1e3` or `[x]` into another type. These
converters leave text unchanged. Each also accepts its own result, because jsonargparse validates by converting again.
"""

import argparse
from collections.abc import Sequence
from typing import Any, Literal, get_args, get_origin

from livestock_vision.utils.annotations import get_union_members


def parse_boolean(value: str | bool) -> bool:
    text = str(value).lower()
    if text not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"expected true or false; got {value}")
    return text == "true"


def parse_integer(value: str | int) -> int:
    try:
        return int(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected an integer; got {value}") from None


def parse_number(value: str | float) -> float:
    try:
        return float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a number; got {value}") from None


def parse_number_list(value: str | list[float]) -> list[float]:
    """Parse comma-separated numbers, with or without enclosing brackets."""
    if not isinstance(value, str):
        return value
    try:
        return [float(number) for number in value.strip("[]()").split(",")]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected comma-separated numbers; got {value}") from None


def get_argument_settings(annotation: Any) -> dict[str, Any]:
    """Return the keywords of `add_argument` for a parameter of type `annotation`.

    Union members that a command line cannot express, such as arrays, are ignored.
    """
    members = get_union_members(annotation)
    for member in members:
        if get_origin(member) is Literal:
            return {"choices": get_args(member), "metavar": "|".join(get_args(member))}
    if Sequence[float] in members:
        return {"type": parse_number_list, "metavar": "N,N,..."}
    if any(get_origin(member) is Sequence for member in members):
        return {"nargs": "+"}
    if str in members:
        return {}
    if bool in members:
        return {"type": parse_boolean, "nargs": "?", "const": True, "metavar": "true|false"}
    if float in members:
        return {"type": parse_number, "metavar": "NUMBER"}
    if int in members:
        return {"type": parse_integer, "metavar": "N"}
    raise TypeError(f"The annotation {annotation} has no command line syntax.")
