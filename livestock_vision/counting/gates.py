"""Gate crossing detection with hysteresis.

Each animal accumulates its line crossings per gate (+1 inward, -1 outward). The sum becomes a crossing only when the
animal leaves the hysteresis band around the line. Jitter on the line therefore counts once, and a path around an
endpoint does not count.

Distances are in units of animal size, as in `tracking`.
"""

import statistics
from collections import deque
from copy import copy
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from livestock_vision.counting.gate_reliability import TrackingMonitor
from livestock_vision.counting.tracking import (
    LOW_SCORE_FRACTION,
    MAX_EXTRAPOLATION_SECONDS,
    Detections,
    Track,
    match_tracks,
    merge_fragments,
)
from livestock_vision.counting.zones import Gate, Points, Zones
from livestock_vision.media.images import ImageArray
from livestock_vision.structures.instances import Instances

HYSTERESIS_DISTANCE = 0.5
MAX_MATCH_DISTANCE_AFTER_OUTAGE = 0.3  # after an outage longer than RETENTION_SECONDS
TRACK_TIMEOUT_SECONDS = 2.0
RETENTION_SECONDS = 60.0  # for an animal lost within the hysteresis band, and for all animals during an outage
_MAX_CAMERA_FPS = 30
_SIZE_SAMPLE_COUNT = 500


class Direction(StrEnum):
    IN = "in"
    OUT = "out"


class Observation(NamedTuple):
    """The frame that a crossing's still is rendered from."""

    time_s: float
    instances: Instances  # the animal, or empty if it was last detected before a restart
    image: ImageArray | None


class Crossing(NamedTuple):
    gate: str
    class_name: str
    animal_id: int  # the `track` column of `crossings.csv`
    direction: Direction
    observation: Observation


class GateUpdate(NamedTuple):
    crossings: list[Crossing]  # those completed in the frame
    animal_ids: dict[int, int]  # of each tracked instance, by its index in the predictions
    issues: list[tuple[str, str]]  # the gate's name and a `TrackingIssue`


@dataclass
class AnimalState(Track):
    """The persistent fields of a tracked animal."""

    # By gate: inward minus outward line crossings since the animal was last outside the hysteresis band.
    pending_crossings: dict[str, int] = field(default_factory=dict)
    # The gates whose hysteresis band the animal has been outside of.
    armed_gates: list[str] = field(default_factory=list)


class GateCounterState(BaseModel):
    """The state of a `GateCounter` that survives a restart."""

    zones: dict[str, Any]
    last_animal_id: int
    time_s: float | None
    animals: list[AnimalState]


@dataclass
class _TrackedAnimal(AnimalState):
    observation: Observation | None = None

    def create_crossing(self, gate_name: str) -> Crossing:
        assert self.observation is not None
        direction = Direction.IN if self.pending_crossings[gate_name] > 0 else Direction.OUT
        return Crossing(gate_name, self.class_name, self.animal_id, direction, self.observation)

    def is_outside_band(self, gate: Gate) -> bool:
        return abs(gate.compute_signed_distance(np.array(self.position))) >= HYSTERESIS_DISTANCE * self.size

    def to_state(self) -> AnimalState:
        return AnimalState(**{entry.name: copy(getattr(self, entry.name)) for entry in fields(AnimalState)})


class GateCounter:
    """Tracks the animals of one video or camera, and detects their gate crossings.

    Args:
        zones: The gates, if any.
        threshold: The minimum score that starts a track.
        state: The result of `to_state` before a restart.

    Attributes:
        last_animal_id: The highest ID so far. New tracks are numbered from the next.
    """

    def __init__(self, zones: Zones, threshold: float, state: GateCounterState | None = None) -> None:
        self.zones = zones
        self.threshold = threshold
        self.last_animal_id = state.last_animal_id if state else 0
        self._time_s = state.time_s if state else None
        self._follows_outage = True
        self._recent_sizes: deque[float] = deque(maxlen=_SIZE_SAMPLE_COUNT)
        self._monitor = TrackingMonitor(zones)
        self._animals: list[_TrackedAnimal] = []
        if state and state.zones == zones.to_dict():  # stored positions are invalid for other zones
            self._animals = [_TrackedAnimal(**vars(animal)) for animal in state.model_copy(deep=True).animals]

    def to_state(self) -> GateCounterState:
        return GateCounterState(
            zones=self.zones.to_dict(),
            last_animal_id=self.last_animal_id,
            time_s=self._time_s,
            animals=[animal.to_state() for animal in self._animals],
        )

    @property
    def pending_crossings(self) -> list[tuple[int, str, int]]:
        """The (animal ID, gate, sum) of every nonzero pending sum. A change must be persisted immediately."""
        return [
            (animal.animal_id, gate_name, pending_sum)
            for animal in self._animals
            for gate_name, pending_sum in animal.pending_crossings.items()
            if pending_sum
        ]

    def skip_frame(self) -> None:
        """Note a frame that cannot be tracked, so that its time does not count toward the track timeout."""
        self._follows_outage = True

    def process_frame(
        self,
        predictions: Instances,
        centroids: Points,
        time_s: float,
        image: ImageArray | None = None,
        dropped_count: int = 0,
    ) -> GateUpdate:
        """Update the tracks with one frame.

        Args:
            predictions: N instances.
            centroids: Their (N, 2) centroids in image coordinates.
            time_s: The frame's timestamp.
            image: The frame, retained for the stills of crossings.
            dropped_count: The frames dropped before this one. A burst of them leaves no gap in the arrival times.
        """
        elapsed_s = 0.0 if self._time_s is None else max(time_s - self._time_s, 0.0)
        self._time_s = time_s
        is_long_outage = elapsed_s > RETENTION_SECONDS
        if is_long_outage or (self._follows_outage and elapsed_s > MAX_EXTRAPOLATION_SECONDS):
            elapsed_s = elapsed_s if is_long_outage else 0.0  # a shorter one does not count toward the track timeout
            for animal in self._animals:
                animal.velocity = None
        gap_s = 0.0 if self._follows_outage else elapsed_s  # an outage is reported by its status
        self._follows_outage = False
        for animal in self._animals:
            animal.undetected_seconds += elapsed_s

        scale = self.zones.compute_scale(predictions.size)
        indices = np.flatnonzero(predictions.scores >= LOW_SCORE_FRACTION * self.threshold)
        detections = Detections(
            centroids[indices] * scale,
            np.sqrt(predictions.areas[indices] * scale.prod()),
            [predictions.names[class_index] for class_index in predictions.classes[indices]],
            predictions.scores[indices] >= self.threshold,
        )
        matches = self._match_animals(detections, elapsed_s)
        issues = self._monitor.check_frame(matches, detections, elapsed_s, predictions.size[::-1] * scale)
        issues += self._monitor.check_gap(self._animals, max(gap_s, dropped_count / _MAX_CAMERA_FPS))

        crossings = []
        for index, animal in matches.items():
            previous_position = np.array(animal.position)
            animal.update(detections.positions[index], float(detections.sizes[index]))
            for gate_name, gate in self.zones.gates.items():
                movement = gate.classify_movement(previous_position, detections.positions[index])
                animal.pending_crossings[gate_name] = animal.pending_crossings.get(gate_name, 0) + movement
            is_pending = any(animal.pending_crossings.values())
            animal.observation = Observation(time_s, predictions[indices[index]], image) if is_pending else None
            crossings += self._confirm_crossings(animal)
        for animal in self._animals:
            if animal.observation is None and any(animal.pending_crossings.values()):  # last detected before a restart
                animal.observation = Observation(time_s, predictions[:0], image)
        crossings += self.expire_animals(TRACK_TIMEOUT_SECONDS)
        return GateUpdate(
            crossings, {int(indices[index]): matches[index].animal_id for index in matches}, sorted(set(issues))
        )

    def _confirm_crossings(self, animal: _TrackedAnimal) -> list[Crossing]:
        """Resolve the pending sum of each gate whose hysteresis band `animal` is outside of."""
        crossings = []
        for gate_name, gate in self.zones.gates.items():
            if not animal.is_outside_band(gate):
                continue
            signed_distance = gate.compute_signed_distance(np.array(animal.position))
            if animal.pending_crossings[gate_name] * signed_distance > 0:
                crossings.append(animal.create_crossing(gate_name))
            animal.pending_crossings[gate_name] = 0
            animal.armed_gates = sorted({*animal.armed_gates, gate_name})
        if not any(animal.pending_crossings.values()):
            animal.observation = None
        return crossings

    def expire_animals(self, timeout_seconds: float = 0.0) -> list[Crossing]:
        """Resolve the pending crossings of animals undetected for `timeout_seconds`; by default, of all animals.

        An animal last detected just past the line has crossed. One lost within the hysteresis band is retained for
        `RETENTION_SECONDS`, since it may only be occluded.
        """
        crossings = []
        retained_animals = []
        for animal in self._animals:
            if animal.undetected_seconds < timeout_seconds:
                retained_animals.append(animal)
                continue
            armed_gates = {name: gate for name, gate in self.zones.gates.items() if name in animal.armed_gates}
            if animal.observation:
                crossings += [animal.create_crossing(name) for name in armed_gates if animal.pending_crossings[name]]
            animal.pending_crossings = dict.fromkeys(animal.pending_crossings, 0)
            animal.observation = None
            is_within_band = not all(animal.is_outside_band(gate) for gate in armed_gates.values())
            if is_within_band and animal.undetected_seconds < RETENTION_SECONDS:
                retained_animals.append(animal)
        self._animals = retained_animals
        return crossings

    def _match_animals(self, detections: Detections, elapsed_s: float) -> dict[int, _TrackedAnimal]:
        """Return the animal of each tracked detection by its index, creating animals for unmatched confident ones."""
        if elapsed_s > RETENTION_SECONDS:
            animal_indices = match_tracks(self._animals, detections, 0.0, MAX_MATCH_DISTANCE_AFTER_OUTAGE)
        else:
            animal_indices = match_tracks(self._animals, detections, elapsed_s)
        fragment_indices: set[int] = set()
        if self.zones.gates:  # in a pen, every counted instance has a track of its own
            typical_size = statistics.median(self._recent_sizes or [0.0])
            fragment_indices = merge_fragments(self._animals, detections, animal_indices, elapsed_s, typical_size)
        matches = {
            index: self._animals[animal_indices[index]] for index in animal_indices if index not in fragment_indices
        }
        for index, (position, size, class_name, is_confident) in enumerate(zip(*detections, strict=True)):
            if is_confident and index not in matches and index not in fragment_indices:
                self.last_animal_id += 1
                matches[index] = _TrackedAnimal(self.last_animal_id, class_name, position.tolist(), float(size))
                self._animals.append(matches[index])
        self._recent_sizes.extend(detections.sizes[list(matches)].tolist())
        return matches
