"""The logic common to all format readers: pairing annotations with images, validating them and collecting issues."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from livestock_vision.datasets.dataset import AnnotatedDataset, Sample, ValidationIssue, infer_split_from_path
from livestock_vision.datasets.file_index import FileIndex
from livestock_vision.datasets.swapped_sizes import fits_frame, is_transposed_by_exif
from livestock_vision.errors import InputError, format_truncated_list
from livestock_vision.limits import MAX_CLASSES, MAX_INSTANCES
from livestock_vision.media.discovery import get_natural_sort_key
from livestock_vision.media.images import UnreadableImageError, read_image_size
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.masks import Mask
from livestock_vision.utils.text import UnreadableFileError

# The exceptions that parsing an annotation of the wrong structure or type can raise.
PARSE_ERRORS = (ValueError, KeyError, TypeError, IndexError, AttributeError, OverflowError)

_EMPTY_BOX = (0, 0, 0, 0)
_NO_BREAK_SPACES = str.maketrans(dict.fromkeys("\u00a0\u2007\u202f", " "))


class Shape(NamedTuple):
    """A parsed annotation, with a mask, a box as (x1, y1, x2, y2), or both."""

    class_name: str
    mask: Mask | None
    box: Sequence[float] | None = None
    is_crowd: bool = False


# Parses an image's annotations, given its height and width.
ShapeParser = Callable[[int, int], Iterable[Shape]]


class _SampleEntry(NamedTuple):
    sample: Sample
    annotation_path: Path


class DatasetBuilder:
    """Collect the samples, classes and issues of one annotation format.

    Attributes:
        issues: The issues detected so far.
        referenced_images: Images that must not be reported as unlabeled.
        ignored_fields: Annotation fields that the reader skipped.
        postprocess: Modifies the complete dataset in place, for decisions that depend on all of its files.
    """

    def __init__(self, file_index: FileIndex, format_name: str) -> None:
        self.file_index = file_index
        self.format_name = format_name
        self.issues: list[ValidationIssue] = []
        self.referenced_images: set[Path] = set()
        self.ignored_fields: set[str] = set()
        self.postprocess: Callable[[AnnotatedDataset], None] | None = None
        self._class_ids: dict[str, int | None] = {}
        self._normalized_names: dict[str, str] = {}
        self._entries_by_image: dict[Path, list[_SampleEntry]] = {}

    @property
    def is_empty(self) -> bool:
        """Whether the directory has no files in this format."""
        return not self._entries_by_image and not self.issues

    def add_issue(self, file: Path | str, kind: str, message: str, blocking: bool = False) -> None:
        name = self.file_index.get_relative_name(file) if isinstance(file, Path) else file
        self.issues.append(ValidationIssue(name, kind, message, blocking))

    def register_class(self, raw_name: str, annotation_path: Path, class_id: int | None = None) -> str:
        """Add a class if it is new, and return its normalized name."""
        name = self._normalized_names.get(raw_name)
        if name is None:
            name = normalize_class_name(raw_name)
            self._normalized_names[raw_name] = name
            if name and raw_name != raw_name.strip():
                self.add_issue(annotation_path, "similar_classes", f"the class {raw_name!r} is read as {name!r}.")
        if not name:
            raise ValueError("a class name is empty")
        if self._class_ids.get(name) is None:
            self._class_ids[name] = class_id
        return name

    def add_sample(
        self,
        annotation_path: Path,
        image_reference: str,
        candidate_images: list[Path],
        parse_shapes: ShapeParser,
        declared_size: tuple[Any, Any] = (None, None),
        *,
        embedded_image: bytes | None = None,
        split: str | None = None,
        image_id: int | None = None,
        fields: Mapping[str, str] | None = None,
    ) -> None:
        """Add a sample, or the blocking issue that makes it unusable.

        Args:
            annotation_path: The annotation file.
            image_reference: The image's name in that file.
            candidate_images: The files that `image_reference` may refer to.
            parse_shapes: Parses the image's annotations.
            declared_size: The image's height and width in the annotation file, if given.
            embedded_image: The encoded image, if the annotation file embeds it.
            split: The split. Defaults to the one in the path of the image or of the annotation file.
            image_id: The COCO image id.
            fields: The non-standard fields of the image.
        """
        self.referenced_images.update(candidate_images)
        annotation_name = self.file_index.get_relative_name(annotation_path)
        if len(candidate_images) > 1:
            candidates = format_truncated_list([self.file_index.get_relative_name(path) for path in candidate_images])
            message = f"the reference in {annotation_name} matches several images: {candidates}. Rename them."
            self.add_issue(image_reference, "ambiguous_image", message, blocking=True)
            return
        if not candidate_images and embedded_image is None:
            message = f"the image is missing, but {annotation_name} refers to it."
            self.add_issue(image_reference, "missing_image", message, blocking=True)
            return

        image_path = candidate_images[0] if candidate_images else annotation_path
        image_name = self.file_index.get_relative_name(image_path)
        try:
            image_size = read_image_size(embedded_image or image_path)
        except UnreadableImageError as error:
            self.add_issue(image_name, "unreadable_image", error.reason, blocking=True)
            return
        try:
            height, width = (int(float(length)) for length in declared_size) if all(declared_size) else image_size
            parsed_shapes = None
            if (height, width) == image_size:
                parsed_shapes = parse_shapes(*image_size)
            elif (width, height) == image_size and is_transposed_by_exif(embedded_image or image_path):
                parsed_shapes = _parse_if_upright(parse_shapes, image_size)
            if parsed_shapes is None:
                message = _describe_size_mismatch(image_size, (height, width), annotation_name)
                self.add_issue(image_name, "size_mismatch", message, blocking=True)
                return
            shapes = self._validate_shapes(parsed_shapes, image_size, image_name, annotation_path)
        except PARSE_ERRORS as error:
            message = f"{annotation_name} {describe_parse_error(error)}"
            self.add_issue(image_name, "unreadable_label", message, blocking=True)
            return

        crowd_shapes = [shape for shape in shapes if shape.is_crowd]
        sample = Sample(
            image_name,
            image_path,
            instances=_build_instances([shape for shape in shapes if not shape.is_crowd], image_size),
            crowds=_build_instances(crowd_shapes, image_size) if crowd_shapes else None,
            split=split or infer_split_from_path(image_name) or infer_split_from_path(annotation_name),
            image_id=image_id,
            fields=dict(fields or {}),
        )
        self._entries_by_image.setdefault(image_path, []).append(_SampleEntry(sample, annotation_path))

    def build_dataset(self) -> AnnotatedDataset:
        root = self.file_index.root
        if len(self._class_ids) > MAX_CLASSES:
            raise InputError(f"{root} has {len(self._class_ids)} classes, which exceeds the limit of {MAX_CLASSES}.")
        classes = assign_unique_ids(self._class_ids)
        class_names = tuple(classes)

        samples = []
        for entries in self._entries_by_image.values():
            samples += self._deduplicate_entries(entries)
        for sample in samples:
            sample.remap_classes(class_names)
        samples.sort(key=lambda sample: get_natural_sort_key(sample.name))

        unlabeled_paths = [path for path in self.file_index.images if path not in self.referenced_images]
        message = (
            "the image has no annotations, so only distillation uses it. An empty annotation marks a negative example."
        )
        for path in unlabeled_paths:
            self.add_issue(path, "unlabelled_image", message)
        dataset = AnnotatedDataset(
            root, self.format_name, classes, samples, self.issues, unlabeled_paths, self.ignored_fields
        )
        if self.postprocess:
            self.postprocess(dataset)
        return dataset

    def _validate_shapes(
        self, shapes: Iterable[Shape], image_size: tuple[int, int], image_name: str, annotation_path: Path
    ) -> list[Shape]:
        """Return the non-empty shapes, each with a box and a mask. The mask of a box-only shape is empty."""
        height, width = image_size
        valid_shapes = []
        for number, (raw_name, mask, box, is_crowd) in enumerate(shapes, 1):
            class_name = self.register_class(raw_name, annotation_path)
            if mask is not None and (mask.height, mask.width) != image_size:
                raise ValueError(f"a mask is {mask.width}x{mask.height}, but the image is {width}x{height}")
            mask_box = None if mask is None else mask.box
            if box is None or not _is_valid_box(box):
                box = mask_box
            if box is None or mask_box == _EMPTY_BOX:
                message = f"annotation {number} ({class_name}) covers no pixel of the image and is skipped."
                self.add_issue(image_name, "empty_mask", message)
                continue
            if mask_box and min(mask_box[2] - mask_box[0], mask_box[3] - mask_box[1]) < 2:
                message = f"annotation {number} ({class_name}) is only one pixel wide or high."
                self.add_issue(image_name, "degenerate_mask", message)
            valid_shapes.append(Shape(class_name, mask or Mask.empty(height, width), box, is_crowd))
        return valid_shapes

    def _deduplicate_entries(self, entries: list[_SampleEntry]) -> list[Sample]:
        """Merge the entries of one image from several annotation files, which must agree.

        One sample is kept per split, so that an image in two splits is reported as a leak.
        """
        samples = [entry.sample for entry in entries]
        if len(samples) == 1:
            return samples
        distinct_annotations = {
            frozenset(zip(sample.instances.class_names, sample.instances.masks, strict=True)) for sample in samples
        }
        if len(distinct_annotations) > 1:
            filenames = " and ".join(self.file_index.get_relative_name(entry.annotation_path) for entry in entries)
            message = f"the image has conflicting annotations in {filenames}. Keep one of them."
            self.add_issue(samples[0].name, "labelled_twice", message, blocking=True)
            return []
        samples_by_split = {sample.split: sample for sample in samples if sample.split}
        return list(samples_by_split.values()) or samples[:1]


def describe_parse_error(error: Exception) -> str:
    """Return a message for one of `PARSE_ERRORS` that is printed after the file name."""
    if isinstance(error, UnreadableFileError | UnreadableImageError):
        return error.reason
    cause = f"the field {error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
    return f"has an invalid annotation: {cause}."


def parse_class_name(json_value: Any) -> str:
    """Convert a JSON class name, which may be a number or null, to a string."""
    return "" if json_value is None else str(json_value)


def normalize_class_name(raw_name: str) -> str:
    return unicodedata.normalize("NFC", raw_name).translate(_NO_BREAK_SPACES).strip()


def check_instance_count(instance_count: int) -> None:
    """Raise `ValueError` if an image has more than `MAX_INSTANCES` instances."""
    if instance_count > MAX_INSTANCES:
        raise ValueError(
            f"{instance_count} instances exceed the limit of {MAX_INSTANCES} per image. Split the image into tiles"
        )


def assign_unique_ids(requested_ids: Mapping[str, int | None]) -> dict[str, int]:
    """Return the id of each class name, sorted by id. A missing or duplicate id is replaced by the next free one."""
    names_by_id: dict[int, str] = {}
    for name, class_id in requested_ids.items():
        if class_id is not None:
            names_by_id.setdefault(class_id, name)
    for name in sorted(requested_ids.keys() - names_by_id.values()):
        names_by_id[max(names_by_id, default=0) + 1] = name
    return {name: class_id for class_id, name in sorted(names_by_id.items())}


def _is_valid_box(box: Sequence[float]) -> bool:
    x1, y1, x2, y2 = box
    return bool(np.isfinite(box).all() and x2 > x1 and y2 > y1)


def _parse_if_upright(parse_shapes: ShapeParser, image_size: tuple[int, int]) -> list[Shape] | None:
    """Return the shapes of a file that declares a swapped size, unless they may have been drawn in that frame."""
    with suppress(*PARSE_ERRORS):
        shapes = list(parse_shapes(*image_size))
        mask_boxes: list[Sequence[float]] = [shape.mask.box for shape in shapes if shape.mask]
        boxes = np.array(mask_boxes or [shape.box for shape in shapes if shape.box])
        if not shapes or not fits_frame(boxes, image_size[::-1]):
            return shapes
    return None


def _describe_size_mismatch(image_size: tuple[int, int], declared_size: tuple[int, int], annotation_name: str) -> str:
    height, width = image_size
    declared_height, declared_width = declared_size
    if declared_size == (width, height):
        remedy = (
            "If it was annotated as it is displayed, swap the width and height in that file, or export Label Studio's "
            "JSON format instead. Otherwise, restore the image as it was annotated: undo its rotation, or remove its "
            "EXIF orientation"
        )
    else:
        remedy = "It was resized or replaced. Restore the original image"
    return (
        f"the image is {width}x{height}, but {annotation_name} declares {declared_width}x{declared_height}. {remedy}."
    )


def _build_instances(shapes: list[Shape], image_size: tuple[int, int]) -> Instances:
    """Number the classes per image, because the dataset's class list is still incomplete."""
    class_names = list(dict.fromkeys(shape.class_name for shape in shapes))
    class_indices = [class_names.index(shape.class_name) for shape in shapes]
    masks = [shape.mask for shape in shapes if shape.mask]
    boxes = np.array([shape.box for shape in shapes])
    return Instances(image_size, masks, class_indices, class_names, boxes)
