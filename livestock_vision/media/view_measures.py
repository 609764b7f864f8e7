"""Measures of exposure, sharpness and occlusion, which need no model."""

from functools import lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from livestock_vision.media.images import ImageArray
from livestock_vision.media.resize import compute_resized_size

MAX_ANALYSIS_SIZE = 320
_GRID_SIZE = 24  # cells along each axis
MIN_ANALYSIS_SIZE = 2 * _GRID_SIZE
_CLIPPED_LEVEL = 245
# A cell is featureless if its detail is below both a fraction of the image's 85th percentile and a gray level.
_FEATURELESS_RATIO = 0.15
_MAX_FEATURELESS_DETAIL = 4.0
_MAX_UNIFORM_DETAIL = 0.1
_MAX_BAR_LEVEL = 20  # Black is 16 in limited-range video.
_BAR_LEVEL_TOLERANCE = 5
_MIN_SLAT_SHARPNESS = 2
_MAX_NOISY_BRIGHTNESS = 190  # In a brighter image, pixel-level detail is texture, such as sawdust.
# Horizontal, vertical and the two diagonals.
_SECOND_DIFFERENCE_KERNELS = np.array(
    [
        [[0, 0, 0], [1, -2, 1], [0, 0, 0]],
        [[0, 1, 0], [0, -2, 0], [0, 1, 0]],
        [[1, 0, 0], [0, -2, 0], [0, 0, 1]],
        [[0, 0, 1], [0, -2, 0], [1, 0, 0]],
    ],
    np.float32,
)


class ViewMeasures(NamedTuple):
    """The measures of one image. They use quantiles and absolute differences, which a caption barely changes.

    Attributes:
        brightness: The 95th percentile of the gray level, from 0 to 255.
        clipped_fraction: The fraction of the image that is white.
        featureless_fraction: The fraction of the image in the largest connected region without detail.
        noise: The pixel-level detail in excess of the coarser detail, relative to `brightness`. 0 if bright.
        contrast: The range of gray levels, relative to its upper end.
        sharpness: The ratio of fine to coarse detail, in the direction in which it is lowest.
        local_sharpness: That ratio in the most blurred fifth of the image, which dirt on the lens lowers.
    """

    brightness: float
    clipped_fraction: float
    featureless_fraction: float
    noise: float
    contrast: float
    sharpness: float
    local_sharpness: float


def measure_view(image: ImageArray) -> ViewMeasures | None:
    """Measure an (H, W, 3) RGB image. Return None if a side is shorter than `MIN_ANALYSIS_SIZE`."""
    gray: NDArray[Any] = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    if max(gray.shape) > MAX_ANALYSIS_SIZE:
        height, width = compute_resized_size((gray.shape[0], gray.shape[1]), MAX_ANALYSIS_SIZE)
        gray = cv2.resize(gray, (width, height), interpolation=cv2.INTER_AREA)
    gray = _crop_letterbox(gray)
    if min(gray.shape) < MIN_ANALYSIS_SIZE:
        return None
    half = cv2.pyrDown(gray)
    quarter: NDArray[Any] = cv2.pyrDown(half)
    eighth = cv2.pyrDown(quarter)

    cumulative_counts = np.bincount(quarter.ravel(), minlength=256).cumsum()
    shadow, brightness, highlight = cumulative_counts.searchsorted(np.array([0.02, 0.95, 0.98]) * quarter.size).tolist()
    cell_detail = _compute_cell_detail(half)
    return ViewMeasures(
        brightness=float(brightness),
        clipped_fraction=float(1 - cumulative_counts[_CLIPPED_LEVEL] / quarter.size),
        featureless_fraction=_measure_featureless_fraction(cell_detail),
        noise=_measure_noise(gray, cell_detail) / (brightness + 1) if brightness < _MAX_NOISY_BRIGHTNESS else 0.0,
        contrast=(highlight - shadow) / (highlight + 1),
        sharpness=_measure_sharpness(half, eighth),
        local_sharpness=_measure_local_sharpness(cell_detail, eighth),
    )


def _measure_sharpness(fine_gray: NDArray[Any], coarse_gray: NDArray[Any]) -> float:
    ratios = [
        _compute_mean_response(fine_gray, kernel) / _compute_mean_response(coarse_gray, kernel)
        for kernel in _SECOND_DIFFERENCE_KERNELS
    ]
    # Bare slats have no detail along their length, like motion blur, but far more across it.
    return max(ratios) if max(ratios) >= _MIN_SLAT_SHARPNESS else min(ratios)


def _crop_letterbox(gray: NDArray[Any]) -> NDArray[Any]:
    """Remove black bars of equal width on opposite sides, which a recorder adds and which hide nothing."""
    bar_level = int(min(gray[0, 0], gray[-1, -1]))
    if bar_level > _MAX_BAR_LEVEL:
        return gray
    slices = []
    for axis in (1, 0):
        has_content = cv2.reduce(gray, axis, cv2.REDUCE_AVG).ravel() > bar_level + _BAR_LEVEL_TOLERANCE
        start, end = int(has_content.argmax()), int(has_content[::-1].argmax())
        is_letterbox = start > 0 and abs(start - end) <= 2 and start + end < 0.75 * len(has_content)
        slices.append(slice(start + 1, -end - 1) if is_letterbox else slice(None))
    return gray[tuple(slices)]


def _compute_cell_detail(gray: NDArray[Any]) -> NDArray[Any]:
    """Return the mean absolute Laplacian in each cell of a coarse grid."""
    detail = cv2.convertScaleAbs(cv2.Laplacian(gray, cv2.CV_16S))
    sums = cv2.integral(detail)
    corner_indices, cell_areas = _create_grid(*gray.shape)
    corners = sums.take(corner_indices)
    column_sums = corners[1:] - corners[:-1]
    return (column_sums[:, 1:] - column_sums[:, :-1]) / cell_areas


@lru_cache(maxsize=64)
def _create_grid(height: int, width: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the flat indices of the cells' corners in an integral image, and the cells' areas."""
    y, x = (np.arange(_GRID_SIZE + 1) * length // _GRID_SIZE for length in (height, width))
    return y[:, None] * (width + 1) + x, np.outer(np.diff(y), np.diff(x))


def _measure_noise(gray: NDArray[Any], half_size_detail: NDArray[Any]) -> float:
    """Return the detail that downsampling removes in nearly every cell. It removes noise, but not texture."""
    return max(_select_quantile(_compute_cell_detail(gray) - half_size_detail, 0.1), 0)


def _measure_local_sharpness(cell_detail: NDArray[Any], coarse_gray: NDArray[Any]) -> float:
    size = (_GRID_SIZE // 2, _GRID_SIZE // 2)
    fine_detail = cv2.resize(cell_detail, size, interpolation=cv2.INTER_AREA)
    coarse_detail = cv2.resize(np.abs(cv2.Laplacian(coarse_gray, cv2.CV_32F)), size, interpolation=cv2.INTER_AREA)
    ratios = (fine_detail + 0.01) / (coarse_detail + 0.01)
    # Beside padding or a privacy mask, the coarse detail is that of its edge, and says nothing about blur.
    has_uniform_cell = cell_detail.reshape(size[0], 2, size[1], 2).min((1, 3)) < _MAX_UNIFORM_DETAIL
    return _select_quantile(np.where(has_uniform_cell, 1, ratios), 0.2)


def _measure_featureless_fraction(cell_detail: NDArray[Any]) -> float:
    limit = min(_FEATURELESS_RATIO * _select_quantile(cell_detail, 0.85), _MAX_FEATURELESS_DETAIL)
    _, labels = cv2.connectedComponents((cell_detail <= limit).view(np.uint8), connectivity=4)
    return float(np.bincount(np.asarray(labels, np.int32).ravel())[1:].max(initial=0) / labels.size)


def _compute_mean_response(gray: NDArray[Any], kernel: NDArray[Any]) -> float:
    response = cv2.filter2D(gray, cv2.CV_16S, kernel)[1:-1, 1:-1]
    return (cv2.norm(response, cv2.NORM_L1) + 1) / response.size


def _select_quantile(values: NDArray[Any], quantile: float) -> float:
    """`np.quantile` would take as long as all the filters."""
    index = int(quantile * values.size)
    return float(np.partition(values, index, axis=None)[index])
