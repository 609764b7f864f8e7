"""The default landmark detector: cascaded linear regression from a mean shape.

Each stage regresses a displacement from the mask around the landmarks and from their coordinates (Xiong and De la
Torre, 2013, supervised descent). `benchmarks/fit_landmarks.py` fits the coefficients.
"""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from livestock_vision.measurement.measures import CROUP, SHOULDER, WITHERS, Points, Species, UnmeasurableError
from livestock_vision.measurement.silhouette import HALF_EXTENT, PIXELS_PER_UNIT, Silhouette, compute_distance_map

MODEL_PATH = Path(__file__).with_name("fitted.json")
SAMPLE_SPACINGS = (0.56, 0.42, 0.32, 0.28)  # of each stage's sampling grid, in canonical units
MIN_DIRECTION_SCORE = 0.2  # the outline of a typical animal scores 1
MAX_SNAP_DISTANCE = 0.4  # from a regressed landmark to the boundary, in canonical units
# A horse's outline includes its mane. This fraction of its height above the regressed withers is taken to be hair.
MANE_FRACTION = 0.5
AMBIGUOUS_DIRECTION_REASON = (
    "The head cannot be told from the tail. Capture the animal side-on, with its head and legs visible."
)

_SAMPLE_OFFSETS = np.array([(x, y) for y in (-1, 0, 1) for x in (-1, 0, 1)], float)
# The landmarks that are snapped to the boundary, with the outward direction of each.
_BOUNDARY_NORMALS = {WITHERS: (0, -1), CROUP: (0, -1), SHOULDER: (-1, 0)}


@dataclass
class LandmarkModel:
    """The fitted coefficients for one body type.

    Attributes:
        direction_weights: A linear classifier on `compute_asymmetry_features`, positive if the animal faces left.
        mean_shape: (6, 2) landmarks without the hooves: x as a fraction of the trunk's half length, and y in units.
        regressors: (len(SAMPLE_SPACINGS), feature_count, 12) weights, one matrix per stage.
        stance_statistics: The median and standard deviation of each stance feature for a standing animal.
    """

    direction_weights: NDArray[np.float64]
    mean_shape: Points
    regressors: NDArray[np.float64]
    stance_statistics: dict[str, tuple[float, float]]

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        return cls(
            direction_weights=np.array(fields["direction_weights"]),
            mean_shape=np.array(fields["mean_shape"]),
            regressors=np.array(fields["regressors"]),
            stance_statistics=fields["stance_statistics"],
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "direction_weights": self.direction_weights.tolist(),
            "mean_shape": self.mean_shape.tolist(),
            "regressors": self.regressors.tolist(),
            "stance_statistics": self.stance_statistics,
        }


@cache
def load_landmark_model(species: Species) -> LandmarkModel:
    """Load the bundled model. That of sheep was fitted to horse masks warped to a stocky body type."""
    return LandmarkModel.from_dict(json.loads(MODEL_PATH.read_text())[species])


def orient_silhouette(silhouette: Silhouette, model: LandmarkModel, left_logit: float = 0) -> Silhouette:
    """Return `silhouette`, flipped if necessary so that the animal faces left.

    Args:
        silhouette: A silhouette that has not been flipped.
        model: Supplies the classifier of the outline.
        left_logit: The evidence from the image that the animal faces left.

    Raises:
        UnmeasurableError: If the evidence is inconclusive.
    """
    left_score = compute_asymmetry_features(silhouette) @ model.direction_weights + left_logit
    # A horse's tail can be as thick as its neck, and a cow's neck as thick as its trunk.
    if silhouette.species == "sheep":
        left_score += 2 * _compute_neck_overhang(silhouette)
    elif silhouette.species == "horse":
        left_score += 0.4 * _compute_raised_overhang(silhouette)
    if abs(left_score) < MIN_DIRECTION_SCORE:
        raise UnmeasurableError(AMBIGUOUS_DIRECTION_REASON)
    return silhouette if left_score > 0 else silhouette.flip_horizontally()


def predict_landmarks(silhouette: Silhouette, model: LandmarkModel) -> Points:
    """Return the (8, 2) landmarks of a left-facing `silhouette`, in canonical coordinates."""
    points = initialize_landmarks(silhouette, model.mean_shape)
    for spacing, regressor in zip(SAMPLE_SPACINGS, model.regressors, strict=True):
        displacements = compute_shape_features(silhouette, points, spacing) @ regressor
        points = points + displacements.reshape(points.shape)

    for index, normal in _BOUNDARY_NORMALS.items():
        if index == SHOULDER and silhouette.species == "cow":  # its dewlap and neck cover the shoulder
            continue
        origins = points[index, None] - MAX_SNAP_DISTANCE * np.array(normal)
        [boundary_point] = silhouette.cast_rays(origins, normal, max_distance=2 * MAX_SNAP_DISTANCE)
        if np.isnan(boundary_point).any():
            continue
        if index == WITHERS and silhouette.species == "horse":
            boundary_point[1] += MANE_FRACTION * max(points[index, 1] - boundary_point[1], 0)
        points[index] = boundary_point
    return np.vstack([points, silhouette.hooves])


def initialize_landmarks(silhouette: Silhouette, mean_shape: Points) -> Points:
    """Scale the (6, 2) `mean_shape` to the length of the trunk."""
    return mean_shape * (silhouette.trunk_half_length, 1)


def compute_shape_features(silhouette: Silhouette, points: Points, spacing: float) -> NDArray[np.float64]:
    """Compute the (..., feature_count) regression inputs for (..., 6, 2) `points`.

    They are the mask on a 3x3 grid around each landmark, the centered coordinates, and a bias term.
    """
    batch_shape = points.shape[:-2]
    sample_points = points[..., None, :] + spacing * _SAMPLE_OFFSETS
    mask_samples = silhouette.sample_mask(sample_points, sigma=spacing / 2).reshape(*batch_shape, -1)
    centered_points = (points - points.mean(-2, keepdims=True)).reshape(*batch_shape, -1)
    bias = np.ones((*batch_shape, 1))
    return np.concatenate([mask_samples, centered_points, bias], -1)


def compute_asymmetry_features(silhouette: Silhouette) -> NDArray[np.float64]:
    """Return the left half of the blurred mask minus its mirrored right half, sampled on a grid and flattened."""
    xs = silhouette.trunk_half_length * np.linspace(0.2, 2, 10)
    body_ys = np.arange(-2.2, 1.1, 0.4)
    leg_ys = np.linspace(1, silhouette.ground_y, 5)[1:-1]
    right_points = np.stack(np.meshgrid(xs, np.concatenate([body_ys, leg_ys])), -1)
    left_points = right_points * (-1, 1)
    return (silhouette.sample_mask(left_points, 0.18) - silhouette.sample_mask(right_points, 0.18)).ravel()


def _compute_raised_overhang(silhouette: Silhouette) -> float:
    """Return the area that lies beyond the legs and at least as high as the back, left minus right, in square units.

    Unlike the asymmetry features, it does not depend on the trunk's center, which a thick tail displaces.
    """
    leg_xs = np.vstack([silhouette.hooves, silhouette.leg_ends])[:, 0]
    upper_body = silhouette.soft_mask[: int((HALF_EXTENT[1] - 0.8) * PIXELS_PER_UNIT)]
    column_areas = upper_body.sum(0) / PIXELS_PER_UNIT**2
    xs = np.arange(len(column_areas)) / PIXELS_PER_UNIT - HALF_EXTENT[0]
    return float(column_areas[xs < leg_xs.min()].sum() - column_areas[xs > leg_xs.max()].sum())


def _compute_neck_overhang(silhouette: Silhouette) -> float:
    """Return how far a region as thick as a neck extends beyond the trunk, left minus right, in units."""
    upper_body = silhouette.soft_mask[: int((HALF_EXTENT[1] + 1.2) * PIXELS_PER_UNIT)]
    column_radii = compute_distance_map(upper_body).max(0) / PIXELS_PER_UNIT
    neck_span = np.flatnonzero(column_radii >= 0.25 * column_radii.max())[[0, -1]]
    trunk_span = np.flatnonzero(column_radii >= 0.8 * column_radii.max())[[0, -1]]
    return float((trunk_span - neck_span).sum() / PIXELS_PER_UNIT)
