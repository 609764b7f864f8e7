"""Merge labels that number the instances of one class, such as `cow-1` and `cow-2`, unless they are real classes."""

import re
from collections import Counter, defaultdict
from statistics import median
from typing import NamedTuple

import numpy as np

from livestock_vision.datasets.builder import assign_unique_ids, normalize_class_name
from livestock_vision.datasets.dataset import DATASET_WIDE, AnnotatedDataset, Sample, ValidationIssue
from livestock_vision.datasets.file_index import FileIndex
from livestock_vision.datasets.formats.yolo import CLASS_LIST_FILENAMES
from livestock_vision.errors import format_truncated_list
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.masks import Mask
from livestock_vision.utils.text import read_lines

_NUMBERED_LABEL_PATTERN = re.compile(r"(.*[^\W\d_])[-_ #.(]*(\d{1,9})\)?")
# After these words, a number is a category or a level of a scale.
_SCALE_NAME_PATTERN = re.compile(
    r"(?:.*[-_ ])?(?:age|bcs|behaviou?r|breed|category|class|condition|day|degree|grade|lameness|level|month|parity"
    r"|phase|pose|posture|score|severity|size|stage|state|status|type|week|weight|year)",
    re.IGNORECASE,
)
# After these words, a number identifies an animal, so gaps do not suggest classes.
_ANIMAL_NAME_PATTERN = re.compile(
    r"animal|boar|bull|calf|cattle|cow|deer|ewe|foal|goat|heifer|horse|lamb|pig|piglet|sheep|sow", re.IGNORECASE
)
# Labels number instances if this many times more images suggest it than contradict it.
_MIN_EVIDENCE_RATIO = 4
# This many distinct numbers in one image suggest instances even with gaps, as tracking ids have.
_MIN_NONCONSECUTIVE_NUMBER_COUNT = 3
# Limits for the shapes of one occluded instance: relative to a typical instance's area, and to the longest shape.
_MAX_COMPONENT_AREA_RATIO = 1.5
_MAX_COMPONENT_GAP_RATIO = 0.75


class _NumberedLabel(NamedTuple):
    """The shapes of one image that have one numbered label."""

    name: str
    number: int
    indices: list[int]
    is_single_instance: bool


# The labels of each image, by base name.
_LabelsBySample = dict[Sample, dict[str, list[_NumberedLabel]]]


def is_numbered_label(label: str) -> bool:
    return bool(_NUMBERED_LABEL_PATTERN.fullmatch(label))


def merge_numbered_labels(file_index: FileIndex, dataset: AnnotatedDataset) -> None:
    """Rename the instance labels of a dataset with free-text class names in place, and join one instance's shapes.

    The dataset's class lists override the evidence of the annotations.
    """
    matches = {name: match for name in dataset.classes if (match := _NUMBERED_LABEL_PATTERN.fullmatch(name))}
    if not matches:
        return
    class_list_paths = [path for path in file_index.files if path.name.lower() in CLASS_LIST_FILENAMES]
    declared_classes = {normalize_class_name(line) for path in class_list_paths for line in read_lines(path)}
    areas = [
        mask.area
        for sample in dataset.samples
        for name, mask in zip(sample.instances.class_names, sample.instances.masks, strict=True)
        if name in matches
    ]
    median_area = median(areas or [0])
    labels_by_sample = {sample: _group_labels(sample.instances, matches, median_area) for sample in dataset.samples}
    instance_votes, class_votes = _count_votes(labels_by_sample)

    base_names = {match[1] for match in matches.values()}
    scale_names = {name for name in base_names if _SCALE_NAME_PATTERN.fullmatch(name)}
    candidate_names = base_names - {matches[name][1] for name in matches if name in declared_classes}
    merged_names = {
        name
        for name in candidate_names
        if name in declared_classes
        or (name not in scale_names and instance_votes[name] > _MIN_EVIDENCE_RATIO * class_votes[name])
    }
    if merged_names:
        # A lone `dog-1` follows the convention of `cow-1` and `cow-2`, but a code such as `H5N1` does not.
        merged_names |= {
            name for name in candidate_names - scale_names if not class_votes[name] and not re.search(r"\d", name)
        }
        new_names = {name: match[1] for name, match in matches.items() if match[1] in merged_names}
        _rename_labels(dataset, labels_by_sample, new_names)
    for name in sorted(candidate_names - scale_names - merged_names):
        if instance_votes[name]:
            message = (
                f"the numbered labels of {name!r} are read as classes, because {class_votes[name]} images repeat or "
                f"skip a number. If they mark instances, list {name!r} in labels.txt."
            )
            dataset.problems.append(ValidationIssue(DATASET_WIDE, "numbered_labels", message))


def _rename_labels(dataset: AnnotatedDataset, labels_by_sample: _LabelsBySample, new_names: dict[str, str]) -> None:
    merged_names = set(new_names.values())
    dataset.classes = assign_unique_ids(dict.fromkeys(new_names.get(name, name) for name in dataset.classes))
    for sample, labels_by_base_name in labels_by_sample.items():
        labels = [label for name in merged_names & labels_by_base_name.keys() for label in labels_by_base_name[name]]
        sample.instances = _merge_instances(sample.instances, labels, new_names, tuple(dataset.classes))
        for label in labels:
            if not label.is_single_instance:
                message = (
                    f"the {len(label.indices)} shapes labeled {label.name!r} are read as one instance, although they "
                    "are large or far apart. If they are different instances, give each its own number."
                )
                dataset.problems.append(ValidationIssue(sample.name, "numbered_labels", message))
    message = (
        f"the labels {format_truncated_list(list(new_names))} are read as instances of "
        f"{format_truncated_list(sorted(merged_names))}. If they are classes, list them in labels.txt, one per line."
    )
    dataset.problems.append(ValidationIssue(DATASET_WIDE, "numbered_labels", message))


def _group_labels(
    instances: Instances, matches: dict[str, re.Match[str]], median_area: float
) -> dict[str, list[_NumberedLabel]]:
    """Return the numbered labels of one image by base name. `median_area` is that of the dataset's numbered shapes."""
    indices_by_name = defaultdict(list)
    for index, name in enumerate(instances.class_names):
        if name in matches:
            indices_by_name[name].append(index)
    unrepeated_areas = [instances.masks[indices[0]].area for indices in indices_by_name.values() if len(indices) == 1]
    typical_area = median(unrepeated_areas or [median_area])

    labels_by_base_name = defaultdict(list)
    for name, indices in indices_by_name.items():
        base_name, number = matches[name].groups()
        is_single_instance = len(indices) == 1 or _are_components(instances[indices], typical_area)
        labels_by_base_name[base_name].append(_NumberedLabel(name, int(number), indices, is_single_instance))
    return labels_by_base_name


def _are_components(shapes: Instances, typical_area: float) -> bool:
    """Return whether `shapes` are small enough and close enough to be one occluded instance."""
    if not 0 < shapes.areas.sum() <= _MAX_COMPONENT_AREA_RATIO * typical_area:
        return False
    starts, ends = shapes.boxes[:, :2], shapes.boxes[:, 2:]
    gaps = np.maximum(starts[:, None] - ends, starts - ends[:, None]).max(axis=2)
    np.fill_diagonal(gaps, np.inf)
    return bool(gaps.min(axis=1).max() <= _MAX_COMPONENT_GAP_RATIO * (ends - starts).max())


def _count_votes(labels_by_sample: _LabelsBySample) -> tuple[Counter[str], Counter[str]]:
    """Count, by base name, the images whose labels look like instance numbers, and those that look like classes."""
    instance_votes: Counter[str] = Counter()
    class_votes: Counter[str] = Counter()
    for sample, labels_by_base_name in labels_by_sample.items():
        for base_name, labels in labels_by_base_name.items():
            # The first instance may have no number.
            instance_count = len(labels) + (base_name in sample.instances.class_names)
            is_consecutive = max(label.number for label in labels) <= instance_count
            allows_gaps = len(labels) >= _MIN_NONCONSECUTIVE_NUMBER_COUNT or _ANIMAL_NAME_PATTERN.fullmatch(base_name)
            is_numbering = is_consecutive or allows_gaps
            if not is_numbering or not all(label.is_single_instance for label in labels):
                class_votes[base_name] += 1
            elif instance_count > 1:
                instance_votes[base_name] += 1
    return instance_votes, class_votes


def _merge_instances(
    instances: Instances, labels: list[_NumberedLabel], new_names: dict[str, str], class_names: tuple[str, ...]
) -> Instances:
    masks = list(instances.masks)
    boxes = instances.boxes.copy()
    is_kept = np.ones(len(instances), bool)
    for label in labels:
        first_index, *other_indices = label.indices
        if other_indices:
            masks[first_index] = Mask.union([masks[index] for index in label.indices])
            boxes[first_index] = *boxes[label.indices, :2].min(axis=0), *boxes[label.indices, 2:].max(axis=0)
            is_kept[other_indices] = False
    classes = [class_names.index(new_names.get(name, name)) for name in instances.class_names]
    return Instances(instances.size, masks, classes, class_names, boxes)[is_kept]
