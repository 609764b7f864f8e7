"""Read predictions from a COCO results list, or from a COCO dataset with scores such as `predictions.json`."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from livestock_vision.datasets.builder import PARSE_ERRORS, parse_class_name
from livestock_vision.datasets.dataset import AnnotatedDataset, Sample
from livestock_vision.datasets.file_index import list_subpaths, normalize_path
from livestock_vision.datasets.formats.coco import (
    CocoEntry,
    CocoId,
    pack_segmentation,
    parse_coco_id,
    parse_segmentation,
)
from livestock_vision.datasets.writers import assign_image_ids
from livestock_vision.errors import InputError, format_truncated_list
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.masks import Mask, compute_mask_iou
from livestock_vision.utils.text import read_json

_REQUIRED_FIELDS = ("image_id", "category_id", "score", "segmentation")
# Candidate mappings are compared on a subsample of the images, at a lenient IoU threshold.
_MAX_PROBE_IMAGES = 40
_PROBE_IOU_THRESHOLD = 0.3


class MatchedResults(NamedTuple):
    """Predictions matched to the samples of one split.

    Attributes:
        split: The split that the results were matched to.
        predictions: The predictions of each sample that the results refer to.
        notes: Warnings about the matching.
    """

    split: str
    predictions: dict[Sample, Instances]
    notes: list[str]

    def get_predictions(self, samples: Sequence[Sample]) -> list[Instances]:
        """Return the predictions of `samples`, which are empty for a sample that the results omit."""
        return [self.predictions.get(sample, sample.instances[:0]) for sample in samples]


class _ImageMapping(NamedTuple):
    split: str
    method: str
    samples_by_id: dict[CocoId, Sample]


class _ClassMapping(NamedTuple):
    method: str
    class_indices_by_id: Mapping[Any, int]


class CocoResults:
    """A file of predictions.

    Attributes:
        path: The file.
        info: Its `info` object, or an empty dictionary.
        has_image_list: Whether it lists its images, including those with no predictions.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        content = read_json(path, pack_segmentation)
        if not isinstance(content, dict):
            content = {"annotations": content}
        entries = _validate_entries(path, content.get("annotations"))
        self.info: dict[str, Any] = content["info"] if isinstance(content.get("info"), dict) else {}
        self.has_image_list = isinstance(content.get("images"), list)

        self._entries_by_image: dict[CocoId, list[CocoEntry]] = defaultdict(list)
        for entry in entries:
            self._entries_by_image[parse_coco_id(entry["image_id"])].append(entry)

        # In a bare results list, some tools put `file_name` in each entry.
        images = content["images"] if self.has_image_list else [entry | {"id": entry["image_id"]} for entry in entries]
        self._file_names: dict[CocoId, str] = {}
        self._image_paths: dict[CocoId, str] = {}
        try:
            for image in images:
                image_id = parse_coco_id(image["id"])
                self._image_paths[image_id] = str(image.get("path"))
                if "file_name" in image:
                    self._file_names[image_id] = str(image["file_name"])
            self._category_names = {
                parse_coco_id(category["id"]): parse_class_name(category["name"])
                for category in content.get("categories", ())
            }
        except PARSE_ERRORS as error:
            raise InputError(f"{path} has invalid `images` or `categories` ({error}). Export it again.") from None
        self._image_ids = list(dict.fromkeys([*self._image_paths, *self._entries_by_image]))

    def match_dataset(self, dataset: AnnotatedDataset, samples_by_split: Mapping[str, list[Sample]]) -> MatchedResults:
        """Match the results to the samples of one of the splits in `samples_by_split`.

        Tools number images and classes differently, and each split may number its images from 1. Of the mappings
        that cover every id, the one with the most true positives is selected: a wrong one has almost none.
        """
        unlabeled_samples = [
            Sample(path.relative_to(dataset.root).as_posix(), path, Instances((1, 1), [], [], []))
            for path in dataset.unlabeled_paths
        ]
        image_mappings = self._find_complete_image_mappings(dataset, samples_by_split, unlabeled_samples)
        candidates = list(itertools.product(image_mappings, self._find_class_mappings(dataset)))
        best_index = 0
        if len(candidates) > 1:
            best_index = int(np.argmax([self._count_true_positives(*candidate) for candidate in candidates]))
        image_mapping, class_mapping = candidates[best_index]

        entries_by_sample: dict[Sample, list[CocoEntry]] = defaultdict(list)
        for image_id, sample in image_mapping.samples_by_id.items():
            entries_by_sample[sample] += self._entries_by_image.get(image_id, ())
        predictions = {
            sample: self._parse_predictions(sample, entries_by_sample[sample], class_mapping)
            for sample in samples_by_split[image_mapping.split]
            if sample in entries_by_sample
        }

        notes = []
        if best_index > 0:
            notes.append(
                f"The results were matched to the {image_mapping.split} images by {image_mapping.method}, "
                f"and to the classes by {class_mapping.method}."
            )
        if unlabeled_count := len(entries_by_sample.keys() & set(unlabeled_samples)):
            notes.append(
                f"{unlabeled_count} images have no annotations and are skipped. "
                "An empty annotation marks a negative example."
            )
        return MatchedResults(image_mapping.split, predictions, notes)

    def _find_complete_image_mappings(
        self, dataset: AnnotatedDataset, samples_by_split: Mapping[str, list[Sample]], unlabeled_samples: list[Sample]
    ) -> list[_ImageMapping]:
        """Return the mappings that cover every image of the results, or raise `InputError` if there are none."""
        mappings: list[_ImageMapping] = []
        for split, samples in samples_by_split.items():
            mappings += self._generate_image_mappings(split, samples, unlabeled_samples)
        complete_mappings = [mapping for mapping in mappings if len(mapping.samples_by_id) == len(self._image_ids)]
        if complete_mappings:
            return complete_mappings

        closest_mapping = max(mappings, key=lambda mapping: len(mapping.samples_by_id))
        unmatched_images = [
            self._file_names.get(image_id, image_id)
            for image_id in self._image_ids
            if image_id not in closest_mapping.samples_by_id
        ]
        raise InputError(
            f"{self.path} has results for {len(unmatched_images)} images that are not among the "
            f"{closest_mapping.split} images of {dataset.root}: {format_truncated_list(unmatched_images)}. "
            "Check the dataset and --split."
        )

    def _generate_image_mappings(
        self, split: str, samples: list[Sample], unlabeled_samples: list[Sample]
    ) -> Iterator[_ImageMapping]:
        """Yield the mapping by file name if the results have file names, or else those by id and by file stem."""
        samples_by_name = _index_samples_by_unique_name([*samples, *unlabeled_samples])
        if self._file_names:
            matches = {}
            for image_id in self._image_ids:
                names = [self._image_paths.get(image_id, ""), *_list_name_subpaths(self._file_names.get(image_id, ""))]
                matching_samples = [samples_by_name[name] for name in names if name in samples_by_name]
                if matching_samples:
                    matches[image_id] = matching_samples[0]
            yield _ImageMapping(split, "file name", matches)
            return

        sample_ids = [sample.image_id for sample in samples]
        has_unique_ids = assign_image_ids(samples) == sample_ids
        samples_by_id: dict[Any, Sample] = dict(zip(sample_ids, samples, strict=True)) if has_unique_ids else {}
        matches = {image_id: samples_by_id[image_id] for image_id in self._image_ids if image_id in samples_by_id}
        yield _ImageMapping(split, "id", matches)

        samples_by_stem = {parse_coco_id(name): sample for name, sample in samples_by_name.items()}
        stems = {image_id: parse_coco_id(normalize_path(image_id)) for image_id in self._image_ids}
        matches = {image_id: samples_by_stem[stem] for image_id, stem in stems.items() if stem in samples_by_stem}
        yield _ImageMapping(split, "file stem", matches)

    def _find_class_mappings(self, dataset: AnnotatedDataset) -> list[_ClassMapping]:
        """Return the mappings that cover every category id of the results, or raise `InputError` if there are none."""
        if self._category_names:
            indices_by_name = {name: index for index, name in enumerate(dataset.classes)}
            indices_by_id = {
                category_id: indices_by_name[name]
                for category_id, name in self._category_names.items()
                if name in indices_by_name
            }
            mappings = [_ClassMapping("name", indices_by_id)]
        else:
            class_ids = list(dataset.classes.values())
            sorted_indices = sorted(range(len(class_ids)), key=class_ids.__getitem__)
            mappings = [
                _ClassMapping("category id", {class_id: index for index, class_id in enumerate(class_ids)}),
                _ClassMapping("their order, from 1", dict(enumerate(sorted_indices, 1))),
                _ClassMapping("their order, from 0", dict(enumerate(sorted_indices))),
            ]

        entries = itertools.chain.from_iterable(self._entries_by_image.values())
        used_ids = {parse_coco_id(entry["category_id"]) for entry in entries}
        complete_mappings = [mapping for mapping in mappings if used_ids <= mapping.class_indices_by_id.keys()]
        if complete_mappings:
            return complete_mappings

        unknown_ids = used_ids - mappings[0].class_indices_by_id.keys()
        unknown_categories = sorted(str(self._category_names.get(unknown_id, unknown_id)) for unknown_id in unknown_ids)
        dataset_categories = [f"{class_id} ({name})" for name, class_id in dataset.classes.items()]
        raise InputError(
            f"{self.path} has the categories {format_truncated_list(unknown_categories)}, but the dataset has "
            f"{format_truncated_list(dataset_categories, max_items=20)}. Use the dataset's categories."
        )

    def _count_true_positives(self, image_mapping: _ImageMapping, class_mapping: _ClassMapping) -> int:
        """Count the top-scoring predictions that overlap a target of their class, or return -1 if parsing fails."""
        true_positive_count = 0
        stride = len(self._image_ids) // _MAX_PROBE_IMAGES + 1
        for image_id in self._image_ids[::stride]:
            sample = image_mapping.samples_by_id[image_id]
            targets = sample.instances
            entries = self._entries_by_image.get(image_id, []) if len(targets) else []
            try:
                predictions = self._parse_predictions(sample, entries, class_mapping)
            except InputError:
                return -1
            top_predictions = predictions[np.argsort(-predictions.scores)[: len(targets)]]
            ious = compute_mask_iou(top_predictions.masks, targets.masks, [False] * len(targets))
            is_match = (ious > _PROBE_IOU_THRESHOLD) & (top_predictions.classes[:, None] == targets.classes)
            true_positive_count += int(is_match.any(axis=1).sum())
        return true_positive_count

    def _parse_predictions(self, sample: Sample, entries: list[CocoEntry], class_mapping: _ClassMapping) -> Instances:
        size = sample.instances.size
        masks = []
        boxes = []
        scores = []
        try:
            for entry in entries:
                mask = parse_segmentation(entry["segmentation"], *size) or Mask.empty(*size)
                score = float(entry["score"])
                if not 0 <= score <= 1:
                    raise ValueError(f"a score must be from 0 to 1; got {score}")
                masks.append(mask)
                boxes.append(_parse_box(entry["bbox"]) if entry.get("bbox") else mask.box)
                scores.append(score)
        except PARSE_ERRORS as error:
            raise InputError(
                f"{self.path} cannot be scored on {sample.name}: {error}. Check the file and --split."
            ) from None
        class_indices = [class_mapping.class_indices_by_id[parse_coco_id(entry["category_id"])] for entry in entries]
        return Instances(size, masks, class_indices, sample.instances.names, boxes, scores)


def _validate_entries(path: Path, entries: Any) -> list[CocoEntry]:
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise InputError(
            f"{path} is not COCO results: expected a list of objects with image_id, category_id, segmentation "
            "and score."
        )
    for field_name in _REQUIRED_FIELDS:
        if missing_count := sum(field_name not in entry for entry in entries):
            raise InputError(
                f"{missing_count} of the {len(entries)} results in {path} have no `{field_name}`. "
                "Export them with that field."
            )
    return entries


def _list_name_subpaths(name: str) -> list[str]:
    """Return the trailing subpaths of an image name, normalized and without redundant separators or `.` parts."""
    return list_subpaths(PurePosixPath(normalize_path(name)).as_posix())


def _index_samples_by_unique_name(samples: list[Sample]) -> dict[str, Sample]:
    """Index samples by full path, stem and trailing subpaths, without the names that are ambiguous."""
    samples_by_name = defaultdict(list)
    for sample in samples:
        stem = PurePosixPath(normalize_path(sample.name)).stem
        for name in {str(sample.path), stem, *_list_name_subpaths(sample.name)}:
            samples_by_name[name].append(sample)
    unique_samples = {}
    for name, matches in samples_by_name.items():
        # Annotated samples, which have a digest, take precedence over unlabeled ones.
        preferred_matches = [sample for sample in matches if sample.digest] or matches
        if len(preferred_matches) == 1:
            unique_samples[name] = preferred_matches[0]
    return unique_samples


def _parse_box(bbox: Any) -> tuple[float, float, float, float]:
    """Convert a COCO (x, y, width, height) box to (x1, y1, x2, y2)."""
    x, y, width, height = map(float, bbox)
    if not math.isfinite(x + y + width + height):
        raise ValueError(f"a bbox must be finite; got {bbox}")
    return x, y, x + width, y + height
