"""A model's unreviewed predictions, which are read as annotations only if the dataset has no others."""

from collections.abc import Collection
from dataclasses import replace

from livestock_vision.datasets.dataset import DATASET_WIDE, AnnotatedDataset, ValidationIssue

_PREDICTIONS_KIND = "predictions"
_IGNORED_KIND = "ignored_predictions"


def create_predictions_issue(file: str) -> ValidationIssue:
    """Return the issue that marks a dataset as consisting of predictions."""
    return ValidationIssue(file, _PREDICTIONS_KIND, "the annotations are a model's unreviewed predictions.")


def has_only_predictions(dataset: AnnotatedDataset) -> bool:
    return any(issue.kind == _PREDICTIONS_KIND for issue in dataset.problems)


def create_ignored_predictions_issue(image_count: int) -> ValidationIssue:
    message = (
        f"a model's unreviewed predictions for {image_count} images are ignored, because the dataset has other "
        "annotations. To accept them, review the images in `livestock label`, or `livestock convert` a directory "
        "that has only the predictions."
    )
    return ValidationIssue(DATASET_WIDE, _IGNORED_KIND, message)


def drop_predictions(dataset: AnnotatedDataset, reviewed_names: Collection[str]) -> AnnotatedDataset:
    """Return a copy of a dataset of predictions in which the images that were not reviewed are unlabeled."""
    paths = [sample.path for sample in dataset.samples if sample.name not in reviewed_names]
    unlabeled_paths = dataset.unlabeled_paths + [path for path in paths if path.is_relative_to(dataset.root)]
    issues = [create_ignored_predictions_issue(len(paths))] if paths else []
    return replace(dataset, samples=[], problems=issues, unlabeled_paths=unlabeled_paths)
