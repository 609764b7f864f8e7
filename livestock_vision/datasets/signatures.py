"""Compact image signatures, with which a checkpoint recognizes near-duplicates of its training images.

The test is stricter than the one that groups images for a split. The frames of a fixed camera correlate through their
background, so a near-duplicate must also have no local difference, such as an animal that has moved. A small animal is
invisible in a thumbnail, so without a large one the annotations must agree too.
"""

import base64
import math
from collections.abc import Collection, Mapping, Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from livestock_vision.datasets.dataset import Sample
from livestock_vision.datasets.similarity import THUMBNAIL_SIZE, align_near_duplicate, apply_bandpass_filter

_FREQUENCY_COUNT = 16  # per axis
_CANDIDATE_FREQUENCY_COUNT = 8
_MIN_CANDIDATE_SIMILARITY = 0.65
_MAX_CANDIDATES = 256
_MAX_ALIGNED_CANDIDATES = 3
# A horizontal flip negates the odd horizontal frequencies.
_MIRROR_SIGNS = np.tile(np.array([1, -1], np.int8), _FREQUENCY_COUNT // 2)

# Limits on the largest local difference, in standard deviations of the filtered thumbnail. Re-encoding and resizing
# give about 0.2, and an animal that has moved 0.5 to 5. A crop is resampled on another grid, so the limit rises with
# the displacement of the alignment, in thumbnail pixels.
_MAX_DIFFERENCES = (0.45, 1.0)
_DISPLACEMENTS = (0.3, 0.8)
_MARGIN = 3  # thumbnail pixels, in which the filter depends on where the image ends

_GRID_SIZE = 32
_MIN_OCCUPANCY_OVERLAP = 0.75
_MIN_LARGE_BOX_FRACTION = 0.015  # of the image's area
_ASPECT_RATIO_TOLERANCE = 0.02
_SIGNATURE_DTYPE = np.dtype(
    [
        ("coefficients", np.int8, (_FREQUENCY_COUNT, _FREQUENCY_COUNT)),
        ("aspect_ratio", "<f2"),
        ("occupancy", np.uint8, _GRID_SIZE**2 // 8),  # one bit per grid cell that an instance's box covers
    ]
)


def compute_signature(sample: Sample) -> str:
    """Return the sample's `_SIGNATURE_DTYPE` record in base64, without its trailing zero bytes."""
    height, width = sample.instances.size
    fields = _compute_coefficients(sample), width / height, np.packbits(_compute_occupancy(sample))
    return base64.b64encode(np.array(fields, _SIGNATURE_DTYPE).tobytes().rstrip(b"\0")).decode()


def find_training_duplicates(
    samples: Sequence[Sample], trained_digests: Collection[str], signatures: Mapping[str, str]
) -> list[Sample]:
    """Return the `samples` that are training images of a model, or near-duplicates of them.

    Args:
        samples: Validated samples.
        trained_digests: The digests of the training images.
        signatures: Their signatures by digest, as far as they are known.
    """
    digests = set(trained_digests)
    records = [base64.b64decode(signature).ljust(_SIGNATURE_DTYPE.itemsize, b"\0") for signature in signatures.values()]
    references = np.frombuffer(b"".join(records), _SIGNATURE_DTYPE)
    descriptors = _compute_descriptors(references["coefficients"])
    aspect_ratios = references["aspect_ratio"].astype(np.float32)
    reference_grids = np.unpackbits(references["occupancy"], axis=1).reshape(-1, _GRID_SIZE, _GRID_SIZE)
    reference_cells = _pack_occupancies(reference_grids)

    def has_near_duplicate(sample: Sample) -> bool:
        height, width = sample.instances.size
        coefficients, grid = _compute_coefficients(sample), _compute_occupancy(sample)
        box_areas = (sample.instances.boxes[:, 2:] - sample.instances.boxes[:, :2]).prod(1)
        has_large_instance = (box_areas >= _MIN_LARGE_BOX_FRACTION * height * width).any()
        for query, query_grid in ((coefficients, grid), (coefficients * _MIRROR_SIGNS, grid[:, ::-1])):
            similarities = descriptors @ _compute_descriptors(query[None])[0]
            indices = np.flatnonzero(similarities >= _MIN_CANDIDATE_SIMILARITY)
            indices = indices[np.argsort(-similarities[indices])[:_MAX_CANDIDATES]]
            # Padding moves the annotations, and changes the aspect ratio.
            is_reshaped = np.abs(aspect_ratios[indices] * height / width - 1) > _ASPECT_RATIO_TOLERANCE
            has_same_layout = _match_occupancies(_pack_occupancies(query_grid[None]), reference_cells[:, indices])
            best_indices = indices[has_large_instance | is_reshaped | has_same_layout][:_MAX_ALIGNED_CANDIDATES]
            if any(_is_near_duplicate(query, references["coefficients"][index]) for index in best_indices):
                return True
        return False

    return [sample for sample in samples if sample.digest in digests or (signatures and has_near_duplicate(sample))]


def _compute_occupancy(sample: Sample) -> NDArray[np.uint8]:
    """Return a (32, 32) grid over the image, with 1 in the cells that the box of an instance touches."""
    height, width = sample.instances.size
    grid = np.zeros((_GRID_SIZE, _GRID_SIZE), np.uint8)
    for left, top, right, bottom in (sample.instances.boxes * _GRID_SIZE / np.tile([width, height], 2)).clip(0):
        grid[math.floor(top) : math.ceil(bottom), math.floor(left) : math.ceil(right)] = 1
    return grid


def _pack_occupancies(grids: NDArray[np.uint8]) -> NDArray[np.uint64]:
    """Return the bits of (N, 32, 32) `grids` and of their dilations by one cell, as (2, N, 16)."""
    kernel = np.ones((3, 3), np.uint8)
    dilated_grids = np.array([cv2.dilate(grid, kernel) for grid in grids], np.uint8).reshape(grids.shape)
    return np.packbits(np.stack([grids, dilated_grids]).reshape(2, -1, _GRID_SIZE**2), axis=2).view(np.uint64)


def _match_occupancies(query: NDArray[np.uint64], references: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Return whether the instances of one image lie within the other's, since either may be annotated incompletely."""
    query_count, reference_counts = np.bitwise_count(query[0]).sum(), np.bitwise_count(references[0]).sum(1)
    is_query_covered = np.bitwise_count(query[0] & references[1]).sum(1) >= _MIN_OCCUPANCY_OVERLAP * query_count
    covers_reference = np.bitwise_count(query[1] & references[0]).sum(1) >= _MIN_OCCUPANCY_OVERLAP * reference_counts
    return np.asarray((is_query_covered | covers_reference) & ((query_count > 0) == (reference_counts > 0)))


def _compute_coefficients(sample: Sample) -> NDArray[np.int8]:
    """Return the (16, 16) lowest DCT coefficients of the sample's band-passed thumbnail."""
    filtered_thumbnail = apply_bandpass_filter(np.asarray(sample.thumbnail, np.float32))
    coefficients = cv2.dct(filtered_thumbnail)[:_FREQUENCY_COUNT, :_FREQUENCY_COUNT]
    # The lower bound keeps the rounding errors of a uniform image at 0.
    return np.asarray(np.round(coefficients * 127 / max(np.abs(coefficients).max(), 1)), np.int8)


def _compute_descriptors(coefficients: NDArray[np.int8]) -> NDArray[np.float32]:
    """Return the (N, 64) unit vectors of the lowest frequencies of (N, 16, 16) `coefficients`."""
    size = _CANDIDATE_FREQUENCY_COUNT
    vectors = coefficients[:, :size, :size].reshape(-1, size**2).astype(np.float32)
    vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1)
    return vectors


def _invert_dct(coefficients: NDArray[np.int8]) -> NDArray[np.float32]:
    spectrum = np.zeros((THUMBNAIL_SIZE, THUMBNAIL_SIZE), np.float32)
    spectrum[:_FREQUENCY_COUNT, :_FREQUENCY_COUNT] = coefficients
    return np.asarray(cv2.idct(spectrum), np.float32)


def _is_near_duplicate(query: NDArray[np.int8], reference: NDArray[np.int8]) -> bool:
    template, candidate = _invert_dct(query), _invert_dct(reference)
    transform = align_near_duplicate(template, candidate)
    if transform is None:
        return False
    size = (THUMBNAIL_SIZE, THUMBNAIL_SIZE)
    aligned = cv2.warpAffine(candidate, transform, size, flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)
    coordinates = np.indices(size)[::-1]  # (2, H, W) of x and y
    source_coordinates = np.tensordot(transform[:, :2], coordinates, 1) + transform[:, 2:, None]
    center_offsets = np.abs(np.concatenate([coordinates, source_coordinates]) - (THUMBNAIL_SIZE - 1) / 2)
    is_interior = center_offsets.max(0) < THUMBNAIL_SIZE / 2 - _MARGIN
    if not is_interior.any():
        return False
    first, second = template[is_interior], aligned[is_interior]
    difference = np.abs(first / first.std() - second / second.std()).max()
    displacement = np.abs(source_coordinates - coordinates).max()
    return bool(difference < np.interp(displacement, _DISPLACEMENTS, _MAX_DIFFERENCES))
