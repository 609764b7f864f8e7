"""Checks that a silhouette is measurable, and a penalty that ranks stances.

All landmarks here are (8, 2) canonical coordinates of a left-facing silhouette.
"""

from collections.abc import Mapping
from typing import NamedTuple

import cv2
import numpy as np

from livestock_vision.measurement.appearance import Appearance
from livestock_vision.measurement.landmarks import MANE_FRACTION, MAX_SNAP_DISTANCE
from livestock_vision.measurement.measures import (
    ANGLES,
    BUTTOCK,
    CROUP,
    ELBOW,
    FORE_HOOF,
    HEIGHTS,
    INVALID_SHAPE_REASON,
    SHOULDER,
    STIFLE,
    WITHERS,
    Points,
    UnmeasurableError,
)
from livestock_vision.measurement.silhouette import OCCLUDED_REASON, PIXELS_PER_UNIT, Silhouette
from livestock_vision.structures.masks import Mask

StanceStatistics = Mapping[str, tuple[float, float]]

MAX_Z_SCORE = 3.2
MIN_SEGMENT_LENGTH = 0.3  # of the body, the chest and the legs, in canonical units
# These apply to the mean of two z-scores. Above the first limit some measures are withheld, and above the second all.
FORESHORTENING_LIMITS = (1.7, 3.6)
LEG_SHORTNESS_LIMITS = (2.0, 5.0)
# The z-score that each logit of `has_hidden_hooves` is worth, and the logit that is worth nothing.
LOGIT_WEIGHT = 0.3
NEUTRAL_HIDDEN_LOGIT = -1.6
PITCH_WEIGHT = 0.7
# Below this logit of `has_any_hidden_hoof`, a hoof that touches the image border is complete.
MAX_COMPLETE_HOOF_LOGIT = -2.5

# A leg that meets all three conditions has lost its hoof.
MIN_HOOF_WIDTH = 0.33  # in canonical units
MAX_HOOF_ELEVATION_DEGREES = 5.5  # above the other hoof, in the image
MIN_HEIGHT_Z_SCORE = -0.6
MIN_HEIGHT_Z_SCORE_WITH_IMAGE = -1.3  # `_has_one_hidden_hoof` then covers the less certain cases
# Above this logit of `has_any_hidden_hoof`, a ground line that is not level in the image is attributed to that hoof.
MIN_LOST_HOOF_LOGIT = 3.5
MAX_LEVEL_SLOPE_DEGREES = 3

MOVING_REASON = "The animal is trotting, galloping or rearing. Capture it standing or at a slow walk."
OBLIQUE_REASON = "The animal is not side-on. Position the camera perpendicular to it, opposite the middle of its body."
SHORT_LEGS_REASON = "The hooves are hidden, or the legs are flexed. Stand the animal on firm, bare ground."
PITCH_REASON = "The withers and croup are far from level: the animal is galloping, not side-on, or has a leg hidden."
BENT_FORELEG_REASON = "No foreleg is straight: the animal is moving fast, or its legs are hidden."
TRUNCATED_REASON = "The animal is cut off by the image border. Move back until it is fully visible."
LOST_HOOF_REASON = "A hoof is hidden or missing from the mask. Capture the hooves against a contrasting floor."


class Stance(NamedTuple):
    penalty: float  # the deviation from a square stance; 0 is best
    withheld: dict[str, str]  # the reason for each measure that this stance makes unreliable


def compute_stance_features(silhouette: Silhouette, landmarks: Points) -> dict[str, float]:
    """Compute the ratios that distinguish a square stance from other poses.

    Raises:
        UnmeasurableError: If the body, chest or legs are shorter than `MIN_SEGMENT_LENGTH`.
    """
    x, y = landmarks.T
    withers_height = silhouette.ground_y - y[WITHERS]
    body_length = x[BUTTOCK] - x[SHOULDER]
    chest_depth = y[ELBOW] - y[WITHERS]
    leg_length = withers_height - chest_depth
    if leg_length < MIN_SEGMENT_LENGTH:
        raise UnmeasurableError(SHORT_LEGS_REASON)
    if min(body_length, chest_depth) < MIN_SEGMENT_LENGTH:
        raise UnmeasurableError(OBLIQUE_REASON)

    leg_grid = _make_grid(
        left=x[SHOULDER] - 0.6,
        top=y[ELBOW] + 0.25 * leg_length,
        right=x[BUTTOCK] + 0.5,
        bottom=silhouette.ground_y - 0.17 * leg_length,
    )
    gradient_y, gradient_x = np.gradient(silhouette.sample_mask(leg_grid, sigma=0.06))
    energy_y = np.square(gradient_y).sum()
    energy_x = np.square(gradient_x).sum()
    return {
        # Flexed legs have horizontal edges, which raise the vertical fraction of the gradient energy.
        "leg_flexion": float(np.sqrt(energy_y / (energy_y + energy_x + 1e-9))),
        "height_to_length": withers_height / body_length,
        "pitch": abs(y[CROUP] - y[WITHERS]) / body_length,
        "depth_to_height": chest_depth / withers_height,
        "depth_to_length": chest_depth / body_length,
    }


def evaluate_stance(
    silhouette: Silhouette, landmarks: Points, statistics: StanceStatistics, appearance: Appearance | None = None
) -> Stance:
    """Determine which measures are reliable.

    Args:
        silhouette: A left-facing silhouette.
        landmarks: Its landmarks.
        statistics: The median and standard deviation of each stance feature for a standing animal.
        appearance: Evidence from the image, if it was examined.

    Raises:
        UnmeasurableError: If the animal is occluded, strongly oblique, galloping or ridden.
    """
    _check_trunk_visibility(silhouette, landmarks)
    features = compute_stance_features(silhouette, landmarks)
    z_scores = {name: (features[name] - median) / std for name, (median, std) in statistics.items()}
    foreshortening = (z_scores["height_to_length"] + z_scores["depth_to_length"]) / 2
    leg_shortness = (z_scores["depth_to_height"] - min(z_scores["height_to_length"], 0)) / 2
    is_horse = silhouette.species == "horse"

    if z_scores["leg_flexion"] > MAX_Z_SCORE:
        raise UnmeasurableError(MOVING_REASON)
    if foreshortening > FORESHORTENING_LIMITS[1]:
        raise UnmeasurableError(OBLIQUE_REASON)
    if z_scores["pitch"] > MAX_Z_SCORE:
        raise UnmeasurableError(PITCH_REASON)
    if leg_shortness > LEG_SHORTNESS_LIMITS[1]:
        raise UnmeasurableError(SHORT_LEGS_REASON)
    _check_topline(silhouette, landmarks)
    if is_horse:  # the ground line of other species passes between their hooves
        min_z_score = MIN_HEIGHT_Z_SCORE_WITH_IMAGE if appearance else MIN_HEIGHT_Z_SCORE
        _check_hooves(silhouette, landmarks, statistics, min_z_score)

    if appearance and silhouette.species != "sheep":  # the probe was fitted to horses and cows
        leg_shortness += LOGIT_WEIGHT * (appearance.has_hidden_hooves - NEUTRAL_HIDDEN_LOGIT)

    withheld: dict[str, str] = {}
    if leg_shortness > LEG_SHORTNESS_LIMITS[0]:
        withheld = dict.fromkeys(HEIGHTS, SHORT_LEGS_REASON)
    elif is_horse and appearance and _has_one_hidden_hoof(silhouette, appearance):
        withheld = dict.fromkeys(HEIGHTS, LOST_HOOF_REASON)
    elif is_horse and not _has_straight_foreleg(silhouette, landmarks):
        withheld = dict.fromkeys(HEIGHTS, BENT_FORELEG_REASON)
    # In perspective, the ground line and the back of a turned animal converge.
    convergence = PITCH_WEIGHT * max(z_scores["pitch"] - 1, 0)
    if foreshortening + convergence > FORESHORTENING_LIMITS[0]:
        withheld |= dict.fromkeys(("body_length", *ANGLES), OBLIQUE_REASON)

    deviation_penalty = np.square(np.clip(list(z_scores.values()), 0, None)).sum()
    flexion_penalty = max(z_scores["leg_flexion"] + 2, 0)
    return Stance(float(deviation_penalty + flexion_penalty), withheld)


def check_truncation(
    mask: Mask, silhouette: Silhouette, landmarks: Points, appearance: Appearance | None = None
) -> dict[str, str]:
    """Reject an animal that the image border truncates. The tip of the muzzle, an ear or the tail may touch it.

    Returns:
        The reason for each measure that is withheld because a lower leg touches the border. A horse's sole may touch
        it if `appearance` shows complete hooves.
    """
    crop, left, top = mask.crop()
    contours, _ = cv2.findContours(crop.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    boundary = np.vstack(contours)[:, 0] + np.array([left, top]) + 0.5
    # A predicted mask can end slightly before the image border.
    margin = 0.6 + max(mask.height, mask.width) / 1000
    is_at_border = ((boundary < margin) | (boundary > np.array([mask.width, mask.height]) - margin)).any(1)
    x, y = silhouette.to_canonical_coordinates(boundary[is_at_border]).T

    is_body = (x > landmarks[SHOULDER, 0] - 0.3) & (x < landmarks[BUTTOCK, 0] + 0.05)
    is_body &= y > landmarks[WITHERS, 1] - 0.3
    is_lower_leg = y > silhouette.ground_y - 0.4
    is_hoof = y > silhouette.ground_y - 0.03
    is_head = (x < landmarks[WITHERS, 0]) & ~is_hoof
    is_rump = (x >= landmarks[WITHERS, 0]) & (abs(y) < 0.8)
    head_contact_length = is_head.sum() / silhouette.unit_length
    rump_contact_length = is_rump.sum() / silhouette.unit_length
    if (is_body & ~is_lower_leg).any() or head_contact_length > 0.7 or rump_contact_length > 1.1:
        raise UnmeasurableError(TRUNCATED_REASON)
    is_truncated = is_body | is_hoof
    if silhouette.species == "horse" and appearance and appearance.has_any_hidden_hoof < MAX_COMPLETE_HOOF_LOGIT:
        is_truncated &= y < silhouette.ground_y - 0.2
    return dict.fromkeys(HEIGHTS, TRUNCATED_REASON) if is_truncated.any() else {}


def _check_trunk_visibility(silhouette: Silhouette, landmarks: Points) -> None:
    trunk_grid = _make_grid(left=landmarks[ELBOW, 0], top=-0.3, right=landmarks[STIFLE, 0] + 0.3, bottom=0.35)
    if silhouette.sample_mask(trunk_grid).mean() < 0.9:
        raise UnmeasurableError(OCCLUDED_REASON)


def _check_hooves(silhouette: Silhouette, landmarks: Points, statistics: StanceStatistics, min_z_score: float) -> None:
    """Reject a leg that ends above its hoof: it is narrow, higher than the other leg, and short for the body."""
    median, std = statistics["height_to_length"]
    body_length = landmarks[BUTTOCK, 0] - landmarks[SHOULDER, 0]
    image_hooves = silhouette.to_image_coordinates(silhouette.hooves)
    for hoof, top_index, (dx, dy) in zip(
        silhouette.hooves, (WITHERS, CROUP), image_hooves[::-1] - image_hooves, strict=True
    ):
        samples = silhouette.sample_mask(hoof + _make_grid(left=-0.3, top=-0.3, right=0.3, bottom=0))
        is_narrow = samples.sum(1).max() / PIXELS_PER_UNIT < MIN_HOOF_WIDTH
        is_elevated = np.degrees(np.arctan2(dy, abs(dx))) > MAX_HOOF_ELEVATION_DEGREES
        is_short = (hoof[1] - landmarks[top_index, 1]) / body_length < median + min_z_score * std
        if is_narrow and is_elevated and is_short:
            raise UnmeasurableError(LOST_HOOF_REASON)


def _has_one_hidden_hoof(silhouette: Silhouette, appearance: Appearance) -> bool:
    """Return whether the image shows no hoof at the end of a leg, and the ground line is tilted as a result."""
    dx, dy = abs(np.subtract(*silhouette.to_image_coordinates(silhouette.hooves)))
    is_tilted = np.degrees(np.arctan2(dy, dx)) > MAX_LEVEL_SLOPE_DEGREES
    return bool(is_tilted and appearance.has_any_hidden_hoof > MIN_LOST_HOOF_LOGIT)


def _has_straight_foreleg(silhouette: Silhouette, landmarks: Points) -> bool:
    """Return whether a line segment from near the elbow to near the fore hoof lies inside the mask."""
    starts = landmarks[ELBOW] + np.linspace(-0.65, 0.15, 9)[:, None, None] * (1, 0)
    ends = landmarks[FORE_HOOF] + np.linspace(-0.3, 0.3, 7)[:, None, None, None] * (1, 0)
    segments = starts + (ends - starts) * np.linspace(0.1, 0.9, 24)[:, None]  # (7, 9, 24, 2)
    foreground_fractions = silhouette.sample_mask(segments).mean(-1)
    return bool(foreground_fractions.max() > 0.85)


def _check_topline(silhouette: Silhouette, landmarks: Points) -> None:
    """Require that the withers and croup lie at the upper boundary, with no protrusion between them."""
    x, y = landmarks.T
    origins = np.linspace((x[WITHERS], 0), (x[CROUP], 0), 24)
    topline_y = silhouette.cast_rays(origins, (0, -1))[:, 1]
    depths = y[[WITHERS, CROUP]] - topline_y[[0, -1]]
    endpoint_error = abs(depths - depths.clip(0, (MANE_FRACTION * MAX_SNAP_DISTANCE, 0))).max()
    if np.isnan(endpoint_error) or endpoint_error >= 0.05:
        raise UnmeasurableError(INVALID_SHAPE_REASON)
    if np.nanmin(topline_y) < min(y[WITHERS], y[CROUP]) - 0.3:
        raise UnmeasurableError("An object protrudes above the back, such as a rider or a saddle. Remove it.")


def _make_grid(left: float, top: float, right: float, bottom: float) -> Points:
    """Return (H, W, 2) canonical coordinates, one silhouette pixel apart, with H and W at least 2."""
    xs = left + np.arange(max((right - left) * PIXELS_PER_UNIT, 2)) / PIXELS_PER_UNIT
    ys = top + np.arange(max((bottom - top) * PIXELS_PER_UNIT, 2)) / PIXELS_PER_UNIT
    return np.stack(np.meshgrid(xs, ys), -1)
