"""The exception for invalid input, and formatting for its messages."""

from collections.abc import Sequence


class InputError(ValueError):
    """Invalid user input. The message names the file or option, its value and the remedy."""


def format_truncated_list(items: Sequence[object], max_items: int = 5, separator: str = ", ") -> str:
    """Join the first `max_items` of `items`, followed by the number omitted."""
    parts = [str(item) for item in items[:max_items]]
    if len(items) > max_items:
        parts.append(f"and {len(items) - max_items} more")
    return separator.join(parts)
