"""Matching the source names in a user's table or JSON file to input paths."""

import logging
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import Path, PureWindowsPath

from livestock_vision.datasets.file_index import normalize_path
from livestock_vision.errors import InputError, format_truncated_list

logger = logging.getLogger(__name__)

PathParts = tuple[str, ...]


def split_path(path: str | Path) -> PathParts:
    """Return the normalized components of `path`, without `.` and `..`."""
    return tuple(part for part in normalize_path(path).split("/") if part not in ("", ".", ".."))


def list_trailing_paths(path: Path) -> list[PathParts]:
    """Return every trailing subpath of `path`, from the full path down to the filename."""
    parts = split_path(path)
    return [parts[start:] for start in range(len(parts))]


def match_source_names(keys: Collection[str], source_paths: Mapping[str, Path], file_path: Path) -> dict[str, str]:
    """Match each key to the source whose path ends with it, with or without the file extension.

    Args:
        keys: The source names as written in the user's file.
        source_paths: The path of each source, by source name.
        file_path: The user's file, for messages.

    Returns:
        The key of each matched source, by source name.

    Raises:
        InputError: If a key matches several sources, two keys match one source, or no key matches any.
    """
    sources_by_subpath = defaultdict(list)
    for source_name, path in source_paths.items():
        for subpath in {*list_trailing_paths(path), *list_trailing_paths(path.with_suffix(""))}:
            sources_by_subpath[subpath].append(source_name)

    keys_by_source: dict[str, str] = {}
    for key in keys:
        subpath = split_path(key)
        if subpath not in sources_by_subpath and PureWindowsPath(key).root:  # an absolute path from another machine
            subpath = subpath[-2:]
        matches = [key] if key in source_paths else sources_by_subpath.get(subpath, [])
        if not matches:
            continue
        if len(matches) > 1:
            raise InputError(
                f"{file_path}: {key} is ambiguous between {format_truncated_list(matches)}. "
                "Include its directory and file extension."
            )
        [source_name] = matches
        if source_name in keys_by_source:
            raise InputError(
                f"{file_path}: both {key} and {keys_by_source[source_name]} match {source_name}. Remove one."
            )
        keys_by_source[source_name] = key

    if not keys_by_source:
        examples = format_truncated_list(list(source_paths), max_items=2)
        raise InputError(f"{file_path} matches none of the sources. Expected names such as {examples}.")
    unmatched_keys = sorted(set(keys) - set(keys_by_source.values()))
    if unmatched_keys:
        logger.warning("%s: no source matches %s.", file_path, format_truncated_list(unmatched_keys))
    return keys_by_source
