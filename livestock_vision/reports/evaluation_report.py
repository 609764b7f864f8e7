"""The `report.html` of `fit`, `validate`, `test` and `score`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from matplotlib.axes import Axes
from numpy.typing import NDArray

from livestock_vision.evaluation.evaluator import DatasetEvaluation
from livestock_vision.evaluation.matching import ALL_AREAS_INDEX, IOU_50_INDEX
from livestock_vision.evaluation.scores import RECALL_THRESHOLDS, SCORE_THRESHOLDS, FloatArray, IoUType
from livestock_vision.reports.error_analysis import OVERLAY_SIZE, build_error_sections
from livestock_vision.reports.figure_files import REFERENCE_LINE_GID
from livestock_vision.reports.page import Section, set_integer_ticks, write_page
from livestock_vision.reports.tables import Table
from livestock_vision.utils.output_directory import FIGURES_DIRECTORY
from livestock_vision.utils.sampling import select_evenly_spaced
from livestock_vision.visualization.overlays import draw

METRIC_LABELS = {
    "mask_ap": "Mask AP",
    "mask_ap50": "Mask AP50",
    "mask_ap75": "Mask AP75",
    "precision": "Mask precision",
    "recall": "Mask recall",
    "box_ap": "Box AP",
    "box_ap50": "Box AP50",
    "miou": "mIoU",
    "mpa": "mPA",
    "pa": "PA",
    "count_mae": "Count MAE",
    "count_rmse": "Count RMSE",
    "count_bias": "Count bias",
}
HEADLINE_METRICS = {key: METRIC_LABELS[key] for key in ("mask_ap", "mask_ap50", "box_ap", "miou", "count_mae")}
_AP_COLUMNS = {
    "ap": "AP",
    "ap50": "AP50",
    "ap75": "AP75",
    "ap_small": "Small",
    "ap_medium": "Medium",
    "ap_large": "Large",
    "ar": "AR",
}
_COUNT_COLUMNS = {"count_mae": "MAE", "count_rmse": "RMSE", "count_bias": "Bias", "count_exact": "Exact"}
_IOU_TYPE_LABELS = {IoUType.MASK: "Masks", IoUType.BOX: "Boxes"}
_EXAMPLE_COUNT = 4
_MAX_COUNT_BINS = 6
_MAX_EPOCHS_WITH_MARKERS = 39


def write_evaluation_report(
    path: Path,
    title: str,
    metadata: dict[str, object],
    evaluation: DatasetEvaluation,
    config: dict[str, Any] | None = None,
    history: Sequence[dict[str, float]] = (),
) -> None:
    """Write the HTML report and its figure files.

    Args:
        path: The HTML file.
        title: The page title.
        metadata: Labels and values, listed under the title.
        evaluation: The results, after `add_intervals_and_provenance`.
        config: The resolved config of the run that trained the model.
        history: The logged metrics of each epoch, for the training curves.
    """
    summary = evaluation.summary
    sections = [_build_training_section(history)] if history else []
    sections += [
        _build_interval_section(summary),
        _build_accuracy_section(evaluation),
        _build_count_section(evaluation),
        *build_error_sections(evaluation),
        _build_example_section(evaluation),
        _build_reproducibility_section(summary, config),
    ]
    headline_metrics = {label: summary[key] for key, label in HEADLINE_METRICS.items()}
    write_page(path, title, metadata, headline_metrics, sections, summary.get("notes", ()))


def _build_training_section(history: Sequence[dict[str, float]]) -> Section:
    section = Section("Training", "Validation uses the EMA weights, as prediction does.")
    loss_keys = [key for key in history[0] if key.startswith("loss/") and key != "loss/total"]
    loss_series = {key: key.removeprefix("loss/") for key in loss_keys}
    ap_series = {f"val/{key}": label for key, label in HEADLINE_METRICS.items() if "_ap" in key}
    count_series = {"val/count_mae": "MAE", "val/count_rmse": "RMSE"}
    for caption, y_label, series in (
        ("Training losses", "Loss", loss_series),
        ("Validation accuracy", "AP", ap_series),
        ("Validation count error", "Instances per image", count_series),
    ):
        with section.add_plot(caption, "Epoch", y_label) as axes:
            for key, label in series.items():
                rows = [row for row in history if key in row]
                line_style = ".-" if len(rows) <= _MAX_EPOCHS_WITH_MARKERS else "-"
                axes.plot([row["epoch"] for row in rows], [row[key] for row in rows], line_style, label=label)
            axes.set_ylim(bottom=0)
            set_integer_ticks(axes.xaxis)
    return section


def _build_interval_section(summary: dict[str, Any]) -> Section:
    intervals = summary["intervals"]
    rows = [[label, summary[key], *intervals[key]] for key, label in METRIC_LABELS.items() if intervals.get(key)]
    if not rows:
        return Section("Confidence intervals", "Confidence intervals require at least two images.")
    text = (
        "95% bootstrap intervals over images. They exclude the variance between training runs, and are too narrow if "
        "many images are frames of one video."
    )
    return Section("Confidence intervals", text, [Table(["Metric", "Value", "Lower bound", "Upper bound"], rows)])


def _build_accuracy_section(evaluation: DatasetEvaluation) -> Section:
    summary, scores = evaluation.summary, evaluation.scores
    text = (
        "At the original image resolution. Precision, recall and the pixel metrics use a score threshold of "
        f"{summary['threshold']:.2f}."
    )
    section = Section("Accuracy", text)
    for iou_type, heading in _IOU_TYPE_LABELS.items():
        columns = {f"{iou_type}_{key}": label for key, label in _AP_COLUMNS.items()}
        columns |= {iou_type.precision_key: "Precision", iou_type.recall_key: "Recall", "instances": "Instances"}
        section.tables.append(_build_class_table(summary, heading, columns))
        curves, _ = scores.compute_precision_curves(iou_type)
        with section.add_plot(f"{heading}: precision against recall at IoU 0.5", "Recall", "Precision") as axes:
            _plot_class_curves(axes, RECALL_THRESHOLDS, curves[:, ALL_AREAS_INDEX, IOU_50_INDEX], scores.class_names)

    caption = "Masks: F1 against confidence; the vertical line is the score threshold"
    with section.add_plot(caption, "Confidence", "F1") as axes:
        _plot_class_curves(axes, SCORE_THRESHOLDS, scores.compute_f1_curves().T, scores.class_names)
        axes.axvline(summary["threshold"], color="gray", linewidth=1, gid=REFERENCE_LINE_GID)

    pixel_rows: list[list[object]] = [
        ["Mean, with background", summary["miou"], summary["mpa"]],
        ["All pixels", None, summary["pa"]],
    ]
    pixel_rows += [[name, metrics["iou"], metrics["pa"]] for name, metrics in summary["per_class"].items()]
    section.tables.append(Table(["Pixels", "IoU", "Accuracy"], pixel_rows))
    return section


def _plot_class_curves(axes: Axes, x: FloatArray, curves: FloatArray, class_names: Sequence[str]) -> None:
    """Plot the (K, N) `curves` on the unit square, skipping classes with no ground truth."""
    for class_name, curve in zip(class_names, curves, strict=True):
        if not np.isnan(curve).any():
            # The leading space keeps Matplotlib from hiding a name that starts with an underscore.
            axes.plot(x, curve, label=f" {class_name}")
    axes.set(xlim=(0, 1), ylim=(0, 1.02))


def _build_class_table(summary: dict[str, Any], heading: str, columns: dict[str, str]) -> Table:
    """Tabulate the metrics in `columns`, a mapping of key to label, overall and for each of several classes."""
    groups = [("All classes", summary)]
    if len(summary["per_class"]) > 1:
        groups += summary["per_class"].items()
    rows = [[name, *(metrics[key] for key in columns)] for name, metrics in groups]
    return Table([heading, *columns.values()], rows)


def _build_count_section(evaluation: DatasetEvaluation) -> Section:
    threshold = evaluation.summary["count_threshold"]
    text = f"At a score threshold of {threshold:.2f}. Exact is the fraction of images with a count error of 0."
    section = Section("Counts", text, [_build_class_table(evaluation.summary, "Counts", _COUNT_COLUMNS)])
    target_counts = evaluation.scores.target_counts.sum(1)
    count_errors = evaluation.scores.compute_count_errors(threshold).sum(1)
    add_count_scatter_plot(section, target_counts, target_counts + count_errors)
    _add_binned_count_errors(section, target_counts, count_errors)
    return section


def add_count_scatter_plot(
    section: Section, target_counts: NDArray[np.int64], predicted_counts: NDArray[np.int64]
) -> None:
    count_pairs, image_counts = np.unique([target_counts, predicted_counts], axis=1, return_counts=True)
    table = Table(["ground_truth", "predicted", "images"], np.vstack([count_pairs, image_counts]).T.tolist())
    caption = "Predicted against ground-truth count; marker area is proportional to the number of images"
    with section.add_plot(caption, "Ground-truth count", "Predicted count", data=table) as axes:
        axis_limit = int(count_pairs.max()) + 1
        axes.plot([0, axis_limit], [0, axis_limit], color="gray", linewidth=1)
        marker_areas = image_counts * min(16, 300 / image_counts.max())
        axes.scatter(count_pairs[0], count_pairs[1], s=marker_areas, alpha=0.7)
        for axis in (axes.xaxis, axes.yaxis):
            set_integer_ticks(axis)


def _add_binned_count_errors(
    section: Section, target_counts: NDArray[np.int64], count_errors: NDArray[np.int64]
) -> None:
    """Add a table and a bar plot of the count error, in quantile bins of the ground-truth count."""
    quantiles = np.arange(_MAX_COUNT_BINS) / _MAX_COUNT_BINS
    bin_starts = np.unique(np.quantile(target_counts, quantiles, method="lower"))
    bin_indices = np.searchsorted(bin_starts, target_counts, "right") - 1
    rows = []
    for bin_index in range(len(bin_starts)):
        bin_counts = target_counts[bin_indices == bin_index]
        bin_errors = count_errors[bin_indices == bin_index]
        min_count, max_count = bin_counts.min(), bin_counts.max()
        label = str(min_count) if min_count == max_count else f"{min_count} to {max_count}"
        rows.append((label, len(bin_counts), float(np.abs(bin_errors).mean()), float(bin_errors.mean())))
    table = Table(["Ground-truth count", "Images", "MAE", "Bias"], rows)
    section.tables.append(table)

    bin_labels, _, maes, biases = zip(*rows, strict=True)
    positions = np.arange(len(rows))
    caption = "Count error by ground-truth count"
    with section.add_plot(caption, "Ground-truth count", "Instances per image", data=table) as axes:
        axes.bar(positions - 0.2, maes, 0.4, label="MAE")
        axes.bar(positions + 0.2, biases, 0.4, label="Bias")
        axes.set_xticks(positions, bin_labels)


def _build_example_section(evaluation: DatasetEvaluation) -> Section:
    text = "Evenly spaced images of the split, with ground truth on the left and predictions on the right."
    section = Section("Examples", text, column_count=2)
    examples = list(zip(evaluation.samples, evaluation.get_thresholded_predictions(), strict=True))
    for sample, predictions in select_evenly_spaced(examples, _EXAMPLE_COUNT):
        image = sample.read_image(min_size=OVERLAY_SIZE)
        target_overlay = draw(image, sample.instances, longest_side=OVERLAY_SIZE)
        section.add_image(target_overlay, f"{sample.name}: {len(sample.instances)} annotated")
        section.add_image(draw(image, predictions, longest_side=OVERLAY_SIZE), f"{len(predictions)} detected")
    return section


def _build_reproducibility_section(summary: dict[str, Any], config: dict[str, Any] | None) -> Section:
    rows = [["Fingerprint of the evaluation images and annotations", summary["fingerprint"]]]
    if "training_fingerprint" in summary:
        rows.append(["Fingerprint of the training images and annotations", summary["training_fingerprint"]])
    if config and "seed_everything" in config:
        rows.append(["Seed", str(config["seed_everything"])])
    rows += [[library, version] for library, version in summary["versions"].items()]
    listing = yaml.safe_dump(config, allow_unicode=True, sort_keys=False) if config else ""
    text = f"The directory {FIGURES_DIRECTORY}/ contains each plot as PDF and SVG, and its data as CSV."
    return Section("Reproducibility", text, [Table(["", ""], rows)], listing=listing)
