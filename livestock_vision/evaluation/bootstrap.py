"""Confidence intervals from a percentile bootstrap over images.

A resample is represented as a weight per image, so that all resamples are evaluated at once. The weights depend only
on the images. Two models evaluated on the same images therefore get the same resamples, and their differences are
paired.
"""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livestock_vision.evaluation.matching import (
    ALL_AREAS_INDEX,
    FALSE_POSITIVE,
    IOU_50_INDEX,
    IOU_75_INDEX,
    IOU_THRESHOLDS,
    TRUE_POSITIVE,
)
from livestock_vision.evaluation.scores import (
    RECALL_THRESHOLDS,
    FloatArray,
    IoUType,
    Scores,
    compute_iou_and_accuracy,
    compute_precision_recall,
    list_pixel_confusion_terms,
)
from livestock_vision.evaluation.sparse_counts import SparseCounts

RESAMPLE_COUNT = 1000
# Above this number, images are resampled in random groups, which keeps the run time linear in the image count.
MAX_GROUP_COUNT = 250
MIN_IMAGE_COUNT = 2  # a single image has no sampling variance to estimate
_MAX_CHUNK_ELEMENTS = 2**21


def compute_intervals(scores: Scores, threshold: float, count_threshold: float) -> dict[str, list[float] | None]:
    """Compute the 95% confidence interval of each metric. The result is empty below `MIN_IMAGE_COUNT` images."""
    if len(scores.records) < MIN_IMAGE_COUNT:
        return {}
    resampled_metrics = resample_metrics(scores, threshold, count_threshold)
    return {key: compute_percentile_interval(values) for key, values in resampled_metrics.items()}


def compute_percentile_interval(values: FloatArray) -> list[float] | None:
    """Return the 2.5th and 97.5th percentiles of the values that are not NaN, or None if all are NaN."""
    defined_values = values[~np.isnan(values)]
    if not len(defined_values):
        return None
    return list(np.quantile(defined_values, (0.025, 0.975)).tolist())


def resample_metrics(scores: Scores, threshold: float, count_threshold: float) -> dict[str, FloatArray]:
    """Compute each metric on `RESAMPLE_COUNT` bootstrap resamples. It is NaN where it is undefined for a resample."""
    # Ranking by fingerprint makes the groups pseudorandom, and independent of file names and record order.
    order = sorted(range(len(scores.records)), key=lambda index: scores.records[index].fingerprint)
    group_indices = np.argsort(order) % MAX_GROUP_COUNT
    group_count = int(group_indices.max()) + 1
    probabilities = np.full(group_count, 1 / group_count)
    weights = np.random.default_rng(0).multinomial(group_count, probabilities, RESAMPLE_COUNT).astype(np.float64)
    return compute_weighted_metrics(scores, threshold, count_threshold, group_indices, weights)


def compute_weighted_metrics(
    scores: Scores, threshold: float, count_threshold: float, group_indices: NDArray[np.int64], weights: FloatArray
) -> dict[str, FloatArray]:
    """Compute each metric for R weightings of I images in G groups.

    Args:
        scores: The pooled match records.
        threshold: The minimum score for precision, recall and the pixel metrics.
        count_threshold: The minimum score for the count metrics.
        group_indices: (I,), the column of `weights` for each image.
        weights: (R, G), the multiplicity of each group in each resample.

    Returns:
        An (R,) array for each metric key.
    """

    def sum_over_images(image_values: NDArray[Any]) -> FloatArray:
        """Reduce (I,) values to their (R,) weighted sums."""
        return weights @ np.bincount(group_indices, image_values, weights.shape[1])

    def sum_by_class(counts: SparseCounts) -> FloatArray:
        """Reduce (I, K) counts to their (R, K) weighted sums."""
        group_counts = np.zeros((weights.shape[1], counts.shape[1]))
        np.add.at(group_counts, (group_indices[counts.image_indices], counts.class_indices), counts.values)
        return weights @ group_counts

    target_counts = sum_by_class(scores.target_counts)
    is_above_threshold = scores.detection_scores >= threshold
    metrics: dict[str, FloatArray] = {}
    for iou_type in IoUType:
        ap_keys = (f"{iou_type}_ap", f"{iou_type}_ap50", f"{iou_type}_ap75")
        aps = map(_average_classes, _compute_class_aps(scores, iou_type, group_indices, weights, target_counts))
        metrics |= zip(ap_keys, aps, strict=True)
        outcomes = scores.outcomes[iou_type][ALL_AREAS_INDEX, IOU_50_INDEX]
        true_positives = sum_by_class(scores.count_detections(is_above_threshold & (outcomes == TRUE_POSITIVE)))
        false_positives = sum_by_class(scores.count_detections(is_above_threshold & (outcomes == FALSE_POSITIVE)))
        precision, recall = compute_precision_recall(true_positives, true_positives + false_positives, target_counts)
        metrics[iou_type.precision_key] = _average_classes(precision)
        metrics[iou_type.recall_key] = _average_classes(recall)

    group_pixel_counts = _count_group_pixels(scores, threshold, group_indices, weights.shape[1])
    correct_pixels, target_pixels, predicted_pixels = weights @ group_pixel_counts
    iou, pixel_accuracy = compute_iou_and_accuracy(correct_pixels, target_pixels, predicted_pixels)
    metrics |= {"miou": _average_classes(iou), "mpa": _average_classes(pixel_accuracy)}

    count_errors = scores.compute_count_errors(count_threshold).sum(1)
    image_counts = sum_over_images(np.ones(len(group_indices)))
    return metrics | {
        "pa": correct_pixels.sum(1) / target_pixels.sum(1),
        "count_mae": sum_over_images(np.abs(count_errors)) / image_counts,
        "count_rmse": np.sqrt(sum_over_images(np.square(count_errors)) / image_counts),
        "count_bias": sum_over_images(count_errors) / image_counts,
    }


def _average_classes(values: FloatArray) -> FloatArray:
    """Reduce (R, K) values to the (R,) means of those that are not NaN."""
    # A resample with no instances is an all-NaN row, for which nanmean warns.
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.asarray(np.nanmean(values, 1))


def _count_group_pixels(
    scores: Scores, threshold: float, group_indices: NDArray[np.int64], group_count: int
) -> FloatArray:
    """Return the (3, G, K + 1) correct, ground-truth and predicted pixel counts by group and class."""
    counts = np.zeros((3, group_count, len(scores.class_names) + 1))
    for record, group_index in zip(scores.records, group_indices, strict=True):
        target_classes, predicted_classes, pixel_counts = list_pixel_confusion_terms(record, threshold)
        np.add.at(counts[0, group_index], target_classes, pixel_counts * (target_classes == predicted_classes))
        np.add.at(counts[1, group_index], target_classes, pixel_counts)
        np.add.at(counts[2, group_index], predicted_classes, pixel_counts)
    return counts


def _compute_class_aps(
    scores: Scores, iou_type: IoUType, group_indices: NDArray[np.int64], weights: FloatArray, target_counts: FloatArray
) -> FloatArray:
    """Compute the (3, R, K) AP, AP50 and AP75 by resample and class, given the (R, K) `target_counts`."""
    class_aps = np.full((3, *target_counts.shape), np.nan)
    for class_index in np.flatnonzero(target_counts.any(0)):
        detection_indices = scores.class_detection_indices[class_index]
        detection_groups = group_indices[scores.image_indices[detection_indices]]
        outcomes = scores.outcomes[iou_type][ALL_AREAS_INDEX][:, detection_indices]
        ap = np.empty((len(IOU_THRESHOLDS), len(weights)))
        for iou_index, row in enumerate(outcomes):
            if iou_index and np.array_equal(row, outcomes[iou_index - 1]):  # typical of a rare class
                ap[iou_index] = ap[iou_index - 1]
            else:
                ap[iou_index] = _compute_weighted_ap(row, detection_groups, weights, target_counts[:, class_index])
        class_aps[..., class_index] = ap.mean(0), ap[IOU_50_INDEX], ap[IOU_75_INDEX]
    return class_aps


def _compute_weighted_ap(
    outcomes: NDArray[np.int8], detection_groups: NDArray[np.int64], weights: FloatArray, target_counts: FloatArray
) -> FloatArray:
    """Compute the (R,) AP of one class at one IoU threshold.

    Args:
        outcomes: (D,), in descending score order.
        detection_groups: (D,), the column of `weights` for each detection.
        weights: (R, G).
        target_counts: (R,) numbers of ground-truth instances.
    """
    resample_count, group_count = weights.shape
    is_true_positive = outcomes == TRUE_POSITIVE
    is_false_positive = outcomes == FALSE_POSITIVE
    true_positive_count = int(is_true_positive.sum())
    if not true_positive_count:
        return np.where(target_counts > 0, 0.0, np.nan)

    # Precision has local maxima only at true positives, so count each group's false positives before each of those.
    false_positives = np.zeros((group_count, true_positive_count + 1))
    np.add.at(false_positives, (detection_groups[is_false_positive], is_true_positive.cumsum()[is_false_positive]), 1)
    preceding_false_positives = false_positives.cumsum(1)[:, :true_positive_count]

    ap = np.zeros(resample_count)
    chunk_size = max(_MAX_CHUNK_ELEMENTS // true_positive_count, 1)
    for start in range(0, resample_count, chunk_size):
        chunk = slice(start, start + chunk_size)
        true_positives = weights[chunk][:, detection_groups[is_true_positive]].cumsum(1)
        precision = true_positives / np.maximum(true_positives + weights[chunk] @ preceding_false_positives, 1)
        envelope = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
        recall = true_positives / np.maximum(target_counts[chunk, None], 1)
        thresholds_reached = np.searchsorted(RECALL_THRESHOLDS, recall, "right")
        ap[chunk] = (envelope * np.diff(thresholds_reached, axis=1, prepend=0)).sum(1) / len(RECALL_THRESHOLDS)
    return np.where(target_counts > 0, ap, np.nan)
