"""Counts with their nouns, for messages and reports."""


def format_quantity(count: int, noun: str) -> str:
    """Return "1 image" or "2 images". `noun` is singular, and has a regular plural."""
    suffix = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count} {noun}{suffix}"
