"""Multi-object tracking by position and velocity.

Matching by box overlap fails at low frame rates, where an animal in a queue overlaps its predecessor's last box more
than its own. Distances are in units of animal size: the square root of the mask area, about 0.6 of a pig's length.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from livestock_vision.counting.zones import Points

# Detections above this fraction of the count threshold extend a track, but do not start or recover one.
LOW_SCORE_FRACTION = 0.5
MAX_MATCH_DISTANCE = 1.0
MAX_EXTRAPOLATION_SECONDS = 1.0
_VELOCITY_TIME_CONSTANT_SECONDS = 0.15
# In sizes per second. The match distance grows by this, since a new track has no velocity and an animal may turn.
_VELOCITY_TOLERANCE = 2.5
_MAX_TOLERANCE_SECONDS = 0.25
_MAX_FRAGMENT_DISTANCE = 0.8
_MAX_FRAGMENT_SIZE = 0.8  # of the typical size; larger parts are two animals that the model had merged
# The terms that are added to the squared distance.
_SIZE_CHANGE_COST = 0.3  # per squared log ratio
_LOW_SCORE_COST = 0.2
_MISSED_FRAME_COST = 0.1
_MAX_CLOSE_MATCH_COST = 0.03


@dataclass
class Track:
    animal_id: int
    class_name: str
    position: list[float]  # x, y in zone coordinates
    size: float
    undetected_seconds: float = 0.0
    velocity: list[float] | None = None  # per second; None until the second detection

    def predict_position(self) -> Points:
        if self.velocity is None or self.undetected_seconds > MAX_EXTRAPOLATION_SECONDS:
            return np.array(self.position)
        return np.array(self.position) + np.array(self.velocity) * self.undetected_seconds

    def update(self, position: Points, size: float) -> None:
        """Move the track to its detection in the current frame."""
        seconds = self.undetected_seconds
        if 0 < seconds <= MAX_EXTRAPOLATION_SECONDS:
            velocity = (position - self.position) / seconds
            old_weight = np.exp(-seconds / _VELOCITY_TIME_CONSTANT_SECONDS)
            self.velocity = (velocity + old_weight * (np.array(self.velocity or (0, 0)) - velocity)).tolist()
        else:
            self.velocity = None
        self.position = position.tolist()
        self.size = size
        self.undetected_seconds = 0.0


class Detections(NamedTuple):
    positions: Points  # (N, 2) in zone coordinates
    sizes: NDArray[np.float64]
    class_names: list[str]
    is_confident: NDArray[np.bool_]  # whether the score reaches the count threshold


def load_assignment_solver() -> Callable[..., tuple[NDArray[np.intp], NDArray[np.intp]]]:
    """Import the solver. That is slow, so a count of images skips it, and one of cameras does it first."""
    from scipy.optimize import linear_sum_assignment

    return linear_sum_assignment


def match_tracks(
    tracks: Sequence[Track], detections: Detections, frame_seconds: float, max_distance: float = MAX_MATCH_DISTANCE
) -> dict[int, int]:
    """Return the index of each matched detection's track, by the detection's index.

    Args:
        tracks: The tracks, whose `undetected_seconds` include `frame_seconds`.
        detections: Those of the current frame.
        frame_seconds: The time since the previous frame.
        max_distance: The limit on the distance from a predicted position, before the tolerance for `frame_seconds`.
    """
    if not tracks or not detections.class_names:
        return {}
    track_sizes = np.array([track.size for track in tracks])[:, None]
    offsets = detections.positions - np.array([track.predict_position() for track in tracks])[:, None]
    distances = np.linalg.norm(offsets, axis=2) / np.maximum(track_sizes, detections.sizes)
    was_missed = np.array([track.undetected_seconds > frame_seconds for track in tracks])[:, None]
    costs = distances**2 + _SIZE_CHANGE_COST * np.log(detections.sizes / track_sizes) ** 2
    costs += _LOW_SCORE_COST * ~detections.is_confident + _MISSED_FRAME_COST * was_missed

    max_distance += _VELOCITY_TOLERANCE * min(frame_seconds, _MAX_TOLERANCE_SECONDS)
    is_same_class = np.array([track.class_name for track in tracks])[:, None] == np.array(detections.class_names)
    gains = np.maximum(max_distance**2 + _MISSED_FRAME_COST - costs, 0) * is_same_class
    # A close match is final. Otherwise a row of animals would shift by one to pair a lost track with a new detection.
    is_close = (gains > 0) & (costs < _MAX_CLOSE_MATCH_COST)
    gains *= is_close | ~(is_close.any(axis=0) | is_close.any(axis=1, keepdims=True))
    gains *= detections.is_confident | ~was_missed
    track_indices, detection_indices = load_assignment_solver()(gains, maximize=True)
    return {
        int(detection_index): int(track_index)
        for track_index, detection_index in zip(track_indices, detection_indices, strict=True)
        if gains[track_index, detection_index] > 0
    }


def merge_fragments(
    tracks: Sequence[Track],
    detections: Detections,
    track_indices: dict[int, int],
    frame_seconds: float,
    typical_size: float,
) -> set[int]:
    """Rejoin an animal that the model has split, and return the indices of the absorbed detections.

    A detection that continues no track of the previous frame is a fragment if adding it to a matched detection brings
    both the position and the size nearer to that track's. The matched detection is then modified in place.

    Args:
        tracks: As for `match_tracks`.
        detections: Those of the current frame.
        track_indices: The result of `match_tracks`.
        frame_seconds: The time since the previous frame.
        typical_size: The median size of recent animals.
    """
    positions, sizes, class_names, _ = detections
    continued_tracks = {
        index: tracks[track_index]
        for index, track_index in track_indices.items()
        if tracks[track_index].undetected_seconds <= frame_seconds
    }
    fragment_indices = set()
    for fragment_index in set(range(len(sizes))).difference(continued_tracks):
        for index, track in continued_tracks.items():
            predicted_position = track.predict_position()
            is_near = math.dist(positions[fragment_index], predicted_position) < _MAX_FRAGMENT_DISTANCE * track.size
            is_small = min(sizes[index], sizes[fragment_index]) < _MAX_FRAGMENT_SIZE * typical_size
            if not is_near or not is_small or class_names[fragment_index] != track.class_name:
                continue
            areas = sizes[[index, fragment_index]] ** 2
            position = np.average(positions[[index, fragment_index]], axis=0, weights=areas)
            size = math.sqrt(areas.sum())
            is_nearer = math.dist(position, predicted_position) < math.dist(positions[index], predicted_position)
            if is_nearer and abs(size - track.size) < abs(sizes[index] - track.size):
                positions[index], sizes[index] = position, size
                fragment_indices.add(fragment_index)
                break
    return fragment_indices
