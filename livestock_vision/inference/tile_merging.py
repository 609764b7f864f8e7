"""Merging the predictions of overlapping tiles, so that an animal on a seam becomes one instance.

Two tiles see the same pixels in their overlap, so their detections are compared only there. That matches the parts
of an animal that neither tile contains entirely.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from livestock_vision.inference.mask_nms import CROSS_CLASS_MASK_IOU, DUPLICATE_MASK_IOU
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.masks import Mask, compute_mask_iou
from livestock_vision.structures.windows import Window, reframe_mask

# A box this close to a seam, as a fraction of the tile's side, is truncated by it.
_SEAM_MARGIN = 0.02
# The weight of a tile's score is this power of the area that it shows, so that a sliver has almost none.
_VISIBILITY_EXPONENT = 4

Group = dict[int, int]  # the detections of one animal: the index of a tile to the index of its detection


class TilePredictions(NamedTuple):
    window: Window
    instances: Instances  # in the pixels of the window

    @property
    def image_boxes(self) -> NDArray[np.float64]:
        return self.instances.boxes + np.tile(self.window[:2], 2)

    @property
    def image_centers(self) -> NDArray[np.float64]:
        return self.image_boxes.reshape(-1, 2, 2).mean(1)


class _Match(NamedTuple):
    iou: float
    first: tuple[int, int]  # the indices of a tile and of its detection
    second: tuple[int, int]


class _MergedInstance(NamedTuple):
    score: float
    label: int
    box: NDArray[np.float64]
    mask: Mask


def merge_tile_predictions(tiles: Sequence[TilePredictions], image_size: tuple[int, int]) -> Instances:
    """Return one instance per animal, by descending score, in the pixels of an image of `image_size`."""
    windows = np.array([tile.window for tile in tiles])
    image_window = Window.from_size(image_size)
    instances = [_merge_group(group, tiles, windows, image_window) for group in _group_detections(tiles, windows)]
    instances.sort(key=lambda instance: -instance.score)
    return Instances(
        image_size,
        [instance.mask for instance in instances],
        [instance.label for instance in instances],
        tiles[0].instances.names,
        [instance.box for instance in instances],
        [instance.score for instance in instances],
    )


def _group_detections(tiles: Sequence[TilePredictions], windows: NDArray[np.int64]) -> list[Group]:
    """Join matches by descending IoU. Two detections of one tile are two animals, and never share a group."""
    groups = {
        (tile_index, index): {tile_index: index}
        for tile_index, tile in enumerate(tiles)
        for index in range(len(tile.instances))
    }
    for match in sorted(_find_matches(tiles, windows), reverse=True):
        group, other_group = groups[match.first], groups[match.second]
        if group.keys().isdisjoint(other_group):
            group.update(other_group)
            groups.update(dict.fromkeys(other_group.items(), group))
    return list({id(group): group for group in groups.values()}.values())


def _find_matches(tiles: Sequence[TilePredictions], windows: NDArray[np.int64]) -> Iterator[_Match]:
    for tile_index, tile in enumerate(tiles):
        for other_index in np.flatnonzero(tile.window.overlaps_boxes(windows[:tile_index])).tolist():
            other_tile = tiles[other_index]
            overlap = tile.window.intersect(other_tile.window)
            assert overlap is not None
            indices, masks = _clip_masks(tile, overlap)
            other_indices, other_masks = _clip_masks(other_tile, overlap)
            ious = compute_mask_iou(masks, other_masks, [False] * len(other_masks))
            is_same_class = tile.instances.classes[indices, None] == other_tile.instances.classes[other_indices]
            is_match = ious > np.where(is_same_class, DUPLICATE_MASK_IOU, CROSS_CLASS_MASK_IOU)
            for row, column in np.argwhere(is_match).tolist():
                yield _Match(ious[row, column], (tile_index, indices[row]), (other_index, other_indices[column]))


def _clip_masks(tile: TilePredictions, overlap: Window) -> tuple[list[int], list[Mask]]:
    indices = np.flatnonzero(overlap.overlaps_boxes(tile.image_boxes)).tolist()
    return indices, [reframe_mask(tile.instances.masks[index], tile.window, overlap) for index in indices]


def _merge_group(
    group: Group, tiles: Sequence[TilePredictions], windows: NDArray[np.int64], image_window: Window
) -> _MergedInstance:
    """Take the best detection that no seam truncates or, if there is none, the union of the parts."""
    scores = {tile_index: float(tiles[tile_index].instances.scores[index]) for tile_index, index in group.items()}
    boxes = {tile_index: tiles[tile_index].image_boxes[index] for tile_index, index in group.items()}
    ranking = sorted(group, key=lambda tile_index: -scores[tile_index])
    complete = [index for index in ranking if not _is_truncated(boxes[index], tiles[index].window, image_window)]
    parts = complete[:1] or ranking
    mask = Mask.union(
        [reframe_mask(tiles[index].instances.masks[group[index]], tiles[index].window, image_window) for index in parts]
    )
    part_boxes = np.array([boxes[index] for index in parts])
    box = np.concatenate([part_boxes[:, :2].min(0), part_boxes[:, 2:].max(0)]).round(2)
    label = int(tiles[parts[0]].instances.classes[group[parts[0]]])
    return _MergedInstance(_combine_scores(scores, box, windows), label, box, mask)


def _is_truncated(box: NDArray[np.float64], window: Window, image_window: Window) -> bool:
    is_near_edge = np.abs(box - window) <= _SEAM_MARGIN * max(window.size)
    return bool((is_near_edge & np.not_equal(window, image_window)).any())


def _combine_scores(scores: dict[int, float], box: NDArray[np.float64], windows: NDArray[np.int64]) -> float:
    """Average over all tiles that show `box`, with 0 for one that missed it. The maximum would overcount on seams."""
    visible_sides = np.minimum(windows[:, 2:], box[2:]) - np.maximum(windows[:, :2], box[:2])
    weights = visible_sides.clip(0).prod(1) ** _VISIBILITY_EXPONENT
    return float(weights[list(scores)] @ list(scores.values()) / weights.sum())
