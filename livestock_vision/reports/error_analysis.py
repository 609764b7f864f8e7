"""The error analysis sections of the evaluation report: the confusion matrix and the images with most errors."""

from collections.abc import Sequence

import numpy as np

from livestock_vision.datasets.dataset import Sample
from livestock_vision.evaluation.confusion import Assignment, assign_predictions, compute_confusion_matrix
from livestock_vision.evaluation.evaluator import DatasetEvaluation
from livestock_vision.media.images import ImageArray
from livestock_vision.reports.page import PlotLayout, Section
from livestock_vision.reports.tables import Table
from livestock_vision.structures.instances import Instances
from livestock_vision.visualization.overlays import draw

OVERLAY_SIZE = 640
MAX_ERROR_IMAGES = 6
MAX_PLOTTED_CLASSES = 30
_MAX_TICK_LABEL_LENGTH = 20
_TRUE_POSITIVE_COLOR = (90, 200, 130)
_FALSE_POSITIVE_COLOR = (255, 70, 70)
_FALSE_NEGATIVE_COLOR = (255, 220, 40)


def build_error_sections(evaluation: DatasetEvaluation) -> list[Section]:
    assignments = [
        assign_predictions(predictions, sample.instances, sample.crowds)
        for predictions, sample in zip(evaluation.get_thresholded_predictions(), evaluation.samples, strict=True)
    ]
    return [
        _build_confusion_section(assignments, evaluation.scores.class_names),
        _build_error_image_section(evaluation.samples, assignments),
    ]


def _build_confusion_section(assignments: Sequence[Assignment], class_names: Sequence[str]) -> Section:
    text = "At a mask IoU of 0.5. The background row counts false positives, and its column counts false negatives."
    section = Section("Confusion matrix", text, column_count=2)
    matrix = compute_confusion_matrix(assignments, len(class_names))
    labels = [*class_names, "(background)"]
    nonzero_cells = np.argwhere(matrix)
    rows = [(labels[row], labels[column], int(matrix[row, column])) for row, column in nonzero_cells]
    table = Table(["ground_truth", "predicted", "instances"], rows)
    if len(class_names) > MAX_PLOTTED_CLASSES:
        section.tables.append(table)
        return section

    row_fractions = matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
    cell_edges = np.arange(len(labels) + 1) - 0.5
    tick_labels = [label[:_MAX_TICK_LABEL_LENGTH] for label in labels]
    min_width, min_height = PlotLayout.STANDARD.value
    caption = "Confusion matrix; colors are normalized by row"
    with section.add_plot(caption, "Predicted class", "Ground-truth class", data=table) as axes:
        axes.pcolormesh(cell_edges, cell_edges, row_fractions, cmap="Greens", vmin=0, vmax=1.3)
        axes.set_xticks(range(len(labels)), tick_labels, rotation=30, ha="right")
        axes.set_yticks(range(len(labels)), tick_labels)
        axes.invert_yaxis()
        axes.grid(False)
        for row, column in nonzero_cells:
            axes.text(column, row, str(matrix[row, column]), ha="center", va="center")
        width = max(min_width, 1.5 + 0.4 * len(labels))
        height = max(min_height, 1 + 0.3 * len(labels))
        axes.figure.set_size_inches(width, height)  # type: ignore[union-attr]
    return section


def _build_error_image_section(samples: Sequence[Sample], assignments: Sequence[Assignment]) -> Section:
    text = "True positives are green, false positives (FP) red, and false negatives (FN) yellow."
    section = Section("Images with the most errors", text, column_count=2)
    ranked_indices = sorted(range(len(assignments)), key=lambda index: -assignments[index].error_count)
    for index in ranked_indices[:MAX_ERROR_IMAGES]:
        sample, assignment = samples[index], assignments[index]
        if assignment.error_count:
            false_positive_count = np.count_nonzero(~assignment.is_true_positive)
            caption = (
                f"{sample.name}: {len(assignment.targets)} annotated, "
                f"{len(assignment.false_negatives)} FN, {false_positive_count} FP"
            )
            section.add_image(_draw_errors(sample.read_image(min_size=OVERLAY_SIZE), assignment), caption)
    if not section.images:
        section.text = "No image has a false positive or a false negative."
    return section


def _draw_errors(image: ImageArray, assignment: Assignment) -> ImageArray:
    """Draw the detections and the false negatives, colored by outcome."""
    predictions = assignment.predictions
    false_negatives = assignment.false_negatives

    def format_caption(error_type: str, class_name: str) -> str:
        return f"{error_type} {class_name}" if len(predictions.names) > 1 else error_type

    captions, colors = [], []
    for class_name, is_true_positive in zip(predictions.class_names, assignment.is_true_positive, strict=True):
        captions.append("" if is_true_positive else format_caption("FP", class_name))
        colors.append(_TRUE_POSITIVE_COLOR if is_true_positive else _FALSE_POSITIVE_COLOR)
    for class_name in false_negatives.class_names:
        captions.append(format_caption("FN", class_name))
        colors.append(_FALSE_NEGATIVE_COLOR)
    masks = predictions.masks + false_negatives.masks
    classes = [*predictions.classes, *false_negatives.classes]
    return draw(image, Instances(predictions.size, masks, classes, predictions.names), captions, OVERLAY_SIZE, colors)
