"""PNG masks: one or more per image, in which each value or color other than the background's is an instance."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from livestock_vision.datasets.builder import PARSE_ERRORS, DatasetBuilder, Shape
from livestock_vision.datasets.class_names import DEFAULT_CLASS_NAME
from livestock_vision.datasets.dataset import DATASET_WIDE
from livestock_vision.datasets.file_index import FileIndex
from livestock_vision.datasets.formats.class_maps import (
    ClassMap,
    list_class_map_files,
    read_class_map,
    select_class_map_file,
)
from livestock_vision.datasets.formats.mask_files import MaskFiles, group_mask_files
from livestock_vision.datasets.formats.mask_values import MaskValues
from livestock_vision.datasets.formats.value_maps import ValueMap, read_value_map, validate_mask_size
from livestock_vision.errors import format_truncated_list
from livestock_vision.structures.boxes import compute_box_iou
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.masks import Mask, compute_mask_iou
from livestock_vision.utils.progress import show_progress

# Pascal VOC outlines each object with ignored pixels, up to about this distance from it.
_OUTLINE_WIDTH = 5
_MIN_BOX_IOU = 0.5


class _Region(NamedTuple):
    """An instance, with its class name if that is known, and its value in a semantic mask if there is one."""

    mask: Mask
    class_name: str | None
    semantic_value: str | None


@dataclass
class _ImageMasks:
    """The mask files of one image, and their parsed regions or the error that parsing raised."""

    stem: str
    candidate_images: list[Path]
    files: MaskFiles
    size: tuple[int, int] = (0, 0)
    regions: list[_Region] = field(default_factory=list)
    ignored_masks: list[Mask] = field(default_factory=list)
    error: Exception | None = None


def read_png_masks(
    builder: DatasetBuilder, excluded_paths: Container[Path], boxes_by_image: Mapping[Path, Instances]
) -> None:
    """Add the directory's PNG masks to `builder`, if at least one of them matches an image.

    Args:
        builder: The builder of this format.
        excluded_paths: The masks that belong to another format.
        boxes_by_image: The boxes of Pascal VOC XML files, which name the classes if no class map does.
    """
    builder.referenced_images.update(builder.file_index.mask_images)
    files_by_image = group_mask_files(builder.file_index, excluded_paths)
    images = [_ImageMasks(stem, list(candidates), files) for (stem, candidates), files in files_by_image.items()]
    matched_images = [image for image in images if len(image.candidate_images) == 1]
    if not any(image.candidate_images for image in images):
        return
    _parse_images(builder, matched_images)
    for image in matched_images:
        if boxes := boxes_by_image.get(image.candidate_images[0]):
            image.regions = [_name_region_from_boxes(region, boxes) for region in image.regions]

    regions = [region for image in images for region in image.regions]
    names_by_value = _name_semantic_values(builder, regions)
    class_names = list(dict.fromkeys(_get_class_name(region, names_by_value) for region in regions))
    for image in images:
        parse_shapes = partial(_create_shapes, image, names_by_value, class_names)
        builder.add_sample(next(iter(image.files)), image.stem, image.candidate_images, parse_shapes)


def _parse_images(builder: DatasetBuilder, images: list[_ImageMasks]) -> None:
    """Decode the masks, infer the meaning of their values, and set the regions or the error of each image."""
    file_index = builder.file_index
    select_file = cache(partial(select_class_map_file, list_class_map_files(file_index)))
    value_maps: dict[Path, ValueMap] = {}
    paths_by_group = defaultdict(list)
    for image in show_progress(images, "Reading masks"):
        has_semantic_mask = any(_is_semantic(file_index, path) for path in image.files)
        try:
            for path in image.files:
                value_maps[path] = read_value_map(path)
                # A class map does not apply to the instance ids of the Pascal VOC layout.
                has_ids = not _is_semantic(file_index, path) and (
                    has_semantic_mask or _is_voc_objects(file_index, path)
                )
                paths_by_group[select_file(path.parent), has_ids].append(path)
        except PARSE_ERRORS as error:
            image.error = error.with_traceback(None)  # The traceback would keep the pixels in memory.

    values_by_path: dict[Path, MaskValues] = {}
    for (class_map_path, has_ids), paths in paths_by_group.items():
        class_map = read_class_map(class_map_path) if class_map_path else ClassMap()
        if has_ids:
            class_map = ClassMap(listed_names=class_map.class_names if len(class_map.class_names) == 1 else [])
        mask_values = MaskValues([value_maps[path] for path in paths], class_map)
        values_by_path |= dict.fromkeys(paths, mask_values)
        if mask_values.has_inferred_background:
            message = (
                "the value on the border of the masks is read as the background, although it is not 0. "
                "If it is an animal, write `background:0,0,0` in a labelmap.txt."
            )
            builder.add_issue(DATASET_WIDE, "mask_background", message)
    for image in images:
        try:
            if image.error is None:
                _parse_regions(builder, image, value_maps, values_by_path)
        except PARSE_ERRORS as error:
            image.error = error
            image.regions = []


def _is_semantic(file_index: FileIndex, path: Path) -> bool:
    return "segmentationclass" in file_index.get_normalized_name(path)


def _is_voc_objects(file_index: FileIndex, path: Path) -> bool:
    return "segmentationobject" in file_index.get_normalized_name(path)


def _parse_regions(
    builder: DatasetBuilder,
    image: _ImageMasks,
    value_maps: Mapping[Path, ValueMap],
    values_by_path: Mapping[Path, MaskValues],
) -> None:
    """Set the regions of `image`. The Pascal VOC layout has both an instance mask and a semantic mask."""
    semantic_paths = [path for path in image.files if _is_semantic(builder.file_index, path)]
    instance_paths = [path for path in image.files if path not in semantic_paths]
    regions_by_path: dict[Path, list[_Region]] = {}
    for path in [*instance_paths, *semantic_paths[:1]] if instance_paths else semantic_paths:
        value_map, mask_values = value_maps[path], values_by_path[path]
        if regions_by_path:
            validate_mask_size((value_map.height, value_map.width), *image.size)
        image.size = value_map.height, value_map.width
        values, ignored_values = mask_values.split_values(value_map)
        image.ignored_masks += map(value_map.get_mask, ignored_values)
        regions_by_path[path] = [
            _Region(
                value_map.get_mask(value),
                _find_class_name(image.files[path], mask_values.class_map, value_map, value),
                _format_value(value_map, value) if path in semantic_paths else None,
            )
            for value in values
        ]

    if instance_paths and semantic_paths:
        class_regions = regions_by_path.pop(semantic_paths[0])
        image.regions = _assign_classes(
            [region for regions in regions_by_path.values() for region in regions], class_regions
        )
        return
    for path, regions in regions_by_path.items():
        image.regions += regions
        may_be_semantic = len(regions) == 1 or semantic_paths or len(values_by_path[path].class_map.class_names) > 1
        if may_be_semantic and any(_has_several_large_components(region.mask) for region in regions):
            message = (
                "a mask value has several large components, which are read as one instance. "
                "Use a distinct value for each instance."
            )
            builder.add_issue(path, "mask_in_pieces", message)


def _find_class_name(directory_class: str, class_map: ClassMap, value_map: ValueMap, value: int) -> str | None:
    if directory_class != DEFAULT_CLASS_NAME:
        return directory_class
    class_names = class_map.class_names
    if len(class_names) < 2:
        return next(iter(class_names), None)
    if name := class_map.get_name(value_map, value):
        return name
    raise ValueError(
        f"the mask value {_format_value(value_map, value)} matches none of the {len(class_names)} named classes"
    )


def _format_value(value_map: ValueMap, value: int) -> str:
    return f"#{value:06x}" if value_map.is_color else str(value)


def _assign_classes(instances: list[_Region], class_regions: list[_Region]) -> list[_Region]:
    """Give each instance the class that covers most of it. One that lies entirely in the background is dropped."""
    if not class_regions:
        return []
    class_masks = [region.mask for region in class_regions]
    overlaps = compute_mask_iou([region.mask for region in instances], class_masks, [True] * len(class_masks))
    return [
        class_regions[row.argmax()]._replace(mask=instance.mask)
        for instance, row in zip(instances, overlaps, strict=True)
        if row.any()
    ]


def _name_region_from_boxes(region: _Region, boxes: Instances) -> _Region:
    if region.class_name:
        return region
    overlaps = compute_box_iou(np.array([region.mask.box], np.float32), boxes.boxes)[0]
    if overlaps.max() < _MIN_BOX_IOU:
        return region
    return region._replace(class_name=boxes.class_names[overlaps.argmax()])


def _name_semantic_values(builder: DatasetBuilder, regions: list[_Region]) -> dict[str | None, str]:
    """Return a class name for each semantic value: its most frequent name in other regions, or else a placeholder."""
    name_counts: dict[str | None, Counter[str]] = defaultdict(Counter)
    for region in regions:
        if region.semantic_value:
            name_counts[region.semantic_value].update([region.class_name] if region.class_name else [])
    names_by_value = {value: counts.most_common(1)[0][0] for value, counts in name_counts.items() if counts}
    unnamed_values = [value for value in name_counts if value not in names_by_value]
    if unnamed_values and len(name_counts) > 1:
        names_by_value |= {value: f"class {value}" for value in unnamed_values}
        message = (
            f"no labelmap.txt or classes.txt names the mask values {format_truncated_list(unnamed_values)}, "
            "so their classes are named by value."
        )
        builder.add_issue(DATASET_WIDE, "unnamed_classes", message)
    return names_by_value


def _get_class_name(region: _Region, names_by_value: Mapping[str | None, str]) -> str:
    return region.class_name or names_by_value.get(region.semantic_value, DEFAULT_CLASS_NAME)


def _create_shapes(
    image: _ImageMasks, names_by_value: Mapping[str | None, str], class_names: list[str], height: int, width: int
) -> Iterator[Shape]:
    if image.error:
        raise image.error
    validate_mask_size(image.size, height, width)
    for region in image.regions:
        yield Shape(_get_class_name(region, names_by_value), region.mask)
    if image.ignored_masks:
        ignored_mask = _remove_outlines(Mask.union(image.ignored_masks), [region.mask for region in image.regions])
        # A crowd region applies to one class, but an ignored region to all.
        for class_name in class_names if ignored_mask.area else ():
            yield Shape(class_name, ignored_mask, is_crowd=True)


def _remove_outlines(ignored_mask: Mask, instance_masks: list[Mask]) -> Mask:
    """Remove the ignored pixels that only outline an instance, and so cannot hide another one."""
    if not instance_masks:
        return ignored_mask
    kernel = np.ones((2 * _OUTLINE_WIDTH + 1,) * 2, np.uint8)
    ignored_pixels = ignored_mask.dense()
    is_near_instance = cv2.dilate(Mask.union(instance_masks).dense().view(np.uint8), kernel) > 0
    distant_pixels = ignored_pixels & ~is_near_instance
    return Mask.from_array(ignored_pixels & (cv2.dilate(distant_pixels.view(np.uint8), kernel) > 0))


def _has_several_large_components(mask: Mask) -> bool:
    """Return whether the second largest connected component exceeds a quarter of the largest."""
    _, _, statistics, _ = cv2.connectedComponentsWithStats(mask.crop()[0].view(np.uint8))
    areas = np.sort(statistics[1:, cv2.CC_STAT_AREA])
    return bool(len(areas) > 1 and areas[-2] > areas[-1] / 4)
