"""Greedy non-maximum suppression by mask IoU.

Box IoU is decisive only at its extremes, because animals that lie diagonally next to each other have nearly the
same box. Between the extremes, low-resolution masks are compared.
"""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from livestock_vision.structures.boxes import compute_box_iou

# Within a class, two detections are duplicates above this mask IoU.
DUPLICATE_MASK_IOU = 0.35
# They are distinct up to the first box IoU and duplicates from the second, whatever their masks.
DISTINCT_BOX_IOU = 0.2
DUPLICATE_BOX_IOU = 0.85
# Across classes the masks must be nearly identical, because one body part may lie inside another.
CROSS_CLASS_MASK_IOU = 0.8
# Above this box IoU, a candidate is suppressed without computing its mask if the higher-scoring mask covers more than
# MAX_BOX_COVERAGE of its box, since the remainder cannot contain another animal.
HIGH_OVERLAP_BOX_IOU = 0.5
MAX_BOX_COVERAGE = 0.45

COARSE_CELL_SIZE = 4  # in input pixels

CellBox = tuple[int, int, int, int]  # x1, y1, x2, y2 in cells


def _to_cell_box(box: Sequence[float]) -> CellBox:
    """Round a box in input pixels to at least one cell of the coarse grid."""
    x1, y1, x2, y2 = (round(coordinate / COARSE_CELL_SIZE) for coordinate in box)
    return x1, y1, max(x2, x1 + 1), max(y2, y1 + 1)


class CoarseMask(NamedTuple):
    """A binary mask on the coarse grid, cropped to `window`."""

    cells: NDArray[np.bool_]
    window: CellBox
    area: int

    @classmethod
    def from_logits(cls, logits: NDArray[np.float32], roi: Sequence[float]) -> "CoarseMask":
        """Resample and binarize (h, w) logits that cover `roi`."""
        x1, y1, x2, y2 = _to_cell_box(roi)
        cells = cv2.resize(logits, (x2 - x1, y2 - y1)) > 0
        return cls(cells, (x1, y1, x2, y2), int(np.count_nonzero(cells)))

    def compute_box_coverage(self, box: Sequence[float]) -> float:
        """Return the fraction of `box`, in input pixels, that the mask covers."""
        x1, y1, x2, y2 = _to_cell_box(box)
        left, top = self.window[:2]
        covered_cells = self.cells[max(y1 - top, 0) : max(y2 - top, 0), max(x1 - left, 0) : max(x2 - left, 0)]
        return int(np.count_nonzero(covered_cells)) / ((x2 - x1) * (y2 - y1))

    def compute_iou(self, other: "CoarseMask") -> float:
        left, top, right, bottom = self.window
        other_left, other_top, other_right, other_bottom = other.window
        x1, x2 = max(left, other_left), min(right, other_right)
        y1, y2 = max(top, other_top), min(bottom, other_bottom)
        if x1 >= x2 or y1 >= y2:
            return 0.0
        cells = self.cells[y1 - top : y2 - top, x1 - left : x2 - left]
        other_cells = other.cells[y1 - other_top : y2 - other_top, x1 - other_left : x2 - other_left]
        intersection = int(np.count_nonzero(cells & other_cells))
        return intersection / (self.area + other.area - intersection)


class MaskNMS:
    """The suppression state of one image's N candidates, which the caller visits by descending score.

    Args:
        input_boxes: (N, 4) in the pixels of the network's input, as the masks are.
        image_boxes: (N, 4), the same boxes clipped to the original image, on which box IoU is computed.
        classes: (N,).
    """

    def __init__(
        self, input_boxes: NDArray[np.float32], image_boxes: NDArray[np.float64], classes: NDArray[np.int64]
    ) -> None:
        self._input_boxes = input_boxes
        self._image_boxes = image_boxes
        self._classes = classes
        self._is_active = np.ones(len(classes), bool)
        # For each candidate, the higher-scoring masks whose boxes overlap its box.
        self._same_class_masks: list[list[CoarseMask]] = [[] for _ in range(len(classes))]
        self._cross_class_masks: list[list[CoarseMask]] = [[] for _ in range(len(classes))]

    def is_suppressed(self, index: int) -> bool:
        """Return whether candidate `index` was suppressed by its box alone."""
        return not self._is_active[index]

    def is_same_class_duplicate(self, index: int, mask: CoarseMask) -> bool:
        return any(mask.compute_iou(other) > DUPLICATE_MASK_IOU for other in self._same_class_masks[index])

    def is_cross_class_duplicate(self, index: int, mask: CoarseMask) -> bool:
        return any(mask.compute_iou(other) > CROSS_CLASS_MASK_IOU for other in self._cross_class_masks[index])

    def suppress_within_class(self, index: int, mask: CoarseMask) -> None:
        """Make candidate `index`, whose mask is `mask`, suppress its duplicates of the same class."""
        box_ious = self._compute_box_ious(index)
        is_same_class = self._classes == self._classes[index]
        self._update_same_class_state(box_ious * is_same_class, mask)

    def suppress_in_all_classes(self, index: int, mask: CoarseMask) -> None:
        """Make candidate `index`, whose mask is `mask`, suppress its duplicates of any class."""
        box_ious = self._compute_box_ious(index)
        is_same_class = self._classes == self._classes[index]
        for other_index in np.flatnonzero(~is_same_class & (box_ious > HIGH_OVERLAP_BOX_IOU)).tolist():
            self._cross_class_masks[other_index].append(mask)
        self._update_same_class_state(box_ious * is_same_class, mask)

    def _compute_box_ious(self, index: int) -> NDArray[np.float64]:
        return compute_box_iou(self._image_boxes[index, None], self._image_boxes)[0]

    def _update_same_class_state(self, box_ious: NDArray[np.float64], mask: CoarseMask) -> None:
        """Suppress by box where that is decisive, and otherwise queue `mask`. `box_ious` is 0 for other classes."""
        self._is_active &= box_ious < DUPLICATE_BOX_IOU
        for other_index in np.flatnonzero(self._is_active & (box_ious > DISTINCT_BOX_IOU)).tolist():
            self._same_class_masks[other_index].append(mask)
            if box_ious[other_index] > HIGH_OVERLAP_BOX_IOU:
                coverage = mask.compute_box_coverage(self._input_boxes[other_index].tolist())
                self._is_active[other_index] = coverage <= MAX_BOX_COVERAGE
