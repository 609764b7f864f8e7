"""The `report.html` of a count of videos or cameras."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import ConciseDateFormatter

from livestock_vision.counting.diagnostics import describe_stream_error
from livestock_vision.counting.records import TOTAL_KEYS
from livestock_vision.counting.statistics import StreamSummary
from livestock_vision.counting.timeline import SeriesKey, Timeline
from livestock_vision.inference.frames import FrameStatus
from livestock_vision.reports.page import PlotLayout, Section, set_integer_ticks, write_page
from livestock_vision.reports.tables import Table

MAX_PLOTS_PER_SECTION = 24

# By series type. The labels are also the `series` column of the figures' CSV files.
_COUNT_LABELS = {"low": "lower bound", "high": "upper bound", "raw": "raw", "count": "smoothed"}
_GATE_LABELS = {key: key for key in TOTAL_KEYS}
_BOUND_STYLE = {"color": "C1", "linewidth": 0.9, "linestyle": "--"}
_LINE_STYLES: dict[str, dict[str, Any]] = {
    "low": _BOUND_STYLE,
    "high": _BOUND_STYLE,
    "raw": {"color": "#b8c2bc", "linewidth": 0.8},
    "net": {"linestyle": "--"},
}


def write_count_report(
    path: Path,
    metadata: dict[str, object],
    model_issue: str,
    summaries: Sequence[StreamSummary],
    start_timestamp: float | None,
) -> None:
    """Write the report. `start_timestamp` is the Unix time at which a camera's `time_s` was 0, or None for videos."""
    is_live = start_timestamp is not None
    count_section = Section(
        "Counts",
        "The line is the smoothed count. It has a gap where frames were unreliable or missing.",
        [_build_count_table(summaries, is_live)],
        column_count=2,
    )
    _add_timeline_plots(count_section, summaries, _COUNT_LABELS, start_timestamp)
    sections = [count_section]

    gate_table = _build_gate_table(summaries)
    if gate_table.rows:
        issue_table = _build_gate_issue_table(summaries, start_timestamp)
        tables = [gate_table, issue_table] if issue_table.rows else [gate_table]
        gate_section = Section("Gates", "Each crossing has a still in crossings/.", tables, column_count=2)
        _add_timeline_plots(gate_section, summaries, _GATE_LABELS, start_timestamp)
        sections.append(gate_section)

    frame_table = _build_frame_table(summaries, is_live)
    sections.append(Section("Frames", "Since the last start." if is_live else "", [frame_table]))
    notes = [model_issue] if model_issue else []
    for summary in summaries:
        if error := describe_stream_error(
            summary.status_counts, summary.gate_issues, is_live=is_live, has_gates=bool(summary.gate_totals)
        ):
            notes.append(f"{summary.source_name} {error}")
    write_page(path, "Counts over time", metadata, {}, sections, notes)


def _build_count_table(summaries: Sequence[StreamSummary], is_live: bool) -> Table:
    rows: list[list[object]] = []
    for summary in summaries:
        counts, intervals, *_ = summary.pen_counts
        for zone, class_counts in counts.items():
            for class_name, count in class_counts.items():
                interval = "{} to {}".format(*intervals[zone][class_name]) if intervals else "not calibrated"
                rows.append([summary.source_name, zone, class_name, count, interval])
        if not counts:
            rows.append(
                [summary.source_name, "", "", "none: the last frame is not ok" if is_live else "no valid frame", ""]
            )
    count_column = "Latest count" if is_live else "Most frequent count"
    return Table(["Source", "Zone", "Class", count_column, "90% interval"], rows)


def _build_gate_table(summaries: Sequence[StreamSummary]) -> Table:
    rows = []
    for summary in summaries:
        for gate_name, class_totals in summary.gate_totals.items():
            status = "unreliable" if gate_name in summary.gate_issues else "ok"
            for class_name, totals in class_totals.items():
                rows.append([summary.source_name, gate_name, class_name, *(totals[key] for key in TOTAL_KEYS), status])
    return Table(["Source", "Gate", "Class", "In", "Out", "Net", "Status"], rows)


def _build_gate_issue_table(summaries: Sequence[StreamSummary], start_timestamp: float | None) -> Table:
    def format_time(time_s: float) -> str:
        if start_timestamp is None:
            return f"{time_s:.1f} s"
        return datetime.fromtimestamp(start_timestamp + time_s).isoformat(" ", "seconds")

    rows = [
        [
            summary.source_name,
            gate_name,
            reason,
            format_time(period.start_s),
            format_time(period.end_s),
            f"{period.duration_s:.1f} s",
        ]
        for summary in summaries
        for gate_name, periods in summary.gate_issues.items()
        for reason, period in periods.items()
    ]
    return Table(["Source", "Gate", "Unreliable because", "First", "Last", "Total duration"], rows)


def _build_frame_table(summaries: Sequence[StreamSummary], is_live: bool) -> Table:
    columns = ["Source", "Frames counted", "Not counted"]
    if is_live:
        columns.append("Dropped")
    rows = []
    for summary in summaries:
        status_counts = dict(summary.status_counts)
        valid_count = status_counts.pop(FrameStatus.OK, 0)
        invalid_counts = ", ".join(f"{count} {status}" for status, count in status_counts.items())
        row = [summary.source_name, valid_count, invalid_counts or "none"]
        if is_live:
            row.append(summary.dropped_count)
        rows.append(row)
    return Table(columns, rows)


def _add_timeline_plots(
    section: Section, summaries: Sequence[StreamSummary], labels: Mapping[str, str], start_timestamp: float | None
) -> None:
    """Add one plot per source, zone and class, with one line per series type in `labels`."""
    x_label = "Seconds" if start_timestamp is None else "Time"
    for summary in summaries:
        zone_class_pairs = dict.fromkeys(key[1:] for key in summary.timeline.series if key[0] in labels)
        for zone, class_name in zone_class_pairs:
            if len(section.images) >= MAX_PLOTS_PER_SECTION:
                return
            caption = f"{section.title}: {zone}, {class_name}; from {summary.source_name}"
            with section.add_plot(caption, x_label, "Animals", layout=PlotLayout.WIDE) as axes:
                for series_type, label in labels.items():
                    _plot_series(axes, summary.timeline, (series_type, zone, class_name), label, start_timestamp)


def _plot_series(axes: Axes, timeline: Timeline, key: SeriesKey, label: str, start_timestamp: float | None) -> None:
    points = timeline.series.get(key, [])
    if key[0] in ("low", "high") and all(value is None for _, value in points):
        return
    _, last_value = points[-1]
    times, values = np.array([*points, (timeline.end_s, last_value)], np.float64).T
    x_values: Any = times
    if start_timestamp is not None:
        x_values = [datetime.fromtimestamp(start_timestamp + time_s) for time_s in times]
    # Explicit step vertices, since Matplotlib's step style omits a step that ends in NaN.
    axes.plot(np.repeat(x_values, 2)[1:], np.repeat(values, 2)[:-1], label=label, **_LINE_STYLES.get(key[0], {}))
    # The limits cover the full duration and at least 0 to 1, even if every value is NaN.
    axes.update_datalim([(axes.convert_xunits(x), y) for x in (x_values[0], x_values[-1]) for y in (0, 1)])
    axes.autoscale_view()
    set_integer_ticks(axes.yaxis)
    if start_timestamp is not None:
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
