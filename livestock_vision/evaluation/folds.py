"""Statistics over the folds of a cross-validation, and the checks that make them valid."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import combinations

import numpy as np
from scipy.special import stdtrit

from livestock_vision.datasets.dataset import Fold
from livestock_vision.errors import InputError, format_truncated_list
from livestock_vision.evaluation.storage import StoredEvaluation


def compute_fold_interval(fold_values: Sequence[float], num_folds: int) -> tuple[float, float] | None:
    """Return the 95% corrected resampled t interval of the mean of `fold_values`, or None for fewer than two.

    The folds' training sets overlap, so their scores are correlated. The correction adds the ratio of test to training
    images, 1 / (num_folds - 1), to the factor 1 / n of the variance of a mean.
    """
    value_count = len(fold_values)
    if value_count < 2:
        return None
    variance = np.var(fold_values, ddof=1) * (1 / value_count + 1 / (num_folds - 1))
    half_width = float(stdtrit(value_count - 1, 0.975)) * math.sqrt(variance)
    mean = float(np.mean(fold_values))
    return mean - half_width, mean + half_width


def infer_missing_folds(evaluations: Sequence[StoredEvaluation]) -> None:
    """Set the fold of each evaluation that has none, such as another tool's, to that of one on the same images."""
    folds_by_fingerprint = {
        evaluation.metadata.fingerprint: evaluation.fold for evaluation in evaluations if evaluation.fold
    }
    for evaluation in evaluations:
        if evaluation.fold is None and (fold := folds_by_fingerprint.get(evaluation.metadata.fingerprint)):
            evaluation.metadata.fold, evaluation.metadata.num_folds = fold


def require_one_partition(evaluations: Mapping[str, StoredEvaluation]) -> None:
    """Raise InputError unless all `evaluations`, which are keyed by path, are on folds of one partition."""
    paths_by_fold: dict[Fold, str] = {}
    for path, evaluation in evaluations.items():
        fold = evaluation.fold
        if fold is None:
            raise InputError(
                f"{path} was not evaluated on any fold of the other results. Compare it separately, or train it with "
                "the same --data.num_folds and --data.fold."
            )
        paths_by_fold.setdefault(fold, path)
        first_fold, first_path = next(iter(paths_by_fold.items()))
        if fold.num_folds != first_fold.num_folds:
            raise InputError(
                f"{first_path} is {first_fold}, but {path} is {fold}. Compare runs with the same --data.num_folds."
            )
        if evaluation.metadata.fingerprint != evaluations[paths_by_fold[fold]].metadata.fingerprint:
            raise InputError(
                f"{paths_by_fold[fold]} and {path} are both {fold}, but their images or annotations differ. "
                "Use the same dataset, split, --data.split_seed and --data.group_by for all runs."
            )

    for first_path, second_path in combinations(paths_by_fold.values(), 2):
        _require_disjoint_test_sets(first_path, evaluations[first_path], second_path, evaluations[second_path])


def require_same_folds(fold_indices_by_model: Mapping[str, Sequence[int]]) -> None:
    """Raise InputError unless every model has the same folds, which pairing requires."""
    all_indices = set().union(*fold_indices_by_model.values())
    descriptions = [
        f"{name} lacks {format_fold_indices(sorted(missing_indices))}"
        for name, indices in fold_indices_by_model.items()
        if (missing_indices := all_indices.difference(indices))
    ]
    if descriptions:
        raise InputError(
            f"The models have different folds: {format_truncated_list(descriptions, separator='; ')}. Add those runs. "
            "If runs are folds of one model but their configs differ or are unknown, give them one name with --names."
        )


def describe_incomplete_folds(name: str, fold_indices: Sequence[int], num_folds: int) -> list[str]:
    """Return notes on the missing and repeated folds of the model `name`, given the fold index of each of its runs."""
    run_counts = Counter(fold_indices)
    notes = []
    if missing_indices := [index for index in range(num_folds) if index not in run_counts]:
        notes.append(
            f"{name} lacks {format_fold_indices(missing_indices)}, so its scores cover {len(run_counts)} of "
            f"{num_folds} folds."
        )
    if repeated_indices := [index for index, count in sorted(run_counts.items()) if count > min(run_counts.values())]:
        notes.append(
            f"{name} has more runs of {format_fold_indices(repeated_indices)} than of the other folds. "
            "The runs of a fold are averaged first."
        )
    return notes


def format_fold_indices(indices: Sequence[int]) -> str:
    """Return `fold 3` or `folds 1, 3`."""
    return f"fold{'s' if len(indices) > 1 else ''} {format_truncated_list(indices, 10)}"


def _require_disjoint_test_sets(
    first_path: str, first: StoredEvaluation, second_path: str, second: StoredEvaluation
) -> None:
    is_validation = first.metadata.split == "val"
    if is_validation != (second.metadata.split == "val"):
        raise InputError(
            f"{first_path} has the split {first.metadata.split}, but {second_path} has {second.metadata.split}. "
            "Evaluate all folds on the same split."
        )
    if is_validation:  # The validation splits of different folds may overlap.
        return
    first_fingerprints = {record.fingerprint for record in first.scores.records}
    common_count = sum(record.fingerprint in first_fingerprints for record in second.scores.records)
    if common_count:
        raise InputError(
            f"{first_path} ({first.fold}) and {second_path} ({second.fold}) have {common_count} test images in common, "
            "so they are not folds of one partition. Use the same dataset, --data.split_seed and --data.group_by."
        )
