"""Synthetic side views of a horse with known dimensions, and of the scale marker."""

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

# A left-facing horse, in centimeters: x from the muzzle, and height above the ground.
# fmt: off
CONTOUR_CM = [
    (0, 150), (4, 143), (14, 143), (30, 154), (40, 155), (52, 138), (63, 118), (67, 103), (70, 92), (78, 82),
    (82, 62), (84, 44), (85, 14), (80, 0), (94, 0), (94, 14), (94, 44), (97, 62), (102, 78),
    (120, 78), (145, 80), (165, 87), (177, 93), (184, 80), (199, 62), (205, 48), (205, 14), (200, 0), (214, 0),
    (215, 14), (219, 52), (214, 66), (215, 90), (221, 108), (222, 122), (216, 137), (203, 146), (186, 150),
    (165, 145), (140, 141), (122, 144), (108, 150), (90, 161), (66, 180), (42, 191), (30, 186), (14, 167),
]
# fmt: on
GROUND_TRUTH_CM = {"withers_height": 150, "croup_height": 150, "chest_depth": 72, "body_length": 155}

FOREGROUND_COLOR = (110, 60, 30)
BACKGROUND_COLOR = (150, 190, 130)
SUPERSAMPLING_FACTOR = 4


def render_horse_mask(
    px_per_cm: float = 2.0,
    rotation_degrees: float = 0.0,
    mirrored: bool = False,
    size_cm: tuple[float, float] = (340, 270),
    origin_cm: tuple[float, float] = (60, 235),
) -> NDArray[np.uint8]:
    """Return an (H, W) mask with 255 on the horse.

    Args:
        px_per_cm: The scale.
        rotation_degrees: The counterclockwise rotation about the image center.
        mirrored: Whether the horse faces right.
        size_cm: The width and height of the image.
        origin_cm: The position of the ground point below the muzzle.
    """
    width = round(size_cm[0] * px_per_cm)
    height = round(size_cm[1] * px_per_cm)
    vertices = (np.array(CONTOUR_CM) * (1, -1) + origin_cm) * px_per_cm
    rotation = cv2.getRotationMatrix2D((width / 2, height / 2), rotation_degrees, 1)
    vertices = vertices @ rotation[:, :2].T + rotation[:, 2]

    canvas = np.zeros((SUPERSAMPLING_FACTOR * height, SUPERSAMPLING_FACTOR * width), np.uint8)
    cv2.fillPoly(canvas, [np.rint(SUPERSAMPLING_FACTOR * vertices).astype(np.int32)], 255)
    mask = (cv2.resize(canvas, (width, height), interpolation=cv2.INTER_AREA) > 127) * np.uint8(255)
    return mask[:, ::-1].copy() if mirrored else mask


def colorize_mask(mask: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return an RGB image of `mask` in flat colors."""
    palette = np.array([BACKGROUND_COLOR, FOREGROUND_COLOR], np.uint8)
    return palette[(mask > 0).view(np.uint8)]


def composite_marker(image: NDArray[np.uint8], corners: ArrayLike) -> NDArray[np.uint8]:
    """Return `image` with OpenCV's rendering of the marker, whose black square has the (4, 2) `corners`."""
    dictionary = cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_4X4_50)
    marker = np.pad(cv2.aruco.generateImageMarker(dictionary, 7, 600), 80, constant_values=255)
    marker_with_alpha = np.dstack([marker, np.full_like(marker, 255)])
    source_corners = np.array([(80, 80), (680, 80), (680, 680), (80, 680)], np.float32) - 0.5
    target_corners = SUPERSAMPLING_FACTOR * np.array(corners, np.float32) - 0.5
    homography = cv2.getPerspectiveTransform(source_corners, target_corners)

    height, width = image.shape[:2]
    canvas_size = (SUPERSAMPLING_FACTOR * width, SUPERSAMPLING_FACTOR * height)
    canvas = cv2.warpPerspective(marker_with_alpha, homography, canvas_size)
    layer = cv2.resize(canvas, (width, height), interpolation=cv2.INTER_AREA)
    intensity, alpha = np.split(layer, 2, axis=-1)
    return (intensity + image * (1 - alpha / 255)).clip(0, 255).astype(np.uint8)
