"""Checking that an export reproduces its checkpoint's predictions on annotated images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from livestock_vision.datasets.dataset import Sample
from livestock_vision.errors import InputError
from livestock_vision.evaluation.evaluator import evaluate
from livestock_vision.evaluation.matching import match_instances
from livestock_vision.inference.backends.base import InferenceBackend
from livestock_vision.inference.postprocessing import MIN_SCORE
from livestock_vision.inference.predictor import Predictor
from livestock_vision.media.images import ImageArray
from livestock_vision.media.resize import STRIDE, ResizedImage
from livestock_vision.networks.stages import StageName
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.masks import compute_mask_iou
from livestock_vision.utils.progress import get_worker_count, map_in_threads

FP32_AP_TOLERANCE = 0.005
# A weak model's AP is near 0 whatever its export computes, so the export must also match its top-scoring masks.
TOP_MASK_COUNT = 5
MATCH_IOU_THRESHOLD = 0.5
MIN_AGREEMENT = {"fp32": 0.95, "bf16": 0.8, "int8": 0.8}


class ParityResult(NamedTuple):
    """An export's metrics in one precision, and their changes from the checkpoint's.

    `agreement` is the fraction of the checkpoint's top-scoring masks that the export also predicts. `count_drift` is
    the result of `compute_count_drift`.
    """

    mask_ap: float
    count_mae: float
    mask_ap_change: float
    count_mae_change: float
    agreement: float
    count_drift: float


class ParityChecker:
    """Runs the checkpoint once, and compares exports with its predictions.

    Args:
        reference: The checkpoint's predictor, in fp32.
        samples: The annotated samples.
        images: The resized image of each sample.
    """

    def __init__(self, reference: Predictor, samples: Sequence[Sample], images: Sequence[ResizedImage]) -> None:
        self.image_count = len(samples)
        self._metadata = reference.metadata
        self._samples = samples
        self._images = images
        self._reference_predictions = self._predict_images(reference, "Running the checkpoint")
        self.reference_metrics = self._compute_metrics(reference, self._reference_predictions)

    def check_export(self, backend: InferenceBackend) -> ParityResult:
        """Run an export on all images and compare it with the checkpoint."""
        predictor = Predictor(backend, self._metadata)
        predictions = self._predict_images(predictor, f"Checking in {predictor.backend.precision}")
        metrics = self._compute_metrics(predictor, predictions)
        return ParityResult(
            mask_ap=metrics["mask_ap"],
            count_mae=metrics["count_mae"],
            mask_ap_change=metrics["mask_ap"] - self.reference_metrics["mask_ap"],
            count_mae_change=metrics["count_mae"] - self.reference_metrics["count_mae"],
            agreement=self._compute_agreement(predictions),
            count_drift=compute_count_drift(
                _count_classes(predictions, predictor.count_threshold),
                _count_classes(self._reference_predictions, predictor.count_threshold),
                _count_classes([sample.instances for sample in self._samples]),
            ),
        )

    def _predict_images(self, predictor: Predictor, description: str) -> list[Instances]:
        with predictor.backend.configure_workers(get_worker_count()) as backend:
            worker_predictor = Predictor(backend, predictor.metadata)

            def predict_image(image: ResizedImage) -> Instances:
                return worker_predictor.predict_batch([image], MIN_SCORE)[0]

            return list(map_in_threads(predict_image, self._images, description))

    def _compute_metrics(self, predictor: Predictor, predictions: Sequence[Instances]) -> dict[str, float]:
        records = [
            match_instances(instances, sample.instances, sample.crowds)
            for instances, sample in zip(predictions, self._samples, strict=True)
        ]
        summary = evaluate(records, predictor.names, predictor.threshold, predictor.count_threshold).summary
        return {"mask_ap": summary["mask_ap"], "count_mae": summary["count_mae"]}

    def _compute_agreement(self, predictions: Sequence[Instances]) -> float:
        is_matched: list[bool] = []
        for expected, actual in zip(self._reference_predictions, predictions, strict=True):
            ious = compute_mask_iou(expected.masks[:TOP_MASK_COUNT], actual.masks, [False] * len(actual))
            is_matched.extend(bool(row.max(initial=0) >= MATCH_IOU_THRESHOLD) for row in ious)
        return sum(is_matched) / len(is_matched) if is_matched else 1.0


def _count_classes(images: Sequence[Instances], threshold: float | None = None) -> NDArray[np.int64]:
    """Return the (I, K) instance counts by image and class."""
    if threshold is not None:
        images = [instances[instances.scores >= threshold] for instances in images]
    return np.array([np.bincount(instances.classes, minlength=len(instances.names)) for instances in images])


def compute_count_drift(
    counts: NDArray[np.int64], reference_counts: NDArray[np.int64], true_counts: NDArray[np.int64]
) -> float:
    """Return the shift of the class totals or the added absolute error, whichever is larger, relative to the total.

    All arguments are (I, K). One instance is exempt, since any rounding can move a score across the threshold.
    """
    shift = np.abs((counts - reference_counts).sum(0)).sum()
    added_error = np.abs(counts - true_counts).sum() - np.abs(reference_counts - true_counts).sum()
    total = max(int(reference_counts.sum()), int(true_counts.sum()), 1)
    return max(int(shift) - 1, int(added_error) - 1, 0) / total


def describe_parity_failure(
    result: ParityResult, precision: str, max_ap_loss: float, max_count_drift: float
) -> str | None:
    """Return a sentence that names the tolerance that `result` exceeds, or None if it passes."""
    ap_change = result.mask_ap_change
    if precision == "fp32" and abs(ap_change) > FP32_AP_TOLERANCE:
        return f"In fp32 the export's mask AP differs by {ap_change:+.4f}, and the tolerance is {FP32_AP_TOLERANCE}."
    if precision != "fp32" and -ap_change > max_ap_loss:
        return (
            f"In {precision} the export loses {-ap_change:.4f} mask AP, and --max_ap_loss is {max_ap_loss}; "
            f"its count MAE changes by {result.count_mae_change:+.2f}."
        )
    if result.count_drift > max_count_drift:
        return (
            f"In {precision} the export's counts drift by {result.count_drift:.3f} of the total, and --max_count_drift "
            f"is {max_count_drift}; its count MAE changes by {result.count_mae_change:+.2f}."
        )
    if result.agreement < MIN_AGREEMENT[precision]:
        return f"In {precision} the export matches only {result.agreement:.0%} of the checkpoint's top-scoring masks."
    return None


def require_dynamic_shapes(reference: Predictor, export: InferenceBackend, traced_images: ImageArray) -> None:
    """Raise `InputError` if the export is valid only for the shape of `traced_images`, which is (1, H, W, 3).

    Some timm backbones trace to a graph with that shape built in.
    """
    # The long side stays, because a single graph would resize the image to it.
    height, width = traced_images.shape[1:3]
    other_images = traced_images[:, :-STRIDE] if height == width else traced_images.swapaxes(1, 2)
    if _is_output_equal(reference, export, np.ascontiguousarray(other_images)):
        return
    # A mismatch on the traced shape too has another cause, which the parity check reports.
    if _is_output_equal(reference, export, traced_images):
        raise InputError(
            "The export of this model would support only one input shape. Nothing was written. "
            "Use the checkpoint, or train with another backbone."
        )


def _is_output_equal(reference: Predictor, export: InferenceBackend, images: ImageArray) -> bool:
    """Compare the scores of feature extraction, or a single graph's top score: the shape, and in fp32 the values."""
    expected = reference.backend.to_numpy(reference.backend.run_stage(StageName.EXTRACT_FEATURES, images)[0])
    if export.uses_dense_stages:
        expected = -np.sort(-expected)
    try:
        if export.is_single_graph:
            expected = expected.max(1)
            _, scores, *_ = export.run_stage(StageName.DETECT_INSTANCES, images, np.array(0, np.float32))
            actual = scores[:1] if len(scores) else expected  # all masks may be empty
        else:
            actual = export.to_numpy(export.run_stage(StageName.EXTRACT_FEATURES, images)[0])
    except Exception:  # ONNX Runtime's exceptions have no other common base class.
        return False
    if actual.shape != expected.shape:
        return False
    return export.precision != "fp32" or np.allclose(actual, expected, rtol=0.01, atol=0.01)
