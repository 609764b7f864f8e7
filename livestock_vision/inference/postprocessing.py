"""Post-processing for all architectures and backends: from scored candidates to `Instances`."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from livestock_vision.inference.mask_nms import CoarseMask, MaskNMS
from livestock_vision.inference.rasterization import rasterize_mask
from livestock_vision.limits import MAX_INSTANCES
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.masks import Mask

FloatArray = NDArray[np.float32]
IndexArray = NDArray[np.int64]
RoI = tuple[float, float, float, float]  # x1, y1, x2, y2 in input pixels

MIN_SCORE = 0.001
# Detections below this score affect only the tail of the precision-recall curve, so they fill each class up to
# COCO's limit of 100 and no further.
LOW_SCORE_THRESHOLD = 0.05
LOW_SCORE_CLASS_LIMIT = 100


class Candidates(NamedTuple):
    """One image's N detections before mask NMS, by descending score, in the pixels of the network's input.

    Masks are computed lazily, because most candidates are suppressed without one.

    Attributes:
        boxes: (N, 4).
        scores: (N,).
        classes: (N,).
        get_mask_logits: Maps a candidate's index to its low-resolution mask logits and the RoI that they cover.
        get_refined_mask: Maps a kept candidate's index and a side length to logits of that size over the same RoI,
            and their bounding box. None if the network has no mask upsampler.
        embedding_maps: The image's (h, w, C) embedding maps, in the runtime's memory.
        mask_factors: For a dense one-stage head, the (N, P) coefficients, and the prototypes in the runtime's memory.
        mask_sizes: For each candidate, the ascending sizes of the masks to compute if there is a mask upsampler. The
            first decides whether the candidate is kept, and a later one replaces it unless that is empty.
    """

    boxes: FloatArray
    scores: FloatArray
    classes: IndexArray
    get_mask_logits: Callable[[int], tuple[FloatArray, RoI]]
    get_refined_mask: Callable[[int, int], tuple[FloatArray, FloatArray]] | None = None
    embedding_maps: Sequence[Any] = ()
    mask_factors: tuple[FloatArray, Any] | None = None
    mask_sizes: Sequence[Sequence[int]] = ()

    def omit_fine_masks(self) -> "Candidates":
        """Return candidates of which the same are kept, at the lowest cost."""
        return self._replace(mask_sizes=[sizes[:1] for sizes in self.mask_sizes])


def postprocess_candidates(
    candidates: Candidates, scale: tuple[float, float], image_shape: tuple[int, int], class_names: Sequence[str]
) -> Instances:
    """Suppress duplicate candidates and rasterize the remaining masks in the original image.

    Args:
        candidates: The network's candidates for one image.
        scale: The x and y scale factors from the original image to the network's input.
        image_shape: The original image's height and width.
        class_names: The class names, in label order.

    Returns:
        At most `MAX_INSTANCES + 1` instances, so that the caller can detect an image that exceeds the limit.
    """
    renderer = _InstanceRenderer(candidates, scale, image_shape)
    nms = MaskNMS(candidates.boxes, renderer.candidate_boxes, candidates.classes)
    class_counts = [0] * len(class_names)
    scores = candidates.scores.tolist()

    for index, label in enumerate(candidates.classes.tolist()):
        exceeds_class_limit = scores[index] < LOW_SCORE_THRESHOLD and class_counts[label] >= LOW_SCORE_CLASS_LIMIT
        if exceeds_class_limit or nms.is_suppressed(index):
            continue
        logits, roi = candidates.get_mask_logits(index)
        coarse_mask = CoarseMask.from_logits(logits, roi)
        if not coarse_mask.area or nms.is_same_class_duplicate(index, coarse_mask):
            continue
        if nms.is_cross_class_duplicate(index, coarse_mask):
            # It is already kept under another class, but it still suppresses duplicates within this class.
            nms.suppress_within_class(index, coarse_mask)
            continue
        if not renderer.render_instance(index, logits, roi):
            continue
        if renderer.instance_count > MAX_INSTANCES:
            break
        class_counts[label] += 1
        nms.suppress_in_all_classes(index, coarse_mask)

    return renderer.to_instances(class_names)


class _InstanceRenderer:
    """Collects the masks and boxes of the kept candidates, in the pixels of the original image."""

    def __init__(self, candidates: Candidates, scale: tuple[float, float], image_shape: tuple[int, int]) -> None:
        self._candidates = candidates
        self._scale = scale
        self._image_shape = image_shape
        self.candidate_boxes = rescale_boxes(candidates.boxes, scale, image_shape)
        self._output_boxes = self.candidate_boxes.copy()
        self._masks: dict[int, Mask] = {}

    @property
    def instance_count(self) -> int:
        return len(self._masks)

    def render_instance(self, index: int, logits: FloatArray, roi: RoI) -> bool:
        """Refine and rasterize the mask of candidate `index`. Return False, and keep nothing, if it is empty."""
        if self._candidates.get_refined_mask is None:
            return self._store_mask(index, logits, roi, self.candidate_boxes[index])
        for size in self._candidates.mask_sizes[index]:
            if size > len(logits):
                refined_logits, input_box = self._candidates.get_refined_mask(index, size)
                self._store_mask(index, refined_logits, roi, rescale_boxes(input_box, self._scale, self._image_shape))
            elif self._store_mask(index, logits, roi, rescale_boxes(np.array(roi), self._scale, self._image_shape)):
                self._output_boxes[index] = self._masks[index].box  # The RoI has a margin.
            else:
                break
        return index in self._masks

    def _store_mask(self, index: int, logits: FloatArray, roi: RoI, box: NDArray[np.float64]) -> bool:
        mask = rasterize_mask(logits, roi, box, self._scale, self._image_shape)
        if mask is not None:
            self._masks[index], self._output_boxes[index] = mask, box
        return mask is not None

    def to_instances(self, class_names: Sequence[str]) -> Instances:
        indices = list(self._masks)
        masks = list(self._masks.values())
        classes = self._candidates.classes[indices]
        boxes = self._output_boxes[indices].round(2)
        return Instances(self._image_shape, masks, classes, class_names, boxes, self._candidates.scores[indices])


def rescale_boxes(boxes: FloatArray, scale: tuple[float, float], image_shape: tuple[int, int]) -> NDArray[np.float64]:
    """Map (..., 4) boxes from input pixels to original pixels, and clip them to the image."""
    height, width = image_shape
    return (boxes / np.tile(scale, 2)).clip(0, (width, height, width, height))
