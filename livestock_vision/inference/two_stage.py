"""Two-stage (Mask R-CNN) inference on any backend."""

from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import cv2
import numpy as np

from livestock_vision.checkpoints.metadata import CheckpointMetadata
from livestock_vision.inference.backends.base import InferenceBackend
from livestock_vision.inference.mask_nms import DUPLICATE_BOX_IOU, HIGH_OVERLAP_BOX_IOU
from livestock_vision.inference.postprocessing import (
    LOW_SCORE_CLASS_LIMIT,
    LOW_SCORE_THRESHOLD,
    Candidates,
    FloatArray,
    IndexArray,
    RoI,
)
from livestock_vision.limits import MAX_INSTANCES
from livestock_vision.media.images import ImageArray
from livestock_vision.networks.stages import (
    CANDIDATES_PER_PROPOSAL,
    COARSE_MASK_SIZE,
    FINE_MASK_SIZES,
    PROPOSAL_IOU,
    ClassifiedBoxes,
    CoarseMasks,
    PooledBoxes,
    PooledMasks,
    RefinedMasks,
    StageName,
    TwoStageFeatures,
    get_refinement_stages,
    split_embedding_maps,
)

BOX_BATCH_SIZE = 256
MASK_BATCH_SIZE = 16
MAX_PRE_NMS_PROPOSALS = 40 * MAX_INSTANCES
MAX_CANDIDATES = 4 * MAX_INSTANCES
# In input pixels. A mask is not upsampled further, since the input has no finer detail.
MAX_MASK_CELL_SIZE = 2
_FEATURE_FIELD_COUNTS = (4, 8)  # of `TwoStageFeatures`, without and with a mask upsampler


def detect_candidates(
    backend: InferenceBackend, metadata: CheckpointMetadata, images: ImageArray, min_score: float
) -> list[Candidates]:
    """Return the candidates of each of the (B, H, W, 3) images that score at least `min_score`."""
    outputs = backend.run_stage(StageName.EXTRACT_FEATURES, images)
    fields, embedding_maps = split_embedding_maps(outputs, _FEATURE_FIELD_COUNTS)
    features = TwoStageFeatures(*fields)
    objectness_logits = backend.to_numpy(features.objectness_logits)
    proposal_boxes = backend.to_numpy(features.proposal_boxes)
    height, width = images.shape[1:3]
    box_limits = np.array([width, height, width, height], np.float32)
    proposal_count = metadata.network_options["proposals"]
    mask_size = metadata.network_options.get("mask_size", COARSE_MASK_SIZE)

    candidates = []
    for image_index in range(len(images)):
        heads = _RoIHeads(backend, features, image_index, mask_size)
        clipped_boxes = proposal_boxes[image_index].clip(0, box_limits)
        proposals = select_proposals(objectness_logits[image_index], clipped_boxes, proposal_count)
        scores, labels, boxes = heads.classify_boxes(proposals)
        boxes = boxes.clip(0, box_limits)
        keep = _filter_detections(boxes, scores, labels, min_score, len(metadata.classes))
        boxes, scores, labels = boxes[keep], scores[keep], labels[keep]

        masks = _LazyMaskPredictor(heads, boxes, labels)
        get_refined_mask = masks.get_refined_mask if features.detail_sources else None
        image_maps = [embedding_map[image_index] for embedding_map in embedding_maps]
        # A model of version 0.4.0 has no `training_scale`, and keeps the masks that it has always given.
        sizes = [select_mask_sizes(box, mask_size) if metadata.training_scale else (mask_size,) for box in boxes]
        candidates.append(
            Candidates(boxes, scores, labels, masks.get_mask_logits, get_refined_mask, image_maps, mask_sizes=sizes)
        )
    return candidates


def select_mask_sizes(box: FloatArray, mask_size: int) -> tuple[int, ...]:
    """Return the coarse size and, if the (4,) `box` needs it, the smallest sufficient fine size up to `mask_size`."""
    required_size = min(max(box[2:] - box[:2]) / MAX_MASK_CELL_SIZE, mask_size)
    if required_size <= COARSE_MASK_SIZE:
        return (COARSE_MASK_SIZE,)
    return COARSE_MASK_SIZE, next(size for size in FINE_MASK_SIZES if size >= required_size)


def select_proposals(logits: FloatArray, boxes: FloatArray, proposal_count: int) -> FloatArray:
    """Select the region proposals of one image from its A anchors.

    Args:
        logits: (A,) objectness logits.
        boxes: (A, 4).
        proposal_count: The number of top-scoring boxes to keep after NMS. In a crowded image it is raised to the
            number of boxes with a positive logit.
    """
    positive_count = int(np.count_nonzero(logits > 0))
    pre_nms_count = max(CANDIDATES_PER_PROPOSAL * proposal_count, positive_count)
    pre_nms_count = min(pre_nms_count, MAX_PRE_NMS_PROPOSALS, len(logits))
    keep = np.sort(np.argpartition(-logits, pre_nms_count - 1)[:pre_nms_count])
    keep = keep[np.argsort(-logits[keep], kind="stable")]
    keep = keep[batched_nms(boxes[keep], np.zeros_like(keep), PROPOSAL_IOU)]
    post_nms_count = max(proposal_count, int(np.count_nonzero(logits[keep] > 0)))
    return boxes[keep[:post_nms_count]]


def batched_nms(boxes: FloatArray, labels: IndexArray, iou_threshold: float) -> IndexArray:
    """Return the indices that per-class NMS keeps of (N, 4) boxes, which are sorted by descending score."""
    xywh_boxes = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()
    rank_scores = list(range(len(boxes), 0, -1))
    return np.asarray(cv2.dnn.NMSBoxesBatched(xywh_boxes, rank_scores, labels.tolist(), 0, iou_threshold), np.int64)


def _filter_detections(
    boxes: FloatArray, scores: FloatArray, labels: IndexArray, min_score: float, class_count: int
) -> IndexArray:
    """Return, by descending score, the indices that remain after all filters that need no mask."""
    has_area = (boxes[:, 2:] - boxes[:, :2] >= 1).all(1)
    keep = np.flatnonzero((scores >= min_score) & has_area)
    keep = keep[np.argsort(-scores[keep], kind="stable")]
    keep = keep[batched_nms(boxes[keep], labels[keep], DUPLICATE_BOX_IOU)]
    high_score_count = int(np.count_nonzero(scores[keep] >= LOW_SCORE_THRESHOLD))
    candidate_count = max(high_score_count, LOW_SCORE_CLASS_LIMIT * class_count)
    return keep[: min(candidate_count, MAX_CANDIDATES)]


class _MaskBatch(NamedTuple):
    """The mask head's output for N boxes."""

    logits: FloatArray  # (N, 28, 28)
    rois: FloatArray  # (N, 4)
    features: Any  # in the runtime's memory; None without a mask upsampler


class _RoIHeads:
    """Runs the box head and the mask head on one image of a batch."""

    def __init__(self, backend: InferenceBackend, features: TwoStageFeatures, image_index: int, mask_size: int) -> None:
        self._backend = backend
        self._features = features
        self._image_index = image_index
        self._mask_size = mask_size

    def classify_boxes(self, proposals: FloatArray) -> ClassifiedBoxes:
        """Return the scores, labels and regressed boxes of (N, 4) proposals, as arrays."""
        batch_outputs = []
        for boxes in np.split(proposals, range(BOX_BATCH_SIZE, len(proposals), BOX_BATCH_SIZE)):
            pooled = PooledBoxes(*self._pool_features(StageName.POOL_BOXES, boxes, self._features.pyramid))
            outputs = self._backend.run_stage(StageName.CLASSIFY_BOXES, boxes, pooled.features)
            batch_outputs.append([self._backend.to_numpy(output) for output in outputs])
        return ClassifiedBoxes(*map(np.concatenate, zip(*batch_outputs, strict=True)))

    def predict_masks(self, boxes: FloatArray, labels: IndexArray, indices: tuple[int, ...]) -> _MaskBatch:
        """Run the mask head on the rows `indices` of `boxes` and `labels`."""
        rows = list(indices)
        pooled = PooledMasks(*self._pool_features(StageName.POOL_MASKS, boxes[rows], self._features.pyramid))
        masks = CoarseMasks(*self._backend.run_stage(StageName.PREDICT_MASKS, pooled.features, labels[rows]))
        return _MaskBatch(self._backend.to_numpy(masks.logits), self._backend.to_numpy(pooled.rois), masks.features)

    def refine_mask(self, batch: _MaskBatch, row: int, size: int) -> tuple[FloatArray, FloatArray]:
        """Return the upsampled (size, size) logits of one row of `batch`, and their bounding box (4,)."""
        pool_stage, refine_stage = get_refinement_stages(size, self._mask_size)
        rows = slice(row, row + 1)
        rois = batch.rois[rows]
        details = self._pool_features(pool_stage, rois, self._features.detail_sources)
        outputs = self._backend.run_stage(refine_stage, batch.features[rows], batch.logits[rows], rois, *details)
        refined = RefinedMasks(*outputs)
        return self._backend.to_numpy(refined.logits)[0], self._backend.to_numpy(refined.boxes)[0]

    def _pool_features(self, stage: StageName, boxes: FloatArray, feature_maps: Sequence[Any]) -> Sequence[Any]:
        image_indices = np.full(len(boxes), self._image_index, np.int64)
        return self._backend.run_stage(stage, image_indices, boxes, *feature_maps)


class _LazyMaskPredictor:
    """Computes a candidate's mask on request, so that no suppressed candidate's mask is refined.

    The candidates that survive a stricter box NMS are nearly all requested, in order, so their masks are computed in
    batches. Most other candidates are never requested, so their masks are computed individually.
    """

    def __init__(self, heads: _RoIHeads, boxes: FloatArray, labels: IndexArray) -> None:
        self._heads = heads
        self._batched_indices = tuple(batched_nms(boxes, labels, HIGH_OVERLAP_BOX_IOU).tolist())
        self._batch_positions = {index: position for position, index in enumerate(self._batched_indices)}
        # Two caches, so that an individual mask does not evict the current batch.
        predict_masks = partial(heads.predict_masks, boxes, labels)
        self._predict_batch = lru_cache(maxsize=1)(predict_masks)
        self._predict_single = lru_cache(maxsize=1)(predict_masks)

    def get_mask_logits(self, index: int) -> tuple[FloatArray, RoI]:
        batch, row = self._get_mask_batch(index)
        return batch.logits[row], tuple(batch.rois[row].tolist())

    def get_refined_mask(self, index: int, size: int) -> tuple[FloatArray, FloatArray]:
        batch, row = self._get_mask_batch(index)
        return self._heads.refine_mask(batch, row, size)

    def _get_mask_batch(self, index: int) -> tuple[_MaskBatch, int]:
        """Return the batch that contains the mask of candidate `index`, and its row in that batch."""
        if index not in self._batch_positions:
            return self._predict_single((index,)), 0
        batch_index, row = divmod(self._batch_positions[index], MASK_BATCH_SIZE)
        start = batch_index * MASK_BATCH_SIZE
        return self._predict_batch(self._batched_indices[start : start + MASK_BATCH_SIZE]), row
