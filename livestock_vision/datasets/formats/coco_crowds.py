"""Tell COCO's crowd regions from single instances on which a tool has set `iscrowd` to mean "stored as RLE"."""

from statistics import median
from typing import Any

import cv2
import numpy as np

from livestock_vision.datasets.builder import PARSE_ERRORS
from livestock_vision.structures.masks import Mask

_SUPERVISION_SUPERCATEGORY = "common-objects"
# The largest ratio between the median box areas of flagged and unflagged annotations that are all single instances.
_MAX_BOX_AREA_RATIO = 1.75

_Annotation = dict[str, Any]


def has_crowd_flag(annotation: _Annotation) -> bool:
    return str(annotation.get("iscrowd")).strip().lower() in ("1", "1.0", "true")


def find_flagged_instances(annotations: list[_Annotation], categories: list[dict[str, Any]]) -> list[_Annotation]:
    """Return the `annotations` of one file that have `iscrowd`, but are single instances."""
    flagged = [annotation for annotation in annotations if has_crowd_flag(annotation)]
    unflagged = [annotation for annotation in annotations if not has_crowd_flag(annotation)]
    # CVAT flags every brush mask. Its annotations have `attributes`, which real COCO crowds lack.
    if not flagged or not unflagged or any("attributes" in annotation for annotation in flagged):
        return flagged

    # The supervision library flags exactly the masks that one polygon cannot represent.
    if all(category.get("supercategory") == _SUPERVISION_SUPERCATEGORY for category in categories):
        return [annotation for annotation in flagged if _is_fragmented_rle(annotation)]
    # A script that rewrites the categories leaves that pattern, and the sizes of single instances.
    has_supervision_pattern = (
        all(_has_single_polygon(annotation) for annotation in unflagged)
        and all(_is_fragmented_rle(annotation) for annotation in flagged)
        and _have_similar_box_areas(flagged, unflagged)
    )
    return flagged if has_supervision_pattern else []


def _has_single_polygon(annotation: _Annotation) -> bool:
    segmentation = annotation.get("segmentation")
    return isinstance(segmentation, list) and len(segmentation) == 1


def _is_fragmented_rle(annotation: _Annotation) -> bool:
    """Return whether the segmentation is an RLE with a hole or with several 4-connected components."""
    try:
        crop, _, _ = Mask.from_rle(annotation["segmentation"]).crop()
    except PARSE_ERRORS:
        return False
    padded_crop = np.pad(crop, 1)
    # Each count includes the label of the zero pixels.
    foreground_label_count, _ = cv2.connectedComponents(padded_crop.view(np.uint8), connectivity=4)
    background_label_count, _ = cv2.connectedComponents((~padded_crop).view(np.uint8), connectivity=4)
    return max(foreground_label_count, background_label_count) > 2


def _have_similar_box_areas(flagged: list[_Annotation], unflagged: list[_Annotation]) -> bool:
    try:
        smaller_area, larger_area = sorted(_compute_median_box_area(group) for group in (flagged, unflagged))
    except PARSE_ERRORS:
        return False
    return larger_area <= _MAX_BOX_AREA_RATIO * smaller_area


def _compute_median_box_area(annotations: list[_Annotation]) -> float:
    return median(float(annotation["bbox"][2]) * float(annotation["bbox"][3]) for annotation in annotations)
