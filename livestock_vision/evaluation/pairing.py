"""Restrict evaluations of one split to the same images, although each model excludes its own training duplicates."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from pydantic import BaseModel, Field

from livestock_vision.datasets.dataset import compute_fingerprint
from livestock_vision.errors import InputError
from livestock_vision.evaluation.evaluator import evaluate
from livestock_vision.evaluation.storage import METRICS_FILENAME, StoredEvaluation
from livestock_vision.utils.stored_formats import validate_schema
from livestock_vision.utils.text import read_json


class _Exclusions(BaseModel):
    excluded_images: dict[str, str] = Field(default_factory=dict)  # the fingerprints, by image name


def pair_evaluations(evaluations: Sequence[StoredEvaluation]) -> list[StoredEvaluation]:
    """Return each evaluation without the images that any other evaluation of the same split excludes."""
    split_fingerprints = []
    exclusions_by_split: dict[str, set[str]] = defaultdict(set)
    for evaluation in evaluations:
        excluded_fingerprints = _read_excluded_fingerprints(evaluation)
        scored_fingerprints = [record.fingerprint for record in evaluation.scores.records]
        split_fingerprints.append(compute_fingerprint(scored_fingerprints + excluded_fingerprints))
        exclusions_by_split[split_fingerprints[-1]].update(excluded_fingerprints)
    return [
        _exclude_images(evaluation, exclusions_by_split[split_fingerprint])
        for evaluation, split_fingerprint in zip(evaluations, split_fingerprints, strict=True)
    ]


def _read_excluded_fingerprints(evaluation: StoredEvaluation) -> list[str]:
    path = evaluation.directory / METRICS_FILENAME
    hint = "Run `livestock test` again."
    exclusions = validate_schema(read_json(path), _Exclusions, source=path, description="metrics file", hint=hint)
    return list(exclusions.excluded_images.values())


def _exclude_images(stored: StoredEvaluation, fingerprints: set[str]) -> StoredEvaluation:
    metadata = stored.metadata
    records = [record for record in stored.scores.records if record.fingerprint not in fingerprints]
    if len(records) == metadata.images:
        return stored
    if not records:
        raise InputError(
            f"Every evaluated image of {metadata.data} is a near-duplicate of a training image of one of the models. "
            "Compare them on other images, with --data.root."
        )
    evaluation = evaluate(records, list(metadata.per_class), metadata.threshold, metadata.count_threshold)
    note = (
        f"The comparison excludes {metadata.images - len(records)} of its {metadata.images} images, as near-duplicates "
        "of another model's training images."
    )
    changes = {
        "fingerprint": compute_fingerprint(record.fingerprint for record in records),
        "images": len(records),
        "notes": [*metadata.notes, note],
    }
    metrics = evaluation.summary | {"boundary_iou": None}  # It cannot be recomputed from the records.
    return replace(stored, metadata=metadata.model_copy(update=changes), scores=evaluation.scores, metrics=metrics)
