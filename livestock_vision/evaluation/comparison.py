"""Comparison of models on the same images: means over seeds or folds, and paired intervals on differences."""

import json
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from livestock_vision.checkpoints.lookup import BEST_CHECKPOINT, LAST_CHECKPOINT
from livestock_vision.errors import InputError
from livestock_vision.evaluation.bootstrap import MIN_IMAGE_COUNT, compute_percentile_interval, resample_metrics
from livestock_vision.evaluation.folds import compute_fold_interval, describe_incomplete_folds
from livestock_vision.evaluation.scores import FloatArray
from livestock_vision.evaluation.storage import EvaluationMetadata, StoredEvaluation
from livestock_vision.utils.mappings import drop_null_values

ComparisonRow = dict[str, Any]  # a row of table.csv
_SEED_KEY = "seed_everything"
_FOLD_SUFFIX_PATTERN = re.compile(r"[-_ .]?fold[-_ ]?\d+$", re.IGNORECASE)


@dataclass
class ComparedModel:
    """A model in a comparison, with one evaluation per seed."""

    name: str
    evaluations: list[StoredEvaluation]
    costs: dict[str, float] = field(default_factory=dict)  # size, FLOPs and latency, measured on the first seed

    def compute_mean(self, key: str) -> float | None:
        """Return the mean of a metric over seeds, or the value of a cost. None if it is undefined."""
        values = self._get_seed_values(key)
        return float(np.mean(values)) if values else self.costs.get(key)

    def compute_std(self, key: str) -> float | None:
        """Return the sample standard deviation of a metric over seeds, or None for fewer than two seeds."""
        values = self._get_seed_values(key)
        return float(np.std(values, ddof=1)) if len(values) > 1 else None

    @cached_property
    def resampled_metrics(self) -> dict[str, FloatArray]:
        """Each metric's mean over seeds, for each bootstrap resample."""
        seed_metrics = [
            resample_metrics(evaluation.scores, evaluation.metadata.threshold, evaluation.metadata.count_threshold)
            for evaluation in self.evaluations
        ]
        return {key: np.mean([metrics[key] for metrics in seed_metrics], 0) for key in seed_metrics[0]}

    def build_row(self, keys: Sequence[str], baseline: "ComparedModel") -> ComparisonRow:
        """Build the model's row of `table.csv`.

        Each key has a mean and a standard deviation. A bootstrapped metric also has a confidence interval, and its
        difference from `baseline` with a paired interval.
        """
        row: ComparisonRow = {"name": self.name, "seeds": len(self.evaluations)}
        for key in keys:
            mean = self.compute_mean(key)
            row[key] = mean
            row[f"{key}_sd"] = self.compute_std(key)
            if key not in self.resampled_metrics:
                continue
            row[f"{key}_low"], row[f"{key}_high"] = self._compute_bounds(self.resampled_metrics[key])
            row |= dict.fromkeys((f"{key}_diff", f"{key}_diff_low", f"{key}_diff_high"))
            baseline_mean = baseline.compute_mean(key)
            if self is not baseline and mean is not None and baseline_mean is not None:
                differences = self.resampled_metrics[key] - baseline.resampled_metrics[key]
                row[f"{key}_diff"] = mean - baseline_mean
                row[f"{key}_diff_low"], row[f"{key}_diff_high"] = self._compute_bounds(differences)
        return row

    def _get_seed_values(self, key: str) -> list[float]:
        values = [evaluation.metrics.get(key) for evaluation in self.evaluations]
        return [value for value in values if value is not None]

    def _compute_bounds(self, resampled_values: FloatArray) -> Sequence[float | None]:
        """Return the lower and upper bound of the confidence interval. Both are None if it is undefined."""
        if self.evaluations[0].metadata.images < MIN_IMAGE_COUNT:
            return None, None
        return compute_percentile_interval(resampled_values) or (None, None)


@dataclass
class CrossValidatedModel(ComparedModel):
    """A model with one evaluation per fold and seed, in fold order. A fold's value is the mean over its seeds."""

    @property
    def num_folds(self) -> int:
        return self.evaluations[0].metadata.num_folds or 0

    @property
    def fold_indices(self) -> list[int]:
        """The fold of each evaluation."""
        return [evaluation.metadata.fold or 0 for evaluation in self.evaluations]

    @cached_property
    def folds(self) -> dict[int, ComparedModel]:
        """The evaluations of each fold, by fold index."""
        folds: dict[int, ComparedModel] = {}
        for fold_index, evaluation in zip(self.fold_indices, self.evaluations, strict=True):
            folds.setdefault(fold_index, ComparedModel(self.name, [])).evaluations.append(evaluation)
        return folds

    def list_notes(self) -> list[str]:
        return describe_incomplete_folds(self.name, self.fold_indices, self.num_folds)

    def build_row(self, keys: Sequence[str], baseline: ComparedModel) -> ComparisonRow:
        """Build the model's row of `table.csv`, with statistics over folds. Differences are paired by fold."""
        row: ComparisonRow = {
            "name": self.name,
            "seeds": min(len(fold.evaluations) for fold in self.folds.values()),
            "folds": len(self.folds),
            "num_folds": self.num_folds,
        }
        fold_rows = self.build_fold_rows(keys, baseline)
        for key in keys:
            if key not in fold_rows[0]:
                row |= {key: self.costs.get(key), f"{key}_sd": None}
                continue
            for column, limits in ((key, _get_metric_range(key)), (f"{key}_diff", (-math.inf, math.inf))):
                values = [fold_row[column] for fold_row in fold_rows if fold_row[column] is not None]
                interval = compute_fold_interval(values, self.num_folds)
                row[column] = float(np.mean(values)) if values else None
                row[f"{column}_sd"] = float(np.std(values, ddof=1)) if len(values) > 1 else None
                bounds = np.clip(interval, *limits).tolist() if interval else (None, None)
                row[f"{column}_low"], row[f"{column}_high"] = bounds
        return row

    def build_fold_rows(self, keys: Sequence[str], baseline: ComparedModel) -> list[ComparisonRow]:
        """Build the model's rows of `folds.csv`: each metric in `keys` and its difference from `baseline`, by fold."""
        assert isinstance(baseline, CrossValidatedModel)
        rows = []
        for fold_index, fold in self.folds.items():
            first_evaluation = fold.evaluations[0]
            row: ComparisonRow = {
                "name": self.name,
                "fold": fold_index,
                "seeds": len(fold.evaluations),
                "images": first_evaluation.metadata.images,
            }
            for key in filter(first_evaluation.metrics.__contains__, keys):
                value = fold.compute_mean(key)
                baseline_value = None if self is baseline else baseline.folds[fold_index].compute_mean(key)
                row[key] = value
                row[f"{key}_diff"] = None if value is None or baseline_value is None else value - baseline_value
            rows.append(row)
        return rows


def require_same_test_set(
    baseline_path: Path, baseline: StoredEvaluation, path: Path, evaluation: StoredEvaluation
) -> None:
    """Raise InputError unless both evaluations used the same images and annotations. The paths are for the message."""
    if baseline.metadata.fingerprint == evaluation.metadata.fingerprint:
        return
    baseline_fingerprints = {record.fingerprint for record in baseline.scores.records}
    common_fingerprints = baseline_fingerprints & {record.fingerprint for record in evaluation.scores.records}
    raise InputError(
        f"{baseline_path} and {path} were evaluated on different test sets: of their {baseline.metadata.images} and "
        f"{evaluation.metadata.images} images, {len(common_fingerprints)} have identical content and annotations. "
        "Evaluate both on the same dataset; for runs, pass --data.root."
    )


def group_evaluations(evaluations: Sequence[StoredEvaluation], names: Sequence[str] = ()) -> list[ComparedModel]:
    """Group the evaluations that are seeds or folds of the same model.

    Named evaluations are grouped by name, and the others by training recipe. A duplicate seed of a recipe starts a new
    model. In a cross-validation it is an error, because it is ambiguous which of the two belongs with the other folds.

    Args:
        evaluations: The evaluations, in table order.
        names: One name per evaluation. If empty, the names stored by `score --name` are used.
    """
    models: dict[str | int, ComparedModel] = {}
    for index, evaluation in enumerate(evaluations):
        explicit_name = names[index] if names else evaluation.metadata.name
        group_key = explicit_name or _serialize_recipe(evaluation.metadata) or index
        members = models[group_key].evaluations if group_key in models else []
        run_key = _get_run_key(evaluation)
        duplicate = next((member for member in members if run_key and _get_run_key(member) == run_key), None)
        if duplicate and evaluation.fold:
            raise InputError(
                f"{_get_source_path(duplicate)} and {_get_source_path(evaluation)} are both {evaluation.fold} of one "
                f"model, with the seed {_get_seed(evaluation.metadata)}. Omit one, or separate them with --names."
            )
        if duplicate and not explicit_name:
            group_key = index
        if group_key not in models:
            name = explicit_name or _derive_model_name(evaluation)
            is_duplicate_name = any(model.name == name for model in models.values())
            model_class = CrossValidatedModel if evaluation.fold else ComparedModel
            models[group_key] = model_class(f"{name} ({index + 1})" if is_duplicate_name else name, [])
        models[group_key].evaluations.append(evaluation)
    for model in models.values():
        model.evaluations.sort(key=lambda evaluation: evaluation.metadata.fold or 0)
    return list(models.values())


def _get_metric_range(key: str) -> tuple[float, float]:
    return -math.inf if key == "count_bias" else 0, math.inf if key.startswith("count") else 1


def _get_run_key(evaluation: StoredEvaluation) -> tuple[object, ...] | None:
    """Return what distinguishes the evaluations of one recipe, or None if the seed is unknown."""
    metadata = evaluation.metadata
    if _SEED_KEY not in (metadata.config or {}):
        return None
    return _get_seed(metadata), metadata.fold if evaluation.fold else _get_trained_fold(metadata)


def _get_trained_fold(metadata: EvaluationMetadata) -> object:
    return (metadata.config or {}).get("data", {}).get("init_args", {}).get("fold")


def _get_source_path(evaluation: StoredEvaluation) -> Path:
    return Path(evaluation.metadata.checkpoint or evaluation.directory).resolve()


def _get_seed(metadata: EvaluationMetadata) -> object:
    return (metadata.config or {}).get(_SEED_KEY)


def _serialize_recipe(metadata: EvaluationMetadata) -> str | None:
    """Serialize all training and evaluation settings except the seed, the fold and paths. None if they are unknown."""
    config = metadata.config
    if not config or _SEED_KEY not in config:
        return None
    recipe = {
        "model": config["model"],
        "data": config["data"]["init_args"] | {"root": None, "pseudo_labels": None, "fold": None},
        "has_pseudo_labels": bool(config["data"]["init_args"].get("pseudo_labels")),
        "trainer": config["trainer"],
        "optimizer": config.get("optimizer"),
        "lr_scheduler": config.get("lr_scheduler"),
        "init_from": config.get("init_from"),
        "trained_on": metadata.trained_on if _get_trained_fold(metadata) is None else None,
        "number_format": metadata.number_format,
        "image_size": metadata.image_size,
        "runtime": metadata.runtime,
        "is_refined": metadata.is_refined,
        "is_last_checkpoint": Path(metadata.checkpoint or "").name == LAST_CHECKPOINT.name,
    }
    # A config key added by a later release is null unless it is used, and must not make two recipes differ.
    return json.dumps(drop_null_values(recipe), sort_keys=True)


def _derive_model_name(evaluation: StoredEvaluation) -> str:
    """Name a model after its run directory, or else after its checkpoint, export or evaluation directory."""
    path = _get_source_path(evaluation)
    if path.parent.name != BEST_CHECKPOINT.parent.name:
        return path.name
    run_directory = path.parents[1]
    run_name = run_directory.name
    if _get_trained_fold(evaluation.metadata) is not None:
        run_name = _FOLD_SUFFIX_PATTERN.sub("", run_name) or run_directory.parent.name
    return run_name if path.stem == BEST_CHECKPOINT.stem else f"{run_name} {path.stem}"
