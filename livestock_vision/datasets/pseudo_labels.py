"""The dataset of `--data.pseudo_labels`, which extends the train split and is never part of another split."""

import logging
from dataclasses import dataclass, field, replace
from pathlib import Path

from livestock_vision.datasets.dataset import AnnotatedDataset, Sample, remap_sample_classes
from livestock_vision.datasets.held_out import HeldOutIndex
from livestock_vision.datasets.readers import resolve_dataset_root
from livestock_vision.datasets.validation import read_dataset, require_usable_dataset
from livestock_vision.datasets.writers import write_dataset
from livestock_vision.media.discovery import PSEUDO_LABEL_MARKER
from livestock_vision.utils.files import write_text
from livestock_vision.utils.text import read_lines

logger = logging.getLogger(__name__)

# The image field with the name that the image had in its source.
_SOURCE_FIELD = "source"


@dataclass
class PseudoLabels:
    """Additional training images.

    Attributes:
        samples: The images and their labels.
        teacher_digests: The digests of the images that the teacher was trained on. Its labels depend on them.
        teacher_signatures: The signatures of those images, by digest.
    """

    samples: list[Sample] = field(default_factory=list)
    teacher_digests: list[str] = field(default_factory=list)
    teacher_signatures: dict[str, str] = field(default_factory=dict)


def write_pseudo_labels(pseudo_labels: PseudoLabels, classes: dict[str, int], directory: Path) -> None:
    """Write a COCO dataset with copies of the images, and a marker file with the teacher's digests and signatures."""
    signatures = pseudo_labels.teacher_signatures
    lines = [f"{digest} {signatures.get(digest, '')}\n" for digest in pseudo_labels.teacher_digests]
    write_text(directory / PSEUDO_LABEL_MARKER, "".join(lines))
    # Source directories are numbered, because the readers interpret names such as `test` and `masks`.
    directory_numbers: dict[Path, int] = {}
    samples = []
    for sample in pseudo_labels.samples:
        directory_number = directory_numbers.setdefault(sample.path.parent, len(directory_numbers) + 1)
        name = f"{directory_number}/{Path(sample.name).name}"
        fields = sample.fields | {_SOURCE_FIELD: sample.name}
        samples.append(replace(sample, name=name, split=None, image_id=None, fields=fields))
    write_dataset(AnnotatedDataset(directory, "coco", classes, samples, problems=[]), "coco", directory)


def read_pseudo_labels(
    root: str | Path, dataset: AnnotatedDataset, group_by: str | None, skip_unusable: bool
) -> PseudoLabels:
    """Read the images in `root` that may extend the train split of `dataset`, whose splits are resolved.

    The split may have changed since the labels were written, so relatives of held-out images are excluded again.
    """
    stored_dataset = read_dataset(resolve_dataset_root(root, "--data.pseudo_labels"))
    require_usable_dataset(stored_dataset, skip_unusable, allow_pseudo_labels=True)
    remap_sample_classes(stored_dataset.samples, tuple(dataset.classes), stored_dataset.root)

    train_digests = {sample.digest for sample in dataset.get_samples("train")}
    candidates = [
        replace(sample, name=sample.fields.get(_SOURCE_FIELD, sample.name), split="train")
        for sample in stored_dataset.samples
        if sample.digest not in train_digests
    ]
    samples = HeldOutIndex(dataset, group_by).exclude_relatives(candidates)
    if excluded_count := len(candidates) - len(samples):
        logger.warning("%d images of %s are related to held-out images, and are excluded.", excluded_count, root)
    marker_path = stored_dataset.root / PSEUDO_LABEL_MARKER
    rows = [line.split() for line in read_lines(marker_path)] if marker_path.exists() else []
    return PseudoLabels(samples, [row[0] for row in rows], {row[0]: row[1] for row in rows if len(row) > 1})
