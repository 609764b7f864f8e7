"""Assignment of detections to ground truth across classes, for the confusion matrix and error analysis."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from livestock_vision.evaluation.matching import sort_by_score
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.masks import compute_mask_iou

MIN_IOU = 0.5
UNMATCHED = -1


class Assignment(NamedTuple):
    """A one-to-one assignment of an image's D detections to its ground-truth instances."""

    targets: Instances
    predictions: Instances  # excludes unmatched detections inside a crowd region
    target_indices: NDArray[np.int64]  # (D,) indices into `targets`, or UNMATCHED

    @property
    def is_true_positive(self) -> NDArray[np.bool_]:
        """(D,), true for a detection that is assigned to a target of the same class."""
        # An index of UNMATCHED selects the appended element, which equals no class.
        target_classes = np.append(self.targets.classes, UNMATCHED)[self.target_indices]
        return np.asarray(target_classes == self.predictions.classes)

    @property
    def false_negatives(self) -> Instances:
        """The targets that are not assigned to a detection of the same class."""
        detected_indices = self.target_indices[self.is_true_positive]
        return self.targets[np.isin(np.arange(len(self.targets)), detected_indices, invert=True)]

    @property
    def error_count(self) -> int:
        """The number of false positives plus the number of false negatives."""
        return len(self.targets) + len(self.predictions) - 2 * int(self.is_true_positive.sum())


def assign_predictions(predictions: Instances, targets: Instances, crowds: Instances | None) -> Assignment:
    """Assign detections to targets greedily by mask IoU, in descending score order.

    The first pass matches within each class, as for AP. The second matches the remainder across classes.
    """
    predictions = sort_by_score(predictions)
    ious = compute_mask_iou(predictions.masks, targets.masks, [False] * len(targets))
    same_class_ious = ious * (predictions.classes[:, None] == targets.classes)
    target_indices = np.full(len(predictions), UNMATCHED)
    is_available = np.ones(len(targets), bool)
    for pass_ious in (same_class_ious, ious):
        for detection_index in np.flatnonzero(target_indices == UNMATCHED):
            candidate_ious = pass_ious[detection_index] * is_available
            if (candidate_ious >= MIN_IOU).any():
                target_index = candidate_ious.argmax()
                target_indices[detection_index] = target_index
                is_available[target_index] = False

    if not crowds:
        return Assignment(targets, predictions, target_indices)
    crowd_overlaps = compute_mask_iou(predictions.masks, crowds.masks, [True] * len(crowds))
    crowd_overlaps = crowd_overlaps * (predictions.classes[:, None] == crowds.classes)
    keep = (target_indices != UNMATCHED) | (crowd_overlaps < MIN_IOU).all(1)
    return Assignment(targets, predictions[keep], target_indices[keep])


def compute_confusion_matrix(assignments: Sequence[Assignment], class_count: int) -> NDArray[np.int64]:
    """Compute the (K + 1, K + 1) instance counts by ground-truth class and predicted class, with background last."""
    background_index = class_count
    matrix = np.zeros((class_count + 1, class_count + 1), np.int64)
    for targets, predictions, target_indices in assignments:
        assigned_classes = np.append(targets.classes, background_index)[target_indices]
        np.add.at(matrix, (assigned_classes, predictions.classes), 1)
        unassigned_classes = np.delete(targets.classes, target_indices[target_indices != UNMATCHED])
        np.add.at(matrix[:, background_index], unassigned_classes, 1)
    return matrix
