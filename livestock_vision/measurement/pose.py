"""Pose estimation from one mask: orientation, landmarks and stance checks."""

from collections.abc import Callable
from typing import NamedTuple

from livestock_vision.measurement.appearance import Appearance
from livestock_vision.measurement.landmarks import (
    LandmarkModel,
    load_landmark_model,
    orient_silhouette,
    predict_landmarks,
)
from livestock_vision.measurement.measures import Method, Points, Species, UnmeasurableError, compute_measures
from livestock_vision.measurement.paper_landmarks import detect_paper_landmarks
from livestock_vision.measurement.silhouette import Silhouette
from livestock_vision.measurement.stance import check_truncation, evaluate_stance
from livestock_vision.structures.masks import Mask

MIN_WITHERS_HEIGHT = 100  # pixels
TOO_SMALL_REASON = f"The animal is too small: its withers height is under {MIN_WITHERS_HEIGHT} pixels. Move closer."


class Pose(NamedTuple):
    landmarks: Points  # (8, 2) in image coordinates
    stance_penalty: float  # 0 is best
    silhouette: Silhouette  # facing left
    withheld: dict[str, str]  # the reason for each measure that the stance makes unreliable


def estimate_pose(
    mask: Mask,
    species: Species = "horse",
    method: Method = "fitted",
    model: LandmarkModel | None = None,
    classify_appearance: Callable[[Mask, Silhouette], Appearance] | None = None,
) -> Pose:
    """Locate the landmarks on the mask of one animal.

    Args:
        mask: The animal's mask.
        species: Selects the bundled model and the direction classifier.
        method: The landmark detector. The stance checks use the fitted landmarks with either method.
        model: Replaces the bundled model, for cross-validation.
        classify_appearance: Examines the image. Without it, the facing and the stance depend on the outline alone.

    Raises:
        UnmeasurableError: If the animal is too small, is truncated or fails a stance check.
    """
    left, top, right, bottom = mask.box
    if max(right - left, bottom - top) < MIN_WITHERS_HEIGHT:
        raise UnmeasurableError(TOO_SMALL_REASON)

    model = model or load_landmark_model(species)
    silhouette = Silhouette(mask, species)
    appearance = classify_appearance(mask, silhouette) if classify_appearance else None
    silhouette = orient_silhouette(silhouette, model, appearance.faces_left if appearance else 0)
    canonical_landmarks = predict_landmarks(silhouette, model)
    truncated_measures = check_truncation(mask, silhouette, canonical_landmarks, appearance)
    stance = evaluate_stance(silhouette, canonical_landmarks, model.stance_statistics, appearance)

    landmarks = silhouette.to_image_coordinates(canonical_landmarks)
    if compute_measures(landmarks)["withers_height"] < MIN_WITHERS_HEIGHT:
        raise UnmeasurableError(TOO_SMALL_REASON)
    if method == "paper":
        landmarks = detect_paper_landmarks(mask, silhouette.faces_left)
    return Pose(landmarks, stance.penalty, silhouette, stance.withheld | truncated_measures)
