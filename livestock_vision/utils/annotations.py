"""Introspection of type annotations."""

from types import UnionType
from typing import Any, TypeAliasType, Union, get_args, get_origin


def get_union_members(annotation: Any) -> list[Any]:
    """Return the members of a union with type aliases expanded, or a list of just `annotation` for any other type."""
    if isinstance(annotation, TypeAliasType):
        return get_union_members(annotation.__value__)
    if get_origin(annotation) in (Union, UnionType):
        return [member for argument in get_args(annotation) for member in get_union_members(argument)]
    return [annotation]
