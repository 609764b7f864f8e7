"""The speeds of tracked animals, in body lengths per second."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from livestock_vision.counting.counter import FrameDetections
from livestock_vision.inference.geometry import compute_mask_geometry
from livestock_vision.media.images import ImageArray
from livestock_vision.media.resize import resize_to_gray

# Over a shorter time, mask jitter would dominate the displacement. Over a longer one, tracks are ambiguous.
MIN_SAMPLE_SECONDS = 0.6
MAX_SAMPLE_SECONDS = 2.5
_THUMBNAIL_SIZE = (240, 180)  # width, height
_PIXEL_CHANGE_THRESHOLD = 12  # gray levels
_MIN_CHANGED_FRACTION = 0.03


class _Pose(NamedTuple):
    centroid: tuple[float, float]
    length: float
    box: NDArray[np.floating]


class _Sample(NamedTuple):
    time_s: float
    thumbnail: NDArray[np.int16]
    poses: dict[int, _Pose]  # by animal ID


class SpeedEstimator:
    """Measures the displacement of each track's centroid between frames that are at least `MIN_SAMPLE_SECONDS` apart.

    The speed is 0 unless the pixels changed at both positions. A mask that flickers, or a track that switches to a
    neighbor, would otherwise make a sleeping animal move.
    """

    def __init__(self) -> None:
        self._previous: _Sample | None = None

    def estimate_speeds(
        self, image: ImageArray, detections: FrameDetections, animal_ids: Mapping[int, int], time_s: float
    ) -> dict[int, float]:
        """Return the speeds by index in the predictions, like `animal_ids`. Between two samples there are none."""
        previous = self._previous
        if previous and time_s - previous.time_s < MIN_SAMPLE_SECONDS:
            return {}
        thumbnail = resize_to_gray(image, *_THUMBNAIL_SIZE).astype(np.int16)
        boxes = detections.predictions.boxes * np.tile(np.divide(_THUMBNAIL_SIZE, image.shape[1::-1]), 2)
        poses = {}
        for index, animal_id in animal_ids.items():
            geometry = compute_mask_geometry(detections.predictions.masks[index])
            poses[animal_id] = _Pose((geometry.centroid_x, geometry.centroid_y), geometry.length, boxes[index])
        self._previous = _Sample(time_s, thumbnail, poses)
        if not previous or time_s - previous.time_s > MAX_SAMPLE_SECONDS:
            return {}

        difference = thumbnail - previous.thumbnail
        is_changed = np.abs(difference - np.median(difference[::4, ::4])) > _PIXEL_CHANGE_THRESHOLD
        return {
            index: _compute_distance(previous.poses[animal_id], poses[animal_id], is_changed)
            / (time_s - previous.time_s)
            for index, animal_id in animal_ids.items()
            if animal_id in previous.poses
        }


def _compute_distance(start: _Pose, end: _Pose, is_changed: NDArray[np.bool_]) -> float:
    """Return the displacement in body lengths. The longer mask is the one that is less occluded."""
    for left, top, right, bottom in (start.box, end.box):
        region = is_changed[int(top) : math.ceil(bottom), int(left) : math.ceil(right)]
        if region.sum() <= _MIN_CHANGED_FRACTION * region.size:
            return 0.0
    return math.dist(start.centroid, end.centroid) / max(start.length, end.length)
