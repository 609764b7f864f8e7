"""Export of plots as PDF and SVG files, with their data as CSV."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from livestock_vision.reports.tables import Table, write_table
from livestock_vision.utils.files import write_bytes

REFERENCE_LINE_GID = "reference-line"  # a line with this Matplotlib `gid` is omitted from the CSV file
_MAX_STEM_LENGTH = 80


class RenderedFigure(NamedTuple):
    name: str
    pdf: bytes
    svg: bytes
    data: Table


def extract_plot_data(axes: Axes) -> Table:
    """Return one row per data point of the lines, scatter plots and bars in `axes`. NaN becomes None."""
    points: list[Sequence[object]] = []
    for line in axes.lines:
        if line.get_gid() != REFERENCE_LINE_GID:
            points += [(_get_series_name(line), x, y) for x, y in zip(*line.get_data(), strict=True)]  # type: ignore[arg-type]
    for collection in axes.collections:
        points += [(_get_series_name(collection), x, y) for x, y in collection.get_offsets().tolist()]  # type: ignore[union-attr]
    points += [("", bar.get_center()[0], bar.get_height()) for bar in axes.patches if isinstance(bar, Rectangle)]
    # Only NaN differs from itself. Unlike math.isnan, the comparison also accepts strings and dates.
    rows = [[None if value != value else value for value in point] for point in points]
    return Table(["series", axes.get_xlabel() or "x", axes.get_ylabel() or "y"], rows)


def _get_series_name(artist: Artist) -> str:
    """Return the artist's label, or an empty string for Matplotlib's automatic `_child0` labels."""
    label = str(artist.get_label())
    return "" if label.startswith("_") else label.strip()


def write_figures(directory: Path, figures: Sequence[RenderedFigure]) -> None:
    """Write each figure's three files, named by a slug of its name. Duplicate slugs get a numeric suffix."""
    slug_counts: Counter[str] = Counter()
    for figure in figures:
        slug = "-".join(re.findall(r"[a-z0-9]+", figure.name.lower()))[:_MAX_STEM_LENGTH] or "figure"
        slug_counts[slug] += 1
        stem = slug if slug_counts[slug] == 1 else f"{slug}_{slug_counts[slug]}"
        write_bytes(directory / f"{stem}.pdf", figure.pdf)
        write_bytes(directory / f"{stem}.svg", figure.svg)
        write_table(directory / f"{stem}.csv", figure.data)
