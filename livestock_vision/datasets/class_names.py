"""Class names with a special meaning, and the class of a region that has no name."""

from collections.abc import Collection

DEFAULT_CLASS_NAME = "animal"

_IGNORE_NAMES = ("ignore", "ignored", "void")


def is_background_name(name: str) -> bool:
    return _normalize(name) in ("background", "bg", "unlabeled", "unlabelled")


def is_ignore_name(name: str) -> bool:
    return _normalize(name) in _IGNORE_NAMES


def infer_missing_class(class_names: Collection[str]) -> str:
    """Return the class of a region with no name, given the distinct `class_names` of the other regions in its file."""
    if len(class_names) > 1:
        raise ValueError(f"a region has no class, and the file has {len(class_names)} classes. Assign one to it")
    return next(iter(class_names), DEFAULT_CLASS_NAME)


def _normalize(name: str) -> str:
    return name.strip("_ ").lower()
