"""The evaluation results that `test` and `score` store in their output directory."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from livestock_vision.datasets.builder import PARSE_ERRORS
from livestock_vision.datasets.dataset import AnnotatedDataset, Fold, Sample
from livestock_vision.datasets.validation import read_dataset
from livestock_vision.errors import InputError
from livestock_vision.evaluation.evaluator import evaluate
from livestock_vision.evaluation.matching import MatchRecord
from livestock_vision.evaluation.scores import Scores
from livestock_vision.utils.files import atomic_write
from livestock_vision.utils.stored_formats import validate_schema
from livestock_vision.utils.text import read_json, read_lines

METRICS_FILENAME = "metrics.json"
MATCHES_FILENAME = "matches.jsonl"
PREDICTIONS_FILENAME = "predictions.json"


class EvaluationMetadata(BaseModel):
    """The fields of `metrics.json` that cannot be recomputed from `matches.jsonl`."""

    fingerprint: str  # of the evaluated images and annotations
    data: str  # the dataset root
    split: str
    images: int
    threshold: float
    count_threshold: float
    per_class: dict[str, Any]  # its keys are the class names, in index order
    notes: list[str]
    boundary_iou: float | None = None
    number_format: str | None = None

    # Written only by `score`.
    name: str | None = None

    # Written only by `test`.
    checkpoint: str | None = None
    runtime: str | None = None
    image_size: int | None = None
    weights: tuple[int, float | None] | None = None  # the checkpoint's trained_steps and validation_ap
    config: dict[str, Any] | None = None
    trained_on: str | None = None  # the fingerprint of the training images
    fold: int | None = Field(default=None, ge=0)  # the evaluated fold, in a cross-validation
    num_folds: int | None = Field(default=None, ge=2)
    without_refinement: dict[str, float | None] | None = None

    @property
    def is_refined(self) -> bool:
        return self.without_refinement is not None


@dataclass
class StoredEvaluation:
    """An evaluation read from the output directory of `test` or `score`."""

    directory: Path
    metadata: EvaluationMetadata
    scores: Scores
    metrics: dict[str, Any]

    @property
    def fold(self) -> Fold | None:
        return Fold.from_options({"fold": self.metadata.fold, "num_folds": self.metadata.num_folds})


def write_match_records(path: Path, records: Sequence[MatchRecord]) -> None:
    """Write `records` as JSON Lines."""
    with atomic_write(path) as file:
        file.writelines(json.dumps(record.to_dict(), separators=(",", ":")) + "\n" for record in records)


def read_evaluation(directory: Path) -> StoredEvaluation:
    """Read the match records and metadata in `directory`, and evaluate them at the stored thresholds."""
    metrics_path = directory / METRICS_FILENAME
    metadata = validate_schema(
        read_json(metrics_path),
        EvaluationMetadata,
        source=metrics_path,
        description="metrics file",
        hint="Run `livestock test` again, or pass the run directory.",
    )
    matches_path = directory / MATCHES_FILENAME
    lines = read_lines(matches_path)
    try:
        records = [MatchRecord.from_dict(json.loads(line)) for line in lines]
        if len(records) != metadata.images:
            raise ValueError(f"expected {metadata.images} records; got {len(records)}")
        if any(record.class_count != len(metadata.per_class) for record in records):
            raise ValueError(f"expected {len(metadata.per_class)} classes in each record")
        evaluation = evaluate(records, list(metadata.per_class), metadata.threshold, metadata.count_threshold)
    except PARSE_ERRORS as error:
        raise InputError(f"{matches_path} is corrupt ({error}). Run `livestock test` or `score` again.") from None
    metrics = evaluation.summary | {"boundary_iou": metadata.boundary_iou}
    return StoredEvaluation(directory, metadata, evaluation.scores, metrics)


def reload_samples(evaluation: StoredEvaluation) -> tuple[AnnotatedDataset, list[Sample]] | None:
    """Read the dataset of `evaluation` and return it with the evaluated samples. None if they moved or changed."""
    if not os.path.isdir(evaluation.metadata.data):
        return None
    dataset = read_dataset(evaluation.metadata.data)
    expected_keys = {(record.image_name, record.fingerprint) for record in evaluation.scores.records}
    samples = [sample for sample in dataset.samples if (sample.name, sample.fingerprint) in expected_keys]
    return (dataset, samples) if len(samples) == len(expected_keys) else None
