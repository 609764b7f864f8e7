"""`sources.json`, which tells `livestock label` where the images of a `measure` result are."""

from collections.abc import Mapping
from pathlib import Path

from pydantic import BaseModel, NonNegativeInt, TypeAdapter, ValidationError

from livestock_vision.errors import InputError
from livestock_vision.utils.files import write_json
from livestock_vision.utils.text import read_json

MEASUREMENTS_FILENAME = "measurements.csv"
SOURCE_INDEX_FILENAME = "sources.json"


class SourceEntry(BaseModel):
    """One source of a result."""

    path: str  # absolute
    frame_index: NonNegativeInt | None = None  # of a measured video's overlay
    reason: str = ""  # why the source was rejected, or some of its measures withheld
    landmarks: dict[str, list[float]] = {}  # as measured, so that corrections can be identified and reverted


_INDEX_SCHEMA = TypeAdapter(dict[str, SourceEntry])


def write_source_index(directory: Path, entries: Mapping[str, SourceEntry]) -> None:
    content = {name: entry.model_dump(exclude_defaults=True) for name, entry in entries.items()}
    write_json(directory / SOURCE_INDEX_FILENAME, content)


def read_source_index(directory: Path) -> dict[str, SourceEntry]:
    """Return the entries by source name."""
    path = directory / SOURCE_INDEX_FILENAME
    try:
        entries = _INDEX_SCHEMA.validate_python(read_json(path)) if path.exists() else {}
    except ValidationError:
        entries = {}
    if not entries:
        raise InputError(
            f"{directory} has no valid {SOURCE_INDEX_FILENAME}, so its images cannot be located. "
            "Run `livestock measure` again, and open the new result."
        )
    return entries
