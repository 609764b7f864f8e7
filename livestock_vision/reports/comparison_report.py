"""The tables and the HTML report of `compare`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from livestock_vision.evaluation.comparison import ComparedModel, ComparisonRow, CrossValidatedModel
from livestock_vision.reports.evaluation_report import METRIC_LABELS
from livestock_vision.reports.figure_files import REFERENCE_LINE_GID
from livestock_vision.reports.latex import format_latex_table
from livestock_vision.reports.page import PlotLayout, Section, write_page
from livestock_vision.reports.tables import Table, format_text_table, write_table
from livestock_vision.utils.files import write_text
from livestock_vision.utils.output_directory import REPORT_FILENAME, REPORT_OUTPUTS

TABLE_FILENAME = "table.csv"
_LATEX_TABLE_FILENAME = "table.tex"
_LATEX_DIFFERENCES_FILENAME = "differences.tex"
_FOLDS_FILENAME = "folds.csv"
COMPARISON_OUTPUTS = (
    TABLE_FILENAME,
    _FOLDS_FILENAME,
    _LATEX_TABLE_FILENAME,
    _LATEX_DIFFERENCES_FILENAME,
    *REPORT_OUTPUTS,
)

_COST_LABELS = {
    "parameters_m": "Parameters, M",
    "gflops": "GFLOPs",
    "size_mb": "Size, MB",
    "latency_ms": "Latency, ms",
}
_COLUMN_LABELS = METRIC_LABELS | _COST_LABELS
_CSV_KEYS = (*METRIC_LABELS, "box_precision", "box_recall", "mask_ar", "boundary_iou", *_COST_LABELS)
_AP_KEYS = ("mask_ap", "mask_ap50", "box_ap", "box_ap50")
_REPORT_METRIC_KEYS = (*_AP_KEYS, "miou", "count_mae")
_CONSOLE_METRIC_KEYS = ("mask_ap", "miou", "count_mae")
_COST_RADAR_KEYS = ("mask_ap50", "box_ap50", *_COST_LABELS)
_METRIC_RADAR_KEYS = ("mask_ap", "mask_ap50", "box_ap50", "box_ap", "precision", "recall")
_INTERVAL_SUFFIXES = ("", "_low", "_high")
_MAX_PLOT_NAME_LENGTH = 30

_SEED_STATISTICS_TEXT = "A model with several seeds has their mean and standard deviation."
_FOLD_STATISTICS_TEXT = "The mean and standard deviation over folds. Costs are measured on the first fold."
_SEED_DIFFERENCES_TEXT = (
    "With paired 95% bootstrap intervals over images. A difference is not significant if its interval contains 0. "
    "The intervals exclude the variance between training runs; see the standard deviation over seeds."
)
_FOLD_DIFFERENCES_TEXT = (
    "The mean of the differences on each fold, with a 95% t interval that is corrected for the overlap of the folds' "
    "training images. A difference is not significant if its interval contains 0."
)


def build_rows(models: Sequence[ComparedModel]) -> list[ComparisonRow]:
    """Build the rows of `table.csv`. The first model is the baseline."""
    return [model.build_row(_CSV_KEYS, baseline=models[0]) for model in models]


def format_console_tables(rows: Sequence[ComparisonRow]) -> str:
    """Format the main metrics and costs, and the differences from the baseline, as plain text."""
    tables = [_build_metric_table(rows, (*_CONSOLE_METRIC_KEYS, "parameters_m", "latency_ms"))]
    if len(rows) > 1:
        tables.append(_build_difference_table(rows, _CONSOLE_METRIC_KEYS))
    return "\n\n".join(map(format_text_table, tables))


def write_comparison_files(
    directory: Path, models: Sequence[ComparedModel], rows: Sequence[ComparisonRow], gallery: Sequence[Section]
) -> None:
    """Write the CSV table, the LaTeX tables and the HTML report, which ends with the `gallery` sections."""
    _write_rows(directory / TABLE_FILENAME, rows)
    fold_rows = [
        row
        for model in models
        if isinstance(model, CrossValidatedModel)
        for row in model.build_fold_rows(_CSV_KEYS, baseline=models[0])
    ]
    metric_table = _build_metric_table(rows, (*_REPORT_METRIC_KEYS, *_COST_LABELS))
    write_text(directory / _LATEX_TABLE_FILENAME, format_latex_table(metric_table))
    text = (
        f"{_FOLD_STATISTICS_TEXT if fold_rows else _SEED_STATISTICS_TEXT} Latency is the time from an image file to "
        "its masks, on the machine that wrote this report."
    )
    # One table would be wider than the page.
    metric_section = Section(
        "Metrics and costs", text, [_build_metric_table(rows, _REPORT_METRIC_KEYS)], column_count=2
    )
    if any(model.costs for model in models):
        metric_section.tables.append(_build_metric_table(rows, list(_COST_LABELS)))
    _add_interval_plot(metric_section, rows)
    _add_radar_charts(metric_section, rows)
    sections = [metric_section]

    if len(rows) > 1:
        difference_table = _build_difference_table(rows, _REPORT_METRIC_KEYS)
        write_text(directory / _LATEX_DIFFERENCES_FILENAME, format_latex_table(difference_table))
        text = _FOLD_DIFFERENCES_TEXT if fold_rows else _SEED_DIFFERENCES_TEXT
        sections.append(Section("Differences", text, [difference_table]))
    if fold_rows:
        _write_rows(directory / _FOLDS_FILENAME, fold_rows)
        sections.append(
            Section("Folds", "Each value is the mean over the fold's seeds.", [_build_fold_table(fold_rows)])
        )
    write_page(directory / REPORT_FILENAME, "Comparison", _build_report_metadata(models), {}, [*sections, *gallery])


def _write_rows(path: Path, rows: Sequence[ComparisonRow]) -> None:
    write_table(path, Table(list(rows[0]), [list(row.values()) for row in rows]))


def _build_report_metadata(models: Sequence[ComparedModel]) -> dict[str, object]:
    baseline = models[0].evaluations[0].metadata
    report_metadata: dict[str, object] = {
        "Dataset": baseline.data,
        "Evaluated on": f"{baseline.images} images (split: {baseline.split}), fingerprint {baseline.fingerprint}",
    }
    if isinstance(models[0], CrossValidatedModel):
        folds = models[0].folds.values()
        image_count = sum(fold.evaluations[0].metadata.images for fold in folds)
        report_metadata["Evaluated on"] = (
            f"{image_count} images in {len(folds)} of {models[0].num_folds} folds (split: {baseline.split})"
        )
    for model in models:
        notes = model.list_notes() if isinstance(model, CrossValidatedModel) else []
        for evaluation in model.evaluations:
            prefix = f"Fold {evaluation.metadata.fold}: " if evaluation.fold else ""
            notes += [prefix + note for note in evaluation.metadata.notes]
        if notes:
            report_metadata[f"Note on {model.name}"] = " ".join(dict.fromkeys(notes))
    return report_metadata


def _format_number(key: str, value: float, sign_option: str = "") -> str:
    """Format `value` with the number of decimals for `key`. `sign_option` is that of a format specification."""
    if key in _COST_LABELS:
        decimals = 1
    elif key.startswith("count"):
        decimals = 2
    else:
        decimals = 3
    return f"{value:{sign_option}z.{decimals}f}".replace("-", "\N{MINUS SIGN}")


def _build_metric_table(rows: Sequence[ComparisonRow], keys: Sequence[str]) -> Table:
    """Tabulate the mean and standard deviation of each key that is defined for at least one model."""

    def format_mean(row: ComparisonRow, key: str) -> str:
        if row[key] is None:
            return "n/a"
        mean = _format_number(key, row[key])
        std = row[f"{key}_sd"]
        return mean if std is None else f"{mean} ± {_format_number(key, std)}"

    defined_keys = [key for key in keys if any(row[key] is not None for row in rows)]
    columns = ["Model", "Seeds", *(_COLUMN_LABELS[key] for key in defined_keys)]
    cells = [[row["name"], row["seeds"], *(format_mean(row, key) for key in defined_keys)] for row in rows]
    if "folds" in rows[0]:
        columns.insert(1, "Folds")
        for row, row_cells in zip(rows, cells, strict=True):
            is_complete = row["folds"] == row["num_folds"]
            row_cells.insert(1, row["folds"] if is_complete else f"{row['folds']} of {row['num_folds']}")
    return Table(columns, cells)


def _build_fold_table(fold_rows: Sequence[ComparisonRow]) -> Table:
    columns = ["Model", "Fold", "Images", *(METRIC_LABELS[key] for key in _REPORT_METRIC_KEYS)]
    cells = []
    for row in fold_rows:
        values = ["n/a" if row[key] is None else _format_number(key, row[key]) for key in _REPORT_METRIC_KEYS]
        cells.append([row["name"], row["fold"], row["images"], *values])
    return Table(columns, cells)


def _build_difference_table(rows: Sequence[ComparisonRow], keys: Sequence[str]) -> Table:
    """Tabulate each model's differences from the first row, with their confidence intervals."""

    def format_difference(row: ComparisonRow, key: str) -> str:
        if row[f"{key}_diff"] is None:
            return "n/a"
        difference = _format_number(key, row[f"{key}_diff"], "+")
        if row[f"{key}_diff_low"] is None:
            return difference
        lower_bound = _format_number(key, row[f"{key}_diff_low"], "+")
        upper_bound = _format_number(key, row[f"{key}_diff_high"], "+")
        return f"{difference} ({lower_bound} to {upper_bound})"

    columns = [f"Against {rows[0]['name']}", *(METRIC_LABELS[key] for key in keys)]
    return Table(columns, [[row["name"], *(format_difference(row, key) for key in keys)] for row in rows[1:]])


def _add_interval_plot(section: Section, rows: Sequence[ComparisonRow]) -> None:
    columns = ["name", *(key + suffix for key in _AP_KEYS for suffix in _INTERVAL_SUFFIXES)]
    table = Table(columns, [[row[column] for column in columns] for row in rows])
    caption = "AP of each model; with 95% confidence intervals"
    with section.add_plot(caption, "AP", "", PlotLayout.WIDE, table) as axes:
        for index, key in enumerate(_AP_KEYS):
            means = np.array([row[key] for row in rows], float)
            lower_bounds = np.array([row[f"{key}_low"] for row in rows], float)
            upper_bounds = np.array([row[f"{key}_high"] for row in rows], float)
            positions = np.arange(len(rows)) + 0.15 * (index - 1.5)
            [markers] = axes.plot(means, positions, "o", markersize=4, label=METRIC_LABELS[key])
            axes.hlines(positions, lower_bounds, upper_bounds, markers.get_color(), linewidth=1)
        axes.set_yticks(range(len(rows)), [row["name"][:_MAX_PLOT_NAME_LENGTH] for row in rows])
        axes.invert_yaxis()


def _add_radar_charts(section: Section, rows: Sequence[ComparisonRow]) -> None:
    """Add Figure 10 of the deer paper. Results from other tools have no costs, and need a second chart without them."""
    rows_with_costs = [row for row in rows if all(row[key] is not None for key in _COST_RADAR_KEYS)]
    if rows_with_costs:
        caption = (
            "Radar chart of scores and costs; a larger radius is better: scores range from 0 to 1, and a cost is "
            "plotted as the minimum cost divided by the model's cost"
        )
        _add_radar_chart(section, caption, _COST_RADAR_KEYS, rows_with_costs)
    if len(rows_with_costs) < len(rows):
        caption = "Radar chart of scores; a larger radius is better: scores range from 0 to 1"
        _add_radar_chart(section, caption, _METRIC_RADAR_KEYS, rows)


def _add_radar_chart(section: Section, caption: str, keys: Sequence[str], rows: Sequence[ComparisonRow]) -> None:
    values = np.array([[row[key] or 0 for key in keys] for row in rows], float).clip(1e-9)
    is_cost = [key in _COST_LABELS for key in keys]
    radii = np.where(is_cost, values.min(0) / values, values)
    points = [
        (row["name"], key, row[key], radius)
        for row, model_radii in zip(rows, radii, strict=True)
        for key, radius in zip(keys, model_radii, strict=True)
    ]
    table = Table(["name", "axis", "value", "radius"], points)
    with section.add_plot(caption, "", "", PlotLayout.POLAR, table) as axes:
        angles = np.linspace(0, 2 * np.pi, len(keys) + 1)
        for row, model_radii in zip(rows, radii, strict=True):
            closed_radii = [*model_radii, model_radii[0]]
            # The leading space keeps Matplotlib from hiding a name that starts with an underscore.
            axes.plot(angles, closed_radii, ".-", label=f" {row['name'][:_MAX_PLOT_NAME_LENGTH]}")
            axes.fill(angles, closed_radii, alpha=0.06, gid=REFERENCE_LINE_GID)
        labels_without_units = [_COLUMN_LABELS[key].partition(",")[0] for key in keys]
        axes.set_xticks(angles[:-1], labels_without_units)
        for label, angle in zip(axes.get_xticklabels(), angles[:-1], strict=True):
            label.set_horizontalalignment("left" if np.cos(angle) > 0 else "right")
        axes.set_ylim(0, 1.05)
