"""`test` and `validate` on a dataset of point labels. It needs no Trainer, because only counts are scored."""

import logging

import numpy as np

from livestock_vision.datasets.class_names import DEFAULT_CLASS_NAME
from livestock_vision.datasets.dataset import AnnotatedDataset, Sample, remap_sample_classes
from livestock_vision.datasets.signatures import find_training_duplicates
from livestock_vision.errors import InputError, format_truncated_list
from livestock_vision.evaluation.point_scores import evaluate_points, match_points
from livestock_vision.evaluation.storage import METRICS_FILENAME, PREDICTIONS_FILENAME
from livestock_vision.inference.tiling import TileOption
from livestock_vision.reports.point_report import write_point_report
from livestock_vision.reports.score_files import ScoreResult, write_predictions
from livestock_vision.structures.instances import Instances
from livestock_vision.training.evaluation_cli import TrainedModel
from livestock_vision.utils.files import write_json
from livestock_vision.utils.output_directory import REPORT_FILENAME, OutputDirectory
from livestock_vision.utils.progress import show_progress

logger = logging.getLogger(__name__)


def score_point_dataset(
    model: TrainedModel, dataset: AnnotatedDataset, requested_split: str, tile: TileOption, output: OutputDirectory
) -> ScoreResult:
    """Count the animals in the held-out images of `dataset`, and write the metrics, predictions and report.

    Args:
        model: The model, with the record of its training images.
        dataset: A dataset of point labels.
        requested_split: `test` or `val`. A dataset without that split is scored on `val`, or else entirely.
        tile: The value of `--tile`.
        output: An output directory that the caller has entered.
    """
    metadata = model.metadata
    predictor = model.create_predictor(tile)
    split = next((name for name in (requested_split, "val") if dataset.get_samples(name)), "all")
    samples = dataset.samples if split == "all" else dataset.get_samples(split)
    duplicates = set(find_training_duplicates(samples, metadata.trained_on, metadata.training_signatures))
    if len(duplicates) == len(samples):
        raise InputError(
            f"The model was trained on all images of {dataset.root}, or on near-duplicates of them. "
            "Set --data.root to other images."
        )
    # Points with no class are compared with the detections of all classes.
    class_names = (DEFAULT_CLASS_NAME,) if list(dataset.classes) == [DEFAULT_CLASS_NAME] else predictor.names
    remap_sample_classes(samples, class_names, dataset.root)

    threshold = predictor.count_threshold
    held_out_samples = [sample for sample in samples if sample not in duplicates]
    predictions = {sample: predictor(sample.path, threshold) for sample in show_progress(held_out_samples, "Counting")}
    records = [
        match_points(_merge_classes(instances, class_names), sample.instances)
        for sample, instances in predictions.items()
    ]
    notes = _collect_notes(duplicates)
    metrics = evaluate_points(records, class_names) | {
        "checkpoint": str(model.path.resolve()),
        "tile": tile,
        "labels": "points",
        "count_threshold": threshold,
        "counts": {sample.name: [len(sample.instances), len(instances)] for sample, instances in predictions.items()},
        "split": split,
        "excluded_images": {sample.name: sample.fingerprint for sample in samples if sample in duplicates},
        "data": str(dataset.root),
        "notes": notes,
    }
    for note in notes:
        logger.warning("%s", note)

    directory = output.create()
    write_predictions(directory / PREDICTIONS_FILENAME, predictions, metadata.classes, {"count_threshold": threshold})
    report_metadata = {"Model": f"{metadata.describe_model()}, {model.path}", "Dataset": dataset.root}
    write_point_report(directory / REPORT_FILENAME, "Counts against points", report_metadata, metrics, predictions)
    write_json(directory / METRICS_FILENAME, metrics)
    return ScoreResult(directory, metrics, dataset.blocking_issues)


def _merge_classes(predictions: Instances, class_names: tuple[str, ...]) -> Instances:
    """Give all `predictions` the single class of `class_names`, unless those are the model's."""
    if predictions.names == class_names:
        return predictions
    return Instances(predictions.size, predictions.masks, np.zeros(len(predictions)), class_names, predictions.boxes)


def _collect_notes(duplicates: set[Sample]) -> list[str]:
    if not duplicates:
        return []
    names = format_truncated_list(sorted(sample.name for sample in duplicates), 3)
    return [
        f"The model was trained on {len(duplicates)} of these images, or on near-duplicates of them ({names}). The "
        "scores exclude those. The other images may include its validation images, so expect larger errors on new ones."
    ]
