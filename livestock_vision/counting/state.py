"""The files that a live count resumes from: `state.json`, `timelines.json` and `views.json`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, RootModel

from livestock_vision.counting.camera_position import ViewReference
from livestock_vision.counting.gate_reliability import GateIssues
from livestock_vision.counting.gates import GateCounterState
from livestock_vision.counting.records import GateTotals, Row
from livestock_vision.counting.timeline import TimelineState
from livestock_vision.media.playback import PlaybackPosition
from livestock_vision.utils.files import write_text
from livestock_vision.utils.stored_formats import parse_stored_data, validate_schema
from livestock_vision.utils.text import read_json

FORMAT_VERSION = 2
STATE_FILENAME = "state.json"
TIMELINES_FILENAME = "timelines.json"
VIEWS_FILENAME = "views.json"

_HINT = "Use a different --out, or add --overwrite true to count from zero."
_FORMAT_1_STATE_KEYS = {
    "began": "start_timestamp",
    "crossings": "crossing_count",
    "unwritten": "unwritten_crossings",
    "totals": "gate_totals",
    "gates": "gate_states",
}
_FORMAT_1_GATE_KEYS = {"numbered": "last_animal_id"}
_FORMAT_1_ANIMAL_KEYS = {
    "number": "animal_id",
    "point": "position",
    "passed": "pending_crossings",
    "came_from_afar": "armed_gates",
    "unseen_s": "undetected_seconds",
}


class ActivitySums(BaseModel):
    """The sums of one zone over its `ok` frames. A sample is one speed of one animal."""

    frame_count: int = 0
    count_sum: int = 0
    sample_count: int = 0
    moving_count: int = 0
    speed_sum: float = 0.0


class ActivityMinute(BaseModel):
    index: int  # since the Unix epoch for a camera, and since the start for a video
    zones: dict[str, ActivitySums] = {}


class CounterState(BaseModel):
    """The schema of `state.json`. Its dictionaries are keyed by source name."""

    format_version: int = FORMAT_VERSION
    start_timestamp: float  # the Unix time at which `time_s` was 0
    crossing_count: int = 0  # the number of the last still
    unwritten_crossings: list[Row] = []  # included in `gate_totals`, but possibly missing from `crossings.csv`
    gate_totals: dict[str, GateTotals] = {}
    gate_states: dict[str, GateCounterState] = {}
    gate_issues: dict[str, GateIssues] = {}
    playback_positions: dict[str, PlaybackPosition] = {}
    last_track_ids: dict[str, int] = {}
    activity_minutes: dict[str, ActivityMinute] = {}  # those that have no rows yet
    mismatch_seconds: dict[str, dict[str, float]] = {}  # of each pen with an expected count
    # The cameras whose format 1 name has been replaced in every file. None if the count began in a later format.
    migrated_cameras: list[str] | None = None


def read_state(directory: Path, hint: str = _HINT) -> CounterState:
    path = directory / STATE_FILENAME
    return parse_stored_data(
        read_json(path),
        CounterState,
        current_version=FORMAT_VERSION,
        source=path,
        description="counter state",
        hint=hint,
        migrate=_migrate_state,
    )


def write_state(directory: Path, state: CounterState) -> None:
    write_text(directory / STATE_FILENAME, json.dumps(state.model_dump()))


def read_timelines(directory: Path) -> dict[str, TimelineState]:
    return _read_source_entries(directory / TIMELINES_FILENAME, RootModel[dict[str, TimelineState]], "timeline file")


def read_view_references(directory: Path) -> dict[str, ViewReference]:
    return _read_source_entries(directory / VIEWS_FILENAME, RootModel[dict[str, ViewReference]], "reference view file")


def _read_source_entries[T](path: Path, schema: type[RootModel[dict[str, T]]], description: str) -> dict[str, T]:
    """Return the entries of an optional file by source name."""
    if not path.exists():
        return {}
    return validate_schema(read_json(path), schema, source=path, description=description, hint="Delete this file.").root


def write_source_entries(path: Path, entries: Mapping[str, BaseModel]) -> None:
    write_text(path, json.dumps({source_name: entry.model_dump() for source_name, entry in entries.items()}))


def _migrate_state(content: dict[str, Any]) -> dict[str, Any]:
    """Convert format 1 to format 2. Camera names depend on the URLs, so `camera_migration` replaces those."""
    state = _rename_keys(content, _FORMAT_1_STATE_KEYS)
    if isinstance(state.get("gate_states"), dict):
        state["gate_states"] = {name: _migrate_gate_state(value) for name, value in state["gate_states"].items()}
    return {**state, "format_version": FORMAT_VERSION, "migrated_cameras": []}


def _migrate_gate_state(content: Any) -> Any:
    gate_state = _rename_keys(content, _FORMAT_1_GATE_KEYS)
    if isinstance(gate_state, dict) and isinstance(gate_state.get("animals"), list):
        gate_state["animals"] = [_rename_keys(animal, _FORMAT_1_ANIMAL_KEYS) for animal in gate_state["animals"]]
    return gate_state


def _rename_keys(content: Any, new_keys: Mapping[str, str]) -> Any:
    """Rename the keys of a dict. Any other `content` is returned unchanged, for schema validation to reject."""
    if not isinstance(content, dict):
        return content
    return {new_keys.get(key, key): value for key, value in content.items()}
