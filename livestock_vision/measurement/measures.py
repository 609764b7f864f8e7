"""The horse paper's seven body measures, computed from its eight landmarks."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

Points = NDArray[np.float64]  # (..., 2) as x, y. Landmarks are (8, 2), in the order of `LANDMARKS`.
Method = Literal["fitted", "paper"]
Species = Literal["horse", "cow", "sheep"]

METHODS: tuple[Method, ...] = get_args(Method)
SPECIES: tuple[Species, ...] = get_args(Species)

LANDMARKS = ("withers", "shoulder", "elbow", "croup", "buttock", "stifle", "fore_hoof", "hind_hoof")
WITHERS, SHOULDER, ELBOW, CROUP, BUTTOCK, STIFLE, FORE_HOOF, HIND_HOOF = range(len(LANDMARKS))
LENGTHS = ("withers_height", "shoulder_height", "chest_depth", "body_length", "croup_height")
ANGLES = ("shoulder_angle", "croup_angle")
MEASURES = LENGTHS + ANGLES
HEIGHTS = ("withers_height", "shoulder_height", "croup_height")

INVALID_SHAPE_REASON = (
    "The silhouette is not that of an animal standing side-on. Capture it in lateral view, on all four legs."
)


class UnmeasurableError(Exception):
    """An image cannot be measured reliably. The message becomes the `reason` of a row with status `refused`."""


def compute_measures(landmarks: Points, method: Method = "fitted", scale: float = 1) -> dict[str, float]:
    """Compute the measures of one animal.

    Args:
        landmarks: (8, 2) coordinates in pixels.
        method: With `fitted`, chest depth is perpendicular to the ground, like that of a measuring stick.
            With `paper`, it is the Euclidean distance from withers to elbow.
        scale: Length units per pixel.

    Returns:
        The value of each of `MEASURES`: lengths in pixels times `scale`, and angles in degrees.
    """
    heights = compute_heights(landmarks)
    if method == "paper":
        chest_depth = np.linalg.norm(landmarks[WITHERS] - landmarks[ELBOW])
    else:
        chest_depth = heights[WITHERS] - heights[ELBOW]
    body_length = np.linalg.norm(landmarks[SHOULDER] - landmarks[BUTTOCK])
    return {
        "withers_height": float(heights[WITHERS] * scale),
        "shoulder_height": float(heights[SHOULDER] * scale),
        "chest_depth": float(chest_depth * scale),
        "body_length": float(body_length * scale),
        "croup_height": float(heights[CROUP] * scale),
        "shoulder_angle": _compute_angle(landmarks[WITHERS], landmarks[SHOULDER], landmarks[ELBOW]),
        "croup_angle": _compute_angle(landmarks[CROUP], landmarks[BUTTOCK], landmarks[STIFLE]),
    }


def compute_heights(landmarks: Points) -> NDArray[np.float64]:
    """Return the (8,) signed distances of the landmarks from the ground line."""
    return (landmarks - landmarks[FORE_HOOF]) @ compute_ground_normal(landmarks)


def compute_ground_normal(landmarks: Points) -> Points:
    """Return the unit normal of the line through both hooves, pointing toward the withers."""
    dx, dy = landmarks[HIND_HOOF] - landmarks[FORE_HOOF]
    normal = np.array([dy, -dx]) / np.hypot(dx, dy)
    return normal if (landmarks[WITHERS] - landmarks[FORE_HOOF]) @ normal >= 0 else -normal


def format_measure_name(measure: str) -> str:
    """Return a display name: `withers_height` becomes `Withers height`."""
    return measure.removesuffix("_kg").replace("_", " ").capitalize()


def _compute_angle(start: Points, vertex: Points, end: Points) -> float:
    """Return the unsigned angle at `vertex`, in degrees."""
    x1, y1 = start - vertex
    x2, y2 = end - vertex
    cross_product = x1 * y2 - y1 * x2
    dot_product = x1 * x2 + y1 * y2
    return float(np.degrees(np.arctan2(abs(cross_product), dot_product)))
