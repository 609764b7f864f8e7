"""Reading and writing `landmarks.json`, which users edit to correct landmarks."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from livestock_vision.errors import InputError
from livestock_vision.measurement.measures import LANDMARKS, Points
from livestock_vision.measurement.source_names import match_source_names
from livestock_vision.utils.files import write_text
from livestock_vision.utils.text import read_json

LANDMARKS_FILENAME = "landmarks.json"

NamedLandmarks = dict[str, list[float]]  # [x, y] by landmark name

_Coordinate = Annotated[float, Field(strict=True, allow_inf_nan=False, gt=-1e6, lt=1e6)]
_POINT_SCHEMA = TypeAdapter(tuple[_Coordinate, _Coordinate])
_MULTILINE_POINT_PATTERN = re.compile(r"\[\n\s+(\S+)\n\s+(\S+)\n\s+]")


def to_named_landmarks(landmarks: Points) -> NamedLandmarks:
    return dict(zip(LANDMARKS, landmarks.tolist(), strict=True))


def write_landmarks(path: Path, landmarks_by_source: Mapping[str, NamedLandmarks]) -> None:
    """Write JSON with one line per landmark, for manual editing."""
    text = json.dumps(landmarks_by_source, indent=2, ensure_ascii=False)
    write_text(path, _MULTILINE_POINT_PATTERN.sub(r"[\1 \2]", text) + "\n")


def read_landmark_entries(path: Path) -> dict[str, Any]:
    """Return the unvalidated entries of the file, by the source as it is written there."""
    entries = read_json(path)
    if not isinstance(entries, dict):
        raise InputError(
            f"{path} must contain a JSON object keyed by source. Edit the landmarks.json that `measure` wrote."
        )
    return entries


def read_landmarks(path: Path, source_paths: Mapping[str, Path]) -> dict[str, Points]:
    """Return the (8, 2) landmarks, by source name, of the sources that have an entry in the file."""
    entries = read_landmark_entries(path)
    keys_by_source = match_source_names(entries, source_paths, path)
    return {name: parse_landmarks(entries[key], f"{path}: {key}") for name, key in keys_by_source.items()}


def select_valid_points(entry: object) -> NamedLandmarks:
    """Return the landmarks of an entry that are present and well-formed, in the order of `LANDMARKS`."""
    fields = entry if isinstance(entry, dict) else {}
    points = {}
    for name in LANDMARKS:
        with suppress(ValidationError):
            points[name] = list(_POINT_SCHEMA.validate_python(fields.get(name)))
    return points


def parse_landmarks(entry: object, location: str) -> Points:
    """Return the (8, 2) landmarks of an entry, or raise `InputError` if one is missing or two coincide."""
    points = select_valid_points(entry)
    names_by_point: dict[tuple[float, ...], str] = {}
    for name in LANDMARKS:
        if name not in points:
            raise InputError(f'{location} requires "{name}": [x, y], in pixels.')
        point = tuple(points[name])
        if point in names_by_point:
            raise InputError(f"{location} has the same coordinates for {names_by_point[point]} and {name}. Move one.")
        names_by_point[point] = name
    return np.array(list(names_by_point))
