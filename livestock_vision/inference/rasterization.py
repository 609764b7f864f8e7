"""Converting low-resolution mask logits directly to run-length encoding at the original resolution."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livestock_vision.networks.stages import Array
from livestock_vision.structures.masks import Mask


def rasterize_mask(
    logits: NDArray[np.float32],
    roi: Sequence[float],
    box: NDArray[np.float64],
    scale: tuple[float, float],
    image_shape: tuple[int, int],
) -> Mask | None:
    """Return the pixels inside `box` at whose centers the bilinearly interpolated logits are positive.

    Along a pixel column the logits are linear between two cells, so each run's ends are solved for as zero crossings
    and no dense mask is created.

    Args:
        logits: (h, w) mask logits that cover `roi`.
        roi: x1, y1, x2, y2 in the pixels of the network's input.
        box: (4,) in the pixels of the original image.
        scale: The x and y scale factors from the original image to the network's input.
        image_shape: The original image's height and width.

    Returns:
        The mask, or None if it is empty.
    """
    left, top, right, bottom = (round(coordinate) for coordinate in box.tolist())
    if right <= left or bottom <= top:
        return None
    roi_x1, roi_y1, roi_x2, roi_y2 = roi
    scale_x, scale_y = scale
    row_count, column_count = logits.shape

    input_x = (np.arange(left, right) + 0.5) * scale_x
    cell_x = (input_x - roi_x1) * (column_count / (roi_x2 - roi_x1)) - 0.5
    values = _interpolate_columns(logits, cell_x).ravel()

    is_foreground = values > 0
    transitions = np.flatnonzero(is_foreground[1:] != is_foreground[:-1])
    row_grid = roi_y1 / scale_y, (roi_y2 - roi_y1) / row_count / scale_y
    rows = compute_run_boundaries(np, values, transitions, row_count, row_grid, top, bottom)
    edges = (transitions // (row_count + 2) + left) * image_shape[0] + rows.astype(np.int64)
    return encode_mask(edges, image_shape)


def compute_run_boundaries(
    xp: ModuleType, values: Array, transitions: Array, row_count: int, row_grid: tuple[Any, Any], top: Any, bottom: Any
) -> Array:
    """Return the pixel row of each zero crossing, from `top` to `bottom`.

    Args:
        xp: NumPy or torch.
        values: Flattened columns of `row_count` logits, each padded with a negative value at both ends.
        transitions: The indices into `values` after which the sign changes.
        row_count: The number of logits in a column.
        row_grid: The y coordinate of the first cell's top and the height of a cell, in the original image's pixels.
        top: The top of the box, as a number or for each transition.
        bottom: Its bottom.
    """
    padded_rows = transitions % (row_count + 2)
    before = values[transitions]
    crossing_cell_y = padded_rows - 0.5 + before / (before - values[transitions + 1])
    rows = xp.ceil(row_grid[0] + crossing_cell_y * row_grid[1] - 0.5)
    # Beyond the first and last cell the logits are constant, so a run that reaches the padding ends at the box.
    rows = xp.where(padded_rows == 0, top, xp.where(padded_rows == row_count, bottom, rows))
    # Unlike `clip`, `fmin` and `fmax` also map a NaN to a pixel inside the box.
    return xp.fmin(xp.fmax(rows, top), bottom)


def encode_mask(edges: NDArray[np.int64], image_shape: tuple[int, int]) -> Mask | None:
    """Return the mask whose runs start and end at the column-major `edges`, or None if all runs are empty."""
    edges = edges[(edges[1::2] > edges[::2]).repeat(2)]
    return Mask.from_edges(edges, *image_shape) if len(edges) else None


def _interpolate_columns(logits: NDArray[np.float32], cell_x: NDArray[np.float64]) -> NDArray[np.float32]:
    """Interpolate (h, w) logits at N fractional column indices.

    Returns:
        (N, h + 2): one row per column, padded with a negative value at both ends so that every run is closed.
    """
    row_count, column_count = logits.shape
    cell_x = cell_x.clip(0, column_count - 1)
    left_indices = cell_x.astype(np.intp)
    padded_columns = np.full((column_count + 1, row_count + 2), -1, np.float32)
    padded_columns[:-1, 1:-1] = logits.T
    columns = np.diff(padded_columns, axis=0)[left_indices]
    columns *= (cell_x - left_indices).astype(np.float32)[:, None]
    columns += padded_columns[left_indices]
    return columns
