"""The text that each command prints when it succeeds.

Results are typed `Any` because importing their classes would import every command.
"""

from pathlib import Path
from typing import Any

from livestock_vision.utils.plurals import format_quantity

_HEADLINE_METRICS = ("mask_ap", "mask_ap50", "box_ap", "precision", "recall", "miou", "count_mae")
_POINT_METRICS = ("count_mae", "count_relative_error", "count_bias", "point_precision", "point_recall")


def format_fit_result(run_directory: Path) -> str:
    return f"Run saved in {run_directory}"


def format_distill_result(result: Any) -> str:
    headline = (
        f"Added {result.pseudo_labeled} pseudo-labeled and {format_quantity(result.annotated, 'annotated image')}; "
        f"excluded {sum(result.excluded.values())}, of which {result.excluded.get('held_out', 0)} are related to "
        f"held-out images{_format_failure_count(result)}"
    )
    return f"{headline}\n{format_fit_result(result.folder)}"


def format_marker_result(marker_path: Path) -> str:
    return f"Print {marker_path} at 100%"


def format_label_result(result: Any) -> str:
    if result.landmarks:
        return (
            f"{result.finished} of {result.images} sources are corrected\n"
            f"To apply the corrections, run `livestock measure` again with --landmarks {result.landmarks}"
        )
    return f"{result.finished} of {result.images} images are done\nLabels in {result.folder}"


def format_compare_result(result: Any) -> str:
    return _append_directory([str(result)], result)


def format_frames_result(result: Any) -> str:
    headline = f"Kept {len(result.images)} of {format_quantity(result.looked_at, 'frame')}"
    return _append_directory([headline + _format_failure_count(result)], result)


def format_convert_result(result: Any) -> str:
    return _append_directory([f"Converted{_format_failure_count(result)}"], result)


def format_explain_result(result: Any) -> str:
    headline = f"Wrote {format_quantity(len(result.images), 'image')}{_format_failure_count(result)}"
    return _append_directory([headline], result)


def format_predict_result(result: Any) -> str:
    headline = f"{format_quantity(result.instances, 'instance')} in {format_quantity(result.images, 'image')}"
    if unreliable_count := sum(sum(counts.values()) for counts in result.unreliable.values()):
        headline += f", {unreliable_count} of them unreliable"
    if result.dropped:
        headline += f"; {format_quantity(result.dropped, 'frame')} dropped to keep up with the stream"
    return _append_directory([headline + _format_failure_count(result)], result)


def format_inspect_result(result: Any) -> str:
    summary = result.summary
    quantities = [
        format_quantity(summary["images"], "image"),
        format_quantity(summary["instances"], "instance"),
        format_quantity(len(summary["classes"]), "class"),
        format_quantity(len(summary["problems"]), "problem"),
    ]
    headline = f"{summary['format']}: {', '.join(quantities)}"
    return _append_directory([headline], result)


def format_score_result(result: Any) -> str:
    metrics = result.metrics
    headline = f"Scored {format_quantity(metrics['images'], 'image')} (split: {metrics['split']}"
    headline += ", time ranges of the training videos)" if metrics.get("time_ranges") else ")"
    if excluded_count := len(metrics["excluded_images"]):
        headline += f"; excluded {format_quantity(excluded_count, 'near-duplicate')} of training images"
    elif duplicate_count := metrics.get("training_duplicates"):
        headline += f"; NOT HELD OUT: {duplicate_count} are training images or their near-duplicates"
    lines = [headline]
    names = _POINT_METRICS if metrics.get("labels") == "points" else _HEADLINE_METRICS
    for name in names:
        if metrics[name] is None:
            continue
        line = f"  {name:<{max(map(len, names)) + 1}} {metrics[name]:.3f}"
        interval = metrics["intervals"].get(name)
        if interval:
            line += f" ({interval[0]:.3f} to {interval[1]:.3f})"
        lines.append(line)
    for name, unrefined_value in metrics.get("without_refinement", {}).items():
        lines.append(f"  {name}: {metrics[name] or 0:.4f} refined, {unrefined_value or 0:.4f} before")
    return _append_directory(lines, result)


def format_export_result(result: Any) -> str:
    lines = [f"On {format_quantity(result.checks['photos'], 'image')}".ljust(16) + "mask AP           count MAE"]
    for name in ("checkpoint", *result.precisions):
        check = result.checks[name]
        ap_change = f"({check['mask_ap_change']:+.4f})" if "mask_ap_change" in check else ""
        mae_change = f"({check['count_mae_change']:+.2f})" if "count_mae_change" in check else ""
        line = f"  {name:<14}{check['mask_ap']:.4f} {ap_change:<11}{check['count_mae']:.2f} {mae_change}"
        lines.append(line.rstrip())
    return "\n".join([*lines, f"Export saved in {result.folder}"])


def format_measure_result(result: Any) -> str:
    from livestock_vision.measurement.measures import MEASURES
    from livestock_vision.measurement.quantities import INDIRECT_MEASURES, get_unit

    statuses = [row["status"] for row in result.rows.values()]
    if statuses not in (["ok"], ["partial"]):
        partial_text = f", and {statuses.count('partial')} in part" if "partial" in statuses else ""
        return _append_directory([f"Measured {statuses.count('ok')} of {len(statuses)}{partial_text}"], result)
    [row] = result.rows.values()
    lines = []
    for name in MEASURES + INDIRECT_MEASURES:
        if row.get(name) is not None:
            interval = f" ({row[f'{name}_low']:.1f} to {row[f'{name}_high']:.1f})" if f"{name}_low" in row else ""
            lines.append(f"{name:<16}{row[name]:7.1f} {get_unit(name, row['unit'])}{interval}")
    return _append_directory(lines, result)


def format_calibrate_result(result: Any) -> str:
    lines = [
        f"Cross-validated on {result.animals} animals{_format_failure_count(result)}",
        f"{'':<18}error  herd's mean",
    ]
    for name, row in result.validation.items():
        suffix = "" if row["offered"] else "  not offered"
        lines.append(f"  {name:<15}{row['relative_error']:>6.1%}{row['baseline_error']:>13.1%}{suffix}")
    return _append_directory(lines, result)


def format_serve_result(result: Any) -> str:
    return _append_directory([f"Stopped. Frames counted: {sum(result.frames.values())}"], result)


def format_count_result(result: Any) -> str:
    source_count = len(result.zones)
    failure_count = _format_failure_count(result)
    if not result.frames:
        lines = [f"{_format_counts(result.totals)} in {format_quantity(source_count, 'image')}{failure_count}"]
        if intervals := result.total_intervals:
            label = "90% interval" if source_count == 1 else "Sum of the 90% intervals"
            lines.append(f"  {label}: {_format_intervals(intervals)}")
        return _append_directory(lines, result)

    lines = []
    for source in result.frames:
        lines += _format_stream_counts(result, source)
    if result.failed or source_count > 1:
        lines.append(f"{format_quantity(source_count, 'source')} counted{failure_count}")
    return _append_directory(lines, result)


def _format_stream_counts(result: Any, source: str) -> list[str]:
    """Format the frame statuses, zone counts and gate totals of one video or camera."""
    statuses = ", ".join(f"{frame_count} {status}" for status, frame_count in result.frames[source].items())
    lines = [f"{source}: frames {statuses}"]

    zone_counts = result.zones.get(source, {})
    zone_intervals = result.intervals.get(source, {})
    for zone, counts in zone_counts.items():
        suffix = f" (90% interval: {_format_intervals(zone_intervals[zone])})" if zone_intervals else ""
        lines.append(f"  {zone}: {_format_counts(counts)}{suffix}")
    if not zone_counts:
        is_camera = "dropped" in result.frames[source]
        lines.append("  no count: the last frame is not usable" if is_camera else "  no count: no frame is usable")

    for gate, totals_by_class in result.gates.get(source, {}).items():
        for class_name, totals in totals_by_class.items():
            lines.append(f"  {gate}: {class_name} in {totals['in']}, out {totals['out']}, net {totals['net']}")
        if reasons := result.unreliable_gates.get(source, {}).get(gate):
            lines.append(f"  {gate} is unreliable: {', '.join(reasons)}")
    return lines


def _format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {class_name}" for class_name, count in counts.items()) or "Nothing"


def _format_intervals(intervals: dict[str, tuple[int, int]]) -> str:
    return ", ".join(f"{low} to {high} {class_name}" for class_name, (low, high) in intervals.items())


def _format_failure_count(result: Any) -> str:
    return f"; {len(result.failed)} failed" if result.failed else ""


def _append_directory(lines: list[str], result: Any) -> str:
    return "\n".join([*lines, f"Results in {result.folder}"])
