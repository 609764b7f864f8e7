"""The assignment of a data module's images to splits: generated, a fold, or restored from a checkpoint."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from numbers import Integral

from livestock_vision.checkpoints.metadata import CheckpointMetadata
from livestock_vision.datasets.dataset import DATASET_WIDE, AnnotatedDataset, Fold, Sample, ValidationIssue
from livestock_vision.datasets.folds import assign_fold_splits, move_groups_to_known_splits
from livestock_vision.datasets.readers import resolve_dataset_root
from livestock_vision.datasets.split_records import (
    find_known_splits,
    find_training_leaks,
    match_recorded_splits,
    recover_signatures,
)
from livestock_vision.datasets.splits import format_split_sizes, resolve_splits
from livestock_vision.datasets.validation import log_issues, read_dataset
from livestock_vision.errors import InputError, format_truncated_list

logger = logging.getLogger(__name__)


class SplitResolver:
    """Sets the `split` of a dataset's samples in place. The arguments are the data module's options.

    Attributes:
        active_fold: The fold that the splits represent, once they are resolved or restored.
    """

    def __init__(
        self, dataset: AnnotatedDataset, fractions: Sequence[float], seed: int, group_by: str | None, fold: Fold | None
    ) -> None:
        self._dataset = dataset
        self._fractions = fractions
        self._seed = seed
        self._group_by = group_by
        self._requested_fold = fold
        self.active_fold: Fold | None = None
        self._are_splits_resolved = False
        self._searched_roots: set[str] = set()
        self._predefined_splits: dict[Sample, str | None] = {}  # set when `resolve` assigns the splits

    def resolve(self, previous: CheckpointMetadata | None = None) -> None:
        """Implement `LivestockDataModule.resolve_splits`."""
        dataset = self._dataset
        known_splits = self._find_known_splits(previous, self._match_record(previous)) if previous else {}
        if not self._are_splits_resolved:
            logged_issue_count = len(dataset.problems)
            self._predefined_splits = {sample: sample.split for sample in dataset.samples}
            if fold := self._requested_fold:
                if len(dataset.get_split_names()) > 1:
                    logger.info("Pooling the predefined splits (%s) into folds.", format_split_sizes(dataset))
                assign_fold_splits(dataset, fold, self._fractions, self._seed, self._group_by)
                self.active_fold = fold
            else:
                resolve_splits(dataset, self._fractions, self._seed, self._group_by, known_splits)
            dataset.problems += find_training_leaks(known_splits) + _find_untrained_classes(dataset)
            log_issues(dataset.problems[logged_issue_count:])
            split_sizes = format_split_sizes(dataset)
            fold_suffix = f", {self.active_fold}" if self.active_fold else ""
            logger.info("Data: %s (%s), %s images%s", dataset.root, dataset.format, split_sizes, fold_suffix)
            self._are_splits_resolved = True
        for split in ("train", "val"):
            if not any(dataset.count_instances_by_class(split).values()):
                raise InputError(
                    f"The {split} split of {dataset.root} has no instances. Add labeled images, or change the split."
                )

    def restore(self, metadata: CheckpointMetadata, resume: bool) -> None:
        """Use a checkpoint's split, if this is the dataset that it was trained on. `resume` requires that it is."""
        trained_fold = Fold.from_options(metadata.data_options)
        if resume and self._requested_fold != trained_fold:
            raise InputError(
                f"A resumed run cannot change its fold: it was trained on {trained_fold or 'no fold'}, but the options "
                f"select {self._requested_fold or 'no fold'}. Omit --data.num_folds and --data.fold."
            )
        if not metadata.split and not resume:
            return
        recorded_splits = self._match_record(metadata)
        if not self._are_splits_resolved:
            if self._requested_fold in (None, trained_fold):
                self._restore_splits(metadata, recorded_splits, trained_fold, resume)
        elif self._predefined_splits:
            self._revise_splits(metadata, recorded_splits, trained_fold)

    def _match_record(self, metadata: CheckpointMetadata) -> dict[Sample, str]:
        """Return the recorded splits, and add the signatures that `metadata` lacks, as one of version 0.4.0 does."""
        recorded_splits = _match_and_add_signatures(self._dataset, metadata)
        root = metadata.data_options.get("root")
        if metadata.digests_without_signature and root and root not in self._searched_roots:
            self._searched_roots.add(root)
            with suppress(InputError, OSError):  # The training data may be gone, which the evaluation notes report.
                if (directory := resolve_dataset_root(root)) != self._dataset.root:
                    _match_and_add_signatures(read_dataset(directory), metadata)
        return recorded_splits

    def _find_known_splits(self, metadata: CheckpointMetadata, recorded_splits: dict[Sample, str]) -> dict[Sample, str]:
        return find_known_splits(self._dataset, recorded_splits, metadata.trained_on, metadata.training_signatures)

    def _revise_splits(
        self, metadata: CheckpointMetadata, recorded_splits: dict[Sample, str], trained_fold: Fold | None
    ) -> None:
        """Keep a checkpoint's training images out of the held-out splits. Lightning loads it only after `setup`."""
        dataset = self._dataset
        known_splits = self._find_known_splits(metadata, recorded_splits)
        reported_issues = dict.fromkeys(dataset.problems)
        is_unchanged = all(recorded_splits.get(sample) == sample.split for sample in dataset.samples)
        if known_splits and not is_unchanged:
            if self.active_fold is None:
                for sample, split in self._predefined_splits.items():
                    sample.split = split
                resolve_splits(dataset, self._fractions, self._seed, self._group_by, known_splits)
            elif self.active_fold == trained_fold:
                move_groups_to_known_splits(dataset.samples, recorded_splits, self._group_by)
        issues = dataset.problems + find_training_leaks(known_splits)
        new_issues = [issue for issue in issues if issue not in reported_issues]
        dataset.problems = [*reported_issues, *new_issues]
        log_issues(new_issues)

    def _restore_splits(
        self, metadata: CheckpointMetadata, recorded_splits: dict[Sample, str], fold: Fold | None, resume: bool
    ) -> None:
        dataset = self._dataset
        has_train_and_held_out = {"train"} < set(recorded_splits.values())
        is_same_dataset = has_train_and_held_out and 2 * len(recorded_splits) > len(metadata.split)
        if resume and not is_same_dataset:
            raise InputError(f"{dataset.root} does not contain this run's training images. Set --data.root.")
        # Predefined splits are kept, including later edits, unless the run pooled them into folds.
        predefined_splits = [] if fold else dataset.get_split_names()
        if not is_same_dataset or {"train", "val"} <= set(predefined_splits):
            return

        if fold:
            logger.info("Using the model's split: %s.", fold)
        self.active_fold = fold
        dataset.time_range_splits = list(metadata.time_range_splits)
        has_predefined_test_split = len(predefined_splits) > 1
        for sample in dataset.samples:
            if not (has_predefined_test_split and sample.split == "test"):
                sample.split = recorded_splits.get(sample)
        new_names = [sample.name for sample in dataset.samples if sample.split is None]
        if new_names:
            message = (
                f"{len(new_names)} images are not in the run's split, and are excluded: "
                f"{format_truncated_list(new_names)}."
            )
            dataset.problems.append(ValidationIssue(DATASET_WIDE, "not_in_split", message))
            if resume:
                logger.warning("%s", message)
            dataset.samples = [sample for sample in dataset.samples if sample.split]
        self._are_splits_resolved = True

    def get_evaluation_split(self, stage: str) -> str:
        """Return the split for stage `val` or `test`: `val` if there is no test split, `all` if there are no splits."""
        if self._requested_fold and not self._are_splits_resolved:
            self.resolve()
        split_names = self._dataset.get_split_names()
        if stage == "test" and "test" in split_names:
            return "test"
        if "val" in split_names:
            return "val"
        if len(split_names) > 1:
            raise InputError(
                f"{self._dataset.root} has no validation split. Set --data.root to a dataset that has one."
            )
        return "all"


def _match_and_add_signatures(dataset: AnnotatedDataset, metadata: CheckpointMetadata) -> dict[Sample, str]:
    recorded_splits = match_recorded_splits(dataset, metadata.split)
    digests = metadata.digests_without_signature
    metadata.training_signatures |= recover_signatures(dataset, metadata.split, recorded_splits, digests)
    return recorded_splits


def _find_untrained_classes(dataset: AnnotatedDataset) -> list[ValidationIssue]:
    train_counts = dataset.count_instances_by_class("train")
    return [
        ValidationIssue(DATASET_WIDE, "untrained_class", f"class {class_name} has no instance in the train split.")
        for class_name, instance_count in dataset.count_instances_by_class().items()
        if instance_count and not train_counts[class_name]
    ]


def validate_fold_options(num_folds: int | None, fold: int | None) -> None:
    """Raise `InputError` unless both options are None, or select a fold."""
    if num_folds is None:
        if fold is not None:
            raise InputError(f"--data.fold is {fold}, which requires --data.num_folds.")
    elif not isinstance(num_folds, Integral) or num_folds < 2:
        raise InputError(f"--data.num_folds must be an integer of at least 2; got {num_folds}.")
    elif fold is None:
        raise InputError(f"--data.num_folds is {num_folds}, which requires --data.fold, from 0 to {num_folds - 1}.")
    elif not isinstance(fold, Integral) or not 0 <= fold < num_folds:
        raise InputError(f"--data.fold must be an integer from 0 to {num_folds - 1}; got {fold}.")
