"""Measurements of the stable horses and walking cows, checked against their keypoints."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from support.common import Metrics, print_table
from support.keypoints import DATASET_DIRECTORIES, KeypointSample, read_keypoint_samples
from support.masked_images import measure_masked_image

from livestock_vision.measurement.measures import CROUP, FORE_HOOF, HIND_HOOF, WITHERS
from livestock_vision.media.images import read_image
from livestock_vision.utils.progress import show_progress

KEYPOINT_TOLERANCE = 2  # pixels; a few foot keypoints lie on the sole
OUTCOME_COLUMNS = ("Images", "ok", "partial", "refused", "Back to front", "Lost hoof", "Ground tilt, 95%")


class Outcome(NamedTuple):
    status: str
    is_held_out: bool
    is_reversed: bool = False
    has_lost_hoof: bool = False
    ground_tilt_degrees: float = np.nan


def evaluate_sample(sample: KeypointSample) -> Outcome:
    """Measure one image. A hoof is lost if no leg of the mask reaches the keypoint of the near foot."""
    if sample.mask is None:
        return Outcome("refused", sample.is_held_out)
    result = measure_masked_image(read_image(sample.image_path), sample.mask, sample.species)
    if result.status == "refused":
        return Outcome("refused", sample.is_held_out)
    assert result.key_frame is not None
    frame = result.key_frame.measurement
    assert frame.landmarks is not None and frame.leg_ends is not None

    is_reversed = (frame.landmarks[WITHERS, 0] < frame.landmarks[CROUP, 0]) != sample.faces_left
    feet = np.array([sample.get_lowest_foot("fore"), sample.get_lowest_foot("hind")])
    if sample.species == "horse":
        soles = frame.landmarks[[FORE_HOOF, HIND_HOOF]]
    else:  # the ground line passes between the hooves
        soles = frame.leg_ends[np.linalg.norm(frame.leg_ends - feet[:, None], axis=-1).argmin(1)]
    has_lost_hoof = "withers_height" in frame.values and (soles[:, 1] < feet[:, 1] - KEYPOINT_TOLERANCE).any()
    dx, dy = abs(frame.landmarks[FORE_HOOF] - frame.landmarks[HIND_HOOF])
    tilt_degrees = np.degrees(np.arctan2(dy, dx))
    return Outcome(result.status, sample.is_held_out, bool(is_reversed), bool(has_lost_hoof), tilt_degrees)


def summarize_outcomes(outcomes: Sequence[Outcome]) -> list[float]:
    """Return the values of `OUTCOME_COLUMNS`."""
    statuses = [outcome.status for outcome in outcomes]
    return [
        len(outcomes),
        *(statuses.count(status) for status in ("ok", "partial", "refused")),
        sum(outcome.is_reversed for outcome in outcomes),
        sum(outcome.has_lost_hoof for outcome in outcomes),
        float(np.nanpercentile([outcome.ground_tilt_degrees for outcome in outcomes], 95)),
    ]


def evaluate_farm_photos(data_directory: Path) -> Metrics:
    """Count the stable horses and walking cows that are measured, and those that contradict their keypoints."""
    rows = []
    metrics: Metrics = {}
    for species in DATASET_DIRECTORIES:
        samples = read_keypoint_samples(data_directory, species)
        outcomes = [evaluate_sample(sample) for sample in show_progress(samples, species)]
        for subset, is_held_out in (("fitted", False), ("held out", True)):
            selected = [outcome for outcome in outcomes if outcome.is_held_out == is_held_out]
            rows.append([f"{species}, {subset}", *summarize_outcomes(selected)])
        metrics[f"{species}_measured"] = np.mean([outcome.status == "ok" for outcome in outcomes])
        metrics[f"{species}_wrong"] = sum(outcome.is_reversed or outcome.has_lost_hoof for outcome in outcomes)
    print_table(["Farm photos", *OUTCOME_COLUMNS], rows)
    return metrics
