"""Match records pooled over images: precision-recall curves, count errors, pixel confusion, threshold selection."""

from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livestock_vision.evaluation.matching import (
    ALL_AREAS_INDEX,
    AREA_RANGES,
    IGNORED,
    IOU_50_INDEX,
    IOU_THRESHOLDS,
    TRUE_POSITIVE,
    MatchRecord,
)
from livestock_vision.evaluation.sparse_counts import SparseCounts

FloatArray = NDArray[np.float64]
RECALL_THRESHOLDS = np.linspace(0, 1, 101)
SCORE_THRESHOLDS = np.arange(1, 100) / 100
_EPSILON = 1e-12


class IoUType(StrEnum):
    """The geometry on which detections are matched. The value is the prefix of the AP keys in `metrics.json`."""

    MASK = "mask"
    BOX = "box"

    @property
    def precision_key(self) -> str:
        return "precision" if self is IoUType.MASK else "box_precision"

    @property
    def recall_key(self) -> str:
        return "recall" if self is IoUType.MASK else "box_recall"


class Scores:
    """The match records of I images with K classes, pooled into N detections in descending score order.

    Attributes:
        detection_scores: (N,).
        detection_classes: (N,).
        image_indices: (N,) indices into `records`.
        outcomes: For each IoU type, (A, T, N) as in `MatchRecord`.
        class_detection_indices: For each class, the ascending indices of its detections.
        target_counts: (I, K) numbers of ground-truth instances.
    """

    def __init__(self, records: Sequence[MatchRecord], class_names: Sequence[str]) -> None:
        self.records = records
        self.class_names = class_names
        detection_scores = np.concatenate([record.scores for record in records])
        order = np.argsort(-detection_scores, kind="stable")
        self.detection_scores = detection_scores[order]
        self.detection_classes = np.concatenate([record.classes for record in records])[order]
        self.image_indices = np.repeat(np.arange(len(records)), [len(record.scores) for record in records])[order]
        self.outcomes = {
            IoUType.MASK: np.concatenate([record.mask_outcomes for record in records], -1)[..., order],
            IoUType.BOX: np.concatenate([record.box_outcomes for record in records], -1)[..., order],
        }
        class_sizes = np.bincount(self.detection_classes, minlength=len(class_names))
        class_order = np.argsort(self.detection_classes, kind="stable")
        self.class_detection_indices = np.split(class_order, class_sizes.cumsum()[:-1])

        target_classes = np.concatenate([record.target_classes for record in records])
        target_images = np.repeat(np.arange(len(records)), [len(record.target_classes) for record in records])
        target_counts = np.concatenate([record.target_counts for record in records], -1)
        self._class_target_counts = np.zeros((len(AREA_RANGES), len(class_names)), np.int64)
        np.add.at(self._class_target_counts.T, target_classes, target_counts.T)

        # A cell is a pair of a class and an image that has a detection or a target.
        keys = np.append(self.detection_classes, target_classes) * len(records)
        keys += np.append(self.image_indices, target_images)
        cell_keys, cell_indices = np.unique(keys, return_inverse=True)
        self._detection_cells, target_cells = np.split(cell_indices, [len(order)])
        cell_classes, cell_images = np.divmod(cell_keys, len(records))
        cell_counts = np.zeros(len(cell_keys), np.int64)
        cell_counts[target_cells] = target_counts[ALL_AREAS_INDEX]
        self.target_counts = SparseCounts((len(records), len(class_names)), cell_images, cell_classes, cell_counts)

    def compute_precision_curves(self, iou_type: IoUType) -> tuple[FloatArray, FloatArray]:
        """Compute COCO's interpolated precision-recall curves.

        Returns:
            The (K, A, T, 101) precision at `RECALL_THRESHOLDS` and the (K, A, T) maximum recall. Both are NaN where
            there is no ground truth.
        """
        target_counts = self._class_target_counts
        max_recalls = np.full((len(self.class_names), len(AREA_RANGES), len(IOU_THRESHOLDS)), np.nan)
        curves = np.full((*max_recalls.shape, len(RECALL_THRESHOLDS)), np.nan)
        for area_index, class_index in zip(*np.nonzero(target_counts), strict=True):
            class_outcomes = self.outcomes[iou_type][area_index][:, self.class_detection_indices[class_index]]
            for iou_index, outcomes in enumerate(class_outcomes):
                true_positives = np.cumsum(outcomes[outcomes != IGNORED] == TRUE_POSITIVE)
                # The appended 0 is the precision at recall thresholds above the maximum recall.
                precision = np.append(true_positives / np.arange(1, len(true_positives) + 1), 0)
                envelope = np.maximum.accumulate(precision[::-1])[::-1]
                recall = true_positives / target_counts[area_index, class_index]
                curves[class_index, area_index, iou_index] = envelope[np.searchsorted(recall, RECALL_THRESHOLDS)]
                max_recalls[class_index, area_index, iou_index] = recall[-1] if len(recall) else 0
        return curves, max_recalls

    def compute_precision_recall(self, iou_type: IoUType, threshold: float) -> tuple[FloatArray, FloatArray]:
        """Compute the (K,) precision and recall at IoU 0.5. Both are NaN for a class with no ground truth."""
        class_count = len(self.class_names)
        outcomes = self.outcomes[iou_type][ALL_AREAS_INDEX, IOU_50_INDEX]
        is_counted = (self.detection_scores >= threshold) & (outcomes != IGNORED)
        is_true_positive = is_counted & (outcomes == TRUE_POSITIVE)
        detection_counts = np.bincount(self.detection_classes[is_counted], minlength=class_count)
        true_positives = np.bincount(self.detection_classes[is_true_positive], minlength=class_count)
        return compute_precision_recall(true_positives, detection_counts, self.target_counts.sum(0))

    def count_detections(self, is_selected: NDArray[np.bool_]) -> SparseCounts:
        """Return the (I, K) numbers of detections for which the (N,) `is_selected` is true."""
        counts = np.bincount(self._detection_cells[is_selected], minlength=len(self.target_counts.values))
        return replace(self.target_counts, values=counts)

    def sum_by_cell(self, values: FloatArray) -> FloatArray:
        """Return the sums of the detections' (N,) `values`, in the order of `target_counts.values`."""
        return np.bincount(self._detection_cells, values, len(self.target_counts.values)).astype(np.float64)

    def compute_count_errors(self, threshold: float) -> SparseCounts:
        """Compute the (I, K) predicted counts minus the ground-truth counts."""
        counts = self.count_detections(self.detection_scores >= threshold)
        return replace(counts, values=counts.values - self.target_counts.values)

    def compute_f1_curves(self) -> FloatArray:
        """Compute the (99, K) mask F1 at each of `SCORE_THRESHOLDS`."""
        f1_scores = []
        for threshold in SCORE_THRESHOLDS:
            precision, recall = self.compute_precision_recall(IoUType.MASK, threshold)
            f1_scores.append(2 * precision * recall / np.maximum(precision + recall, _EPSILON))
        return np.array(f1_scores)

    def select_threshold(self) -> float:
        """Return the score threshold that maximizes the mask F1, averaged over classes."""
        return _select_median_optimum([compute_defined_mean(f1) or 0 for f1 in self.compute_f1_curves()])

    def select_count_threshold(self) -> float:
        """Return the score threshold that minimizes the absolute count error.

        The absolute value is taken per class, so that errors of different classes cannot cancel.
        """
        total_errors = [np.abs(self.compute_count_errors(threshold).values).sum() for threshold in SCORE_THRESHOLDS]
        return _select_median_optimum([-error for error in total_errors])


def compute_pixel_confusion(records: Sequence[MatchRecord], threshold: float) -> NDArray[np.int64]:
    """Compute the (K + 1, K + 1) pixel counts by ground-truth class and predicted class, with background last."""
    label_count = records[0].class_count + 1
    confusion = np.zeros((label_count, label_count), np.int64)
    for record in records:
        target_classes, predicted_classes, pixel_counts = list_pixel_confusion_terms(record, threshold)
        np.add.at(confusion, (target_classes, predicted_classes), pixel_counts)
    return confusion


def list_pixel_confusion_terms(record: MatchRecord, threshold: float) -> NDArray[np.int64]:
    """Return the (3, M) terms of one image's matrix: ground-truth class, predicted class and signed pixel count."""
    labels = np.append(record.target_classes, record.class_count)
    is_above_threshold = record.scores[record.pixel_changes[:, 0]] >= threshold
    _, target_classes, previous_classes, new_classes, pixel_counts = record.pixel_changes[is_above_threshold].T
    return np.hstack(
        [
            (labels, np.full_like(labels, record.class_count), record.target_areas),
            (target_classes, previous_classes, -pixel_counts),
            (target_classes, new_classes, pixel_counts),
        ]
    )


def compute_precision_recall(
    true_positives: NDArray[Any], detection_counts: NDArray[Any], target_counts: NDArray[Any]
) -> tuple[FloatArray, FloatArray]:
    """Compute precision and recall from counts. Both are NaN where `target_counts` is 0."""
    precision = np.where(target_counts > 0, true_positives / np.maximum(detection_counts, 1), np.nan)
    return precision, _divide_counts(true_positives, target_counts)


def compute_iou_and_accuracy(
    correct_pixels: NDArray[Any], target_pixels: NDArray[Any], predicted_pixels: NDArray[Any]
) -> tuple[FloatArray, FloatArray]:
    """Compute the per-class IoU and pixel accuracy from pixel counts. Each is NaN where its denominator is 0."""
    union_pixels = target_pixels + predicted_pixels - correct_pixels
    return _divide_counts(correct_pixels, union_pixels), _divide_counts(correct_pixels, target_pixels)


def compute_defined_mean(values: FloatArray) -> float | None:
    """Return the mean of the values that are not NaN, or None if all are NaN."""
    return None if np.isnan(values).all() else float(np.nanmean(values))


def _divide_counts(numerator: NDArray[Any], denominator: NDArray[Any]) -> FloatArray:
    return np.where(denominator > 0, numerator / np.maximum(denominator, 1), np.nan)


def _select_median_optimum(objective_values: Sequence[float]) -> float:
    """Return the median of the `SCORE_THRESHOLDS` that maximize the objective: it generalizes best to new images."""
    optimal_indices = np.flatnonzero(np.array(objective_values) >= max(objective_values) - _EPSILON)
    return float(SCORE_THRESHOLDS[optimal_indices[len(optimal_indices) // 2]])
