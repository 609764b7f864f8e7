"""Shape descriptors of a mask, from its image moments."""

import math
from typing import NamedTuple

import numpy as np

from livestock_vision.structures.masks import Mask


class MaskGeometry(NamedTuple):
    area: int
    centroid_x: float
    centroid_y: float
    length: float  # the extent along the major axis
    angle: float  # of the major axis, in degrees counterclockwise from horizontal, from -90 to 90


def compute_mask_geometry(mask: Mask) -> MaskGeometry:
    """Return the geometry of a non-empty `mask`, in pixels."""
    # Only the ends of the runs are used. Decoding the mask would take longer than predicting it on a GPU.
    x, top, bottom = mask.to_column_spans().astype(np.float64)
    lengths = bottom - top
    area = lengths.sum()
    y = (top + bottom) / 2
    centroid_x, centroid_y = lengths @ x / area + 0.5, lengths @ y / area
    x_offsets, y_offsets = x + (0.5 - centroid_x), y - centroid_y
    xx_moment = lengths @ x_offsets**2
    yy_moment = lengths @ (y_offsets**2 + (lengths**2 - 1) / 12)
    xy_moment = round(lengths @ (x_offsets * y_offsets), 6) + 0.0  # Rounding noise would flip a vertical axis.
    orientation = math.atan2(2 * xy_moment, xx_moment - yy_moment) / 2
    projections = x * math.cos(orientation) + np.array([top, bottom - 1]) * math.sin(orientation)
    return MaskGeometry(
        area=int(area),
        centroid_x=float(centroid_x),
        centroid_y=float(centroid_y),
        length=float(np.ptp(projections)) + 1,
        angle=-math.degrees(orientation),
    )
