"""The evaluator shared by validation, `test`, `score`, `export` and `compare`."""

import platform
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livestock_vision import __version__
from livestock_vision.datasets.dataset import MODEL_LABELLED_FIELD, Sample, compute_fingerprint
from livestock_vision.errors import format_truncated_list
from livestock_vision.evaluation.bootstrap import compute_intervals
from livestock_vision.evaluation.boundaries import compute_boundary_iou
from livestock_vision.evaluation.matching import (
    ALL_AREAS_INDEX,
    AREA_RANGES,
    IOU_50_INDEX,
    IOU_75_INDEX,
    MatchRecord,
    match_sample,
)
from livestock_vision.evaluation.scores import (
    FloatArray,
    IoUType,
    Scores,
    compute_defined_mean,
    compute_iou_and_accuracy,
    compute_pixel_confusion,
)
from livestock_vision.structures.instances import Instances

_REPORTED_LIBRARIES = ("torch", "torchvision", "timm", "lightning", "albumentations", "numpy", "pycocotools")
_METRICS_WITH_DUPLICATES = ("mask_ap", "mask_ap50", "box_ap", "miou", "count_mae", "images")


@dataclass
class Evaluation:
    """The result of `evaluate`."""

    scores: Scores
    summary: dict[str, Any]  # metrics and thresholds, with the keys of metrics.json


@dataclass
class DatasetEvaluation:
    """An evaluation together with its samples and their predictions, one `Instances` per sample."""

    samples: list[Sample]
    predictions: list[Instances]
    scores: Scores
    summary: dict[str, Any]  # the content of metrics.json
    # The near-duplicates of training images that are not in `samples`.
    excluded_predictions: dict[Sample, Instances] = field(default_factory=dict)

    def describe_training_duplicates(self) -> str | None:
        """Return a note on the near-duplicates of the model's training images, if there are any."""
        duplicate_count = self.summary.get("training_duplicates")
        if not duplicate_count:
            return None
        text = f"The model was trained on {duplicate_count} of these images, or on near-duplicates of them"
        if not self.excluded_predictions:
            return (
                f"{text}. Excluding them would leave no instance, so these are scores on training data, and do not "
                "estimate the accuracy on new images. Evaluate on other images."
            )
        names = format_truncated_list([sample.name for sample in self.excluded_predictions], 3)
        return f"{text} ({names}). The scores exclude those, and cover the other {len(self.samples)}."

    def list_model_label_notes(self) -> list[str]:
        """Return a note if the ground truth of any image is model-labelled."""
        model_names = [sample.fields[MODEL_LABELLED_FIELD] for sample in self.samples if sample.is_model_labelled]
        if not model_names:
            return []
        return [
            f"The ground truth of {len(model_names)} of these {len(self.samples)} images is model-labelled "
            f"({format_truncated_list(sorted(set(model_names)), 3)}). Unless it was corrected, the scores measure the "
            "agreement with that model, and overestimate the accuracy."
        ]

    def add_exclusions(self) -> None:
        """Add the excluded images to `summary` and, if there are any, the main metrics that including them gives."""
        records = [match_sample(instances, sample) for sample, instances in self.excluded_predictions.items()]
        self.summary["excluded_images"] = {record.image_name: record.fingerprint for record in records}
        if records:
            thresholds = self.summary["threshold"], self.summary["count_threshold"]
            summary = evaluate([*self.scores.records, *records], self.scores.class_names, *thresholds).summary
            self.summary["with_duplicates"] = {key: summary[key] for key in _METRICS_WITH_DUPLICATES}

    def get_thresholded_predictions(self) -> list[Instances]:
        """Return the detections that `predict` would output: those with a score of at least `threshold`."""
        threshold = self.summary["threshold"]
        return [instances[instances.scores >= threshold] for instances in self.predictions]

    def compute_boundary_iou(self) -> float | None:
        """Compute the Boundary IoU of the thresholded predictions."""
        targets = [sample.instances for sample in self.samples]
        return compute_boundary_iou(zip(self.get_thresholded_predictions(), targets, strict=True))

    def add_intervals_and_provenance(self) -> None:
        """Add confidence intervals, the data fingerprint and library versions to `summary`.

        Reports need these; per-epoch validation does not.
        """
        versions = {"livestock-vision": __version__, "python": platform.python_version()}
        versions |= {library: version(library) for library in _REPORTED_LIBRARIES}
        self.summary |= {
            "intervals": compute_intervals(self.scores, self.summary["threshold"], self.summary["count_threshold"]),
            "fingerprint": compute_fingerprint(record.fingerprint for record in self.scores.records),
            "versions": versions,
        }


def evaluate(
    records: Sequence[MatchRecord],
    class_names: Sequence[str],
    threshold: float | None = None,
    count_threshold: float | None = None,
) -> Evaluation:
    """Compute all metrics from per-image match records.

    A metric that is undefined for the data, such as the AP of a class with no instances, is None.

    Args:
        records: One record per image.
        class_names: The names that the records' class indices refer to.
        threshold: The minimum score for precision, recall and the pixel metrics. If None, it is selected on `records`.
        count_threshold: The minimum score for the count metrics. If None, it is selected on `records`.
    """
    scores = Scores(records, class_names)
    if threshold is None:
        threshold = scores.select_threshold()
    if count_threshold is None:
        count_threshold = scores.select_count_threshold()

    detection_metrics = _compute_detection_metrics(scores, threshold)
    confusion = compute_pixel_confusion(records, threshold)
    correct_pixels = confusion.diagonal()
    iou, pixel_accuracy = compute_iou_and_accuracy(correct_pixels, confusion.sum(1), confusion.sum(0))
    count_errors = scores.compute_count_errors(count_threshold)
    instance_counts = scores.target_counts.sum(0)

    class_metrics = detection_metrics | {"iou": iou, "pa": pixel_accuracy}
    per_class = {}
    for class_index, class_name in enumerate(class_names):
        per_class[class_name] = {
            **{key: compute_defined_mean(values[class_index]) for key, values in class_metrics.items()},
            **compute_count_metrics(count_errors[:, class_index]),
            "instances": int(instance_counts[class_index]),
        }
    summary = {
        **{key: compute_defined_mean(values) for key, values in detection_metrics.items()},
        "miou": compute_defined_mean(iou),
        "mpa": compute_defined_mean(pixel_accuracy),
        "pa": float(correct_pixels.sum() / confusion.sum()),
        **compute_count_metrics(count_errors.sum(1)),
        "threshold": threshold,
        "count_threshold": count_threshold,
        "images": len(records),
        "instances": int(instance_counts.sum()),
        "per_class": per_class,
    }
    return Evaluation(scores, summary)


def evaluate_samples(
    samples: Sequence[Sample],
    predictions: Sequence[Instances],
    threshold: float | None = None,
    count_threshold: float | None = None,
) -> DatasetEvaluation:
    """Match `predictions` to the annotations of `samples`, and pass the records to `evaluate`."""
    records = [match_sample(instances, sample) for instances, sample in zip(predictions, samples, strict=True)]
    evaluation = evaluate(records, samples[0].instances.names, threshold, count_threshold)
    return DatasetEvaluation(list(samples), list(predictions), evaluation.scores, evaluation.summary)


def _compute_detection_metrics(scores: Scores, threshold: float) -> dict[str, FloatArray]:
    """Compute AP, AR, precision and recall of masks and boxes, each as a (K,) array."""
    metrics = {}
    for iou_type in IoUType:
        curves, max_recalls = scores.compute_precision_curves(iou_type)
        ap = curves.mean(-1)  # (K, A, T)
        metrics[f"{iou_type}_ap"] = ap[:, ALL_AREAS_INDEX].mean(-1)
        metrics[f"{iou_type}_ap50"] = ap[:, ALL_AREAS_INDEX, IOU_50_INDEX]
        metrics[f"{iou_type}_ap75"] = ap[:, ALL_AREAS_INDEX, IOU_75_INDEX]
        for area_index, area_name in enumerate(AREA_RANGES):
            if area_index != ALL_AREAS_INDEX:
                metrics[f"{iou_type}_ap_{area_name}"] = ap[:, area_index].mean(-1)
        metrics[f"{iou_type}_ar"] = max_recalls[:, ALL_AREAS_INDEX].mean(-1)
        precision, recall = scores.compute_precision_recall(iou_type, threshold)
        metrics[iou_type.precision_key] = precision
        metrics[iou_type.recall_key] = recall
    return metrics


def compute_count_metrics(count_errors: NDArray[np.int64]) -> dict[str, float]:
    return {
        "count_mae": float(np.abs(count_errors).mean()),
        "count_rmse": float(np.sqrt(np.square(count_errors).mean())),
        "count_bias": float(count_errors.mean()),
        "count_exact": float((count_errors == 0).mean()),
    }
