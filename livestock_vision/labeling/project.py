"""A dataset that is being labeled: all of its images, each with its stored record or its external annotations."""

import hashlib
import os
import threading
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import islice
from pathlib import Path

from livestock_vision.datasets.builder import normalize_class_name
from livestock_vision.datasets.dataset import MODEL_LABELLED_FIELD, Sample
from livestock_vision.datasets.file_index import FileIndex
from livestock_vision.datasets.formats.annotation_store import list_class_names, merge_stored_annotations
from livestock_vision.datasets.formats.coco import open_coco_writer
from livestock_vision.datasets.predictions import has_only_predictions
from livestock_vision.datasets.readers import read_external_annotations
from livestock_vision.datasets.store import (
    FINISHED_STATES,
    Annotation,
    AnnotationRecord,
    AnnotationStore,
    RecordState,
    StoredAnnotation,
    StoredRecord,
    is_superseded,
)
from livestock_vision.datasets.validation import log_issues
from livestock_vision.datasets.writers import assign_image_ids
from livestock_vision.errors import InputError, format_truncated_list
from livestock_vision.labeling.class_list import ClassList, validate_class_name
from livestock_vision.media.discovery import get_natural_sort_key
from livestock_vision.media.images import ImageArray, read_image, read_image_size
from livestock_vision.utils.text import UnreadableFileError

COCO_FILENAME = "annotations.coco.json"
_MTIME_RESOLUTION_SECONDS = 0.02


class MissingRecordState(StrEnum):
    """The state of an image that has no usable annotations."""

    NEW = "new"
    CORRUPT = "corrupt"  # Its record cannot be parsed.


@dataclass(eq=False)
class ImageEntry:
    """An image of a project, with a summary of its annotations.

    Attributes:
        id: A hash of the absolute path, so that a stale tab cannot save into another dataset on the same port.
        name: The path relative to the dataset root.
        path: The image file, or the LabelMe file that embeds the image.
        external_sample: The annotations from another tool, if any.
        external_error: The reason that the external annotations could not be read, if any.
        state: The annotation progress.
        instance_count: The number of annotations that are not crowd regions.
        has_box_only_instances: Whether an instance has a box but no mask.
        uncertainty: For a proposal, the uncertainty of the model that generated it.
        modified_time: When the server started or last saved the image's record, in seconds since the epoch.
    """

    id: str
    name: str
    path: Path
    external_sample: Sample | None = None
    external_error: str = ""
    state: RecordState | MissingRecordState = MissingRecordState.NEW
    instance_count: int = 0
    has_box_only_instances: bool = False
    uncertainty: float | None = None
    modified_time: float = field(default_factory=time.time)

    @property
    def is_finished(self) -> bool:
        return self.state in FINISHED_STATES and not self.has_box_only_instances

    def read_pixels(self, min_longest_side: int | None = None) -> ImageArray:
        if self.external_sample:
            return self.external_sample.read_image(min_longest_side)
        return read_image(self.path, min_longest_side)

    def read_size(self) -> tuple[int, int]:
        """Return the height and width of the upright image."""
        if self.external_sample and self.external_sample.is_embedded:
            return self.external_sample.instances.size
        return read_image_size(self.path)

    def update_summary(self, record: AnnotationRecord | StoredRecord) -> None:
        annotations: Iterable[Annotation | StoredAnnotation] = record.annotations
        instances = [annotation for annotation in annotations if not annotation.is_crowd]
        self.state = record.state
        self.uncertainty = record.uncertainty
        self.instance_count = len(instances)
        self.has_box_only_instances = any(instance.mask is None for instance in instances)


class LabelingProject:
    """The images, classes and annotation store of a dataset directory.

    Attributes:
        external_dataset: The annotations from other tools, whose files are never modified.
        images: The images by id, in display order.
        class_list: The classes that the page lists.
    """

    def __init__(self, root: Path) -> None:
        file_index = FileIndex(root)
        self.root = root
        self.external_dataset = read_external_annotations(file_index)
        self._has_only_predictions = has_only_predictions(self.external_dataset)
        self.store = AnnotationStore(file_index)
        self.store.relocate_moved_records()
        self.class_list = ClassList(self.store, self.external_dataset.classes)
        self._export_lock = threading.Lock()
        self.images = self._index_images(file_index)
        for image in self.images.values():
            self._load_summary(image)

    @property
    def classes(self) -> list[str]:
        return self.class_list.names

    def add_class(self, raw_name: str) -> str:
        return self.class_list.add_class(raw_name)

    def count_class_annotations(self, class_name: str) -> Counter[str]:
        """Return the number of annotations of a class, including crowd regions, in each image that has any."""
        names_by_image = {sample.name: list_class_names(sample) for sample in self.external_dataset.samples}
        external_samples = {sample.name: sample for sample in self.external_dataset.samples}
        for image_name in list(self.store.record_paths):
            with suppress(UnreadableFileError):
                record = self.store.read_stored_record(image_name)
                if not is_superseded(record.state, external_samples.get(image_name)):
                    names_by_image[image_name] = [normalize_class_name(entry.name) for entry in record.annotations]
        return +Counter({image_name: names.count(class_name) for image_name, names in names_by_image.items()})

    def rename_class(self, old_name: str, raw_new_name: str, *, allow_merge: bool = False) -> str:
        """Atomically rename a class in every image, and return its normalized new name.

        Args:
            old_name: One of `classes`.
            raw_new_name: The new name.
            allow_merge: Whether the new name may be that of another class.
        """
        new_name = validate_class_name(raw_new_name)
        with self.class_list.lock:
            self.class_list.check_replaceable(old_name)
            if new_name == old_name:
                return new_name
            if new_name in self.classes and not allow_merge:
                raise InputError(f"The class '{new_name}' already exists. Choose another name, or merge the classes.")
            # External files are never modified. Copying them to records first leaves the dataset's content unchanged.
            annotation_counts = self.count_class_annotations(old_name)
            for image in self.images.values():
                if image.external_sample and image.name in annotation_counts and self._is_external(image):
                    if self._has_only_predictions:
                        raise InputError(
                            f"Cannot rename the class '{old_name}': {image.name} has it in unreviewed predictions. "
                            "Review those images first, or accept them all with `livestock convert`."
                        )
                    record = self._import_sample(image.external_sample)
                    self.store.write_record(image.name, image.path, record, self.store.get_revision(image.name))
            self.class_list.replace_class(old_name, new_name)
        return new_name

    def remove_class(self, class_name: str) -> None:
        """Remove a class that no annotation has."""
        with self.class_list.lock:
            self.class_list.check_replaceable(class_name)
            if annotation_counts := self.count_class_annotations(class_name):
                raise InputError(
                    f"Cannot remove the class '{class_name}': it has {annotation_counts.total()} annotations, in "
                    f"{format_truncated_list(list(annotation_counts), max_items=3)}. "
                    "Delete them first, or merge it by renaming it to another class."
                )
            if self.classes == [class_name]:
                raise InputError(f"Cannot remove '{class_name}', which is the only class. Rename it instead.")
            self.class_list.replace_class(class_name, None)

    def sort_by_uncertainty(self) -> None:
        """Move the unfinished proposals to the front of `images`, by descending uncertainty."""

        def compute_sort_key(image: ImageEntry) -> tuple[int, float]:
            if image.is_finished or image.uncertainty is None:
                return 1, 0.0
            return 0, -image.uncertainty

        self.images = {image.id: image for image in sorted(self.images.values(), key=compute_sort_key)}

    def list_upcoming_images(self, current_image: ImageEntry, max_unfinished: int) -> list[ImageEntry]:
        """Return the images that the user is likely to open after `current_image`, the most likely first."""
        images = list(self.images.values())
        index = images.index(current_image)
        following_images = images[index + 1 :] + images[:index]
        unfinished_images = list(islice((image for image in following_images if not image.is_finished), max_unfinished))
        previous_images = images[max(index - 1, 0) : index]
        upcoming_images = [*unfinished_images[:1], *following_images[:2], *unfinished_images, *previous_images]
        return list(dict.fromkeys(upcoming_images))

    def load_record(self, image: ImageEntry) -> tuple[AnnotationRecord, str]:
        """Return the annotations of `image` and their revision, which is "" if it has no stored record."""
        image_size = image.read_size()
        # The revision is read first, so that a concurrent save causes a conflict instead of a lost update.
        revision = self.store.get_revision(image.name)
        if not revision:
            if image.external_sample:
                return self._import_sample(image.external_sample), revision
            return AnnotationRecord(image_size, RecordState.STARTED), revision

        try:
            record = self.store.read_record(image.name)
        except UnreadableFileError as error:
            raise InputError(f"{error} The image can be relabeled once that file is deleted.") from None
        if image.external_sample and is_superseded(record.state, image.external_sample):
            return self._import_sample(image.external_sample), revision
        if record.size != image_size:
            raise InputError(
                f"{image.name} was resized or replaced after it was labeled. "
                f"Restore it, or delete {self.store.get_record_path(image.name)} to relabel it."
            )
        image.update_summary(record)
        return record, revision

    def save_record(self, image: ImageEntry, record: AnnotationRecord, revision: str) -> str:
        """Replace the stored record of `image`, which must be at `revision`, and return the new revision."""
        _validate_record_state(record)
        with self.class_list.lock:
            # Otherwise an annotation that reuses the old name would be renamed too.
            self.store.complete_rename()
            record.annotations = [
                replace(annotation, name=self.add_class(annotation.name)) for annotation in record.annotations
            ]
            new_revision = self.store.write_record(image.name, image.path, record, revision)
            image.update_summary(record)
            image.modified_time = time.time()
            self.class_list.save_changes()
        return new_revision

    def export_coco(self) -> tuple[Path, int]:
        """Write the images that training would use as one COCO file. Return its path and its image count."""
        path = self.store.directory / COCO_FILENAME
        with self._export_lock:
            start_time = time.time() - _MTIME_RESOLUTION_SECONDS
            dataset = merge_stored_annotations(self.external_dataset, self.store)
            log_issues(dataset.blocking_issues)
            with open_coco_writer(path, dataset.classes) as writer:
                for sample, image_id in zip(dataset.samples, assign_image_ids(dataset.samples), strict=True):
                    writer.add_sample(sample, sample.name, image_id)
            # Backdate the file, so that a record saved during the export makes it stale.
            os.utime(path, (start_time, start_time))
        return path, len(dataset.samples)

    def is_export_stale(self) -> bool:
        """Return whether a record is newer than the COCO file.

        This compares modification times, because the previous server may have been killed before its export.
        """
        # Copy the paths, because a concurrent save can add one.
        record_paths = list(self.store.record_paths.values())
        export_mtime = _get_mtime(self.store.directory / COCO_FILENAME)
        return any(_get_mtime(path) >= export_mtime for path in record_paths)

    def _infer_sample_state(self, sample: Sample) -> RecordState:
        if self._has_only_predictions:
            return RecordState.PROPOSED
        # Box-only annotations are also done, so that a correction keeps the image in the dataset.
        return RecordState.DONE if len(sample.instances) else RecordState.EMPTY

    def _import_sample(self, sample: Sample) -> AnnotationRecord:
        return _convert_sample_to_record(sample, self._infer_sample_state(sample))

    def _is_external(self, image: ImageEntry) -> bool:
        """Return whether `image` has no record that takes precedence over its external annotations."""
        if image.name not in self.store.record_paths:
            return True
        with suppress(UnreadableFileError):
            return is_superseded(self.store.read_stored_record(image.name).state, image.external_sample)
        return False

    def _index_images(self, file_index: FileIndex) -> dict[str, ImageEntry]:
        samples_by_name = {sample.name: sample for sample in self.external_dataset.samples}
        paths_by_name = {
            file_index.get_relative_name(path): path for path in file_index.images if path not in file_index.mask_images
        }
        paths_by_name |= {name: sample.path for name, sample in samples_by_name.items()}
        if not paths_by_name:
            raise InputError(f"{self.root} contains no images. Add some, or extract them with `livestock frames`.")
        errors_by_name = {issue.file: issue.message for issue in self.external_dataset.blocking_issues}

        images = {}
        for name in sorted(paths_by_name, key=get_natural_sort_key):
            image_id = hashlib.sha256(ascii((str(self.root), name)).encode()).hexdigest()[:16]
            images[image_id] = ImageEntry(
                image_id, name, paths_by_name[name], samples_by_name.get(name), errors_by_name.get(name, "")
            )
        return images

    def _load_summary(self, image: ImageEntry) -> None:
        """Set the summary of `image` and add its classes. Masks are not decoded, so a large dataset opens quickly."""
        class_names = []
        if sample := image.external_sample:
            image.state = self._infer_sample_state(sample)
            image.instance_count = len(sample.instances)
            image.has_box_only_instances = sample.box_only_count > 0
            class_names = list_class_names(sample)
        if image.name in self.store.record_paths:
            try:
                stored_record = self.store.read_stored_record(image.name)
            except UnreadableFileError:
                image.state = MissingRecordState.CORRUPT
                return
            if not is_superseded(stored_record.state, sample):
                image.update_summary(stored_record)
                class_names = [annotation.name for annotation in stored_record.annotations if not annotation.is_crowd]
        self.class_list.names += [name for name in dict.fromkeys(class_names) if name and name not in self.classes]


def _validate_record_state(record: AnnotationRecord) -> None:
    instances = [annotation for annotation in record.annotations if not annotation.is_crowd]
    if record.state == RecordState.EMPTY and instances:
        raise InputError(f"An image that is marked as an empty pen must have no instances; got {len(instances)}.")
    if record.state == RecordState.DONE and not instances:
        raise InputError("An image that is marked done must have at least one instance.")


def _convert_sample_to_record(sample: Sample, state: RecordState) -> AnnotationRecord:
    model_name = sample.fields.get(MODEL_LABELLED_FIELD)
    annotations = []
    for instances, is_crowd in ((sample.instances, False), (sample.crowds, True)):
        if not instances:
            continue
        for class_name, mask, box in zip(instances.class_names, instances.masks, instances.boxes.tolist(), strict=True):
            annotations.append(Annotation(class_name, mask if mask.area else None, tuple(box), is_crowd, model_name))
    return AnnotationRecord(sample.instances.size, state, annotations)


def _get_mtime(path: Path) -> float:
    """Return the modification time of `path`, or 0 if it does not exist."""
    return path.stat().st_mtime if path.exists() else 0
