"""The notes in `metrics.json`: reasons why the scores may not estimate the accuracy on new images."""

from livestock_vision.checkpoints.metadata import CheckpointMetadata
from livestock_vision.datasets.dataset import AnnotatedDataset, Sample
from livestock_vision.datasets.split_records import find_trained_samples, match_recorded_splits
from livestock_vision.datasets.splits import find_leak_sources
from livestock_vision.errors import InputError, format_truncated_list
from livestock_vision.evaluation.evaluator import DatasetEvaluation


def collect_evaluation_notes(
    evaluation: DatasetEvaluation,
    dataset: AnnotatedDataset,
    metadata: CheckpointMetadata,
    requested_split: str,
    group_by: str | None,
) -> list[str]:
    """Return one note for each source of bias, given that `requested_split` is `test` or `val`."""
    notes = [issue.message for issue in dataset.problems if issue.kind == "not_in_split"]
    scored_split = evaluation.summary["split"]
    if requested_split == "test" and scored_split == "val":
        notes.append(
            "The dataset has no test split, so these are the scores of the validation images, which were used to "
            "select the model. Expect lower scores on new images."
        )

    notes += evaluation.list_model_label_notes()
    if duplicate_note := evaluation.describe_training_duplicates():
        notes.append(duplicate_note)
    if unknown_count := len(metadata.digests_without_signature):
        notes.append(
            f"The model has no signatures of {unknown_count} training images, because version 0.4.0 stored none. "
            "Only identical copies of those images are excluded from the scores."
        )

    recorded_splits = match_recorded_splits(dataset, metadata.split)
    if scored_split in dataset.time_range_splits:
        notes.append(
            "The dataset has too few videos or views to hold out entire ones, so these images are later time ranges "
            "of the training videos. Expect lower scores on other videos."
        )
    else:
        seen_splits = {sample: split for sample, split in recorded_splits.items() if split == "val" != scored_split}
        seen_splits |= dict.fromkeys(find_trained_samples(dataset, recorded_splits, metadata.trained_on), "train")
        notes += _describe_relatives(evaluation.samples, seen_splits, group_by)

    validation_count = sum(recorded_splits.get(sample) == "val" for sample in evaluation.samples)
    if validation_count and requested_split == "test" and scored_split != "val":
        notes.append(
            f"{validation_count} of these images were in the validation split that was used to select the model."
        )

    scored_size = evaluation.summary["image_size"]
    if scored_size != metadata.image_size:
        notes.append(f"The model was trained at {metadata.image_size} px, and is scored at {scored_size} px.")
    if metadata.validation_ap is None:
        origin = "those of the model that was fine-tuned" if metadata.threshold_prior else "the defaults"
        notes.append(f"The model was never validated, so its thresholds are {origin}.")
    return notes


def _describe_relatives(samples: list[Sample], seen_splits: dict[Sample, str], group_by: str | None) -> list[str]:
    """Return a note if any of `samples` is related to an image that the model was trained or validated on."""
    splits = dict.fromkeys(samples, "test") | seen_splits
    try:
        sources = find_leak_sources(splits, group_by)
    except InputError:  # The run's `group_by` need not apply to another dataset.
        sources = find_leak_sources(splits, None)
    examples = [
        f"{sample.name} and {source.name} are {reason}"
        for sample, (source, reason) in sources.items()
        if splits[sample] == "test"
    ]
    if not examples:
        return []
    return [
        f"{len(examples)} of the {len(samples)} scored images are related to training or validation images, which "
        f"biases the scores upward: {format_truncated_list(examples, 2, separator='; ')}."
    ]
