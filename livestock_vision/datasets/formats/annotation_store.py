"""Merge the annotation store into a dataset's external annotations. An image's record takes precedence."""

import copy
import os
from contextlib import suppress
from pathlib import Path

from livestock_vision.datasets.builder import DatasetBuilder, Shape, assign_unique_ids
from livestock_vision.datasets.dataset import DATASET_WIDE, AnnotatedDataset, Sample, ValidationIssue, merge_provenance
from livestock_vision.datasets.predictions import drop_predictions, has_only_predictions
from livestock_vision.datasets.store import FINISHED_STATES, AnnotationRecord, AnnotationStore, is_superseded
from livestock_vision.errors import format_truncated_list
from livestock_vision.media.discovery import get_natural_sort_key
from livestock_vision.utils.progress import show_progress
from livestock_vision.utils.text import UnreadableFileError

FORMAT_NAME = "livestock"


def merge_stored_annotations(external_dataset: AnnotatedDataset, store: AnnotationStore) -> AnnotatedDataset:
    """Return a new dataset in which each record replaces the external annotations of its image.

    The image keeps the split, id and fields of its external annotations. An image whose record is unfinished or
    invalid is omitted.
    """
    file_index = store.file_index
    external_samples = {sample.name: sample for sample in external_dataset.samples}
    image_paths = {file_index.get_relative_name(path): path for path in file_index.images}
    image_paths |= {name: sample.path for name, sample in external_samples.items()}

    builder = DatasetBuilder(file_index, FORMAT_NAME)
    # The external dataset already reports the unlabeled images.
    builder.referenced_images.update(file_index.images)
    replaced_images = {}
    unfinished_names = []
    for name in show_progress(sorted(store.record_paths, key=get_natural_sort_key), "Reading annotations"):
        record_path = store.get_record_path(name)
        if name not in image_paths:
            message = f"the image is missing, so {file_index.get_relative_name(record_path)} is skipped."
            builder.add_issue(name, "missing_image", message)
            continue
        replaced_images[name] = image_paths[name]
        try:
            record = store.read_record(name)
        except UnreadableFileError as error:
            builder.add_issue(record_path, "unreadable_label", error.reason, blocking=True)
            continue
        if is_superseded(record.state, external_samples.get(name)):
            del replaced_images[name]
        elif record.state in FINISHED_STATES:
            _add_record(builder, record, record_path, name, image_paths[name], external_samples.get(name))
        else:
            unfinished_names.append(name)

    stored_dataset = builder.build_dataset()
    if unfinished_names:
        message = (
            f"{len(unfinished_names)} images are not marked done in `livestock label` and are skipped: "
            f"{format_truncated_list(unfinished_names, max_items=3)}."
        )
        stored_dataset.problems.append(ValidationIssue(DATASET_WIDE, "unfinished", message))
    if stored_dataset.samples and has_only_predictions(external_dataset):
        external_dataset = drop_predictions(external_dataset, replaced_images.keys())
    replaced_classes: dict[str, str | None] = {}
    with suppress(UnreadableFileError):  # Only the labeling page requires a valid class list.
        replaced_classes = store.read_class_list().replaced_classes
    return _merge_datasets(external_dataset, stored_dataset, replaced_images, replaced_classes)


def list_class_names(sample: Sample) -> list[str]:
    """Return the class name of each instance and crowd region."""
    return [*sample.instances.class_names, *(sample.crowds.class_names if sample.crowds else ())]


def _replace_classes(class_ids: dict[str, int], replaced_classes: dict[str, str | None]) -> dict[str, int]:
    """Return `class_ids` without the keys of `replaced_classes`. A renamed class keeps its id, unless it was merged."""
    renamed_ids = {
        new_name: class_id for name, class_id in class_ids.items() if (new_name := replaced_classes.get(name))
    }
    return renamed_ids | {name: class_id for name, class_id in class_ids.items() if name not in replaced_classes}


def _add_record(
    builder: DatasetBuilder,
    record: AnnotationRecord,
    record_path: Path,
    image_name: str,
    image_path: Path,
    external_sample: Sample | None,
) -> None:
    if image_path.is_file() and record.file_size != image_path.stat().st_size:
        message = "the file has changed since it was annotated. Check that its annotations still match."
        builder.add_issue(image_name, "changed_image", message)
    shapes = [
        Shape(annotation.name, annotation.mask, annotation.box, annotation.is_crowd)
        for annotation in record.annotations
    ]
    external_fields = external_sample.fields if external_sample else {}
    builder.add_sample(
        record_path,
        image_name,
        [image_path],
        lambda height, width: shapes,
        record.size,
        embedded_image=external_sample.read_bytes() if external_sample and external_sample.is_embedded else None,
        split=external_sample.split if external_sample else None,
        image_id=external_sample.image_id if external_sample else None,
        fields=external_fields | merge_provenance(annotation.model for annotation in record.annotations),
    )


def _merge_datasets(
    external_dataset: AnnotatedDataset,
    stored_dataset: AnnotatedDataset,
    replaced_images: dict[str, Path],
    replaced_classes: dict[str, str | None],
) -> AnnotatedDataset:
    """Combine the datasets, without the external samples and issues of `replaced_images` (paths by image name)."""
    # Compare paths, because two images outside the dataset root can have the same name.
    # Copy the samples, because the labeling server merges the same external dataset repeatedly.
    external_samples = [
        copy.copy(sample) for sample in external_dataset.samples if replaced_images.get(sample.name) != sample.path
    ]
    samples = sorted([*stored_dataset.samples, *external_samples], key=lambda sample: get_natural_sort_key(sample.name))
    used_names = {name for sample in samples for name in list_class_names(sample)}
    obsolete_classes = {name: new_name for name, new_name in replaced_classes.items() if name not in used_names}
    external_classes = _replace_classes(external_dataset.classes, obsolete_classes)
    classes = assign_unique_ids({**dict.fromkeys(stored_dataset.classes), **external_classes})
    class_names = tuple(classes)
    for sample in samples:
        sample.remap_classes(class_names)

    # An issue names either the image or its sidecar JSON file.
    replaced_files = replaced_images.keys() | {f"{os.path.splitext(name)[0]}.json" for name in replaced_images}
    external_issues = [issue for issue in external_dataset.problems if issue.file not in replaced_files]
    root = external_dataset.root
    unlabeled_paths = [
        path for path in external_dataset.unlabeled_paths if path.relative_to(root).as_posix() not in replaced_images
    ]
    issues = stored_dataset.problems + external_issues
    return AnnotatedDataset(
        root, FORMAT_NAME, classes, samples, issues, unlabeled_paths, external_dataset.ignored_fields
    )
