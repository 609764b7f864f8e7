"""The `marker` command."""

from pathlib import Path

from livestock_vision.reports.marker_sheet import validate_marker_size, write_marker_sheet
from livestock_vision.utils.output_directory import OutputDirectory


def marker(marker_cm: float = 20, out: str | Path | None = None, overwrite: bool = False) -> Path:
    """Write a printable scale marker for `measure`.

    Args:
        marker_cm: The side length of the marker's black square, in centimeters.
        out: The output directory. By default, a new directory under `runs/`.
        overwrite: Whether to write to an output directory that is not empty.

    Returns:
        The path of `marker.pdf`.
    """
    validate_marker_size(marker_cm)
    with OutputDirectory(out, "marker", overwrite=overwrite) as output:
        path = output.create() / "marker.pdf"
        write_marker_sheet(path, marker_cm)
    return path
