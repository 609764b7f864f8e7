"""Operations on nested dictionaries."""

from typing import Any


def drop_null_values(value: Any) -> Any:
    """Return a copy of nested dictionaries and lists, without the dictionary entries that are None."""
    if isinstance(value, dict):
        return {key: drop_null_values(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [drop_null_values(item) for item in value]
    return value
