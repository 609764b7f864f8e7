"""Scale calibration, in centimeters per pixel, from a rod, a marker or a constant."""

import logging
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import InitVar, dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from livestock_vision.errors import InputError, format_truncated_list
from livestock_vision.measurement.animals import match_animals
from livestock_vision.measurement.marker import detect_marker
from livestock_vision.measurement.measures import Points, UnmeasurableError
from livestock_vision.measurement.quantities import MAX_PIXEL_LENGTH, LengthUnit, Quantity
from livestock_vision.measurement.source_names import match_source_names
from livestock_vision.measurement.tables import read_source_table
from livestock_vision.media.file_types import is_video
from livestock_vision.media.images import ImageArray, UnreadableImageError, read_image_size
from livestock_vision.media.video import UnreadableVideoError, VideoReader

logger = logging.getLogger(__name__)

ROD_COLUMNS = ("x1", "y1", "x2", "y2")
MIN_ROD_PIXELS = 20
MAX_ROD_PIXELS = 1_000_000
MAX_SCALE_VALUE = 100_000
_TABLE_QUANTITIES = {
    "cm_per_px": Quantity("cm", 0.001, 100),
    "marker_cm": Quantity("cm", 1, 1000),
    "rod_cm": Quantity("cm", 1, 2000),
    **dict.fromkeys(ROD_COLUMNS, Quantity("px", 0, MAX_PIXEL_LENGTH)),
}


class Scale(NamedTuple):
    """The scale of one image."""

    cm_per_px: float | None = None
    reference_points: Points | None = None  # the rod's endpoints or the marker's corners, for the overlay


@dataclass(frozen=True)
class ScaleCalibration:
    """At most one way to obtain a scale. With none, lengths are in pixels.

    Args:
        rod: The endpoints of a rod, as x1, y1, x2, y2.
        rod_cm: The length of the rod.
        cm_per_px: A known scale.
        marker_cm: The side length of the printed marker.
        image_size: The (height, width) that an image must have, if several sources use this calibration.
        error_prefix: Precedes a field name in error messages: `--` for an option, or the location of a table row.
    """

    rod: Sequence[float] | None = None
    rod_cm: float | None = None
    cm_per_px: float | None = None
    marker_cm: float | None = None
    image_size: tuple[int, int] | None = None
    error_prefix: InitVar[str] = "--"

    def __post_init__(self, error_prefix: str) -> None:
        for name, value in (("rod_cm", self.rod_cm), ("cm_per_px", self.cm_per_px), ("marker_cm", self.marker_cm)):
            if value is not None and not 0 < value < MAX_SCALE_VALUE:
                raise InputError(f"{error_prefix}{name} must be above 0 and below {MAX_SCALE_VALUE:,}; got {value}.")
        if sum(value is not None for value in (self.rod, self.cm_per_px, self.marker_cm)) > 1:
            raise InputError(f"{error_prefix}rod, cm_per_px and marker_cm are mutually exclusive. Specify only one.")
        if (self.rod is None) != (self.rod_cm is None):
            raise InputError(
                f"{error_prefix}rod_cm and the rod's endpoints must be specified together, "
                "as in --rod X1,Y1,X2,Y2 --rod_cm 100."
            )
        if self.rod is not None and not _is_valid_rod(self.rod):
            raise InputError(
                f"{error_prefix}rod must be four numbers, X1,Y1,X2,Y2, with the endpoints at least "
                f"{MIN_ROD_PIXELS} pixels apart; got {list(self.rod)}."
            )

    @property
    def requires_fixed_camera(self) -> bool:
        """Whether the calibration is valid for one camera position only."""
        return self.rod is not None or self.cm_per_px is not None

    @property
    def unit(self) -> LengthUnit:
        return "cm" if self.requires_fixed_camera or self.marker_cm else "px"

    def compute_scale(self, image: ImageArray) -> Scale:
        """Return the scale of `image`, or raise `UnmeasurableError` if the calibration does not apply to it."""
        if self.marker_cm:
            marker = detect_marker(image)
            return Scale(self.marker_cm / marker.size, marker.corners)

        height, width = image.shape[:2]
        if self.image_size not in (None, (height, width)):
            raise UnmeasurableError(
                f"Its size, {width}x{height}, differs from that of the other sources, "
                "so their scale does not apply. Use --scales."
            )
        if self.rod is None or self.rod_cm is None:
            return Scale(self.cm_per_px)

        endpoints = np.reshape(self.rod, (2, 2)).astype(float)
        if (endpoints < 0).any() or (endpoints > (width, height)).any():
            raise UnmeasurableError(f"An endpoint of the rod lies outside the upright {width}x{height} image.")
        return Scale(self.rod_cm / math.dist(*endpoints), endpoints)


def read_scales(path: Path, source_paths: Mapping[str, Path]) -> tuple[dict[str, ScaleCalibration], dict[str, str]]:
    """Return the scales and the animal names, by source name, of the sources that have a row in a `--scales` table."""
    table = read_source_table(path, _TABLE_QUANTITIES)
    if not table.values:
        raise InputError(f"{path} has no scale. Fill in `cm_per_px`, or `marker_cm`, or x1, y1, x2, y2 and `rod_cm`.")
    keys_by_source = match_source_names(table.values, source_paths, path)
    calibrations = {}
    for source_name, key in keys_by_source.items():
        row = table.values[key]
        calibrations[source_name] = ScaleCalibration(
            rod=[row[column] for column in ROD_COLUMNS if column in row] or None,
            rod_cm=row.get("rod_cm"),
            cm_per_px=row.get("cm_per_px"),
            marker_cm=row.get("marker_cm"),
            error_prefix=f"{path}, {key}: ",
        )
    return calibrations, match_animals(table, keys_by_source)


def broadcast_calibration(
    calibration: ScaleCalibration, source_paths: Mapping[str, Path], fixed_camera: bool
) -> dict[str, ScaleCalibration]:
    """Assign `calibration` to every source. A rod or a constant for several sources requires `fixed_camera`."""
    if calibration.requires_fixed_camera and len(source_paths) > 1:
        if not fixed_camera:
            raise InputError(
                f"One scale for {len(source_paths)} sources is valid only if the camera position, the zoom and the "
                "distance to the animal are constant. If they are, pass --fixed_camera true. "
                "Otherwise, use --scales or --marker_cm."
            )
        calibration = replace(calibration, image_size=_find_majority_size(source_paths.values()))
    if calibration.unit == "px":
        logger.warning("No scale was given, so lengths are in pixels. For centimeters, pass --rod or --marker_cm.")
    return dict.fromkeys(source_paths, calibration)


def _is_valid_rod(rod: Sequence[float]) -> bool:
    return len(rod) == 4 and MIN_ROD_PIXELS <= math.dist(rod[:2], rod[2:]) < MAX_ROD_PIXELS


def _find_majority_size(paths: Iterable[Path]) -> tuple[int, int] | None:
    """Return the (height, width) of more than half of the readable sources, or None if none is readable."""
    size_counts: Counter[tuple[int, int]] = Counter()
    for path in paths:
        with suppress(UnreadableImageError, UnreadableVideoError):  # reported when the source is measured
            size = VideoReader(path).size if is_video(path) else read_image_size(path)
            size_counts[size] += 1
    if not size_counts:
        return None
    [(majority_size, source_count)] = size_counts.most_common(1)
    if 2 * source_count <= size_counts.total():
        sizes = format_truncated_list([f"{width}x{height}" for height, width in size_counts])
        raise InputError(f"--fixed_camera requires sources of one size; got {sizes}. Use --scales.")
    return majority_size
