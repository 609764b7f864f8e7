"""Count metrics against point labels, which allow no mask or box metrics."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from livestock_vision.evaluation.bootstrap import MIN_IMAGE_COUNT, RESAMPLE_COUNT, compute_percentile_interval
from livestock_vision.evaluation.evaluator import compute_count_metrics
from livestock_vision.structures.instances import Instances


class PointRecord(NamedTuple):
    """The counts of one image, each (K,) by class."""

    point_counts: NDArray[np.int64]
    predicted_counts: NDArray[np.int64]
    matched_counts: NDArray[np.int64]


def match_points(predictions: Instances, points: Instances) -> PointRecord:
    """Match each point to at most one prediction of its class whose box contains it, with as many matches as possible.

    A box is used and not the mask, because a point is often placed between an animal's legs or on its outline.
    """
    centers = points.boxes.reshape(-1, 1, 2, 2).mean(2)
    is_inside = ((centers >= predictions.boxes[:, :2]) & (centers <= predictions.boxes[:, 2:])).all(-1)
    is_candidate = is_inside & (points.classes[:, None] == predictions.classes)
    is_matched = maximum_bipartite_matching(csr_array(is_candidate), perm_type="column") >= 0
    labels = points.classes, predictions.classes, points.classes[is_matched]
    return PointRecord(*(np.bincount(classes, minlength=len(points.names)) for classes in labels))


def evaluate_points(records: Sequence[PointRecord], class_names: Sequence[str]) -> dict[str, Any]:
    """Return the metrics of all classes together, their 95% bootstrap `intervals`, and those `per_class`."""
    counts = np.array(records)  # (I, 3, K)
    totals = counts.sum(2)
    per_class = {name: _compute_metrics(counts[..., index]) for index, name in enumerate(class_names)}
    summary = _compute_metrics(totals) | {"images": len(records), "per_class": per_class}
    return summary | {"intervals": _compute_intervals(totals) if len(records) >= MIN_IMAGE_COUNT else {}}


def _compute_metrics(counts: NDArray[np.int64]) -> dict[str, Any]:
    """`counts` is (I, 3), with the fields of `PointRecord`. An undefined metric is None."""
    errors = counts[:, 1] - counts[:, 0]
    point_count, predicted_count, matched_count = counts.sum(0).tolist()
    return compute_count_metrics(errors) | {
        "count_relative_error": int(np.abs(errors).sum()) / point_count if point_count else None,
        "point_precision": matched_count / predicted_count if predicted_count else None,
        "point_recall": matched_count / point_count if point_count else None,
        "instances": point_count,
    }


def _compute_intervals(counts: NDArray[np.int64]) -> dict[str, list[float] | None]:
    rng = np.random.default_rng(0)
    resamples = [_compute_metrics(rng.choice(counts, len(counts))) for _ in range(RESAMPLE_COUNT)]
    return {
        key: compute_percentile_interval(np.array([metrics[key] for metrics in resamples], np.float64))
        for key in resamples[0]
        if key != "instances"
    }
