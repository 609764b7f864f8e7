"""The printed ArUco scale marker: its pattern and its detection."""

from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from livestock_vision.measurement.measures import Points, UnmeasurableError
from livestock_vision.media.images import ImageArray

# Users have printed this marker, so neither the dictionary nor the ID may change.
MARKER_DICTIONARY = cv2.aruco.DICT_4X4_50
MARKER_ID = 7
CELL_COUNT = 6  # per row, including the black border
MIN_MARKER_SIZE = 30  # pixels; an error of a third of a pixel is then 1%
MIN_ASPECT_RATIO = 0.75

_UNIT_SQUARE = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])


class MarkerDetection(NamedTuple):
    corners: Points  # (4, 2)
    size: float  # the side length in pixels, corrected for foreshortening


def generate_marker_pattern() -> NDArray[np.bool_]:
    """Return the (CELL_COUNT, CELL_COUNT) cells of the marker, True where white."""
    dictionary = cv2.aruco.getPredefinedDictionary(MARKER_DICTIONARY)
    return np.asarray(cv2.aruco.generateImageMarker(dictionary, MARKER_ID, CELL_COUNT)) > 0


def detect_marker(image: ImageArray) -> MarkerDetection:
    """Detect the marker in an RGB image.

    Raises:
        UnmeasurableError: Unless there is exactly one marker, large enough and facing the camera.
    """
    grayscale = np.asarray(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), np.uint8)
    candidates = _detect_corners(grayscale)
    if not candidates:  # some phones save a mirrored image
        mirrored_candidates = _detect_corners(grayscale[:, ::-1].copy())
        candidates = [(grayscale.shape[1], 0) + corners * (-1, 1) for corners in mirrored_candidates]
    if not candidates:
        raise UnmeasurableError(
            "The marker was not detected. It must be fully visible, with its white border, in focus and without glare."
        )
    if len(candidates) > 1:
        raise UnmeasurableError(f"The image contains {len(candidates)} markers. Remove all but one.")

    [corners] = candidates
    # An out-of-plane rotation foreshortens one axis only, so the larger singular value is the side length.
    major_length, minor_length = np.linalg.svd(_UNIT_SQUARE.T @ corners, compute_uv=False)
    if minor_length < MIN_ASPECT_RATIO * major_length:
        raise UnmeasurableError("The marker is slanted. Rotate it to face the camera.")
    if major_length < MIN_MARKER_SIZE:
        raise UnmeasurableError(
            f"The marker is under {MIN_MARKER_SIZE} pixels wide. Print a larger one, or move closer."
        )
    return MarkerDetection(corners, float(major_length))


def _detect_corners(grayscale: ImageArray) -> list[Points]:
    """Return the (4, 2) subpixel corners of every marker with `MARKER_ID`."""
    parameters = cv2.aruco.DetectorParameters()
    parameters.minMarkerPerimeterRate = 2 * MIN_MARKER_SIZE / max(grayscale.shape)
    parameters.errorCorrectionRate = 0  # error correction turns windows and gates into false positives
    detector = cv2.aruco.ArucoDetector(cv2.aruco.getPredefinedDictionary(MARKER_DICTIONARY), parameters)
    quadrilaterals, marker_ids, _ = detector.detectMarkers(grayscale)
    return [
        _refine_corners(grayscale, corners.reshape(4, 2).astype(float)) + 0.5
        for corners, marker_id in zip(quadrilaterals, np.ravel(marker_ids), strict=False)
        if marker_id == MARKER_ID
    ]


def _refine_corners(grayscale: ImageArray, corners: Points) -> Points:
    """Intersect lines fitted to the four edges. OpenCV's corners underestimate a blurred marker by up to 2%."""
    next_corners = np.roll(corners, -1, 0)
    lines = [_fit_edge_line(grayscale, start, end) for start, end in zip(corners, next_corners, strict=True)]
    intersections = np.cross(np.roll(lines, 1, 0), lines)
    return intersections[:, :2] / intersections[:, 2:]


def _fit_edge_line(grayscale: ImageArray, start: Points, end: Points) -> NDArray[np.float64]:
    """Return the (3,) homogeneous coordinates of the black-to-white edge near the segment from `start` to `end`."""
    normal = np.array([end[1] - start[1], start[0] - end[0]]) / (2 * CELL_COUNT)  # outward, half a cell long
    centers = np.linspace(start, end, 24)[3:-3]
    step_count = int(40 + 4 * np.linalg.norm(normal))
    points = (centers[:, None] + np.linspace(-1, 1, step_count + 1)[:, None] * normal).astype(np.float32)
    profiles = cv2.remap(grayscale, points[..., 0], points[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)

    black_level = np.median(profiles[:, : step_count // 12])
    white_level = np.median(profiles[:, -step_count // 12 :])
    # The integral of a normalized profile is the length of its white part, regardless of blur.
    white_lengths = np.trapezoid((profiles - black_level) / max(white_level - black_level, 1), dx=2 / step_count)
    edge_points = centers + (1 - white_lengths)[:, None] * normal
    dx, dy, x, y = cv2.fitLine(edge_points, cv2.DIST_HUBER, 0, 0.01, 0.01).ravel()
    return np.array([dy, -dx, dx * y - dy * x], float)
