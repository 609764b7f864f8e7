"""The ground line under an animal, from the lower boundary of its mask.

`boundary` is the result of `trace_lower_boundary`, and `center` and `radius` are those of the trunk, all in pixels.
"""

import math

import cv2
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from livestock_vision.measurement.measures import INVALID_SHAPE_REASON, Points, UnmeasurableError

MAX_GROUND_SLOPE_DEGREES = 35
MIN_LEG_SPACING = 0.22  # in trunk radii
MAX_LEG_RADIUS = 0.29  # in trunk radii; a lowered muzzle is thicker
# Of the lowest leg's extent below the trunk's center. An udder, a tail or a raised hoof extends less.
MIN_LEG_EXTENT = 0.7
MIN_HOOF_SPAN = 1.0  # in trunk radii
SLOPE_STANDARD_ERRORS = 2
HIDDEN_LEGS_REASON = "The forelegs or the hind legs are hidden. Keep all hooves visible."


def find_leg_ends(boundary: Points, center: Points, radius: float, distances: NDArray[np.float32]) -> Points:
    """Return the (N, 2) lowest points of at most four legs, from left to right, given the mask's distance map."""
    spacing = round(MIN_LEG_SPACING * radius)
    windows = sliding_window_view(np.pad(boundary[:, 1], spacing), 2 * spacing + 1)
    peaks = boundary[boundary[:, 1] >= windows.max(1)]
    plateaus = np.split(peaks, np.flatnonzero(np.diff(peaks[:, 0]) > spacing) + 1)
    leg_ends = np.array([plateau.mean(0) for plateau in plateaus])

    extents = leg_ends[:, 1] - center[1]
    is_leg = extents > MIN_LEG_EXTENT * extents.max()
    for index, (x, y) in enumerate(np.rint(leg_ends).astype(int)):
        above = distances[max(y - 2 * spacing, 0) : y + 1, max(x - spacing, 0) : x + spacing + 1]
        is_leg[index] &= above.max() < MAX_LEG_RADIUS * radius
    leg_ends = leg_ends[is_leg]
    return leg_ends[np.sort(np.argsort(-leg_ends[:, 1])[:4])]


def fit_midline(leg_ends: Points, radius: float) -> Points:
    """Return (2, 2) points under the left and right legs, on the line that passes between the near and far hooves.

    Perspective scatters the hooves of a walking animal about that line. Its slope is therefore reduced by
    `SLOPE_STANDARD_ERRORS`, which gives the most level line that is consistent with them.
    """
    if len(leg_ends) < 2 or np.ptp(leg_ends[:, 0]) < MIN_HOOF_SPAN * radius:
        raise UnmeasurableError(HIDDEN_LEGS_REASON)
    centroid = leg_ends.mean(0)
    x, y = (leg_ends - centroid).T
    slope = x @ y / (x @ x)
    standard_error = math.sqrt(np.square(y - slope * x).sum() / max(len(x) - 2, 1) / (x @ x))
    slope = np.sign(slope) * max(abs(slope) - SLOPE_STANDARD_ERRORS * standard_error, 0)
    return centroid + np.outer([x[x < 0].mean(), x[x > 0].mean()], (1, slope))


def find_near_hooves(boundary: Points, center: Points, radius: float) -> Points:
    """Return the (2, 2) left and right ground contact points, which follow a slope or a tilted camera."""
    vertices, (dx, dy) = _find_ground_edge(boundary, center, radius)
    hooves = []
    for vertex in vertices:
        # Shift the hull vertex along the ground line to the middle of the sole.
        x, y = ((boundary - vertex) @ [[dx, -dy], [dy, dx]]).T / radius
        is_sole = (abs(x) < 0.35) & (y > -0.06)
        hooves.append(vertex + np.array([dx, dy]) * radius * x[is_sole].mean())
    if hooves[1][0] - hooves[0][0] < 0.2 * radius:
        raise UnmeasurableError(INVALID_SHAPE_REASON)
    return np.array(hooves)


def trace_lower_boundary(soft_mask: NDArray[np.float32], center_x: float, max_offset: float) -> Points:
    """Return the (N, 2) lowest subpixel boundary points of the columns within `max_offset` of `center_x`."""
    is_foreground = soft_mask > 0.5
    columns = np.flatnonzero(is_foreground.any(0))
    columns = columns[abs(columns - center_x) < max_offset]
    rows = len(soft_mask) - 1 - is_foreground[::-1, columns].argmax(0)
    last_inside = soft_mask[rows, columns]
    first_outside = soft_mask[rows + 1, columns]
    return np.column_stack([columns, rows + (last_inside - 0.5) / (last_inside - first_outside)])


def _find_ground_edge(boundary: Points, center: Points, radius: float) -> tuple[Points, Points]:
    """Find the edge of the lower convex hull that has the longest overlap with the trunk.

    Returns:
        Its (2, 2) vertices and its (2,) unit direction.
    """
    top_corners = [[boundary[-1, 0], -1], [boundary[0, 0], -1]]
    polygon = np.vstack([boundary, top_corners]).astype(np.float32)
    hull_indices = cv2.convexHull(polygon, returnPoints=False).ravel().astype(int)
    hull = boundary[np.sort(hull_indices[hull_indices < len(boundary)])]

    edges = np.diff(hull, axis=0)
    lengths = np.linalg.norm(edges, axis=1)
    directions = edges / lengths[:, None]
    is_level = directions[:, 0] > math.cos(math.radians(MAX_GROUND_SLOPE_DEGREES))
    if not is_level.any():
        raise UnmeasurableError(INVALID_SHAPE_REASON)

    start_offsets = ((hull[:-1] - center) * directions).sum(1)
    overlaps = (start_offsets + lengths).clip(max=1.5 * radius) - start_offsets.clip(min=-1.5 * radius)
    index = np.where(is_level, overlaps, -np.inf).argmax()
    return hull[index : index + 2], directions[index]
