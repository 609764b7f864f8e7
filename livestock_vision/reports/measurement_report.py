"""The HTML report of `measure`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from livestock_vision.measurement.agreement import Agreement
from livestock_vision.measurement.calibration.cross_validation import INTERVAL_COVERAGE
from livestock_vision.measurement.measures import MEASURES, format_measure_name
from livestock_vision.measurement.quantities import INDIRECT_MEASURES, WEIGHT, get_unit
from livestock_vision.reports.figure_files import REFERENCE_LINE_GID
from livestock_vision.reports.page import Section, write_page
from livestock_vision.reports.tables import Table

REPORT_TITLE = "Body measures"
AGREEMENT_COLUMNS = ("Measure", "Unit", "Animals", "Mean relative error, %", "Bias", "Lower limit", "Upper limit")
# The line style of each statistic in a Bland-Altman plot.
_LINE_STYLES = {"bias": "-", "lower_limit": "--", "upper_limit": "--"}

Row = Mapping[str, Any]  # a row of measurements.csv


@dataclass
class NumericCell:
    """A value shown with one decimal. The template right-aligns every cell that is not a `str`."""

    value: float | None
    std: float | None = None
    interval: tuple[float, float] | None = None

    def __str__(self) -> str:
        if self.value is None:
            return "n/a"
        if self.interval:
            return (
                f"{self.value:.1f} ({self.interval[0]:.0f}\N{NO-BREAK SPACE}to\N{NO-BREAK SPACE}{self.interval[1]:.0f})"
            )
        return f"{self.value:.1f}" if self.std is None else f"{self.value:.1f} ± {self.std:.1f}"


def write_measurement_report(
    path: Path,
    report_metadata: dict[str, object],
    rows: Sequence[Row],
    animal_rows: Sequence[Row],
    agreements: Mapping[str, Agreement],
    overlay_section: Section,
) -> None:
    """Write the measures, the rejected sources, the agreement with tape measurements and the overlays."""
    unit = rows[0]["unit"]
    measured_rows = [row for row in rows if row["status"] != "refused"]
    partial_reasons = [(row["source"], row["reason"]) for row in rows if row["status"] == "partial"]
    rejections = [(row["source"], row["reason"]) for row in rows if row["status"] == "refused"]

    sections = []
    if animal_rows:
        sections.append(_build_animals_section(animal_rows))
    if measured_rows:
        sections.append(_build_measures_section(measured_rows, unit))
    if partial_reasons:
        sections.append(Section("Withheld measures", tables=[Table(["Source", "Reason"], partial_reasons)]))
    if rejections:
        sections.append(Section("Refused", tables=[Table(["Source", "Reason"], rejections)]))
    if agreements:
        sections.append(_build_agreement_section(agreements, unit))
    if overlay_section.images:
        sections.append(overlay_section)
    headline_metrics: dict[str, object] = {"Measured": len(measured_rows) - len(partial_reasons)}
    if partial_reasons:
        headline_metrics["Measured in part"] = len(partial_reasons)
    headline_metrics["Refused"] = len(rejections)
    write_page(path, REPORT_TITLE, report_metadata, headline_metrics, sections)


def write_placeholder_report(path: Path) -> None:
    """Write the report of a run that is in progress or was interrupted."""
    write_page(path, REPORT_TITLE, {"State": "Not finished"}, {}, [])


def _build_animals_section(rows: Sequence[Row]) -> Section:
    measured_rows = [row for row in rows if row["status"] != "refused"]
    rejections = [(row["animal"], row["reason"]) for row in rows if row["status"] == "refused"]
    tables = [
        _build_value_table(measured_rows, "animal", "sources_used", "Sources"),
        Table(["Animal", "Reason for refusal"], rejections),
    ]
    return Section("Animals", "Each value is the median over the animal's sources.", tables=tables)


def _build_measures_section(rows: Sequence[Row], unit: str) -> Section:
    unit_text = "cm" if unit == "cm" else "pixels, since no scale was given"
    text = f"Lengths are in {unit_text}, and angles in degrees."
    if WEIGHT in rows[0]:
        text += " Weights are in kg."
    if any(column.endswith("_low") for column in rows[0]):
        text += f" The {INTERVAL_COVERAGE:.0%} interval of the calibration is in parentheses."
    return Section("Measures", text, tables=[_build_value_table(rows, "source", "frames_used", "Frames")])


def _build_value_table(rows: Sequence[Row], name_column: str, count_column: str, count_title: str) -> Table:
    """Tabulate the measures that at least one row has."""
    measures = [name for name in MEASURES + INDIRECT_MEASURES if any(row.get(name) is not None for row in rows)]
    table_rows = [
        [row[name_column], *(_build_value_cell(row, measure) for measure in measures), row[count_column]]
        for row in rows
    ]
    return Table([name_column.capitalize(), *map(format_measure_name, measures), count_title], table_rows)


def _build_value_cell(row: Row, measure: str) -> NumericCell:
    low, high = row.get(f"{measure}_low"), row.get(f"{measure}_high")
    return NumericCell(row[measure], row.get(f"{measure}_sd"), (low, high) if low and high else None)


def _build_agreement_section(agreements: Mapping[str, Agreement], length_unit: str) -> Section:
    section = Section(
        "Agreement with the tape", "The bias is measured minus true. 95% of differences are expected within the limits."
    )
    _add_error_box_plot(section, agreements)
    table_rows = []
    for measure, agreement in agreements.items():
        unit = get_unit(measure, length_unit)
        _add_bland_altman_plot(section, measure, agreement, unit)
        statistics = agreement.compute_statistics()
        error_cell = NumericCell(100 * agreement.relative_errors.mean())
        bias_cells = [NumericCell(statistics[key]) for key in ("bias", "lower_limit", "upper_limit")]
        table_rows.append([format_measure_name(measure), unit, statistics["animals"], error_cell, *bias_cells])
    section.tables.append(Table(AGREEMENT_COLUMNS, table_rows))
    return section


def _add_error_box_plot(section: Section, agreements: Mapping[str, Agreement]) -> None:
    percent_errors = {measure: 100 * agreement.relative_errors for measure, agreement in agreements.items()}
    data_rows = [(measure, error) for measure, errors in percent_errors.items() for error in errors.tolist()]
    data = Table(["measure", "relative_error_percent"], data_rows)
    tick_labels = [format_measure_name(measure) for measure in agreements]
    with section.add_plot("Relative error of each measure", "Relative error, %", "", data=data) as axes:
        axes.boxplot(list(percent_errors.values()), tick_labels=tick_labels, orientation="horizontal", showmeans=True)
        axes.invert_yaxis()


def _add_bland_altman_plot(section: Section, measure: str, agreement: Agreement, unit: str) -> None:
    statistics = agreement.compute_statistics()
    caption = f"{format_measure_name(measure)}: Bland-Altman plot, with the bias and its limits"
    with section.add_plot(caption, f"Mean of both, {unit}", f"Measured minus true, {unit}") as axes:
        axes.scatter((agreement.estimates + agreement.ground_truth) / 2, agreement.differences, s=14)
        for key, line_style in _LINE_STYLES.items():
            value = statistics[key]
            if value is not None:
                axes.axhline(value, color="gray", linestyle=line_style, linewidth=1, gid=REFERENCE_LINE_GID)
