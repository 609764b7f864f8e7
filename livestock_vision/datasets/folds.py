"""Divide a dataset into the folds of a grouped cross-validation."""

from collections.abc import Mapping, Sequence

import numpy as np

from livestock_vision.datasets.dataset import DATASET_WIDE, SPLITS, AnnotatedDataset, Fold, Sample, ValidationIssue
from livestock_vision.datasets.groups import (
    MAX_GROUP_FRACTION,
    find_connected_groups,
    find_earliest_split,
    find_links,
    has_few_groups,
    split_by_group,
)
from livestock_vision.datasets.splits import MIN_VIDEO_LENGTH, generate_splits
from livestock_vision.errors import InputError

# Above this ratio of the largest fold's size to the smallest's, the folds are reported as unbalanced.
_MAX_FOLD_SIZE_RATIO = 1.5


def assign_fold_splits(
    dataset: AnnotatedDataset, fold: Fold, fractions: Sequence[float], seed: int = 0, group_by: str | None = None
) -> None:
    """Assign `fold` to the test split and divide the other folds into train and val, replacing any predefined splits.

    Args:
        dataset: A validated dataset. The issues of the folds are appended to its `problems`.
        fold: The fold to test on.
        fractions: The relative sizes of train and validation. A third value is ignored.
        seed: The seed of the folds and of the validation split.
        group_by: As for `resolve_splits`.
    """
    samples = dataset.samples
    groups = find_connected_groups(len(samples), find_links(samples, group_by))
    # Identical files are in one group, so this order is unique, and independent of file names and annotation format.
    groups.sort(key=lambda group: min(samples[index].digest for index in group))
    groups_by_fold = _partition_groups(groups, fold.num_folds, seed)
    _check_folds(dataset, groups_by_fold)

    for group in groups_by_fold.pop(fold.fold):
        for index in group:
            samples[index].split = "test"
    remaining_groups = [group for fold_groups in groups_by_fold for group in fold_groups]
    train_val_fractions = dict(zip(("train", "val"), fractions, strict=False))
    if not group_by and has_few_groups(remaining_groups) and max(map(len, remaining_groups)) >= MIN_VIDEO_LENGTH:
        # Validation on an entire video would withhold up to half of the training images.
        remaining_samples = [samples[index] for group in remaining_groups for index in group]
        generate_splits(dataset, remaining_samples, train_val_fractions, seed, None, {})
    else:
        split_by_group(samples, remaining_groups, train_val_fractions, seed)


def move_groups_to_known_splits(
    samples: Sequence[Sample], known_splits: Mapping[Sample, str], group_by: str | None
) -> None:
    """Move each group of related `samples` to the earliest known split of its members, if train and val remain."""
    known_splits = {sample: split for sample, split in known_splits.items() if split in SPLITS}
    splits = {sample: sample.split for sample in samples}
    for group in find_connected_groups(len(samples), find_links(samples, group_by)):
        members = [samples[index] for index in group]
        if split := find_earliest_split(members, known_splits):
            splits |= dict.fromkeys(members, split)
    if {"train", "val"} <= set(splits.values()):
        for sample in samples:
            sample.split = splits[sample]


def _partition_groups(groups: list[list[int]], num_folds: int, seed: int) -> list[list[list[int]]]:
    """Return the groups of each fold. In order of descending size, each group is added to the smallest fold."""
    if len(groups) < num_folds:
        raise InputError(
            f"--data.num_folds is {num_folds}, but the number of groups of related images is {len(groups)}. "
            f"Use fewer folds or a finer --data.group_by, or add images of other videos or views."
        )
    shuffled_groups = [groups[index] for index in np.random.default_rng([seed, 2]).permutation(len(groups))]
    groups_by_fold: list[list[list[int]]] = [[] for _ in range(num_folds)]
    fold_sizes = np.zeros(num_folds, np.int64)
    for group in sorted(shuffled_groups, key=len, reverse=True):
        fold_index = int(fold_sizes.argmin())
        groups_by_fold[fold_index].append(group)
        fold_sizes[fold_index] += len(group)
    return groups_by_fold


def _check_folds(dataset: AnnotatedDataset, groups_by_fold: list[list[list[int]]]) -> None:
    """Check all folds, so that a cross-validation is rejected at its first run."""
    group_sizes = [len(group) for groups in groups_by_fold for group in groups]
    if max(group_sizes) > MAX_GROUP_FRACTION * len(dataset.samples):
        raise InputError(
            f"--data.num_folds cannot divide {dataset.root}: {max(group_sizes)} of its {len(dataset.samples)} images "
            "are one group of related images. Add images of other videos or views, or use a finer --data.group_by."
        )
    if len(group_sizes) - max(map(len, groups_by_fold)) < 2:
        raise InputError(
            f"--data.num_folds is {len(groups_by_fold)}, which leaves one of the {len(group_sizes)} groups of related "
            "images for both training and validation. Use at least 3 folds and 3 groups."
        )
    fold_sizes = [sum(map(len, groups)) for groups in groups_by_fold]
    if max(fold_sizes) > max(_MAX_FOLD_SIZE_RATIO * min(fold_sizes), min(fold_sizes) + 1):
        message = (
            f"the folds have {min(fold_sizes)} to {max(fold_sizes)} images, because the largest group of related "
            f"images has {max(group_sizes)}. Each fold has the same weight in the mean."
        )
        dataset.problems.append(ValidationIssue(DATASET_WIDE, "unbalanced_folds", message))
