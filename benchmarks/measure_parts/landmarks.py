"""Landmark errors and the statuses of good stances, against model-labelled ones, with cross-validated coefficients."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from fit_landmarks import fit_cross_validation_models
from numpy.typing import NDArray
from support.common import Metrics, print_table
from support.horses import read_horse_samples
from support.keypoints import read_keypoint_samples
from support.masked_images import load_appearance_classifier

import livestock_vision as lv
from livestock_vision.measurement.landmarks import LandmarkModel
from livestock_vision.measurement.measures import (
    MEASURES,
    METHODS,
    Method,
    Points,
    UnmeasurableError,
    compute_measures,
)
from livestock_vision.measurement.pose import estimate_pose
from livestock_vision.structures.masks import Mask

# The horse paper's mean relative errors against tape measurements, in percent, in the order of `MEASURES`.
PAPER_PERCENT_ERRORS = (2.98, 4.01, 4.86, 2.97, 3.06, 4.91, 5.21)
PAPER_HORSE_COUNT = 20


class LandmarkPrediction(NamedTuple):
    mask: Mask
    landmarks: Points
    gt_landmarks: Points
    is_complete: bool  # whether no measure is withheld


def compute_measure_vector(landmarks: Points, method: Method = "fitted") -> NDArray[np.float64]:
    return np.array(list(compute_measures(landmarks, method).values()))


def compute_relative_errors(landmarks: Points, gt_landmarks: Points, method: Method = "fitted") -> NDArray[np.float64]:
    return compute_measure_vector(landmarks, method) / compute_measure_vector(gt_landmarks, method) - 1


def compute_baseline_errors(predictions: Sequence[LandmarkPrediction]) -> list[NDArray[np.float64]]:
    """Return the relative errors of the leave-one-out mean shape, scaled to each mask's bounding box."""
    boxes = np.array([prediction.mask.box for prediction in predictions])[:, None]
    origins = boxes[..., :2]
    sizes = boxes[..., 2:] - origins
    gt_landmarks = np.array([prediction.gt_landmarks for prediction in predictions])
    normalized_shapes = (gt_landmarks - origins) / sizes
    errors = []
    for index in range(len(predictions)):
        mean_shape = np.delete(normalized_shapes, index, 0).mean(0)
        errors.append(compute_relative_errors(origins[index] + mean_shape * sizes[index], gt_landmarks[index]))
    return errors


@cache
def fit_held_out_models(data_directory: Path) -> dict[Path, LandmarkModel]:
    stable_horses = read_keypoint_samples(data_directory, "horse")
    return fit_cross_validation_models(read_horse_samples(data_directory), stable_horses)


def predict_landmarks(data_directory: Path, method: Method) -> list[LandmarkPrediction]:
    """Return a prediction for each good stance that is not refused."""
    predictions = []
    for sample in read_horse_samples(data_directory):
        if sample.landmarks is not None and sample.pred_mask is not None:
            model = fit_held_out_models(data_directory)[sample.image_path]
            classify_appearance = partial(load_appearance_classifier(), lv.read_image(sample.image_path))
            with suppress(UnmeasurableError):
                pose = estimate_pose(sample.pred_mask, "horse", method, model, classify_appearance)
                predictions.append(
                    LandmarkPrediction(sample.pred_mask, pose.landmarks, sample.landmarks, not pose.withheld)
                )
    return predictions


def evaluate_landmarks(data_directory: Path) -> Metrics:
    """The errors include the withheld measures, so that withholding more does not lower them."""
    predictions = {method: predict_landmarks(data_directory, method) for method in METHODS}
    errors: dict[str, list[NDArray[np.float64]]] = {
        method: [compute_relative_errors(row.landmarks, row.gt_landmarks, method) for row in predictions[method]]
        for method in METHODS
    }
    errors["average proportions"] = compute_baseline_errors(predictions["fitted"])
    mean_errors = {name: np.abs(method_errors).mean(0) for name, method_errors in errors.items()}
    rows = [[name, len(errors[name]), *(100 * mean_errors[name]).tolist()] for name in errors]
    rows.append(["the paper, by tape", PAPER_HORSE_COUNT, *PAPER_PERCENT_ERRORS])
    print_table(["Mean relative error, %", "Horses", *MEASURES], rows)

    image_count = sum(sample.landmarks is not None for sample in read_horse_samples(data_directory))
    measured_count = len(predictions["fitted"])
    ok_count = sum(prediction.is_complete for prediction in predictions["fitted"])
    counts = [image_count, ok_count, measured_count - ok_count, image_count - measured_count]
    print_table(["Good stances", "ok", "partial", "refused"], [counts])
    return {
        "relative_errors": dict(zip(MEASURES, mean_errors["fitted"].tolist(), strict=True)),
        "good_measured": ok_count / image_count,
    }
