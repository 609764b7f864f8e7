"""Detect duplicate, near-duplicate and same-video images, which must be assigned to the same split."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from livestock_vision.datasets.dataset import Sample, list_non_split_directories
from livestock_vision.datasets.disjoint_sets import DisjointSets
from livestock_vision.media.discovery import get_natural_sort_key
from livestock_vision.media.images import ImageArray

THUMBNAIL_SIZE = 32

# Thresholds on the correlation of two thumbnails.
# After alignment, an image cropped by 5% on each edge exceeds this; images of different animals stay below 0.85.
_NEAR_DUPLICATE_THRESHOLD = 0.95
_ALIGNMENT_CANDIDATE_THRESHOLD = 0.65
_SAME_VIEW_THRESHOLD = 0.6
_SCENE_CUT_THRESHOLD = _SAME_VIEW_THRESHOLD / 2

_MAX_CANDIDATES_PER_IMAGE = 3
_SIMILARITY_BATCH_SIZE = 256
# The maximum intensity range of a row or column that counts as padding.
_MAX_PADDING_RANGE = 16

_ROBOFLOW_COPY_PATTERN = re.compile(r"(.+)\.rf\.\w+")
_ROBOFLOW_SUFFIX_PATTERN = re.compile(r"_[a-z]+\.rf\.\w+$")
_FRAME_NAME_PATTERN = re.compile(
    r"(.+)_frame_\d{6,}|(.*?)[-_ .]?frame[-_ ]?\d+.*|(.+[_.](?:mp4|avi|mov|mkv|webm))[-_ ]\d+.*", re.IGNORECASE
)
_NUMBERED_NAME_PATTERN = re.compile(r"(.*?)\d+")


class SimilarityLink(NamedTuple):
    """Two related samples. `reason` completes the sentence "They are ..."."""

    first_index: int
    second_index: int
    reason: str


def compute_thumbnail(image: ImageArray) -> NDArray[np.float16]:
    """Return a (32, 32) grayscale thumbnail without uniform borders, which would correlate all padded images."""
    gray = cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (128, 128), interpolation=cv2.INTER_AREA)
    content_rows = np.flatnonzero(np.ptp(gray, axis=1) > _MAX_PADDING_RANGE)
    content_columns = np.flatnonzero(np.ptp(gray, axis=0) > _MAX_PADDING_RANGE)
    line_counts = len(content_rows), len(content_columns)
    # Content that is small on both axes is an animal on a uniform floor, whose position distinguishes the images.
    if min(line_counts) > 4 and max(line_counts) > len(gray) // 2:
        # Resizing blends the border into the two adjacent lines, so crop those too.
        gray = gray[content_rows[2] : content_rows[-2], content_columns[2] : content_columns[-2]]
    thumbnail = cv2.resize(gray.astype(np.float32), (THUMBNAIL_SIZE, THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA)
    return thumbnail.astype(np.float16)


def find_similarity_links(samples: Sequence[Sample]) -> Iterator[SimilarityLink]:
    """Yield enough links to connect each group of related samples, but not every pair in the group."""
    thumbnails = np.array([sample.thumbnail for sample in samples], np.float32)
    yield from find_copy_links(samples)
    yield from _find_near_duplicates(thumbnails)
    yield from link_equal_keys(infer_video_keys(samples), "from the same video")


def find_copy_links(samples: Sequence[Sample]) -> Iterator[SimilarityLink]:
    """Yield the links between files that were made from one image, which no split may separate."""
    yield from link_equal_keys([sample.digest for sample in samples], "identical files")
    yield from link_equal_keys([_parse_roboflow_source(sample) for sample in samples], "from the same Roboflow source")


def has_near_duplicate(queries: Sequence[NDArray[np.float16]], references: Sequence[NDArray[np.float16]]) -> bool:
    """Return whether a thumbnail in `queries` has a near-duplicate in `references`, which are not compared pairwise."""
    if not references:
        return False
    filtered_references = [apply_bandpass_filter(thumbnail.astype(np.float32)) for thumbnail in references]
    descriptors = _compute_descriptors(filtered_references)
    for query in queries:
        filtered_query = apply_bandpass_filter(query.astype(np.float32))
        for template in (filtered_query, filtered_query[:, ::-1].copy()):
            similarities = descriptors @ _compute_descriptors([template])[0]
            indices = np.flatnonzero(similarities >= _ALIGNMENT_CANDIDATE_THRESHOLD)
            best_indices = indices[np.argsort(-similarities[indices])[:_MAX_CANDIDATES_PER_IMAGE]]
            if any(_is_near_duplicate(template, filtered_references[index]) for index in best_indices):
                return True
    return False


def link_equal_keys(keys: Sequence[str | None], reason: str) -> Iterator[SimilarityLink]:
    """Link each index to the first index with the same key. A key of None is never linked."""
    first_indices: dict[str, int] = {}
    for index, key in enumerate(keys):
        if key is None:
            continue
        first_index = first_indices.setdefault(key, index)
        if first_index != index:
            yield SimilarityLink(first_index, index, reason)


def _parse_roboflow_source(sample: Sample) -> str | None:
    match = _ROBOFLOW_COPY_PATTERN.fullmatch(PurePosixPath(sample.name).stem)
    return match[1] if match else None


def apply_bandpass_filter(thumbnail: NDArray[np.float32]) -> NDArray[np.float32]:
    """Remove noise, and the low-frequency illumination that all images of a barn have in common."""
    return np.asarray(cv2.GaussianBlur(thumbnail, (0, 0), 0.8) - cv2.GaussianBlur(thumbnail, (0, 0), 3), np.float32)


def _stack_unit_vectors(arrays: Sequence[NDArray[Any]]) -> NDArray[np.float32]:
    """Flatten each array into a row, and scale down the rows whose L2 norm exceeds 1."""
    vectors = np.array([array.ravel() for array in arrays], np.float32)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1)
    return vectors


def _compute_descriptors(filtered_thumbnails: Sequence[NDArray[np.float32]]) -> NDArray[np.float32]:
    return _stack_unit_vectors([cv2.dct(thumbnail)[:8, :8].copy() for thumbnail in filtered_thumbnails])


def _find_near_duplicates(thumbnails: NDArray[np.float32]) -> Iterator[SimilarityLink]:
    filtered_thumbnails = [apply_bandpass_filter(thumbnail) for thumbnail in thumbnails]
    groups = DisjointSets(len(filtered_thumbnails))
    for first_index, second_index, is_mirrored in _find_candidate_pairs(filtered_thumbnails):
        if groups.find_root(first_index) == groups.find_root(second_index):
            continue
        candidate = filtered_thumbnails[second_index]
        if is_mirrored:
            candidate = candidate[:, ::-1]
        if _is_near_duplicate(filtered_thumbnails[first_index], candidate):
            groups.merge_sets(first_index, second_index)
            yield SimilarityLink(first_index, second_index, "near-duplicates or views of one scene")


def _find_candidate_pairs(thumbnails: list[NDArray[np.float32]]) -> Iterator[tuple[int, int, bool]]:
    """Yield `(earlier_index, index, is_mirrored)` for the most similar predecessors of each thumbnail.

    This is the only quadratic step, so it is a matrix product of the 64 lowest DCT coefficients.
    """
    descriptors = _compute_descriptors(thumbnails)
    # A horizontal flip negates the odd horizontal frequencies.
    mirrored_descriptors = descriptors * np.tile(np.array([1, -1], np.float32), 32)
    # Row 2i is thumbnail i, and row 2i + 1 is its mirror image.
    interleaved_descriptors = np.stack([descriptors, mirrored_descriptors], axis=1).reshape(-1, 64)
    for start in range(0, len(descriptors), _SIMILARITY_BATCH_SIZE):
        stop = start + _SIMILARITY_BATCH_SIZE
        similarity_matrix = descriptors[start:stop] @ interleaved_descriptors[: 2 * stop].T
        for index, similarities in enumerate(similarity_matrix, start):
            for _ in range(min(index, _MAX_CANDIDATES_PER_IMAGE)):
                best_column = int(similarities[: 2 * index].argmax())
                if similarities[best_column] < _ALIGNMENT_CANDIDATE_THRESHOLD:
                    break
                similarities[best_column] = 0
                yield best_column // 2, index, bool(best_column % 2)


def _is_near_duplicate(template: NDArray[np.float32], candidate: NDArray[np.float32]) -> bool:
    return align_near_duplicate(template, candidate) is not None


def align_near_duplicate(template: NDArray[np.float32], candidate: NDArray[np.float32]) -> NDArray[Any] | None:
    """Return the small (2, 3) affine transform, such as a crop, under which two filtered thumbnails match, if any."""
    termination_criteria = cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 8, 0.01
    identity_transform = np.eye(2, 3, dtype=np.float32)
    valid_mask = np.ones(template.shape, np.uint8)
    try:
        correlation, transform = cv2.findTransformECC(
            template, candidate, identity_transform, cv2.MOTION_AFFINE, termination_criteria, valid_mask, 1
        )
    except cv2.error:  # OpenCV raises if the alignment does not converge.
        return None
    return transform if correlation > _NEAR_DUPLICATE_THRESHOLD else None


def infer_video_keys(samples: Sequence[Sample]) -> list[str | None]:
    """Identify each sample's video from a frame-style file name, or from a numbered sequence with a static view."""
    video_keys: list[str | None] = [None] * len(samples)
    sequences = defaultdict(list)
    for index, sample in enumerate(samples):
        stem = PurePosixPath(sample.name).stem
        # train/a_frame1 and val/a_frame2 are one video, but any other directory distinguishes videos.
        directory = "/".join(list_non_split_directories(sample.name))
        if video_name := parse_video_name(stem):
            video_keys[index] = f"{directory}/{video_name}"
        elif match := _NUMBERED_NAME_PATTERN.fullmatch(_ROBOFLOW_SUFFIX_PATTERN.sub("", stem)):
            sequences[f"{directory}/{match[1]}#"].append(index)

    for sequence_key, indices in sequences.items():
        indices.sort(key=lambda index: get_natural_sort_key(PurePosixPath(samples[index].name).name))
        thumbnails = np.array([samples[index].thumbnail for index in indices], np.float32)
        for start, stop in _find_video_segments(thumbnails):
            for index in indices[start:stop]:
                video_keys[index] = f"{sequence_key}{start}"
    return video_keys


def parse_video_name(stem: str) -> str | None:
    """Return the name of the video in a frame-style file stem such as `pen_frame_000120`."""
    match = _FRAME_NAME_PATTERN.fullmatch(stem)
    return (match[1] or match[2] or match[3]) if match else None


def _find_video_segments(thumbnails: NDArray[np.float32]) -> Iterator[tuple[int, int]]:
    """Yield the `(start, stop)` ranges of a numbered image sequence in which consecutive images show one view."""
    downsampled = [cv2.resize(thumbnail, (16, 16), interpolation=cv2.INTER_AREA) for thumbnail in thumbnails]
    descriptors = _stack_unit_vectors([image - cv2.GaussianBlur(image, (0, 0), 2) for image in downsampled])
    similarities = (descriptors[1:] * descriptors[:-1]).sum(axis=1)
    is_video_sequence = len(thumbnails) > 2 and np.median(similarities) > _SAME_VIEW_THRESHOLD
    # The frames of several videos may be numbered consecutively, so a scene cut starts a new video.
    cut_indices = (np.flatnonzero(similarities < _SCENE_CUT_THRESHOLD) + 1).tolist()
    for start, stop in pairwise([0, *cut_indices, len(thumbnails)]):
        is_static_view = stop - start > 3 and np.median(similarities[start : stop - 1]) > _SAME_VIEW_THRESHOLD
        if is_video_sequence or is_static_view:
            yield start, stop
