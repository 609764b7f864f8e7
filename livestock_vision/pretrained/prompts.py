"""Conversion of click and box prompts to post-processed SAM masks."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from livestock_vision.pretrained.sam import ImageEmbedding, Sam
from livestock_vision.structures.masks import Mask, compute_mask_iou

_MIN_REGION_FRACTION = 0.005  # of the mask's area
_BOX_MARGIN = 0.05  # as a fraction of the box size
# The limits of a negative click's local correction, as fractions of the mask's area.
_MAX_PART_FRACTION = 0.15
_MAX_OBJECT_FRACTION = 0.6
_MIN_OBJECT_IOU = 0.7
_MIN_RELATIVE_DEPTH = 0.3  # the click's distance from a region's boundary, relative to that of its innermost point
_DISK_RADIUS_FACTOR = 0.15  # times the square root of the mask's area


class Click(NamedTuple):
    x: float
    y: float
    is_positive: bool


def predict_prompt_masks(
    sam: Sam,
    embedding: ImageEmbedding,
    clicks: Sequence[Click],
    box: Sequence[float] | None = None,
    mask: Mask | None = None,
) -> list[Mask]:
    """Predict the distinct, non-empty masks for a prompt, with the most likely first.

    Args:
        sam: The model.
        embedding: The embedding of the image.
        clicks: All clicks so far.
        box: x1, y1, x2, y2 around the animal.
        mask: The mask that the last click corrects.

    Returns:
        Up to three masks for a single click, and otherwise at most one.
    """
    positive_points = [(click.x, click.y) for click in clicks if click.is_positive]
    negative_points = [(click.x, click.y) for click in clicks if not click.is_positive]
    if len(clicks) == 1 and box is None and mask is None:
        predictions = sam.predict_candidate_masks(embedding, positive_points, negative_points)
    else:
        mask_logits = None if mask is None else sam.convert_mask_to_logits(mask)
        predictions = [sam.predict_mask(embedding, positive_points, negative_points, box, mask_logits)]
    pred_masks = [prediction.mask for prediction in predictions]
    if box is not None and not clicks:
        pred_masks = [_clip_to_box(pred_masks[0], box)]
    distinct_masks = dict.fromkeys(remove_small_regions(pred_mask, clicks) for pred_mask in pred_masks)
    return [pred_mask for pred_mask in distinct_masks if pred_mask.area]


def correct_mask_locally(sam: Sam, embedding: ImageEmbedding, clicks: Sequence[Click], mask: Mask) -> Mask:
    """Apply only the connected component of SAM's change that contains the last click.

    Earlier edits in other regions of `mask` are preserved.
    """
    click = clicks[-1]
    is_inside = _extract_component(mask, click).area > 0
    if is_inside == click.is_positive:
        return mask

    prompt_clicks = list(clicks)
    if not any(earlier_click.is_positive for earlier_click in clicks[:-1]):
        (x, y), _ = find_innermost_point(mask)
        prompt_clicks.insert(0, Click(x, y, is_positive=True))
    [pred_mask] = predict_prompt_masks(sam, embedding, prompt_clicks, mask=mask) or [mask]
    difference = pred_mask.subtract(mask) if click.is_positive else mask.subtract(pred_mask)
    component = _extract_component(difference, click)
    if click.is_positive:
        # If the mask prompt outweighed the click, use the smallest object that the click alone selects.
        regions = [component] if component.area else _predict_clicked_objects(sam, embedding, click)
        return Mask.union([mask, *regions[:1]])
    if 0 < component.area <= _MAX_PART_FRACTION * mask.area:
        return mask.subtract(component)
    objects = _predict_clicked_objects(sam, embedding, click)
    return mask.subtract(_select_region_to_remove(mask, click, component, objects))


def _predict_clicked_objects(sam: Sam, embedding: ImageEmbedding, click: Click) -> list[Mask]:
    """Return the connected objects that a positive click at `click` selects, by ascending area."""
    candidates = predict_prompt_masks(sam, embedding, [click._replace(is_positive=True)])
    components = [_extract_component(candidate, click) for candidate in candidates]
    return sorted((component for component in components if component.area), key=lambda component: component.area)


def _select_region_to_remove(mask: Mask, click: Click, sam_change: Mask, objects: Sequence[Mask]) -> Mask:
    """Return the region of `mask` that a negative click refers to, if `sam_change` is large or empty.

    For a click on a foot, SAM may drop half of the body. A large region is therefore removed only if it is one of the
    clicked `objects`, such as a second animal, and the click is well inside it.
    """
    regions = [_intersect_masks(mask, clicked_object) for clicked_object in objects]
    regions = [region for region in regions if region.area <= _MAX_OBJECT_FRACTION * mask.area]
    for region in (sam_change, *regions):
        if 0 < region.area <= _MAX_PART_FRACTION * mask.area:
            return region
        is_object = any(_compute_iou(region, other) >= _MIN_OBJECT_IOU for other in regions)
        if is_object and _compute_relative_depth(region, click) >= _MIN_RELATIVE_DEPTH:
            return region
    angles = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    offsets = _DISK_RADIUS_FACTOR * np.sqrt(mask.area) * np.column_stack([np.cos(angles), np.sin(angles)])
    vertices = (offsets + np.array([click.x, click.y])).clip(0, (mask.width, mask.height))
    disk = Mask.from_polygons([vertices.ravel()], mask.height, mask.width)
    return _extract_component(_intersect_masks(Mask.union([sam_change, *regions]), disk), click)


def _intersect_masks(first: Mask, second: Mask) -> Mask:
    return first.subtract(first.subtract(second))


def _compute_iou(first: Mask, second: Mask) -> float:
    return float(compute_mask_iou([first], [second], [False])[0, 0])


def _compute_boundary_distances(mask: Mask) -> tuple[NDArray[np.float32], int, int]:
    """Return each pixel's distance from the boundary of `mask`, as a crop with its left and top."""
    crop, left, top = mask.crop()
    distances = cv2.distanceTransform(np.pad(crop, 1).view(np.uint8), cv2.DIST_L2, 5)
    return np.asarray(distances, np.float32), left - 1, top - 1


def _compute_relative_depth(mask: Mask, click: Click) -> float:
    """Return a value from 0 at the boundary of `mask`, which contains `click`, to 1 at its innermost point."""
    distances, left, top = _compute_boundary_distances(mask)
    return float(distances[int(click.y) - top, int(click.x) - left] / distances.max())


def find_innermost_point(mask: Mask) -> tuple[tuple[float, float], float]:
    """Return the x, y point of `mask` that is farthest from its boundary, and that distance."""
    distances, left, top = _compute_boundary_distances(mask)
    _, max_distance, _, (x, y) = cv2.minMaxLoc(distances)
    return (left + x + 0.5, top + y + 0.5), max_distance


def remove_small_regions(mask: Mask, clicks: Sequence[Click] = ()) -> Mask:
    """Remove the components and fill the holes below `_MIN_REGION_FRACTION`, except those that contain a click."""
    crop, left, top = mask.crop()
    if not crop.size:
        return mask
    pixels = np.pad(crop, 1)
    min_area = _MIN_REGION_FRACTION * crop.sum()
    for region_value in (True, False):  # components, then holes
        _, region_labels, stats, _ = cv2.connectedComponentsWithStats((pixels == region_value).view(np.uint8))
        is_small = stats[:, cv2.CC_STAT_AREA] < min_area
        # Label 0 marks the pixels of the opposite value, and the corner pixel belongs to the outer background.
        clicked_labels = [_get_label_at(region_labels, left - 1, top - 1, click) for click in clicks]
        is_small[[0, region_labels[0, 0], *clicked_labels]] = False
        if is_small.any():
            pixels[is_small[region_labels]] = not region_value
    return Mask.from_crop(pixels[1:-1, 1:-1], left, top, mask.height, mask.width)


def _extract_component(mask: Mask, click: Click) -> Mask:
    """Return the 4-connected component of `mask` that contains `click`, or an empty mask."""
    crop, left, top = mask.crop()
    if crop.size:
        _, component_labels = cv2.connectedComponents(crop.view(np.uint8), connectivity=4)
        label = _get_label_at(component_labels, left, top, click)
        if label:
            return Mask.from_crop(component_labels == label, left, top, mask.height, mask.width)
    return Mask.empty(mask.height, mask.width)


def _clip_to_box(mask: Mask, box: Sequence[float]) -> Mask:
    """Remove the pixels outside `box`, where SAM can include an adjacent animal.

    The box is first expanded by `_BOX_MARGIN`, because drawn boxes tend to be slightly tight.
    """
    corners = np.reshape(box, (2, 2))
    margin = _BOX_MARGIN * (corners[1] - corners[0]) + 1
    x1, y1, x2, y2 = (corners + np.array([-margin, margin])).clip(0, (mask.width, mask.height)).ravel()
    box_mask = Mask.from_polygons([[x1, y1, x2, y1, x2, y2, x1, y2]], mask.height, mask.width)
    return _intersect_masks(mask, box_mask)


def _get_label_at(labels: NDArray[np.generic], left: int, top: int, click: Click) -> int:
    """Return the label under `click` in a crop whose origin is at `left`, `top`, or 0 outside the crop."""
    row = int(click.y) - top
    column = int(click.x) - left
    is_inside = 0 <= row < labels.shape[0] and 0 <= column < labels.shape[1]
    return int(labels[row, column]) if is_inside else 0
