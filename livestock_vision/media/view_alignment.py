"""Comparison of two views by their edge orientations, which do not depend on exposure, color or contrast polarity."""

import itertools

import cv2
import numpy as np
from numpy.typing import NDArray

from livestock_vision.media.images import ImageArray
from livestock_vision.media.resize import resize_to_gray

# The phase of a cell is twice the edge's angle, and the magnitude, at most 1, is its strength.
OrientationField = NDArray[np.complex64]

FIELD_SIZE = (64, 48)  # width, height
MAX_ALIGNED_SHIFT = 2  # in cells, or 3 to 4% of the frame
_NOISE_GRADIENT = 0.25  # of the log intensity, after the Sobel filter
_BLACK_LEVEL = 16
_MIN_PEAK_RATIO = 1.1  # a periodic floor has several similar peaks
_CHANCE_CORRELATION = 0.2  # the highest between views of different pens
_PADDED_SHAPE = (72, 96)  # for shifts of up to half the frame
_ROTATIONS_AND_SCALES = [
    *itertools.product((0, -6, 6, -10, 10, -15, 15, -20, 20), [1.0]),
    *itertools.product([0], (0.8, 0.88, 1.12, 1.25)),
]


def compute_orientation_field(image: ImageArray, excluded_boxes: NDArray[np.floating]) -> OrientationField:
    """Return the field of an (H, W, 3) `image`. It is 0 within the (N, 4) `excluded_boxes`, in that image's pixels."""
    width, height = FIELD_SIZE
    gray = resize_to_gray(image, 2 * width, 2 * height)
    log_intensity = np.log(gray.astype(np.float32) + _BLACK_LEVEL)
    x_gradient = cv2.Sobel(log_intensity, -1, 1, 0)
    y_gradient = cv2.Sobel(log_intensity, -1, 0, 1)
    weights = 1 / (x_gradient**2 + y_gradient**2 + _NOISE_GRADIENT**2)
    components = cv2.merge([(x_gradient**2 - y_gradient**2) * weights, 2 * x_gradient * y_gradient * weights])
    field = _to_complex(cv2.resize(components, FIELD_SIZE, interpolation=cv2.INTER_AREA))
    field -= field.mean()  # the common orientation of a slatted floor matches at every shift
    scale = np.tile(np.divide(FIELD_SIZE, image.shape[1::-1]), 2)
    for left, top, right, bottom in (excluded_boxes * scale).clip(0).astype(int).tolist():
        field[top : bottom + 1, left : right + 1] = 0
    return field


def correlate_fields(first: OrientationField, second: OrientationField) -> float:
    """Return the correlation at no shift, from -1 to 1."""
    return float(np.vdot(first, second).real / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-6))


def is_displaced(field: OrientationField, reference: OrientationField) -> bool:
    """Return whether `field` matches `reference` best at a large shift, a rotation or a zoom, or matches nowhere."""
    spectrum = np.fft.fft2(field / (np.linalg.norm(field) + 1e-6), _PADDED_SHAPE)
    reference = reference / (np.linalg.norm(reference) + 1e-6)
    correlations = np.array(
        [
            np.fft.ifft2(spectrum * np.fft.fft2(_transform_field(reference, *transform), _PADDED_SHAPE).conj()).real
            for transform in _ROTATIONS_AND_SCALES
        ]
    )
    aligned_shifts = np.arange(-MAX_ALIGNED_SHIFT, MAX_ALIGNED_SHIFT + 1)
    aligned_region = (0, *np.ix_(aligned_shifts, aligned_shifts))
    aligned_peak = float(correlations[aligned_region].max())
    correlations[aligned_region] = -1
    min_ratio = _MIN_PEAK_RATIO if aligned_peak > _CHANCE_CORRELATION else 1 / _MIN_PEAK_RATIO
    return bool(correlations.max() > min_ratio * aligned_peak)


def _transform_field(field: OrientationField, degrees: float, scale: float) -> OrientationField:
    matrix = cv2.getRotationMatrix2D((FIELD_SIZE[0] / 2 - 0.5, FIELD_SIZE[1] / 2 - 0.5), degrees, scale)
    warped = _to_complex(cv2.warpAffine(cv2.merge([field.real, field.imag]), matrix, FIELD_SIZE))
    return warped * np.complex64(np.exp(-2j * np.radians(degrees)) / scale)


def _to_complex(components: NDArray[np.generic]) -> OrientationField:
    return components.view(np.complex64)[..., 0]
