"""One-stage (MPDF-DetSeg) inference on any backend.

On a CPU the head is evaluated sparsely. Only the scores are computed at every cell. Boxes and mask coefficients are
computed at the candidate cells and prototypes inside their boxes, each layer at only the cells that the next layer
reads. The result equals the dense head's.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from livestock_vision.checkpoints.metadata import CheckpointMetadata
from livestock_vision.inference.backends.base import InferenceBackend
from livestock_vision.inference.postprocessing import LOW_SCORE_THRESHOLD, Candidates, FloatArray, IndexArray, RoI
from livestock_vision.media.images import ImageArray
from livestock_vision.networks.stages import (
    CELL_STRIDES,
    DECODE_CELLS_STAGES,
    PROTOTYPE_STRIDE,
    DecodedCells,
    Detections,
    OneStageFeatures,
    PrototypeBlocks,
    RankedCells,
    StageName,
    split_embedding_maps,
)

MAX_LOW_SCORE_CANDIDATES = 1000
_MIN_BUCKET_STEP = 16

GridShape = tuple[int, int]  # height and width in cells


def detect_candidates(
    backend: InferenceBackend, metadata: CheckpointMetadata, images: ImageArray, min_score: float
) -> list[Candidates]:
    """Return the candidates of each of the (B, H, W, 3) images that score at least `min_score`."""
    if backend.is_single_graph:
        return [_detect_with_single_graph(backend, image, min_score) for image in images]
    output_type = RankedCells if backend.uses_dense_stages else OneStageFeatures
    outputs = backend.run_stage(StageName.EXTRACT_FEATURES, images)
    fields, embedding_maps = split_embedding_maps(outputs, [len(output_type._fields)])
    if backend.uses_dense_stages:
        batch = _detect_with_dense_head(backend, RankedCells(*fields), min_score)
    else:
        batch = _detect_with_sparse_head(backend, OneStageFeatures(*fields), images, min_score)
    return [
        candidates._replace(embedding_maps=[embedding_map[index] for embedding_map in embedding_maps])
        for index, candidates in enumerate(batch)
    ]


def build_candidates(
    boxes: FloatArray, scores: FloatArray, classes: IndexArray, coefficients: FloatArray, prototypes: FloatArray
) -> Candidates:
    """Return N candidates whose mask logits are linear combinations of the prototypes.

    Args:
        boxes: (N, 4) in input pixels.
        scores: (N,), descending.
        classes: (N,).
        coefficients: (N, P).
        prototypes: (H / 4, W / 4, P).
    """
    windows = compute_prototype_windows(boxes, *prototypes.shape[:2])

    def get_mask_logits(index: int) -> tuple[FloatArray, RoI]:
        x1, y1, x2, y2 = windows[index]
        return prototypes[y1:y2, x1:x2] @ coefficients[index], _to_roi(windows[index])

    return Candidates(boxes, scores, classes, get_mask_logits)


def compute_prototype_windows(boxes: FloatArray, height: int, width: int) -> list[list[int]]:
    """Return each box's window x1, y1, x2, y2 on a prototype grid of `height` by `width` cells.

    The window's cell centers enclose the box, so that interpolation is exact up to the box's edges.
    """
    grid_limits = np.array([width, height])
    starts = np.floor(boxes[:, :2] / PROTOTYPE_STRIDE - 0.5).clip(0, grid_limits - 1)
    stops = np.ceil(boxes[:, 2:] / PROTOTYPE_STRIDE + 0.5).clip(starts + 1, grid_limits)
    return np.hstack([starts, stops]).astype(int).tolist()


def _count_candidates(scores: FloatArray, min_score: float) -> int:
    """Return how many of the top-scoring cells become candidates."""
    eligible_count = np.count_nonzero(scores >= min_score)
    high_score_count = np.count_nonzero(scores >= LOW_SCORE_THRESHOLD)
    return int(min(eligible_count, high_score_count + MAX_LOW_SCORE_CANDIDATES))


def _detect_with_single_graph(backend: InferenceBackend, image: ImageArray, min_score: float) -> Candidates:
    outputs = backend.run_stage(StageName.DETECT_INSTANCES, image[None], np.array(min_score, np.float32))
    fields, embedding_maps = split_embedding_maps(outputs, [len(Detections._fields)])
    boxes, scores, classes, mask_logits, _ = fields
    windows = compute_prototype_windows(boxes, *mask_logits.shape[1:])

    def get_mask_logits(index: int) -> tuple[FloatArray, RoI]:
        x1, y1, x2, y2 = windows[index]
        return mask_logits[index, y1:y2, x1:x2], _to_roi(windows[index])

    return Candidates(boxes, scores, classes, get_mask_logits, None, [maps[0] for maps in embedding_maps])


def _to_roi(window: Sequence[int]) -> RoI:
    x1, y1, x2, y2 = (PROTOTYPE_STRIDE * coordinate for coordinate in window)
    return x1, y1, x2, y2


def _detect_with_dense_head(backend: InferenceBackend, cells: RankedCells, min_score: float) -> list[Candidates]:
    """All cells are decoded and ranked on the device, so only the candidates are copied to the host."""
    scores = backend.to_numpy(cells.scores)
    candidate_counts = [_count_candidates(image_scores, min_score) for image_scores in scores]
    max_count = max(candidate_counts)
    labels = backend.to_numpy(cells.labels[:, :max_count])
    boxes = backend.to_numpy(cells.boxes[:, :max_count])
    coefficients = backend.to_numpy(cells.coefficients[:, :max_count])
    return [
        _build_lazy_candidates(
            backend,
            boxes[index, :count],
            scores[index, :count],
            labels[index, :count],
            coefficients[index, :count],
            cells.prototypes[index],
        )
        for index, count in enumerate(candidate_counts)
    ]


def _build_lazy_candidates(
    backend: InferenceBackend,
    boxes: FloatArray,
    scores: FloatArray,
    classes: IndexArray,
    coefficients: FloatArray,
    prototypes: Any,
) -> Candidates:
    """The prototypes are copied to the host only if a mask is computed there."""
    copy_to_host = cache(lambda: build_candidates(boxes, scores, classes, coefficients, backend.to_numpy(prototypes)))
    return Candidates(
        boxes,
        scores,
        classes,
        get_mask_logits=lambda index: copy_to_host().get_mask_logits(index),
        mask_factors=(coefficients, prototypes),
    )


def _detect_with_sparse_head(
    backend: InferenceBackend, features: OneStageFeatures, images: ImageArray, min_score: float
) -> list[Candidates]:
    batch_scores = backend.to_numpy(features.scores)
    batch_labels = backend.to_numpy(features.labels)
    height, width = images.shape[1:3]
    grid_shapes = [(height // stride, width // stride) for stride in CELL_STRIDES]

    candidates = []
    for image_index, (scores, labels) in enumerate(zip(batch_scores, batch_labels, strict=True)):
        cell_indices = np.flatnonzero(scores >= min_score)
        cell_indices = cell_indices[np.argsort(-scores[cell_indices], kind="stable")]
        cell_indices = cell_indices[: _count_candidates(scores, min_score)]
        feature_maps = [feature_map[image_index] for feature_map in features.feature_maps]
        boxes, coefficients = _decode_cells(backend, feature_maps, grid_shapes, cell_indices)
        prototypes = _compute_prototypes(backend, feature_maps[0], grid_shapes[0], boxes)
        candidates.append(build_candidates(boxes, scores[cell_indices], labels[cell_indices], coefficients, prototypes))
    return candidates


def _decode_cells(
    backend: InferenceBackend, feature_maps: Sequence[Any], grid_shapes: Sequence[GridShape], cell_indices: IndexArray
) -> tuple[FloatArray, FloatArray]:
    """Return the boxes (N, 4) and mask coefficients (N, P) at N indices into the concatenated pyramid levels."""
    sorted_indices = np.sort(cell_indices)
    level_boxes = []
    level_coefficients = []
    level_start = 0
    for feature_map, (height, width), stride in zip(feature_maps, grid_shapes, CELL_STRIDES, strict=True):
        level_stop = level_start + height * width
        is_in_level = (sorted_indices >= level_start) & (sorted_indices < level_stop)
        y, x = np.divmod(sorted_indices[is_in_level] - level_start, width)
        level_start = level_stop

        centers = _pad_to_bucket_size((np.stack([x, y], 1).astype(np.float32) + 0.5) * stride)
        gather_indices = _compute_gather_indices((height, width), y, x, kernel_size=3)
        decoded = DecodedCells(*backend.run_stage(DECODE_CELLS_STAGES[stride], feature_map, *gather_indices, centers))
        level_boxes.append(backend.to_numpy(decoded.boxes)[: len(y)])
        level_coefficients.append(backend.to_numpy(decoded.coefficients)[: len(y)])

    original_order = np.searchsorted(sorted_indices, cell_indices)
    return np.concatenate(level_boxes)[original_order], np.concatenate(level_coefficients)[original_order]


def _compute_prototypes(
    backend: InferenceBackend, feature_map: Any, grid_shape: GridShape, boxes: FloatArray
) -> FloatArray:
    """Return the (H / 4, W / 4, P) prototypes inside `boxes`, and zeros elsewhere.

    The stage returns one 2x2 block of prototypes around each requested cell corner of the stride-8 `feature_map`.
    """
    height, width = grid_shape
    is_corner_required = np.zeros((height + 1, width + 1), bool)
    for x1, y1, x2, y2 in compute_prototype_windows(boxes, 2 * height, 2 * width):
        is_corner_required[(y1 + 1) // 2 : y2 // 2 + 1, (x1 + 1) // 2 : x2 // 2 + 1] = True
    y, x = np.nonzero(is_corner_required)

    first_indices, second_indices = _compute_gather_indices(grid_shape, y, x, kernel_size=2)
    reversed_indices = second_indices[:, ::-1].copy()  # A transposed convolution reads its taps in reverse order.
    outputs = backend.run_stage(StageName.COMPUTE_PROTOTYPES, feature_map, first_indices, reversed_indices)
    blocks = backend.to_numpy(PrototypeBlocks(*outputs).prototypes)

    prototypes = np.zeros((height + 1, 2, width + 1, 2, blocks.shape[-1]), np.float32)
    prototypes[y, :, x] = blocks[: len(y)]
    return prototypes.reshape(2 * height + 2, 2 * width + 2, -1)[1:-1, 1:-1]


def _compute_gather_indices(
    grid_shape: GridShape, y: IndexArray, x: IndexArray, kernel_size: int
) -> tuple[IndexArray, IndexArray]:
    """Return the receptive fields of two stacked convolutions whose output is required at N positions.

    The first convolution is 3x3 and the second has `kernel_size`. As `gather_patches` expects, indices start at 1
    and 0 denotes padding.

    Returns:
        (M, 9) indices into the flattened feature map, and (N, kernel_size ** 2) indices into those M outputs. Both
        are padded to a bucket size.
    """
    height, width = grid_shape
    index_grid = np.zeros((height + 2, width + 2), np.int64)
    index_grid[1:-1, 1:-1] = np.arange(1, height * width + 1).reshape(height, width)
    second_taps = sliding_window_view(index_grid, (kernel_size, kernel_size))[y, x].reshape(-1, kernel_size**2)

    is_required = np.zeros(height * width + 1, bool)
    is_required[second_taps] = True
    is_required[0] = False
    first_indices = sliding_window_view(index_grid, (3, 3))[is_required[1:].reshape(height, width)].reshape(-1, 9)
    second_indices = is_required.cumsum()[second_taps]
    return _pad_to_bucket_size(first_indices), _pad_to_bucket_size(second_indices)


def _pad_to_bucket_size(array: NDArray[Any]) -> NDArray[Any]:
    """Append rows of zeros up to one of a few lengths, because a runtime builds a new kernel for each input shape."""
    row_count, column_count = array.shape
    next_power_of_two = 1 << row_count.bit_length()
    step = max(next_power_of_two // 16, _MIN_BUCKET_STEP)
    step_count = max(math.ceil(row_count / step), 1)
    padded = np.zeros((step_count * step, column_count), array.dtype)
    padded[:row_count] = array
    return padded
