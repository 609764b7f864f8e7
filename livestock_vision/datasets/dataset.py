"""The in-memory dataset that every annotation format is read into and written from."""

import base64
import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from livestock_vision.errors import InputError, format_truncated_list
from livestock_vision.media.images import ImageArray, read_image
from livestock_vision.media.resize import ResizedImage, read_resized_image
from livestock_vision.structures.instances import Instances
from livestock_vision.utils.text import read_json

SPLITS = ("train", "val", "test")
# The `split` of the unused frames between two time ranges of a video.
GAP_SPLIT = "gap"
# The image field that names the model that generated the image's masks.
MODEL_LABELLED_FIELD = "model_labelled"
# The `file` of an issue that applies to the entire dataset.
DATASET_WIDE = "."

# One capture group per entry of SPLITS.
_SPLIT_NAME_PATTERN = re.compile(
    r"(?:(?:obj|images|labels|masks)[-_ ])?"
    r"(?:(train(?:ing)?)|(val(?:id|idation)?)|(test(?:ing)?))"
    r"[-_ ]?(?:\d*|set|data|images|labels|masks)",
    re.IGNORECASE,
)


class Fold(NamedTuple):
    """One fold of a cross-validation. The fields are the data module's options of the same names."""

    fold: int
    num_folds: int

    def __str__(self) -> str:
        return f"fold {self.fold} of {self.num_folds}"

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> "Fold | None":
        """Return the fold that a data module's init arguments select, if any."""
        fold, num_folds = options.get("fold"), options.get("num_folds")
        return cls(fold, num_folds) if isinstance(fold, int) and isinstance(num_folds, int) else None


@dataclass(frozen=True)
class ValidationIssue:
    """An error or a warning about a file of a dataset.

    Attributes:
        file: The path relative to the dataset root, or `DATASET_WIDE`.
        kind: A stable identifier, such as `missing_image`.
        message: The description, which is printed after the file name.
        blocking: Whether the issue makes the file unusable.
    """

    file: str
    kind: str
    message: str
    blocking: bool = False

    def __str__(self) -> str:
        return self.message if self.file == DATASET_WIDE else f"{self.file}: {self.message}"


@dataclass(eq=False)
class Sample:
    """An annotated image. A sample with no instances is a negative example.

    Attributes:
        name: The path relative to the dataset root, with forward slashes.
        path: The image file, or the LabelMe file that embeds the image.
        instances: The ground truth.
        crowds: Regions that training and evaluation ignore.
        split: One of `SPLITS` or `GAP_SPLIT`, if assigned.
        image_id: The COCO image id, if any.
        fields: The non-standard fields of the COCO image entry.
        digest: A hash of the encoded image, set by `validate_image`.
        thumbnail: A (32, 32) grayscale image for duplicate detection, set by `validate_image`.
    """

    name: str
    path: Path
    instances: Instances
    crowds: Instances | None = None
    split: str | None = None
    image_id: int | None = None
    fields: dict[str, str] = field(default_factory=dict)
    digest: str = ""
    thumbnail: NDArray[np.float16] | None = None

    @property
    def is_embedded(self) -> bool:
        return self.path.suffix.lower() == ".json"

    @property
    def is_model_labelled(self) -> bool:
        return bool(self.fields.get(MODEL_LABELLED_FIELD))

    @property
    def box_only_count(self) -> int:
        """The number of instances that have a box but no mask."""
        return int((self.instances.areas == 0).sum())

    @property
    def is_point(self) -> NDArray[np.bool_]:
        """(N,) flags of the instances that are point labels: they have no mask, and a box of one pixel."""
        boxes = self.instances.boxes
        return (self.instances.areas == 0) & (boxes[:, 2:] - boxes[:, :2] == 1).all(1)

    @property
    def fingerprint(self) -> str:
        """A hash of the image and its annotations, independent of their format, order and file names."""
        annotations = []
        for is_crowd, instances in ((False, self.instances), (True, self.crowds)):
            if instances:
                for class_name, mask in zip(instances.class_names, instances.masks, strict=True):
                    annotations.append((is_crowd, class_name, mask.counts))
        return compute_fingerprint([self.digest, ascii(sorted(annotations))])

    def read_bytes(self) -> bytes:
        """Return the encoded image."""
        if self.is_embedded:
            return base64.b64decode(read_json(self.path)["imageData"])
        return self.path.read_bytes()

    def get_image_source(self) -> Path | bytes:
        """Return the image's path, or its bytes if it is embedded."""
        return self.read_bytes() if self.is_embedded else self.path

    def read_image(self, min_size: int | None = None) -> ImageArray:
        """Decode the image. With `min_size`, a JPEG may be downscaled to a long side of at least that many pixels."""
        return read_image(self.get_image_source(), min_size)

    def read_resized_image(self, longest_side: int) -> ResizedImage:
        """Decode the image as a network's input, as prediction does."""
        return read_resized_image(self.get_image_source(), longest_side)

    def remap_classes(self, class_names: tuple[str, ...]) -> None:
        """Renumber the classes of `instances` and `crowds` as indices into `class_names`."""
        self.instances = self.instances.with_names(class_names)
        if self.crowds is not None:
            self.crowds = self.crowds.with_names(class_names)


@dataclass
class AnnotatedDataset:
    """The samples of a dataset directory, and the issues detected while reading it.

    Attributes:
        root: The dataset directory.
        format: The name of the annotation format.
        classes: The class id in the annotation files, by class name, in the order of `Instances.names`.
        samples: The usable annotated images.
        problems: Errors and warnings.
        unlabeled_paths: Images with no annotation file or entry.
        ignored_fields: Annotation fields other than class and geometry, which are not read.
        time_range_splits: The held-out splits that were generated as time ranges of the training videos.
    """

    root: Path
    format: str
    classes: dict[str, int]
    samples: list[Sample]
    problems: list[ValidationIssue]
    unlabeled_paths: list[Path] = field(default_factory=list)
    ignored_fields: set[str] = field(default_factory=set)
    time_range_splits: list[str] = field(default_factory=list)

    @property
    def blocking_issues(self) -> list[ValidationIssue]:
        return [issue for issue in self.problems if issue.blocking]

    @property
    def has_masks(self) -> bool:
        """Whether at least one instance has a mask."""
        return any(sample.instances.areas.any() for sample in self.samples)

    @property
    def has_points(self) -> bool:
        """Whether at least one instance is a point label."""
        return any(sample.is_point.any() for sample in self.samples)

    def get_samples(self, split: str) -> list[Sample]:
        return [sample for sample in self.samples if sample.split == split]

    def get_split_names(self) -> list[str]:
        """Return the non-empty splits, in the order of `SPLITS`."""
        assigned_splits = {sample.split for sample in self.samples}
        return [split for split in SPLITS if split in assigned_splits]

    def count_instances_by_class(self, split: str | None = None) -> dict[str, int]:
        samples = self.get_samples(split) if split else self.samples
        counts = Counter(class_name for sample in samples for class_name in sample.instances.class_names)
        return {class_name: counts[class_name] for class_name in self.classes}


def remap_sample_classes(samples: Sequence[Sample], class_names: tuple[str, ...], directory: Path) -> None:
    """Renumber the classes of the `samples` of `directory` in place as a model's, or raise for an unknown class."""
    used_names = {name for sample in samples for name in sample.instances.class_names}
    if unknown_names := sorted(used_names.difference(class_names)):
        raise InputError(
            f"The annotations in {directory} have the classes {format_truncated_list(unknown_names)}, but the model "
            f"has {format_truncated_list(class_names, 20)}. Rename the classes, or use a model that has them."
        )
    for sample in samples:
        if sample.crowds:
            sample.crowds = sample.crowds[np.isin(sample.crowds.class_names, class_names)]
        sample.remap_classes(class_names)


def compute_digest(content: bytes) -> str:
    """Return the first 16 hexadecimal digits of the SHA-256 of `content`."""
    return hashlib.sha256(content).hexdigest()[:16]


def compute_fingerprint(parts: Iterable[str]) -> str:
    """Return an order-independent hash of `parts`."""
    return compute_digest("\n".join(sorted(parts)).encode())


def extract_provenance(fields: Mapping[str, Any]) -> dict[str, str]:
    """Return the `model_labelled` entry of `fields` as a dictionary, which is empty if there is none."""
    model_name = fields.get(MODEL_LABELLED_FIELD)
    return {MODEL_LABELLED_FIELD: str(model_name)} if model_name else {}


def merge_provenance(model_names: Iterable[str | None]) -> dict[str, str]:
    """Return a `model_labelled` entry that lists the distinct `model_names`, or an empty dictionary."""
    distinct_names = sorted({name for name in model_names if name})
    return {MODEL_LABELLED_FIELD: ", ".join(distinct_names)} if distinct_names else {}


def parse_split_name(name: str) -> str | None:
    """Return the split that a name such as `valid`, `train2017` or `test_masks` denotes."""
    match = _SPLIT_NAME_PATTERN.fullmatch(name)
    return SPLITS[match.lastindex - 1] if match and match.lastindex else None


def infer_split_from_path(relative_path: str) -> str | None:
    """Return the split of the innermost directory of `relative_path` that is named after one."""
    for directory_name in reversed(PurePath(relative_path).parent.parts):
        if split := parse_split_name(directory_name):
            return split
    return None


def list_non_split_directories(relative_path: str) -> list[str]:
    """Return the directory names of `relative_path`, without those that are named after a split."""
    return [name for name in relative_path.split("/")[:-1] if not parse_split_name(name)]
