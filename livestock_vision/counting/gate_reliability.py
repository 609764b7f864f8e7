"""The periods in which a gate may have missed or added crossings."""

import statistics
from collections import deque
from collections.abc import Iterable, Mapping
from enum import StrEnum

import numpy as np
from pydantic import BaseModel

from livestock_vision.counting.tracking import Detections, Track
from livestock_vision.counting.zones import Gate, Points, Zones

# Distances are in units of animal size, as in `tracking`.
MIN_FPS = 4
MIN_EDGE_CLEARANCE = 1.0
MAX_MEAN_STEP = 0.7
_MAX_STEP = 1.0
_ALIASING_FPS = 7
MAX_GAP_SECONDS = 0.5  # between two frames, if an animal could reach the line
_MAX_EMPTY_GAP_SECONDS = 3.0  # in which an unseen animal could pass through the frame
_MAX_SPEED = 3.0  # per second
_APPROACH_DISTANCE = 1.5  # an animal within this distance of a gate is examined
_FRAME_RATE_SAMPLE_COUNT = 15
_STEP_SMOOTHING = 0.2  # the weight of each new sample


class TrackingIssue(StrEnum):
    """The reasons for an unreliable total, besides the frame statuses."""

    LOW_FRAME_RATE = "low_frame_rate"
    NEAR_EDGE = "near_edge"
    FRAME_GAP = "frame_gap"


# The issues of a camera's setup. A gap is transient, like an outage.
TRACKING_REMEDIES: dict[str, str] = {
    TrackingIssue.LOW_FRAME_RATE: "Animals move too far between frames. Raise the frame rate, or reduce --every.",
    TrackingIssue.NEAR_EDGE: "Move the line at least one body length from the edge of the frame.",
}


class UnreliablePeriod(BaseModel):
    """The frames that one reason applied to, on the scale of `time_s`. They need not be consecutive."""

    start_s: float
    end_s: float
    duration_s: float = 0.0


GateIssues = dict[str, dict[str, UnreliablePeriod]]  # gate -> a `TrackingIssue` or a `FrameStatus` -> period


class TrackingMonitor:
    """Detects the conditions in which tracking fails: a low frame rate, and a line near the edge of the frame."""

    def __init__(self, zones: Zones) -> None:
        self._gates = zones.gates
        self._mean_steps = dict.fromkeys(zones.gates, 0.0)
        self._recent_frame_seconds: deque[float] = deque(maxlen=_FRAME_RATE_SAMPLE_COUNT)

    def check_frame(
        self, matches: Mapping[int, Track], detections: Detections, frame_seconds: float, frame_size: Points
    ) -> list[tuple[str, str]]:
        """Return the gate name and the `TrackingIssue` of each issue in a frame.

        Args:
            matches: The track of each detection, by its index, before the update with that detection.
            detections: Those of the frame.
            frame_seconds: The time since the previous frame.
            frame_size: The width and height in zone coordinates.
        """
        self._recent_frame_seconds.append(frame_seconds)
        issues = set()
        for gate_name, gate in self._gates.items():
            for index, track in matches.items():
                position = detections.positions[index]
                size = max(track.size, detections.sizes[index])
                nearest_point = gate.find_nearest_point(position)
                if np.hypot(*(position - nearest_point)) > _APPROACH_DISTANCE * size:
                    continue
                # Both frames must agree, since one instance of several merged animals is too large.
                confirmed_size = min(track.size, detections.sizes[index]) if track.undetected_seconds else 0.0
                clearance = _compute_edge_clearance(gate, nearest_point, frame_size)
                if clearance < MIN_EDGE_CLEARANCE * confirmed_size:
                    issues.add((gate_name, TrackingIssue.NEAR_EDGE.value))
                if self._is_undersampled(
                    gate_name, track, np.hypot(*(position - track.position)) / size, frame_seconds
                ):
                    issues.add((gate_name, TrackingIssue.LOW_FRAME_RATE.value))
        return sorted(issues)

    def _is_undersampled(self, gate_name: str, track: Track, step: float, frame_seconds: float) -> bool:
        is_consecutive = track.undetected_seconds == frame_seconds
        if is_consecutive:
            self._mean_steps[gate_name] += _STEP_SMOOTHING * (step - self._mean_steps[gate_name])
        typical_seconds = statistics.median_low(self._recent_frame_seconds)
        if self._mean_steps[gate_name] > MAX_MEAN_STEP or typical_seconds > 1.01 / MIN_FPS:
            return True
        # An aliased queue seems slow, or even reversed. Only its first animal jumps, or appears from nowhere.
        is_new = track.undetected_seconds == 0 < frame_seconds
        return typical_seconds > 1 / _ALIASING_FPS and (is_new or (is_consecutive and step > _MAX_STEP))

    def check_gap(self, tracks: Iterable[Track], gap_seconds: float) -> list[tuple[str, str]]:
        """Return the issues of the gates that any of `tracks` could have reached since the previous frame."""
        if gap_seconds <= MAX_GAP_SECONDS:
            return []
        reaches = [(np.array(track.position), _MAX_SPEED * gap_seconds * track.size) for track in tracks]
        return [
            (gate_name, TrackingIssue.FRAME_GAP.value)
            for gate_name, gate in self._gates.items()
            if gap_seconds >= _MAX_EMPTY_GAP_SECONDS
            or any(np.hypot(*(position - gate.find_nearest_point(position))) < reach for position, reach in reaches)
        ]


def _compute_edge_clearance(gate: Gate, point: Points, frame_size: Points) -> float:
    """Return the shorter distance from `point` to the edge of the frame, along the two normals of the gate."""
    direction = gate.line[1] - gate.line[0]
    normal = np.abs(direction[::-1]) / np.hypot(*direction)
    margins = np.minimum(point, frame_size - point)
    return float(min(margin / component for margin, component in zip(margins, normal, strict=True) if component > 0.5))


def add_gate_issue(issues: GateIssues, gate_name: str, reason: str, start_s: float, end_s: float) -> None:
    """Record in `issues` that `reason` applied to a gate from `start_s` to `end_s`."""
    period = issues.setdefault(gate_name, {}).setdefault(reason, UnreliablePeriod(start_s=start_s, end_s=end_s))
    period.end_s = end_s
    period.duration_s = round(period.duration_s + end_s - start_s, 3)


def remove_gate_issue(issues: GateIssues, gate_name: str, reason: str) -> None:
    """Remove `reason` from a gate in `issues`, and the gate if it has no other reason."""
    if issues.get(gate_name, {}).pop(reason, None) and not issues[gate_name]:
        del issues[gate_name]


def format_reliability_columns(periods: Mapping[str, UnreliablePeriod]) -> dict[str, object]:
    """Return the columns of `gates.csv` for a gate's `periods`, by reason."""
    if not periods:
        return {"status": "ok"}
    last_time_s = max(period.end_s for period in periods.values())
    return {"status": "unreliable", "reasons": " ".join(periods), "last_unreliable_s": last_time_s}
