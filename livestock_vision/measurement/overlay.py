"""The overlay of a source: mask contour, landmarks, ground line and values, or the rejection reason."""

import math
import textwrap
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from livestock_vision.measurement.measures import (
    ANGLES,
    BUTTOCK,
    CROUP,
    ELBOW,
    FORE_HOOF,
    HIND_HOOF,
    LANDMARKS,
    SHOULDER,
    STIFLE,
    WITHERS,
    Points,
    compute_ground_normal,
    compute_heights,
    format_measure_name,
)
from livestock_vision.measurement.quantities import get_unit
from livestock_vision.measurement.results import SourceMeasurement
from livestock_vision.media.images import ImageArray
from livestock_vision.structures.masks import Mask
from livestock_vision.visualization.overlays import Color, render_text_label

CONTOUR_COLOR = (255, 235, 60)
GROUND_COLOR = (90, 255, 90)
LENGTH_COLOR = (70, 220, 255)
ANGLE_COLOR = (255, 150, 60)
SCALE_COLOR = (255, 110, 255)
REJECTED_COLOR = (255, 190, 180)
BLACK = (0, 0, 0)
WHITE = (255, 255, 255)

MIN_LABELED_HEIGHT = 180  # pixels; landmark labels would cover a smaller animal
SUBPIXEL_BITS = 4


def draw_measurement(result: SourceMeasurement, unit: str, note: str) -> ImageArray:
    """Draw the key frame with a text footer. The image is not resized, so that users can read coordinates from it.

    Args:
        result: A measurement that has a key frame.
        unit: The unit of its lengths.
        note: An additional line for the footer, or an empty string.
    """
    assert result.key_frame is not None
    image, frame = result.key_frame
    canvas = image.copy()
    height, width = canvas.shape[:2]
    thickness = max(round(max(canvas.shape) / 800), 1)
    font_size = max(width // 48, 10)

    if frame.mask is not None and frame.mask.area:
        _draw_contours(canvas, frame.mask, thickness)
    if frame.scale.reference_points is not None:
        _draw_polyline(canvas, frame.scale.reference_points, SCALE_COLOR, thickness, is_closed=True)

    characters_per_line = max(int(width / (0.58 * font_size)), 10)
    if not result.values or frame.landmarks is None:
        lines = textwrap.wrap(f"Refused. {result.reason}", characters_per_line)
        return np.asarray(_append_footer(canvas, lines, font_size, REJECTED_COLOR))

    _draw_measure_lines(canvas, frame.landmarks, thickness)
    _draw_landmarks(canvas, frame.landmarks, thickness)
    lines = _format_values(result, unit)
    if note:
        lines.append(note)
    if result.reason:
        lines += textwrap.wrap(f"The other measures are withheld. {result.reason}", characters_per_line)
    overlay = _append_footer(canvas, lines, font_size, REJECTED_COLOR if result.reason else WHITE)
    _draw_landmark_labels(overlay, frame.landmarks, height)
    return np.asarray(overlay)


def _draw_contours(canvas: ImageArray, mask: Mask, thickness: int) -> None:
    crop, left, top = mask.crop()
    contours, _ = cv2.findContours(crop.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(left, top))
    cv2.drawContours(canvas, contours, -1, CONTOUR_COLOR, thickness, cv2.LINE_AA)


def _draw_polyline(
    canvas: ImageArray, points: Points | Sequence[Points], color: Color, thickness: int, is_closed: bool = False
) -> None:
    fixed_point_vertices = np.rint(2**SUBPIXEL_BITS * (np.asarray(points) - 0.5)).astype(np.int32)
    cv2.polylines(canvas, [fixed_point_vertices], is_closed, color, thickness, cv2.LINE_AA, SUBPIXEL_BITS)


def _draw_measure_lines(canvas: ImageArray, landmarks: Points, thickness: int) -> None:
    projections = landmarks - compute_heights(landmarks)[:, None] * compute_ground_normal(landmarks)
    ground_offsets = projections @ (landmarks[HIND_HOOF] - landmarks[FORE_HOOF])
    endpoints = projections[np.argsort(ground_offsets)[[0, -1]]]
    extended_endpoints = endpoints + 0.1 * (endpoints - endpoints[::-1])
    _draw_polyline(canvas, extended_endpoints, GROUND_COLOR, thickness)

    for index in (WITHERS, SHOULDER, CROUP):
        _draw_polyline(canvas, [landmarks[index], projections[index]], LENGTH_COLOR, thickness)
    _draw_polyline(canvas, landmarks[[SHOULDER, BUTTOCK]], LENGTH_COLOR, thickness)
    elbow_below_withers = projections[WITHERS] + landmarks[ELBOW] - projections[ELBOW]
    _draw_polyline(canvas, [landmarks[ELBOW], elbow_below_withers], LENGTH_COLOR, thickness)

    _draw_polyline(canvas, landmarks[[WITHERS, SHOULDER, ELBOW]], ANGLE_COLOR, thickness)
    _draw_polyline(canvas, landmarks[[CROUP, BUTTOCK, STIFLE]], ANGLE_COLOR, thickness)


def _draw_landmarks(canvas: ImageArray, landmarks: Points, thickness: int) -> None:
    for x, y in np.rint(landmarks - 0.5).astype(int).tolist():
        cv2.circle(canvas, (x, y), 2 * thickness + 2, BLACK, cv2.FILLED, cv2.LINE_AA)
        cv2.circle(canvas, (x, y), 2 * thickness + 1, WHITE, cv2.FILLED, cv2.LINE_AA)


def _draw_landmark_labels(overlay: Image.Image, landmarks: Points, image_height: int) -> None:
    """Draw each landmark's name, within the top `image_height` rows of `overlay`."""
    animal_height = np.ptp(landmarks[:, 1])
    if animal_height <= MIN_LABELED_HEIGHT:
        return
    font_size = max(round(animal_height / 32), 9)
    for name, (x, y) in zip(LANDMARKS, landmarks.tolist(), strict=True):
        label = render_text_label(name.replace("_", " "), font_size, WHITE)
        vertical_offset = -1.6 if name in ("withers", "croup") else 0.6  # in label heights
        left = np.clip(x - label.width / 2, 0, overlay.width - label.width)
        top = np.clip(y + vertical_offset * label.height, 0, image_height - label.height)
        overlay.paste(label, (int(left), int(top)))


def _format_values(result: SourceMeasurement, unit: str) -> list[str]:
    standard_deviations = result.standard_deviations
    lines = []
    for measure, value in result.values.items():
        std_text = f" ± {standard_deviations[measure]:.1f}" if measure in standard_deviations else ""
        unit_text = "°" if measure in ANGLES else f" {get_unit(measure, unit)}"
        lines.append(f"{format_measure_name(measure)} {value:.1f}{std_text}{unit_text}")
    frames = result.selected_frames
    if len(frames) > 1:
        lines.append(f"Median of {len(frames)} frames; this is frame {frames[0].frame_index}")
    return lines


def _append_footer(canvas: ImageArray, lines: Sequence[str], font_size: int, background: Color) -> Image.Image:
    """Return `canvas` with `lines` in a grid below it."""
    height, width = canvas.shape[:2]
    labels = [render_text_label(line, font_size, background, max_length=200) for line in lines]
    column_width = max(label.width for label in labels) + font_size
    column_count = max(width // column_width, 1)
    footer_height = math.ceil(len(labels) / column_count) * labels[0].height + font_size

    overlay = Image.new("RGB", (width, height + footer_height), background)
    overlay.paste(Image.fromarray(canvas))
    for index, label in enumerate(labels):
        row, column = divmod(index, column_count)
        overlay.paste(label, (font_size // 4 + column * column_width, height + font_size // 2 + row * label.height))
    return overlay
