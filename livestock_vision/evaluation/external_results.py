"""Evaluation of COCO results files from other tools."""

from typing import NamedTuple

from livestock_vision.datasets.dataset import AnnotatedDataset, Sample
from livestock_vision.datasets.formats.coco_results import CocoResults
from livestock_vision.errors import InputError
from livestock_vision.evaluation.evaluator import DatasetEvaluation, evaluate_samples
from livestock_vision.structures.instances import Instances

# If no detection scores below this, the other tool has probably applied a score threshold.
_MAX_EXPECTED_MIN_SCORE = 0.05


class _SplitPredictions(NamedTuple):
    split: str
    samples: list[Sample]
    predictions: list[Instances]
    notes: list[str]  # on how the results were matched to the dataset


def evaluate_results(
    results: CocoResults,
    dataset: AnnotatedDataset,
    split: str | None = None,
    threshold: float | None = None,
    count_threshold: float | None = None,
    validation_results: CocoResults | None = None,
) -> DatasetEvaluation:
    """Evaluate `results` against `dataset`. The summary also contains `split` and `notes`.

    A threshold that is None is selected on `validation_results` if given, and otherwise read from `results`. If it is
    still undefined, `count_threshold` defaults to `threshold`, and `threshold` is selected on the evaluated images.

    Args:
        results: The predictions to evaluate.
        dataset: The ground truth.
        split: A split name or `all`. If None, it is inferred from the images in `results`.
        threshold: The minimum score for precision, recall and the pixel metrics.
        count_threshold: The minimum score for the count metrics.
        validation_results: The same model's predictions on the validation split.
    """
    split, samples, predictions, notes = _match_split(results, dataset, split)
    defaults = results.info
    if validation_results is not None:
        val_samples = _get_split_samples(dataset, "val")
        val_predictions = validation_results.match_dataset(dataset, {"val": val_samples}).get_predictions(val_samples)
        defaults = evaluate_samples(val_samples, val_predictions).summary
    if threshold is None:
        threshold = defaults.get("threshold")
    if count_threshold is None:
        count_threshold = defaults.get("count_threshold")
    if count_threshold is None:
        count_threshold = threshold
    _validate_threshold("threshold", threshold)
    _validate_threshold("count_threshold", count_threshold)

    evaluation = evaluate_samples(samples, predictions, threshold, count_threshold)
    notes += evaluation.list_model_label_notes()
    if threshold is None and split != "val":
        notes.append(
            "The thresholds were selected on the evaluated images, so all metrics except AP are optimistically biased. "
            "Pass --val_predictions or --threshold."
        )
    detection_scores = evaluation.scores.detection_scores
    if len(detection_scores) and detection_scores.min() > _MAX_EXPECTED_MIN_SCORE:
        notes.append(
            f"The minimum detection score is {detection_scores.min():.2f}. "
            "If detections with lower scores were discarded, AP is underestimated."
        )
    evaluation.summary |= {"split": split, "notes": notes}
    return evaluation


def _validate_threshold(name: str, value: object) -> None:
    if value is not None and not (isinstance(value, int | float) and 0 <= value <= 1):
        raise InputError(f"{name} must be a number from 0 to 1; got {value!r}.")


def _get_split_samples(dataset: AnnotatedDataset, split: str) -> list[Sample]:
    samples = dataset.samples if split == "all" else dataset.get_samples(split)
    if not samples:
        available_splits = ", ".join([*dataset.get_split_names(), "all"])
        raise InputError(f"{dataset.root} has no images in the split {split}. Available splits: {available_splits}.")
    return samples


def _match_split(results: CocoResults, dataset: AnnotatedDataset, requested_split: str | None) -> _SplitPredictions:
    """Determine which samples `results` covers, and return the predictions for each of them."""
    split_names = dataset.get_split_names()
    predefined_splits = split_names[::-1] if len(split_names) > 1 else []  # test first
    held_out_splits = [name for name in predefined_splits if name != "train"]
    if requested_split:
        candidate_splits = [requested_split]
    elif results.has_image_list:
        candidate_splits = [*predefined_splits, "all"]
    else:
        candidate_splits = held_out_splits or ["all"]

    samples_by_split = {name: _get_split_samples(dataset, name) for name in candidate_splits}
    matched = results.match_dataset(dataset, samples_by_split)
    split = matched.split
    samples = samples_by_split[split]
    notes = matched.notes
    missing_count = len(samples) - len(matched.predictions)
    empty_image_count = sum(not len(sample.instances) for sample in samples)
    if missing_count and results.has_image_list and not requested_split and split not in held_out_splits:
        # Typically the test images of a run that generated its split.
        notes.append(f"Only the {len(matched.predictions)} of {len(samples)} images listed in the file are evaluated.")
        split = "listed"
        samples = list(matched.predictions)
    elif missing_count > empty_image_count:
        notes.append(
            f"{missing_count} of the {len(samples)} images have no results, and are treated as having no detections."
        )
    if not samples:
        raise InputError(f"{results.path} lists none of the annotated images of {dataset.root}. Check both paths.")
    return _SplitPredictions(split, samples, matched.get_predictions(samples), notes)
