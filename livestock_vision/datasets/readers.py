"""Detect the annotation format of a dataset directory, and read it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from livestock_vision.datasets.annotation_files import read_xml_root_tag
from livestock_vision.datasets.builder import PARSE_ERRORS, DatasetBuilder, describe_parse_error
from livestock_vision.datasets.dataset import DATASET_WIDE, AnnotatedDataset, ValidationIssue, parse_split_name
from livestock_vision.datasets.file_index import FileIndex
from livestock_vision.datasets.formats import coco, coco_panoptic, cvat, isat, label_studio, labelme, pascal_voc, via
from livestock_vision.datasets.formats.annotation_store import merge_stored_annotations
from livestock_vision.datasets.formats.png_masks import read_png_masks
from livestock_vision.datasets.formats.points import is_point_table, read_point_table
from livestock_vision.datasets.formats.unsupported import (
    UNSUPPORTED_FORMAT,
    find_unsupported_formats,
    identify_unsupported_file,
)
from livestock_vision.datasets.formats.yolo import read_yolo
from livestock_vision.datasets.predictions import create_ignored_predictions_issue, has_only_predictions
from livestock_vision.datasets.split_lists import apply_split_lists
from livestock_vision.datasets.store import AnnotationStore
from livestock_vision.datasets.writers import INCOMPLETE_MARKER
from livestock_vision.errors import InputError, format_truncated_list
from livestock_vision.media.file_types import is_image, is_media
from livestock_vision.media.urls import redact_source
from livestock_vision.utils.progress import show_progress
from livestock_vision.utils.text import UnreadableFileError, read_json, read_text


class NoAnnotationsError(InputError):
    """A directory has no annotation file."""


class _JsonFormat(NamedTuple):
    matches_content: Callable[[Any], bool]
    read_file: Callable[[DatasetBuilder, Path, Any], None]


class _TextFormat(NamedTuple):
    name: str
    matches_file: Callable[[Path], bool]
    read_file: Callable[[DatasetBuilder, Path], None]


# Among equally complete formats in one directory the first is used, because the later ones are usually its exports.
_FORMAT_NAMES = (
    "labelme", "isat", "coco", "yolo", "coco_panoptic", "cvat", "label_studio", "via", "png_masks", "pascal_voc",
    "points",
)  # fmt: skip
# Predictions have a builder of their own, so that they cannot replace or extend other annotations.
_COCO_PREDICTIONS = "coco_predictions"
# In the order of detection: a panoptic file is also a COCO file.
_JSON_FORMATS = {
    "labelme": _JsonFormat(labelme.is_labelme, labelme.read_labelme),
    "isat": _JsonFormat(isat.is_isat, isat.read_isat),
    "coco_panoptic": _JsonFormat(coco_panoptic.is_coco_panoptic, coco_panoptic.read_coco_panoptic),
    _COCO_PREDICTIONS: _JsonFormat(coco.is_coco_predictions, coco.read_coco),
    "coco": _JsonFormat(coco.is_coco, coco.read_coco),
    "label_studio": _JsonFormat(label_studio.is_label_studio, label_studio.read_label_studio),
    "via": _JsonFormat(via.is_via, via.read_via),
}
_TEXT_FORMATS_BY_SUFFIX = {
    ".xml": (
        _TextFormat("cvat", cvat.is_cvat, cvat.read_cvat),
        _TextFormat("pascal_voc", pascal_voc.is_pascal_voc, pascal_voc.read_pascal_voc),
    ),
    ".csv": (
        _TextFormat("via", via.is_via_csv, via.read_via_csv),
        _TextFormat("points", is_point_table, read_point_table),
    ),
}
_NO_FORMAT = "none"
UNUSED_MEDIA = "unused_media"

_ANNOTATION_FILENAME_KEYWORDS = ("coco", "annot", "instances")
_ANNOTATION_JSON_KEYS = ("images", "annotations", "shapes", "objects", "regions", "_via_settings")


def resolve_dataset_root(root: str | Path, option: str = "DATA") -> Path:
    """Return the absolute path of the dataset directory `root`. `option` names it in the error message."""
    path = Path(root).expanduser()
    if not path.exists():
        # The path may come from a config that was saved on Windows.
        path = Path(str(root).replace("\\", "/"))
    if not path.is_dir():
        reason = "is a file" if path.exists() else "does not exist"
        raise InputError(
            f"The dataset directory {redact_source(root)} {reason}. "
            f"Set {option} to the directory of the images and annotations."
        )
    return path.resolve()


def read_annotations(root: str | Path) -> AnnotatedDataset:
    """Read the annotations and the image headers. Invalid files are reported in the dataset's `problems`."""
    file_index = FileIndex(resolve_dataset_root(root))
    _reject_incomplete_conversion(file_index.root)
    external_dataset = read_external_annotations(file_index)
    store = AnnotationStore(file_index)
    if store.record_paths:
        return merge_stored_annotations(external_dataset, store)
    if external_dataset.format != _NO_FORMAT:
        return external_dataset

    parse_issues = [
        issue for issue in external_dataset.problems if issue.kind in ("unreadable_label", UNSUPPORTED_FORMAT)
    ]
    if parse_issues:
        details = format_truncated_list(parse_issues, max_items=3, separator=" ")
        raise InputError(f"No annotations could be read in {file_index.root}. {details}")
    raise NoAnnotationsError(
        f"{file_index.root} has {len(file_index.images)} images but no annotations. Create them with "
        "`livestock label`, or provide COCO, YOLO, LabelMe, X-AnyLabeling, ISAT, CVAT, Label Studio, VIA, "
        "Pascal VOC or PNG mask files, or a CSV file of points with the columns source, x and y."
    )


def read_external_annotations(file_index: FileIndex) -> AnnotatedDataset:
    """Read the annotations that other tools wrote. The dataset is empty if there are none."""
    builders = {name: DatasetBuilder(file_index, name) for name in _FORMAT_NAMES}
    builders[_COCO_PREDICTIONS] = DatasetBuilder(file_index, "coco")
    file_issues = []
    for path in show_progress(
        file_index.find_files_by_suffix(".json", *_TEXT_FORMATS_BY_SUFFIX), "Reading annotations"
    ):
        read_file = _read_json_file if path.suffix.lower() == ".json" else _read_text_file
        try:
            read_file(builders, path)
        except UnreadableFileError as error:
            name = file_index.get_relative_name(path)
            blocking = _is_likely_annotation_file(file_index, path)
            file_issues.append(ValidationIssue(name, "unreadable_label", error.reason, blocking))
    with _report_directory_errors(builders["yolo"]):
        read_yolo(builders["yolo"])

    dataset = _select_dataset(file_index, _build_candidates(builders))
    # An empty XML file is not part of a dataset in another format.
    may_use_xml = dataset.format in (_NO_FORMAT, "cvat", "pascal_voc")
    dataset.problems += [issue for issue in file_issues if may_use_xml or not issue.file.lower().endswith(".xml")]
    # The YOLO reader takes other text formats for its own, and rejects them line by line.
    if not dataset.samples and dataset.format in (_NO_FORMAT, "yolo"):
        invalid_names = {issue.file for issue in file_issues}
        issues = find_unsupported_formats(file_index, blocking=dataset.format == "yolo")
        dataset.problems[:0] = [issue for issue in issues if issue.file not in invalid_names]
    dataset.problems += _find_unused_media(file_index)
    apply_split_lists(file_index, dataset)
    if dataset.format == "labelme":
        labelme.convert_rectangles_to_masks(dataset)
    return dataset


def _find_unused_media(file_index: FileIndex) -> list[ValidationIssue]:
    message = "the file is a video, or an image of an unsupported format or suffix, and is not used."
    paths = [path for path in file_index.files if not is_image(path) and is_media(path)]
    return [ValidationIssue(file_index.get_relative_name(path), UNUSED_MEDIA, message) for path in paths]


def _build_candidates(builders: dict[str, DatasetBuilder]) -> list[AnnotatedDataset]:
    """Read the PNG masks, which depend on the other formats, and return the dataset of each format that occurs."""
    mask_builder = builders["png_masks"]
    id_map_paths = builders["coco_panoptic"].referenced_images & mask_builder.file_index.mask_images
    for builder in builders.values():
        builder.referenced_images |= id_map_paths
    datasets = {name: builder.build_dataset() for name, builder in builders.items() if not builder.is_empty}
    voc_dataset = datasets.get("pascal_voc")
    voc_boxes = {sample.path: sample.instances for sample in voc_dataset.samples} if voc_dataset else {}
    with _report_directory_errors(mask_builder):
        read_png_masks(mask_builder, id_map_paths, voc_boxes)
    if not mask_builder.is_empty:
        datasets["png_masks"] = mask_builder.build_dataset()
        # XML boxes of the same images are part of one Pascal VOC dataset, and not a second format.
        if voc_boxes and voc_boxes.keys() <= mask_builder.referenced_images:
            del datasets["pascal_voc"]
    return [datasets[name] for name in builders if name in datasets]


def _select_dataset(file_index: FileIndex, candidates: list[AnnotatedDataset]) -> AnnotatedDataset:
    """Return the most complete of `candidates`, with an issue for each of the others."""
    if not candidates:
        return DatasetBuilder(file_index, _NO_FORMAT).build_dataset()
    labeled_candidates = [candidate for candidate in candidates if not has_only_predictions(candidate)]
    # A format whose files are all invalid is preferred too: its error must not be hidden by predictions.
    has_labels = any(
        candidate.samples or any(issue.blocking for issue in candidate.problems) for candidate in labeled_candidates
    )
    dataset = max(labeled_candidates if has_labels else candidates, key=_score_completeness)
    for candidate in candidates:
        if has_labels and has_only_predictions(candidate):
            dataset.problems.append(create_ignored_predictions_issue(len(candidate.samples)))
        elif candidate is not dataset:
            message = (
                f"the {candidate.format} annotations of {len(candidate.samples)} images are ignored "
                f"in favor of the {dataset.format} annotations."
            )
            dataset.problems.append(ValidationIssue(DATASET_WIDE, "several_formats", message))
    return dataset


def _reject_incomplete_conversion(root: Path) -> None:
    """Raise `InputError` if `root` is the output of a conversion that has not finished, or one of its splits."""
    directories = [root, root.parent] if parse_split_name(root.name) else [root]
    for directory in directories:
        if (directory / INCOMPLETE_MARKER).exists():
            raise InputError(
                f"{directory} is incomplete: `livestock convert` was interrupted or is still writing it. "
                f"Rerun it with --overwrite true, or delete {directory / INCOMPLETE_MARKER} to use the partial dataset."
            )


def _read_json_file(builders: dict[str, DatasetBuilder], path: Path) -> None:
    """Add a JSON file to the builder of its format. Files of no known format are skipped."""
    content = read_json(path, coco.pack_segmentation)
    for format_name, json_format in _JSON_FORMATS.items():
        if json_format.matches_content(content):
            with _report_file_errors(builders[format_name], path):
                json_format.read_file(builders[format_name], path, content)
            return
    if isinstance(content, dict) and "annotations" in content:
        is_caption_file = "'caption'" in str(content["annotations"])[:200]
        if not is_caption_file and not identify_unsupported_file(path):
            raise UnreadableFileError(path, "appears to be COCO, but has no `images` or no `categories`.")


def _read_text_file(builders: dict[str, DatasetBuilder], path: Path) -> None:
    """Add an XML or CSV file to the builder of its format. Of any other file, only the first kilobytes are read."""
    for text_format in _TEXT_FORMATS_BY_SUFFIX[path.suffix.lower()]:
        if text_format.matches_file(path):
            with _report_file_errors(builders[text_format.name], path):
                text_format.read_file(builders[text_format.name], path)
            return
    file_index = builders["cvat"].file_index
    if path.suffix.lower() == ".xml" and _has_annotation_name(file_index, path) and not read_xml_root_tag(path):
        raise UnreadableFileError(path, "is empty or is not XML. Export it again, or remove it.")


@contextmanager
def _report_file_errors(builder: DatasetBuilder, path: Path) -> Iterator[None]:
    try:
        yield
    except PARSE_ERRORS as error:
        builder.add_issue(path, "unreadable_label", describe_parse_error(error), blocking=True)


@contextmanager
def _report_directory_errors(builder: DatasetBuilder) -> Iterator[None]:
    try:
        yield
    except PARSE_ERRORS as error:
        builder.add_issue(DATASET_WIDE, "unreadable_label", str(error), blocking=True)


def _has_annotation_name(file_index: FileIndex, path: Path) -> bool:
    has_keyword = any(keyword in path.name.lower() for keyword in _ANNOTATION_FILENAME_KEYWORDS)
    return has_keyword or bool(file_index.find_images_by_stem(path.stem))


def _is_likely_annotation_file(file_index: FileIndex, path: Path) -> bool:
    """Return whether a corrupt file may contain annotations. An unrelated file must not block a run."""
    if _has_annotation_name(file_index, path):
        return True
    try:
        text = read_text(path)
    except UnreadableFileError:
        return True
    return not text.strip() or any(f'"{key}"' in text for key in _ANNOTATION_JSON_KEYS)


def _score_completeness(dataset: AnnotatedDataset) -> tuple[int, bool, int]:
    """Return a sort key: the number of images with a mask, then boxes before points, then the number of images."""
    masked_image_count = sum(any(mask.area for mask in sample.instances.masks) for sample in dataset.samples)
    return masked_image_count, bool(dataset.samples) and dataset.format != "points", len(dataset.samples)
