"""How far an image's detections are from the training animals, in the backbone's features.

Only detections are compared, so neither a new background nor an empty pen is novel. A detection's score is the
logarithm of the residual that the principal components of the training animals leave of its embedding.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from livestock_vision.checkpoints.view_statistics import EmbeddingDistribution, NoveltyStatistics
from livestock_vision.errors import InputError

FloatArray = NDArray[np.float32]

MAX_NOVELTY = 3.2  # standard deviations of the training images' scores
MIN_IMAGE_COUNT = 24  # with detections
MIN_DETECTION_COUNT = 48
MAX_DETECTIONS_PER_IMAGE = 32
# For DINOv2, whose tokens of one species are this close to their mean in any barn, and those of others are not.
DINOV2_FAMILIAR_DISTANCE = 0.75

_COMPONENT_COUNT = 8
_FOLD_COUNT = 4
_POWER_ITERATIONS = 4
_POOLED_BOX_FRACTION = 0.6  # of each side; the rest of a box is mostly background
_VARIANCE_REGULARIZATION = 0.1  # relative to the mean variance
# Frames of one camera have nearly equal scores, which understates the variation from day to day.
_MIN_IMAGE_TO_DETECTION_STD_RATIO = 0.55
_MIN_STD = 1e-4
_EPSILON = 1e-12


class DetectionEmbeddings(NamedTuple):
    """The N detections of one image."""

    vectors: list[FloatArray]  # (N, C) of unit length, for each embedding map
    log_sizes: FloatArray  # (N,) the logarithm of the square root of a box's area, in input pixels


def pool_embeddings(
    embedding_maps: Sequence[FloatArray], input_height: int, boxes: NDArray[Any]
) -> DetectionEmbeddings:
    """Average each (h, w, C) map over the centers of (N, 4) boxes, which are in the pixels of the padded input."""
    centers = (boxes[:, :2] + boxes[:, 2:]) / 2
    sizes = boxes[:, 2:] - boxes[:, :2]
    margins = _POOLED_BOX_FRACTION / 2 * sizes
    vectors = []
    for embedding_map in embedding_maps:
        height, width, channels = embedding_map.shape
        stride = input_height / height
        starts = np.floor((centers - margins) / stride)
        stops = np.maximum(np.ceil((centers + margins) / stride), starts + 1)
        x, y = np.arange(width), np.arange(height)
        is_in_columns = (x >= starts[:, :1]) & (x < stops[:, :1])
        is_in_rows = (y >= starts[:, 1:]) & (y < stops[:, 1:])
        weights = (is_in_rows[:, :, None] & is_in_columns[:, None]).reshape(len(boxes), height * width)
        sums = weights.astype(np.float32) @ embedding_map.reshape(-1, channels)
        vectors.append(sums / np.sqrt(_sum_squares(sums) + _EPSILON)[:, None])
    return DetectionEmbeddings(vectors, np.log(np.sqrt(sizes.prod(1)) + 1).astype(np.float32))


class NoveltyScorer:
    """Scores images against `statistics`."""

    def __init__(self, statistics: NoveltyStatistics) -> None:
        self._statistics = statistics
        self._matrices = [distribution.decode_matrix() for distribution in statistics.distributions]

    def compute_novelty(self, embeddings: DetectionEmbeddings) -> float:
        """Return the image's mean score, in standard deviations above that of the training images."""
        statistics = self._statistics
        if [vectors.shape[1] for vectors in embeddings.vectors] != [matrix.shape[1] for matrix in self._matrices]:
            raise InputError(
                "The model's view_statistics belong to another network. Run `livestock validate --update true` on "
                "its checkpoint, or pass --view_checks false."
            )
        scores = -statistics.size_slope * embeddings.log_sizes
        for distribution, matrix, vectors in zip(
            statistics.distributions, self._matrices, embeddings.vectors, strict=True
        ):
            scores += distribution.weight * _compute_log_residuals(matrix, vectors)
        return (float(scores.mean()) - statistics.score_mean) / statistics.score_std

    def is_unfamiliar(self, embeddings: DetectionEmbeddings) -> bool:
        if not len(embeddings.log_sizes) or self.compute_novelty(embeddings) <= MAX_NOVELTY:
            return False
        distance = _sum_squares(embeddings.vectors[0] - self._matrices[0][0]).mean()
        return bool(distance > self._statistics.familiar_distance)


def fit_novelty_statistics(
    images: Sequence[DetectionEmbeddings], familiar_distance: float = 0.0
) -> NoveltyStatistics | None:
    """Estimate the statistics from the detections of each training image. Return None if there are too few.

    The scores that set the limit are cross-validated. The folds are contiguous, as adjacent images may be similar.
    """
    images = [image for image in images if len(image.log_sizes) and all(np.isfinite(v).all() for v in image.vectors)]
    detection_counts = np.array([len(image.log_sizes) for image in images])
    if len(images) < MIN_IMAGE_COUNT or detection_counts.sum() < MIN_DETECTION_COUNT:
        return None
    image_indices = np.repeat(np.arange(len(images)), detection_counts)
    folds = image_indices * _FOLD_COUNT // len(images)

    distributions = []
    scores = np.zeros(len(folds))
    for vectors in map(np.concatenate, zip(*(image.vectors for image in images), strict=True)):
        residuals = np.zeros(len(folds))
        for fold in range(_FOLD_COUNT):
            is_held_out = folds == fold
            residuals[is_held_out] = _compute_log_residuals(_fit_matrix(vectors[~is_held_out]), vectors[is_held_out])
        distribution = EmbeddingDistribution.from_matrix(_fit_matrix(vectors))
        distribution.weight = 1 / max(float(residuals.std()), _MIN_STD)
        distributions.append(distribution)
        scores += distribution.weight * residuals

    # A small box covers few cells, so its embedding is noisier.
    log_sizes = np.concatenate([image.log_sizes for image in images])
    size_slope = np.cov(log_sizes, scores)[0, 1] / (log_sizes.var() + _MIN_STD)
    scores -= size_slope * log_sizes
    image_scores = np.bincount(image_indices, scores) / detection_counts
    return NoveltyStatistics(
        distributions=distributions,
        size_slope=float(size_slope),
        score_mean=float(image_scores.mean()),
        score_std=float(max(image_scores.std(), _MIN_IMAGE_TO_DETECTION_STD_RATIO * scores.std(), _MIN_STD)),
        familiar_distance=familiar_distance,
    )


def _fit_matrix(vectors: FloatArray) -> FloatArray:
    """Return the rows of `EmbeddingDistribution.parameters`. Subspace iteration is far cheaper than an SVD."""
    mean, variance = vectors.mean(0), vectors.var(0)
    std = np.sqrt(variance + _VARIANCE_REGULARIZATION * variance.mean()).clip(_MIN_STD)
    standardized = (vectors - mean) / std
    component_count = min(_COMPONENT_COUNT, vectors.shape[1] // 2)
    components = np.random.default_rng(0).standard_normal((vectors.shape[1], component_count), np.float32)
    for _ in range(_POWER_ITERATIONS):
        components, _ = np.linalg.qr(standardized.T @ (standardized @ components))
    return np.vstack([mean, std, components.T])


def _compute_log_residuals(matrix: FloatArray, vectors: FloatArray) -> FloatArray:
    standardized = (vectors - matrix[0]) / matrix[1]
    residuals = _sum_squares(standardized) - _sum_squares(standardized @ matrix[2:].T)
    return np.log(residuals.clip(_EPSILON))


def _sum_squares(vectors: FloatArray) -> FloatArray:
    return np.einsum("nc,nc->n", vectors, vectors)
