"""The dataset checks that `inspect` reports, and that `fit` and `test` run first."""

import difflib
import itertools
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from livestock_vision.datasets.dataset import DATASET_WIDE, AnnotatedDataset, Sample, ValidationIssue, compute_digest
from livestock_vision.datasets.duplicate_masks import find_duplicate_instances
from livestock_vision.datasets.readers import read_annotations
from livestock_vision.datasets.similarity import THUMBNAIL_SIZE, compute_thumbnail
from livestock_vision.errors import InputError, format_truncated_list
from livestock_vision.media.discovery import PSEUDO_LABEL_MARKER
from livestock_vision.media.images import UnreadableImageError, read_image
from livestock_vision.utils.progress import map_in_threads

logger = logging.getLogger(__name__)

# A class name is a likely typo of another if it is this similar, and this many times less frequent.
_MIN_TYPO_SIMILARITY = 0.8
_MIN_TYPO_FREQUENCY_RATIO = 5


class PointLabelsError(InputError):
    """Masks are required, but `dataset`, which is otherwise usable, has point labels."""

    def __init__(self, dataset: AnnotatedDataset) -> None:
        super().__init__(
            f"The annotations in {dataset.root} are points, but masks are required. Generate masks from them with "
            "`livestock convert`, and use its output directory. `livestock test` scores counts against the points."
        )
        self.dataset = dataset


def read_dataset(root: str | Path) -> AnnotatedDataset:
    """Read a dataset in any supported format, and decode each image to validate it.

    Args:
        root: The dataset directory.

    Returns:
        The dataset. Invalid files are omitted from its `samples` and reported in its `problems`.
    """
    dataset = read_annotations(root)
    image_issues = list(map_in_threads(validate_image, dataset.samples, "Validating images"))
    dataset.samples = [sample for sample, issue in zip(dataset.samples, image_issues, strict=True) if issue is None]
    dataset.problems += [issue for issue in image_issues if issue is not None]
    dataset.problems += _find_duplicate_annotations(dataset.samples)
    dataset.problems += _find_similar_classes(dataset.count_instances_by_class())
    return dataset


def validate_image(sample: Sample) -> ValidationIssue | None:
    """Set the sample's `digest` and `thumbnail`, and return an issue if its image cannot be decoded."""
    encoded_image = sample.read_bytes()
    sample.digest = compute_digest(encoded_image)
    try:
        image = read_image(encoded_image, min_longest_side=3 * THUMBNAIL_SIZE)
    except UnreadableImageError as error:
        return ValidationIssue(sample.name, "unreadable_image", error.reason, blocking=True)
    sample.thumbnail = compute_thumbnail(image)
    return None


def find_box_only_samples(dataset: AnnotatedDataset) -> dict[Sample, ValidationIssue]:
    """Return an issue for each sample that has instances with a box but no mask."""
    issues = {}
    for sample in dataset.samples:
        if box_count := sample.box_only_count:
            message = f"the image has boxes with no mask ({box_count})."
            issues[sample] = ValidationIssue(sample.name, "box_only", message)
    return issues


def require_samples(dataset: AnnotatedDataset) -> None:
    """Raise an `InputError` with the causes if the dataset has no usable sample."""
    if dataset.samples:
        return
    issues = dataset.blocking_issues
    if issues and all(issue.kind == "missing_image" for issue in issues):
        filenames = format_truncated_list([issue.file for issue in issues])
        raise InputError(
            f"The images that the annotations in {dataset.root} refer to are missing: {filenames}. "
            "Copy them into that directory."
        )
    if not issues:
        issues = [issue for issue in dataset.problems if issue.kind in ("unfinished", "missing_image")]
    details = format_truncated_list(issues, max_items=5, separator="\n  ")
    raise InputError(f"{dataset.root} has no usable annotated image.\n  {details}")


def require_usable_dataset(dataset: AnnotatedDataset, skip_unusable: bool, allow_pseudo_labels: bool = False) -> None:
    """Raise `InputError` unless every file is usable for training and evaluation.

    Args:
        dataset: A validated dataset.
        skip_unusable: Drop the unusable samples in place, and raise only if none is left.
        allow_pseudo_labels: Accept the pseudo-labels of `distill`, because no image will be held out.
    """
    if not allow_pseudo_labels and (dataset.root / PSEUDO_LABEL_MARKER).exists():
        raise InputError(
            f"{dataset.root} holds the pseudo-labels of `livestock distill`, which cannot be validation or test data. "
            "Use an annotated dataset, and pass this directory to `fit` as --data.pseudo_labels."
        )
    require_samples(dataset)
    has_only_points = dataset.has_points and not dataset.has_masks
    box_only_issues = {} if has_only_points else find_box_only_samples(dataset)
    if box_only_issues and not dataset.has_masks:
        raise InputError(
            f"The annotations in {dataset.root} are boxes only, but masks are required. Export polygons or RLE, "
            "or generate masks with `livestock convert --masks_from_boxes`."
        )
    unusable_issues = [*dataset.blocking_issues, *box_only_issues.values()]
    if unusable_issues and not skip_unusable:
        details = format_truncated_list(unusable_issues, max_items=10, separator="\n  ")
        raise InputError(
            f"Some files in {dataset.root} cannot be used:\n  {details}\n"
            "Fix them (`livestock inspect` lists all of them), or skip them with --data.skip_unusable true."
        )
    if has_only_points:
        raise PointLabelsError(dataset)
    dataset.samples = [sample for sample in dataset.samples if sample not in box_only_issues]
    dataset.problems += box_only_issues.values()
    require_samples(dataset)


def log_issues(issues: Iterable[ValidationIssue], max_per_kind: int = 3) -> None:
    """Log the first `max_per_kind` issues of each kind as warnings."""
    issues_by_kind = defaultdict(list)
    for issue in issues:
        issues_by_kind[issue.kind].append(issue)
    for kind, kind_issues in issues_by_kind.items():
        for issue in kind_issues[:max_per_kind]:
            logger.warning("%s", issue)
        if len(kind_issues) > max_per_kind:
            logger.warning("... and %d more issues of kind %s.", len(kind_issues) - max_per_kind, kind)


def _find_duplicate_annotations(samples: Iterable[Sample]) -> Iterator[ValidationIssue]:
    """Yield an issue for each sample that has an instance annotated more than once."""
    for sample in samples:
        if original_indices := find_duplicate_instances(sample.instances):
            class_names = sample.instances.class_names
            locations = []
            for index in sorted(set(original_indices.values())):
                x, y = sample.instances.boxes[index].reshape(2, 2).mean(axis=0)
                locations.append(f"{class_names[index]} at ({x:.0f}, {y:.0f})")
            message = (
                f"the image has duplicate or near-identical annotations ({len(original_indices)}), which count as "
                f"instances. Keep one of each: {format_truncated_list(locations)}."
            )
            yield ValidationIssue(sample.name, "repeated_label", message)


def _find_similar_classes(class_counts: dict[str, int]) -> Iterator[ValidationIssue]:
    """Yield an issue for each pair of class names that differ only by case, punctuation, a plural or a likely typo."""
    canonical_names = {name: re.sub(r"[\W_]+", "", name.casefold()) for name, count in class_counts.items() if count}
    names_by_frequency = sorted(canonical_names, key=class_counts.__getitem__)
    for rare_name, common_name in itertools.combinations(names_by_frequency, 2):
        rare_canonical = canonical_names[rare_name]
        common_canonical = canonical_names[common_name]
        is_spelling_variant = rare_canonical.removesuffix("s") == common_canonical.removesuffix("s")
        # leg_f and leg_b differ by one letter on purpose, so a typo must also be rare.
        is_likely_typo = (
            class_counts[rare_name] * _MIN_TYPO_FREQUENCY_RATIO <= class_counts[common_name]
            and difflib.SequenceMatcher(None, rare_canonical, common_canonical).ratio() >= _MIN_TYPO_SIMILARITY
        )
        if is_spelling_variant or is_likely_typo:
            message = (
                f"the classes {rare_name!r} ({class_counts[rare_name]}) and {common_name!r} "
                f"({class_counts[common_name]}) may be the same class."
            )
            yield ValidationIssue(DATASET_WIDE, "similar_classes", message)
