"""Recursive discovery of input files."""

import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

from livestock_vision.errors import format_truncated_list
from livestock_vision.media.file_types import is_media
from livestock_vision.utils.output_directory import FIGURES_DIRECTORY, REPORT_FILENAME

logger = logging.getLogger(__name__)

PSEUDO_LABEL_DIRECTORY = "pseudo_labels"
# A directory with this file is listed only on request, so that an enclosing dataset cannot split its labels.
PSEUDO_LABEL_MARKER = ".livestock-vision.pseudo_labels"

_BATCH_PREVIEW_FILENAME = "training_batch.jpg"
_RESULT_FILENAMES = frozenset({REPORT_FILENAME, _BATCH_PREVIEW_FILENAME})
_RESULT_TABLE_FILENAMES = frozenset({"instances.csv", "counts.csv"})
_RESULT_TABLE_HEADER = re.compile(rb"\W*source\W+frame\W+(time_s|class)\W|$")  # also as a spreadsheet saves it
_RESULT_IMAGE_DIRECTORIES = frozenset({"overlays", "crossings", FIGURES_DIRECTORY, "explained"})
_SYSTEM_DIRECTORIES = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"})
_ANNOTATION_DIRECTORIES = frozenset({"labels", "annotations"})


def get_natural_sort_key(name: object) -> list[str | int]:
    """Return a sort key that compares digit sequences as numbers, so that frame 9 precedes frame 10."""
    parts = re.split(r"(\d{1,18})", str(name))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def list_files(directory: Path) -> list[Path]:
    """List the files under `directory` in natural order, except hidden files, system files and command results."""
    paths = []
    visited_directories = set()
    for parent_name, subdirectory_names, filenames in os.walk(directory, followlinks=True):
        parent = Path(parent_name)
        has_results = _has_result_file(parent, filenames)
        # An annotation directory may contain a report.html of the user's.
        is_always_listed = parent == directory or parent.name.lower() in _ANNOTATION_DIRECTORIES
        is_result_directory = (
            has_results and not is_always_listed and not _has_inputs(parent, subdirectory_names, filenames)
        )
        has_pseudo_labels = parent != directory and PSEUDO_LABEL_MARKER in filenames
        resolved_parent = parent.resolve()
        if is_result_directory or has_pseudo_labels or resolved_parent in visited_directories:
            subdirectory_names.clear()
            continue
        visited_directories.add(resolved_parent)

        skipped_names = _SYSTEM_DIRECTORIES
        if has_results:
            skipped_names |= _RESULT_IMAGE_DIRECTORIES
        subdirectory_names[:] = sorted(
            name for name in subdirectory_names if not name.startswith(".") and name not in skipped_names
        )
        paths += [parent / name for name in filenames if not name.startswith(".")]
    return sorted(paths, key=get_natural_sort_key)


def log_skipped_files(paths: Sequence[Path], media_type: str) -> None:
    """Name the media files of a directory that a command skips because it does not accept their `media_type`."""
    if paths:
        logger.warning("This command does not accept %s, and skips %s.", media_type, format_truncated_list(paths))


def _has_result_file(directory: Path, filenames: list[str]) -> bool:
    """Identify an output directory, whose overlays and predictions must not be read as images and annotations."""
    table_paths = [directory / name for name in _RESULT_TABLE_FILENAMES.intersection(filenames)]
    return not _RESULT_FILENAMES.isdisjoint(filenames) or any(map(_is_result_table, table_paths))


def _is_result_table(path: Path) -> bool:
    """Distinguish a table that a command wrote from a user's own table of the same name."""
    try:
        with path.open("rb") as file:
            return _RESULT_TABLE_HEADER.match(file.read(64)) is not None
    except OSError:
        return True


def _has_inputs(directory: Path, subdirectory_names: list[str], filenames: list[str]) -> bool:
    """Return whether `directory` has a subdirectory or a media file that no command writes there."""
    if not set(subdirectory_names) <= {*_RESULT_IMAGE_DIRECTORIES, "checkpoints", PSEUDO_LABEL_DIRECTORY}:
        return True
    return any(name != _BATCH_PREVIEW_FILENAME and is_media(directory / name) for name in filenames)
