"""Write a dataset in another annotation format.

Output paths derive from the image files on disk, never from the content of an annotation file.
"""

import json
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath

import yaml

from livestock_vision.datasets.dataset import (
    DATASET_WIDE,
    MODEL_LABELLED_FIELD,
    SPLITS,
    AnnotatedDataset,
    Sample,
    ValidationIssue,
    list_non_split_directories,
    merge_provenance,
)
from livestock_vision.datasets.file_index import normalize_path
from livestock_vision.datasets.formats.coco import COCO_FILENAME, open_coco_writer
from livestock_vision.datasets.formats.labelme import to_labelme
from livestock_vision.datasets.formats.yolo import to_yolo
from livestock_vision.datasets.numbered_labels import is_numbered_label
from livestock_vision.media.images import open_image
from livestock_vision.utils.files import copy_file, write_bytes, write_text
from livestock_vision.utils.progress import show_progress

# Exists in the output directory while a dataset is written, so that readers reject the output of a killed process.
INCOMPLETE_MARKER = ".livestock-vision.incomplete"

_YOLO_CONFIG_FILENAME = "data.yaml"
_LABELME_CLASS_LIST_FILENAME = "labels.txt"
# All names that a writer may create at the top level of the output directory.
OUTPUT_NAMES = (*SPLITS, "images", "labels", COCO_FILENAME, _YOLO_CONFIG_FILENAME, _LABELME_CLASS_LIST_FILENAME)
# Directories that belong to the layout of the source format, and are dropped from the output paths.
_LAYOUT_DIRECTORIES = {"images", "labels", "annotations"}

# The path of each sample's image, relative to the image directory of its split.
_ImageNames = dict[Sample, PurePosixPath]


def write_dataset(dataset: AnnotatedDataset, format_name: str, output_directory: Path) -> list[ValidationIssue]:
    """Write the annotations and copy the annotated images.

    Args:
        dataset: The dataset to write.
        format_name: A key of `WRITERS`.
        output_directory: The root of the new dataset.

    Returns:
        An issue for each piece of information that the conversion does not preserve.
    """
    image_names = _assign_image_names(dataset)
    write_text(output_directory / INCOMPLETE_MARKER, "")
    issues = WRITERS[format_name](dataset, output_directory, image_names)
    (output_directory / INCOMPLETE_MARKER).unlink()

    for sample, image_name in image_names.items():
        if image_name.stem != PurePosixPath(sample.name).stem:
            message = f"the copy is renamed to {image_name} to make its stem unique."
            issues.append(ValidationIssue(sample.name, "renamed", message))
    if dataset.ignored_fields:
        field_names = ", ".join(sorted(dataset.ignored_fields))
        issues.append(
            _create_loss_issue(f"the annotation fields {field_names} are dropped: only shapes are converted.")
        )
    return issues


def assign_image_ids(samples: list[Sample]) -> list[int]:
    """Return the samples' COCO image ids if each has a distinct one, or else consecutive ids from 1."""
    image_ids = [sample.image_id for sample in samples if sample.image_id is not None]
    if len(set(image_ids)) == len(samples):
        return image_ids
    return list(range(1, len(samples) + 1))


def _assign_image_names(dataset: AnnotatedDataset) -> _ImageNames:
    """Give each image a stem that is unique in its split, since a.jpg and a.png would have the same annotation file."""
    image_names = {}
    used_stems = set()
    for sample in dataset.samples:
        source_name = PurePosixPath(sample.name.replace("\\", "_"))
        directories = list_non_split_directories(str(source_name))
        directories = [name for name in directories if name.lower() not in _LAYOUT_DIRECTORIES]
        stem = PurePosixPath(*directories, source_name.stem).as_posix()
        while (sample.split, normalize_path(stem)) in used_stems:
            stem += "_"
        used_stems.add((sample.split, normalize_path(stem)))
        suffix = _get_embedded_image_suffix(sample) if sample.is_embedded else source_name.suffix
        image_names[sample] = PurePosixPath(stem + suffix)
    return image_names


def _get_embedded_image_suffix(sample: Sample) -> str:
    with open_image(sample.read_bytes()) as image:
        return "." + str(image.format).lower().replace("jpeg", "jpg")


def _copy_image(sample: Sample, destination: Path) -> None:
    if sample.is_embedded:
        write_bytes(destination, sample.read_bytes(), fsync=False)
    else:
        copy_file(sample.path, destination, fsync=False)


def _write_coco(dataset: AnnotatedDataset, output_directory: Path, image_names: _ImageNames) -> list[ValidationIssue]:
    for split in dict.fromkeys(sample.split for sample in dataset.samples):
        samples = [sample for sample in dataset.samples if sample.split == split]
        split_directory = output_directory / (split or "")
        with open_coco_writer(split_directory / COCO_FILENAME, dataset.classes) as writer:
            for sample, image_id in zip(show_progress(samples, "Writing"), assign_image_ids(samples), strict=True):
                file_name = image_names[sample] if split else "images" / image_names[sample]
                _copy_image(sample, split_directory / file_name)
                writer.add_sample(sample, str(file_name), image_id)
    return []


def _write_yolo(dataset: AnnotatedDataset, output_directory: Path, image_names: _ImageNames) -> list[ValidationIssue]:
    total_merged_count = 0
    for sample in show_progress(dataset.samples, "Writing"):
        split_directory = output_directory / (sample.split or "")
        _copy_image(sample, split_directory / "images" / image_names[sample])
        text, merged_count = to_yolo(sample.instances)
        total_merged_count += merged_count
        write_text(split_directory / "labels" / image_names[sample].with_suffix(".txt"), text, fsync=False)
    _write_yolo_config(dataset, output_directory / _YOLO_CONFIG_FILENAME)

    issues = list(_find_coco_only_data(dataset))
    if total_merged_count:
        message = (
            f"{total_merged_count} masks with holes or several components became one polygon each, "
            "with connecting edges of zero width, which some tools render as thin lines."
        )
        issues.append(ValidationIssue(DATASET_WIDE, "bridged", message))
    if list(dataset.classes.values()) != list(range(len(dataset.classes))):
        issues.append(_create_loss_issue("the class ids are renumbered from 0, as YOLO requires."))
    return issues


def _write_yolo_config(dataset: AnnotatedDataset, path: Path) -> None:
    image_directories = {split: f"{split}/images" for split in dataset.get_split_names()}
    config = {
        **(image_directories or {"train": "images", "val": "images"}),
        "names": dict(enumerate(dataset.classes)),
        # YOLO has no per-image metadata, so the provenance applies to the entire dataset.
        **merge_provenance(sample.fields.get(MODEL_LABELLED_FIELD) for sample in dataset.samples),
    }
    write_text(path, yaml.safe_dump(config, allow_unicode=True, sort_keys=False))


def _write_labelme(
    dataset: AnnotatedDataset, output_directory: Path, image_names: _ImageNames
) -> list[ValidationIssue]:
    for sample in show_progress(dataset.samples, "Writing"):
        image_path = output_directory / (sample.split or "images") / image_names[sample]
        _copy_image(sample, image_path)
        write_text(image_path.with_suffix(".json"), json.dumps(to_labelme(sample, image_path.name)), fsync=False)
    # Without a class list, `pig-1` and `pig-2` may be read back as two instances of `pig`.
    if any(is_numbered_label(name) for name in dataset.classes):
        write_text(output_directory / _LABELME_CLASS_LIST_FILENAME, "".join(f"{name}\n" for name in dataset.classes))

    issues = list(_find_coco_only_data(dataset))
    if dataset.format in ("coco", "yolo"):
        issues.append(_create_loss_issue("LabelMe stores neither class ids nor classes that have no instances."))
    box_only_count = sum(sample.box_only_count for sample in dataset.samples)
    if box_only_count and dataset.has_masks:
        message = f"{box_only_count} boxes became rectangles, which are read as masks in a dataset with polygons."
        issues.append(_create_loss_issue(message))
    return issues


def _find_coco_only_data(dataset: AnnotatedDataset) -> Iterator[ValidationIssue]:
    """Yield issues for the crowd regions and image fields, which only COCO can store."""
    field_names: set[str] = set()
    for sample in dataset.samples:
        field_names.update(name for name, value in sample.fields.items() if value)
        if sample.crowds:
            message = f"{len(sample.crowds)} crowd regions are dropped: only COCO supports them."
            yield _create_loss_issue(message, sample.name)
    field_names.discard(MODEL_LABELLED_FIELD)
    if field_names:
        message = f"the image fields {', '.join(sorted(field_names))} are dropped: only COCO supports them."
        yield _create_loss_issue(message)


def _create_loss_issue(message: str, file: str = DATASET_WIDE) -> ValidationIssue:
    return ValidationIssue(file, "not_kept", message)


WRITERS: dict[str, Callable[[AnnotatedDataset, Path, _ImageNames], list[ValidationIssue]]] = {
    "coco": _write_coco,
    "yolo": _write_yolo,
    "labelme": _write_labelme,
}
