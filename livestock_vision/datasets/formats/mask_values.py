"""Inference of what the values of a set of PNG masks mean: the background, ignored regions or a named class."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from livestock_vision.datasets.class_names import is_background_name, is_ignore_name
from livestock_vision.datasets.formats.class_maps import ClassMap
from livestock_vision.datasets.formats.value_maps import MAX_GRAY_LEVEL, ValueMap, pack_color

_VOC_VOID_COLOR = pack_color(224, 224, 192)
# A nonzero value that covers this fraction of the image borders, on average, is the background.
_MIN_BACKGROUND_BORDER_FRACTION = 0.85
# Above this fraction of both the borders and the images, it may be the background or an animal in close-up.
_MIN_AMBIGUOUS_FRACTION = 0.6
# Ids start at a small value, unlike gray levels that were spread out to be visible.
_MAX_FIRST_ID = 32
_MAX_16_BIT_LEVEL = 2**16 - 1
_COLOR_KEY_OFFSET = 2**24


class MaskValues:
    """The meaning of the values of masks that share a class map.

    The masks are judged together, because a single one may show an animal that fills the frame.
    """

    def __init__(self, value_maps: Sequence[ValueMap], class_map: ClassMap) -> None:
        self.class_map = class_map
        self._has_declared_background = any(
            is_background_name(class_map.get_name(value_map, value) or "")
            for value_map in value_maps
            for value in value_map.area_fractions
        )
        self._background_key, self._is_ambiguous = _infer_background(value_maps)
        values = {value for value_map in value_maps for value in value_map.area_fractions}
        class_map.number_listed_names(values - {MAX_GRAY_LEVEL}, self._background_key)
        self._has_ids, self._ignores_binary_masks = _detect_ignore_value(value_maps)

    @property
    def has_inferred_background(self) -> bool:
        """Whether the background is not 0, although no class map says so."""
        return self._background_key != 0 and not self._has_declared_background

    def split_values(self, value_map: ValueMap) -> tuple[list[int], list[int]]:
        """Return the values that are instances or classes, and those that mark ignored regions."""
        background_values = self._find_background_values(value_map)
        values = [value for value in value_map.area_fractions if value not in background_values]
        ignored_values = [value for value in values if self._is_ignored(value_map, value)]
        return [value for value in values if value not in ignored_values], ignored_values

    def _find_background_values(self, value_map: ValueMap) -> list[int]:
        areas = value_map.area_fractions
        if self._has_declared_background:
            names = {value: self.class_map.get_name(value_map, value) for value in areas}
            if 0 in names and names[0] is None and self.class_map.class_names:  # No class was drawn there.
                names[0] = "background"
            return [value for value, name in names.items() if is_background_name(name or "")]
        # A value that encloses everything else is the background, even if the other masks have another.
        border_value, *other_border_values = value_map.border_fractions
        is_enclosing = not other_border_values and len(areas) > 1 and areas[border_value] > areas.get(0, 0)
        is_ignored_frame = border_value == MAX_GRAY_LEVEL and self._has_ids and self._background_key == 0
        if areas.keys() == {0} or (is_enclosing and not is_ignored_frame):
            return [border_value]
        if self._is_ambiguous and (other_border_values or border_value):
            raise ValueError(
                "a nonzero value covers most of the masks, so it may be the background or an animal. Name the "
                "background's color in a labelmap.txt, as `background:255,255,255` or `background:0,0,0`"
            )
        if self._is_ambiguous:
            return [0]
        return [value for value in areas if _get_key(value_map, value) == self._background_key]

    def _is_ignored(self, value_map: ValueMap, value: int) -> bool:
        if name := self.class_map.get_name(value_map, value):
            return is_ignore_name(name)
        if value_map.is_color:
            return value == _VOC_VOID_COLOR and len(value_map.masks) > 1
        if value == _MAX_16_BIT_LEVEL:
            return min(value_map.masks) <= _MAX_FIRST_ID
        if value != MAX_GRAY_LEVEL:
            return False
        if len(value_map.masks) == 1:
            return self._ignores_binary_masks
        return self._has_ids or value_map.palette is not None


def _get_key(value_map: ValueMap, value: int) -> int:
    """Return a key that is equal for a gray in a color mask, and the same level in a mask that has only grays."""
    if not value_map.is_color:
        return value
    level = value & 0xFF
    # The offset keeps a pure blue, whose packed value is below 256, distinct from a gray level.
    return level if value == pack_color(level, level, level) else value + _COLOR_KEY_OFFSET


def _infer_background(value_maps: Sequence[ValueMap]) -> tuple[int, bool]:
    """Return the key of the background, and whether it is uncertain."""
    border_fractions: Counter[int] = Counter()
    area_fractions: Counter[int] = Counter()
    for value_map in value_maps:
        for totals, fractions in (
            (border_fractions, value_map.border_fractions),
            (area_fractions, value_map.area_fractions),
        ):
            totals.update({_get_key(value_map, value): part / len(value_maps) for value, part in fractions.items()})
    key = max(border_fractions, key=border_fractions.__getitem__, default=0)
    if key == 0 or (
        key == MAX_GRAY_LEVEL and _detect_ignore_value(value_maps)[0] and _are_instances_inside_zero(value_maps)
    ):
        return 0, False
    # A frame of 255 around background and instances is ignored padding.
    is_padding = len(area_fractions) > 2 and area_fractions[key] < area_fractions[0]
    is_dominant = border_fractions[key] >= _MIN_BACKGROUND_BORDER_FRACTION and not is_padding
    if is_dominant:
        return key, False
    if 0 not in area_fractions:
        # Animals may cover most of the border, but white is an unlikely color for one of them.
        if MAX_GRAY_LEVEL in area_fractions and max(area_fractions) > _COLOR_KEY_OFFSET:
            return MAX_GRAY_LEVEL, False
        if border_fractions[key] > 0.5:
            return key, False
    return 0, min(border_fractions[key], area_fractions[key]) > _MIN_AMBIGUOUS_FRACTION


def _are_instances_inside_zero(value_maps: Sequence[ValueMap]) -> bool:
    """Return whether the ids lie within the bounds of 0 in most masks, as when 255 hides everything outside a pen."""
    votes = []
    for value_map in value_maps:
        boxes = np.array([mask.box for value, mask in value_map.masks.items() if value != MAX_GRAY_LEVEL])
        if len(boxes) and 0 in value_map.area_fractions and not value_map.is_color:
            zero_box = value_map.get_mask(0).box
            votes.append(bool((boxes[:, :2] >= zero_box[:2]).all() and (boxes[:, 2:] <= zero_box[2:]).all()))
    return 2 * sum(votes) > len(votes)


def _detect_ignore_value(value_maps: Sequence[ValueMap]) -> tuple[bool, bool]:
    """Return whether 255 marks ignored regions next to ids, and whether it also does so in a mask with no ids."""
    value_sets = [value_map.masks.keys() for value_map in value_maps if not value_map.is_color]
    ids = set[int]().union(*value_sets) - {MAX_GRAY_LEVEL}
    has_ids = bool(ids) and min(ids) <= _MAX_FIRST_ID and MAX_GRAY_LEVEL - max(ids) > 2 * min(ids)
    mixed_count = sum(MAX_GRAY_LEVEL in values and len(values) > 1 for values in value_sets)
    binary_count = sum(values == {MAX_GRAY_LEVEL} for values in value_sets)
    return has_ids, has_ids and mixed_count >= binary_count
