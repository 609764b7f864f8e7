"""The output files of `calibrate`."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from livestock_vision.measurement.calibration.camera import CALIBRATION_FILENAME, write_calibration
from livestock_vision.measurement.calibration.cross_validation import INTERVAL_COVERAGE, MeasureValidation
from livestock_vision.measurement.calibration.fitting import CalibrationFit
from livestock_vision.measurement.measures import format_measure_name
from livestock_vision.measurement.quantities import get_unit
from livestock_vision.reports.figure_files import REFERENCE_LINE_GID
from livestock_vision.reports.measurement_report import NumericCell
from livestock_vision.reports.page import Section, write_page
from livestock_vision.reports.tables import Table, write_table
from livestock_vision.utils.files import write_csv
from livestock_vision.utils.output_directory import REPORT_FILENAME, REPORT_OUTPUTS

VALIDATION_FILENAME = "validation.csv"
PREDICTIONS_FILENAME = "predictions.csv"
OUTPUT_NAMES = (CALIBRATION_FILENAME, VALIDATION_FILENAME, PREDICTIONS_FILENAME, *REPORT_OUTPUTS)

OUTLIER_HALF_WIDTHS = 2  # An error of this many interval half widths suggests a wrong tape value.
_ACCURACY_COLUMNS = ("Measure", "Animals", "Error, %", "Error of the herd's mean, %", "Interval, ± %", "Offered")

Validations = Mapping[str, MeasureValidation]


def build_validation_rows(validations: Validations) -> dict[str, dict[str, Any]]:
    """Return the rows of `validation.csv`, by measure."""
    return {
        measure: {
            "measure": measure,
            "animals": validation.animal_count,
            "relative_error": round(validation.relative_error, 4),
            "baseline_error": round(validation.baseline_error, 4),
            "interval_half_width": round(math.sinh(validation.interval_half_width), 4),
            "offered": validation.beats_baseline,
        }
        for measure, validation in validations.items()
    }


def write_calibration_files(directory: Path, fit: CalibrationFit, report_metadata: dict[str, object]) -> None:
    validations = fit.main_validations
    rows = [row | {"offered": str(row["offered"]).lower()} for row in build_validation_rows(validations).values()]
    write_csv(directory / VALIDATION_FILENAME, list(rows[0]), rows)
    prediction_rows = [
        (
            row.source_name,
            measure,
            row.tape_value,
            round(row.value, 2),
            round(row.baseline, 2),
            str(row.is_extrapolated).lower(),
        )
        for measure, validation in validations.items()
        for row in validation.predictions
    ]
    columns = ("source", "measure", "tape", "predicted", "baseline", "out_of_range")
    write_table(directory / PREDICTIONS_FILENAME, Table(columns, prediction_rows))
    _write_report(directory / REPORT_FILENAME, fit, report_metadata)
    write_calibration(directory, fit.calibration)


def _write_report(path: Path, fit: CalibrationFit, report_metadata: dict[str, object]) -> None:
    validations = fit.main_validations
    view = fit.calibration.view
    accuracy_section = Section(
        "Accuracy",
        "The mean relative error against the tape, cross-validated by animal: each animal is predicted by a model that "
        "was fitted without it. A measure is offered only if it is clearly better than the mean of the other animals. "
        f"The tape value of {INTERVAL_COVERAGE:.0%} of similar animals is expected within the interval.",
        tables=[_build_accuracy_table(validations)],
    )
    for measure, validation in validations.items():
        _add_prediction_plot(accuracy_section, measure, validation)
    sections = [accuracy_section, _build_position_section(fit)]

    if outlier_rows := _list_outliers(validations):
        text = "Check these tape values, and that each row belongs to its image."
        sections.append(Section("Outliers", text, [Table(["Source", "Measure", "Tape", "Predicted"], outlier_rows)]))
    if fit.rejections:
        sections.append(Section("Refused", tables=[Table(["Source", "Reason"], list(fit.rejections.items()))]))
    if fit.validations["landmarks"] is not validations:
        text = "An image with corrected landmarks is measured from those alone, without its silhouette."
        sections.append(Section("Corrected landmarks", text, [_build_accuracy_table(fit.validations["landmarks"])]))

    notes = []
    if not view.backgrounds:
        notes.append("The images have no common background, so a moved or different camera cannot be detected.")
    metadata = {"Species": fit.calibration.species, "Image size": f"{view.width}x{view.height}", **report_metadata}
    headline_metrics: dict[str, object] = {
        "Animals": fit.animal_count,
        "Images": len(fit.samples),
        "Refused": len(fit.rejections),
        "Measures offered": sum(validation.beats_baseline for validation in validations.values()),
    }
    write_page(path, "Camera calibration", metadata, headline_metrics, sections, notes)


def _build_accuracy_table(validations: Validations) -> Table:
    rows = []
    for measure, row in build_validation_rows(validations).items():
        cells = [NumericCell(100 * row[key]) for key in ("relative_error", "baseline_error", "interval_half_width")]
        rows.append([format_measure_name(measure), row["animals"], *cells, "Yes" if row["offered"] else "No"])
    return Table(_ACCURACY_COLUMNS, rows)


def _add_prediction_plot(section: Section, measure: str, validation: MeasureValidation) -> None:
    tape_values, values = np.transpose([(row.tape_value, row.value) for row in validation.predictions])
    unit = get_unit(measure)
    caption = f"{format_measure_name(measure)}; the dashed line is the herd's mean"
    with section.add_plot(caption, f"Tape, {unit}", f"Predicted, {unit}") as axes:
        axes.scatter(tape_values, values, s=14)
        limits = [tape_values.min(), tape_values.max()]
        axes.plot(limits, limits, color="gray", linewidth=1, gid=REFERENCE_LINE_GID)
        axes.axhline(tape_values.mean(), color="gray", linestyle="--", linewidth=1, gid=REFERENCE_LINE_GID)


def _build_position_section(fit: CalibrationFit) -> Section:
    view = fit.calibration.view
    section = Section("Calibrated range", "An animal far from these positions or sizes is refused.", column_count=2)
    with section.add_plot("Positions on the floor", "x, pixels", "y, pixels") as axes:
        x, y = np.transpose([sample.geometry.position for sample in fit.samples])
        axes.scatter(x, y, s=14)
        axes.set(xlim=(0, view.width), ylim=(view.height, 0), aspect="equal")
    rows = []
    for measure, validation in fit.main_validations.items():
        values = [row.tape_value for row in validation.predictions]
        rows.append(
            [format_measure_name(measure), get_unit(measure), NumericCell(min(values)), NumericCell(max(values))]
        )
    section.tables.append(Table(["Measure", "Unit", "Smallest", "Largest"], rows))
    return section


def _list_outliers(validations: Validations) -> list[list[object]]:
    rows: list[list[object]] = []
    for measure, validation in validations.items():
        limit = OUTLIER_HALF_WIDTHS * validation.interval_half_width
        rows.extend(
            [row.source_name, format_measure_name(measure), NumericCell(row.tape_value), NumericCell(row.value)]
            for row in validation.predictions
            if row.score > limit
        )
    return rows
