"""Camera calibration against the tape measures and weights of walking cows.

That each photo shows the cow of its tape row is inferred, not stated by either source. The features and constants of
the calibration were chosen on the `left` camera, so `right` is the confirmation.
"""

import csv
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from support.cached_masks import use_cached_masks
from support.common import Metrics, print_table

import livestock_vision as lv

CAMERAS = ("left", "right")
MEASURES = ("withers_height", "croup_height", "chest_depth", "body_length", "heart_girth", "weight_kg")

Row = Mapping[str, str]


def evaluate_calibration(data_directory: Path) -> Metrics:
    """Print the mean relative errors on `cattle-tape`, in percent, and return them by metric name."""
    directory = data_directory / "cattle-tape"
    rows: list[Sequence[object]] = []
    metrics: Metrics = {}
    camera_predictions = []

    def add_row(key: str, label: str, measured_count: int | str, percentages: Mapping[str, float]) -> None:
        rows.append([label, measured_count, *(percentages.get(measure, np.nan) for measure in MEASURES)])
        metrics[f"calibration_{key}"] = {measure: round(value, 2) for measure, value in percentages.items()}

    for camera in CAMERAS:
        tape_rows = _read_rows(directory / f"{camera}.csv")
        image_paths = [directory / camera / row["source"] for row in tape_rows]
        with tempfile.TemporaryDirectory() as temporary_name, use_cached_masks(image_paths, "cow"):
            workspace = Path(temporary_name)
            result = _calibrate(image_paths, directory / f"{camera}.csv", workspace, "all")
            # A photo that a calibration without its cow would refuse is not measured, but its error still counts.
            predictions = _read_rows(result.folder / "predictions.csv")
            measured_count = len({row["source"] for row in predictions if row["out_of_range"] == "false"})
            half_count, half_errors, coverages = _evaluate_halves(
                image_paths, tape_rows, directory / f"{camera}.csv", workspace
            )

        animals = {row["source"]: row["animal"] for row in tape_rows}
        camera_predictions += [{**row, "source": animals[row["source"]]} for row in predictions]
        metrics[f"calibration_{camera}_measured"] = measured_count / len(tape_rows)
        add_row(f"{camera}_baseline", f"{camera}: the herd's mean", "", _compute_errors(predictions, "baseline"))
        add_row(camera, f"{camera}: leave one cow out", measured_count, _compute_errors(predictions, "predicted"))
        add_row(f"{camera}_half", f"{camera}: half of the cows taped", half_count, half_errors)
        add_row(f"{camera}_coverage", f"{camera}: of those, within the interval", "", coverages)
    cow_count = len({row["source"] for row in camera_predictions})
    add_row("both", "The mean of both cameras", cow_count, _compute_errors(camera_predictions, "predicted"))
    print_table(["Mean relative error, %", f"Measured of {len(tape_rows)}", *MEASURES], rows)
    return metrics


def _read_rows(path: Path) -> list[Row]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _calibrate(image_paths: Sequence[Path], tape_path: Path, workspace: Path, name: str) -> Any:
    return lv.calibrate(image_paths, truth=tape_path, species="cow", out=workspace / name)


def _compute_errors(predictions: Sequence[Row], column: str) -> dict[str, float]:
    """Return the mean percent error of `column` by measure, after averaging the rows of each source."""
    ratios: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for row in predictions:
        ratios[row["measure"]][row["source"]].append(float(row[column]) / float(row["tape"]))
    return {
        measure: 100 * float(np.mean([abs(np.mean(values) - 1) for values in source_ratios.values()]))
        for measure, source_ratios in ratios.items()
    }


def _evaluate_halves(
    image_paths: Sequence[Path], tape_rows: Sequence[Row], tape_path: Path, workspace: Path
) -> tuple[int, dict[str, float], dict[str, float]]:
    """Calibrate on every second cow and run `measure` on the others, both ways.

    Returns:
        The number of measured cows; by measure, their mean percent error, and the percentage within their interval.
    """
    measured_rows: dict[str, dict[str, Any]] = {}
    for parity in (0, 1):
        calibration = _calibrate(image_paths[parity::2], tape_path, workspace, f"half-{parity}").folder
        output_directory = workspace / f"test-{parity}"
        result = lv.measure(image_paths[1 - parity :: 2], calibration=calibration, out=output_directory, overlays=False)
        measured_rows |= {name: row for name, row in result.rows.items() if row["status"] == "ok"}

    errors = {}
    coverages = {}
    for measure in MEASURES:
        pairs = [(measured_rows.get(row["source"], {}), float(row[measure])) for row in tape_rows]
        pairs = [(row, tape_value) for row, tape_value in pairs if row.get(measure)]
        if pairs:
            errors[measure] = 100 * float(np.mean([abs(row[measure] / value - 1) for row, value in pairs]))
            is_covered = [row[f"{measure}_low"] <= value <= row[f"{measure}_high"] for row, value in pairs]
            coverages[measure] = 100 * float(np.mean(is_covered))
    return len(measured_rows), errors, coverages
