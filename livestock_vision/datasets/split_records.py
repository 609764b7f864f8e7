"""Record a run's splits in its checkpoint, and match the record to a dataset that may have changed since."""

from collections.abc import Mapping, Sequence

import numpy as np

from livestock_vision.datasets.dataset import GAP_SPLIT, SPLITS, AnnotatedDataset, Sample, ValidationIssue
from livestock_vision.datasets.signatures import compute_signature, find_training_duplicates
from livestock_vision.datasets.similarity import THUMBNAIL_SIZE

# `[split, digest, perceptual hash in hexadecimal]` by sample name.
SplitRecord = dict[str, list[str]]

_HASH_GRID_SIZE = 8
_MAX_HAMMING_DISTANCE = 8


def build_split_record(dataset: AnnotatedDataset) -> SplitRecord:
    """Return the record of all samples. An image in two splits is recorded in the earlier one."""
    record: SplitRecord = {}
    for sample in sorted(dataset.samples, key=lambda sample: (*SPLITS, GAP_SPLIT).index(str(sample.split))):
        record.setdefault(sample.name, [str(sample.split), sample.digest, f"{_compute_perceptual_hash(sample):016x}"])
    return record


def match_recorded_splits(dataset: AnnotatedDataset, record: SplitRecord) -> dict[Sample, str]:
    """Return the recorded split of each sample that matches by digest, or else by both name and perceptual hash."""
    splits_by_digest = {digest: split for split, digest, _ in reversed(record.values())}
    recorded_splits = {}
    for sample in dataset.samples:
        split, digest, perceptual_hash = record.get(sample.name, ("", "", ""))
        if digest != sample.digest and sample.digest in splits_by_digest:
            recorded_splits[sample] = splits_by_digest[sample.digest]
        elif perceptual_hash:
            hamming_distance = (int(perceptual_hash, 16) ^ _compute_perceptual_hash(sample)).bit_count()
            if digest == sample.digest or hamming_distance <= _MAX_HAMMING_DISTANCE:
                recorded_splits[sample] = split
    return recorded_splits


def find_trained_samples(
    dataset: AnnotatedDataset, recorded_splits: dict[Sample, str], trained_digests: Sequence[str]
) -> list[Sample]:
    """Return the samples that a run trained on. `trained_digests` also covers training before a resume."""
    digests = set(trained_digests)
    return [sample for sample in dataset.samples if recorded_splits.get(sample) == "train" or sample.digest in digests]


def find_known_splits(
    dataset: AnnotatedDataset,
    recorded_splits: dict[Sample, str],
    trained_digests: Sequence[str],
    signatures: Mapping[str, str],
) -> dict[Sample, str]:
    """Return `recorded_splits`, with `train` for the training images of any ancestor and for new near-duplicates."""
    new_samples = [sample for sample in dataset.samples if sample not in recorded_splits]
    trained_samples = find_trained_samples(dataset, recorded_splits, trained_digests)
    trained_samples += find_training_duplicates(new_samples, (), signatures)
    return recorded_splits | dict.fromkeys(trained_samples, "train")


def recover_signatures(
    dataset: AnnotatedDataset, record: SplitRecord, recorded_splits: dict[Sample, str], digests: set[str]
) -> dict[str, str]:
    """Compute the signatures of the training images with `digests` that `dataset` contains, even if re-encoded."""
    signatures = {}
    for sample in dataset.samples:
        is_matched_by_name = sample.digest not in digests and sample in recorded_splits and sample.name in record
        digest = record[sample.name][1] if is_matched_by_name else sample.digest
        if digest in digests and (digest == sample.digest or recorded_splits[sample] == "train"):
            signatures[digest] = compute_signature(sample)
    return signatures


def find_training_leaks(known_splits: Mapping[Sample, str]) -> list[ValidationIssue]:
    """Return an issue for each validation or test sample that an earlier run trained on."""
    return [
        ValidationIssue(sample.name, "leak", f"the image is in {sample.split}, but the model was trained on it.")
        for sample, known_split in known_splits.items()
        if known_split == "train" and sample.split in SPLITS[1:]
    ]


def _compute_perceptual_hash(sample: Sample) -> int:
    """Return a 64-bit hash that is robust to re-encoding: one bit per block that is brighter than the median."""
    block_size = THUMBNAIL_SIZE // _HASH_GRID_SIZE
    blocks = np.asarray(sample.thumbnail, np.float32).reshape(_HASH_GRID_SIZE, block_size, _HASH_GRID_SIZE, block_size)
    block_means = blocks.mean(axis=(1, 3))
    return int.from_bytes(np.packbits(block_means > np.median(block_means)).tobytes())
