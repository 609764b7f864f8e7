"""The scale marker as a printable PDF."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch, Rectangle
from matplotlib.path import Path as VectorPath

from livestock_vision.errors import InputError
from livestock_vision.measurement.marker import generate_marker_pattern
from livestock_vision.utils.files import atomic_write

PAPER_SIZES_CM = {"A4": (21, 29.7), "A3": (29.7, 42), "A2": (42, 59.4), "A1": (59.4, 84.1), "A0": (84.1, 118.9)}
MIN_MARKER_CM = 2
MAX_MARKER_CM = 70
MIN_PAGE_TO_MARKER_RATIO = 1.2  # detection requires a white margin around the marker
CM_PER_INCH = 2.54


def validate_marker_size(marker_cm: float) -> None:
    if not MIN_MARKER_CM <= marker_cm <= MAX_MARKER_CM:
        raise InputError(f"--marker_cm must be between {MIN_MARKER_CM} and {MAX_MARKER_CM}; got {marker_cm}.")


def write_marker_sheet(path: Path, marker_cm: float) -> None:
    """Write a marker whose black square is `marker_cm` wide, on the smallest paper size that fits it."""
    paper_size = _select_paper_size(marker_cm)
    width, height = PAPER_SIZES_CM[paper_size]
    figure = Figure((width / CM_PER_INCH, height / CM_PER_INCH))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()

    margin = (width - marker_cm) / 2
    axes.add_patch(Rectangle((margin, margin), marker_cm, marker_cm, facecolor="black", linewidth=0))
    pattern = generate_marker_pattern()
    cell_size = marker_cm / len(pattern)
    unit_square = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
    white_cells = margin + cell_size * (np.argwhere(pattern)[:, None, ::-1] + unit_square)
    # One compound path, because separate squares print with hairline gaps between them.
    axes.add_patch(PathPatch(VectorPath.make_compound_path_from_polys(white_cells), facecolor="white", linewidth=0))

    instructions = (
        f"Print on {paper_size} at 100%, not scaled to fit. The black square should be {marker_cm:g} cm wide.\n"
        "Measure it, and pass the actual width: livestock measure IMAGES --marker_cm ...\n"
        "Mount the sheet on a flat board, facing the camera, at the distance of the animal's spine."
    )
    text_y = (width + height) / 2
    axes.text(width / 2, text_y, instructions, ha="center", va="center", fontsize=width / 2, linespacing=1.8)
    with atomic_write(path, "wb") as file:
        figure.savefig(file, format="pdf")


def _select_paper_size(marker_cm: float) -> str:
    min_width = MIN_PAGE_TO_MARKER_RATIO * marker_cm
    return next(name for name, (width, _) in PAPER_SIZES_CM.items() if min_width <= width + 0.01)
