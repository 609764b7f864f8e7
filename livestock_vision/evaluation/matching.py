"""COCO matching of one image's predictions to its ground truth."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livestock_vision.datasets.dataset import Sample
from livestock_vision.evaluation.pixels import PIXEL_CHANGE_COLUMN_COUNT, compute_pixel_changes
from livestock_vision.structures.boxes import compute_box_iou
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.masks import compute_mask_iou

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
IOU_50_INDEX = 0
IOU_75_INDEX = 5
AREA_RANGES = {"all": (0, np.inf), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}
ALL_AREAS_INDEX = 0

# The outcomes of a detection, as stored in matches.jsonl.
TRUE_POSITIVE = 1
FALSE_POSITIVE = 0
IGNORED = -1


@dataclass
class MatchRecord:
    """The matching result of one image, from which every metric can be computed at any score threshold.

    In the shapes, D is the number of detections, in descending score order, and P the number of classes that have a
    target in the image. A and T are the lengths of `AREA_RANGES` and `IOU_THRESHOLDS`.
    """

    scores: NDArray[np.float64]  # (D,)
    classes: NDArray[np.int64]  # (D,)
    mask_outcomes: NDArray[np.int8]  # (A, T, D) of TRUE_POSITIVE, FALSE_POSITIVE or IGNORED
    box_outcomes: NDArray[np.int8]  # (A, T, D)
    class_count: int  # of the dataset, which is also the index of the background
    target_classes: NDArray[np.int64]  # (P,), ascending
    target_counts: NDArray[np.int64]  # (A, P)
    target_areas: NDArray[np.int64]  # (P + 1,) pixel counts, with background last
    pixel_changes: NDArray[np.int64]  # (C, 5); see `compute_pixel_changes`
    image_name: str = ""
    fingerprint: str = ""  # `Sample.fingerprint`

    @property
    def target_pixel_counts(self) -> NDArray[np.int64]:
        """`target_areas` for all `class_count` classes and the background."""
        pixel_counts = np.zeros(self.class_count + 1, np.int64)
        pixel_counts[np.append(self.target_classes, self.class_count)] = self.target_areas
        return pixel_counts

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "MatchRecord":
        """Build a record from a parsed line of `matches.jsonl`."""
        if "true_classes" not in fields:
            fields = _migrate_dense_fields(fields)
        return cls(
            scores=np.array(fields["scores"], np.float64),
            classes=np.array(fields["classes"], np.int64),
            mask_outcomes=np.array(fields["mask_outcomes"], np.int8),
            box_outcomes=np.array(fields["box_outcomes"], np.int8),
            class_count=int(fields["class_count"]),
            target_classes=np.array(fields["true_classes"], np.int64),
            target_counts=np.array(fields["true_counts"], np.int64),
            target_areas=np.array(fields["true_pixels"], np.int64),
            pixel_changes=np.array(fields["pixel_changes"], np.int64).reshape(-1, PIXEL_CHANGE_COLUMN_COUNT),
            image_name=fields["image"],
            fingerprint=fields["photo"],
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the record with the keys of a line of `matches.jsonl`."""
        return {
            "image": self.image_name,
            "scores": self.scores.tolist(),
            "classes": self.classes.tolist(),
            "mask_outcomes": self.mask_outcomes.tolist(),
            "box_outcomes": self.box_outcomes.tolist(),
            "class_count": self.class_count,
            "true_classes": self.target_classes.tolist(),
            "true_counts": self.target_counts.tolist(),
            "true_pixels": self.target_areas.tolist(),
            "pixel_changes": self.pixel_changes.tolist(),
            "photo": self.fingerprint,
        }


def _migrate_dense_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """Convert a line of version 0.4.0, which has a count for every class of the dataset."""
    target_counts = np.array(fields["true_counts"], np.int64)
    class_count = target_counts.shape[1]
    target_classes = np.flatnonzero(target_counts[ALL_AREAS_INDEX])
    return fields | {
        "class_count": class_count,
        "true_classes": target_classes,
        "true_counts": target_counts[:, target_classes],
        "true_pixels": np.array(fields["true_pixels"], np.int64)[np.append(target_classes, class_count)],
    }


def match_sample(predictions: Instances, sample: Sample) -> MatchRecord:
    """Match `predictions` to the annotations of `sample`, and record the sample's name and fingerprint."""
    record = match_instances(predictions, sample.instances, sample.crowds)
    record.image_name = sample.name
    record.fingerprint = sample.fingerprint
    return record


def match_instances(predictions: Instances, targets: Instances, crowds: Instances | None = None) -> MatchRecord:
    """Match one image's detections to its ground truth by the COCO protocol, with no limit on detections.

    Args:
        predictions: Detections, in any order.
        targets: Ground-truth instances.
        crowds: Crowd regions. An unmatched detection inside one is ignored.
    """
    if predictions.size != targets.size or predictions.names != targets.names:
        raise ValueError(
            "predictions and targets must have the same image size and class names; got "
            f"{predictions.size} and {predictions.names} against {targets.size} and {targets.names}."
        )
    predictions = sort_by_score(predictions)
    annotations = [targets] if crowds is None else [targets, crowds]
    gt_classes = np.concatenate([instances.classes for instances in annotations])
    gt_areas = np.concatenate([instances.areas for instances in annotations])
    gt_boxes = np.concatenate([instances.boxes for instances in annotations])
    gt_masks = [mask for instances in annotations for mask in instances.masks]
    is_crowd = np.arange(len(gt_classes)) >= len(targets)
    is_ignored = _is_outside_area_ranges(gt_areas) | is_crowd
    is_same_class = predictions.classes[:, None] == gt_classes

    mask_overlaps = compute_mask_iou(predictions.masks, gt_masks, is_crowd.tolist()) * is_same_class
    box_overlaps = compute_box_iou(predictions.boxes, gt_boxes, is_crowd) * is_same_class
    box_areas = (predictions.boxes[:, 2:] - predictions.boxes[:, :2]).prod(1)
    target_classes, class_positions = np.unique(targets.classes, return_inverse=True)
    target_counts = [
        np.bincount(class_positions[~ignored], minlength=len(target_classes)) for ignored in is_ignored[:, ~is_crowd]
    ]
    target_areas, pixel_changes = compute_pixel_changes(predictions, targets)
    return MatchRecord(
        scores=predictions.scores,
        classes=predictions.classes,
        mask_outcomes=_compute_outcomes(mask_overlaps, predictions.areas, is_ignored, is_crowd),
        box_outcomes=_compute_outcomes(box_overlaps, box_areas, is_ignored, is_crowd),
        class_count=len(targets.names),
        target_classes=target_classes,
        target_counts=np.array(target_counts),
        target_areas=target_areas,
        pixel_changes=pixel_changes,
    )


def sort_by_score(predictions: Instances) -> Instances:
    """Sort detections by descending score. Ties keep their input order, as in pycocotools."""
    return predictions[np.argsort(-predictions.scores, kind="stable")]


def _is_outside_area_ranges(areas: NDArray[Any]) -> NDArray[np.bool_]:
    """Return an (A, N) array that is true where one of the (N,) `areas` is outside one of `AREA_RANGES`."""
    return np.array([(areas < min_area) | (areas > max_area) for min_area, max_area in AREA_RANGES.values()])


def _compute_outcomes(
    ious: NDArray[np.float64],
    detection_areas: NDArray[Any],
    is_ignored: NDArray[np.bool_],
    is_crowd: NDArray[np.bool_],
) -> NDArray[np.int8]:
    """Match D detections greedily to G annotations, for all area ranges and IoU thresholds at once.

    Args:
        ious: (D, G), zero between different classes.
        detection_areas: (D,).
        is_ignored: (A, G), true for crowd regions and for annotations outside the area range.
        is_crowd: (G,). A crowd region can match any number of detections.

    Returns:
        (A, T, D) outcomes.
    """
    unmatched_outcomes = np.where(_is_outside_area_ranges(detection_areas), IGNORED, FALSE_POSITIVE).astype(np.int8)
    outcomes = unmatched_outcomes[:, None].repeat(len(IOU_THRESHOLDS), 1)
    is_available = np.ones((len(AREA_RANGES), len(IOU_THRESHOLDS), len(is_crowd)), bool)
    is_candidate = ious >= IOU_THRESHOLDS[0]
    for detection_index in np.flatnonzero(is_candidate.any(1)):
        # Reversed, because pycocotools breaks ties in favor of the last annotation and argmax of the first.
        candidates = np.flatnonzero(is_candidate[detection_index])[::-1]
        candidate_ious = ious[detection_index, candidates]
        is_eligible = is_available[..., candidates] & (candidate_ious >= IOU_THRESHOLDS[:, None])
        # Adding 1 ranks every regular annotation above every ignored one.
        priorities = (candidate_ious + ~is_ignored[:, None, candidates]) * is_eligible
        area_indices, iou_indices = np.nonzero(is_eligible.any(-1))
        gt_indices = candidates[priorities.argmax(-1)[area_indices, iou_indices]]
        matched_outcomes = np.where(is_ignored[area_indices, gt_indices], IGNORED, TRUE_POSITIVE)
        outcomes[area_indices, iou_indices, detection_index] = matched_outcomes
        is_available[area_indices, iou_indices, gt_indices] = is_crowd[gt_indices]
    return outcomes
