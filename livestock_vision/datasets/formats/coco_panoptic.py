"""The COCO panoptic format: a JSON file of segments, and one PNG per image whose colors are the segment ids."""

import os
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from livestock_vision.datasets.builder import DatasetBuilder, Shape, parse_class_name
from livestock_vision.datasets.class_names import is_background_name
from livestock_vision.datasets.dataset import infer_split_from_path
from livestock_vision.datasets.file_index import normalize_path
from livestock_vision.datasets.formats.coco import CocoEntry, CocoId, is_coco, parse_coco_id, parse_filename_split
from livestock_vision.datasets.formats.coco_crowds import has_crowd_flag
from livestock_vision.datasets.formats.value_maps import extract_value_masks, validate_mask_size
from livestock_vision.media.images import open_image


def is_coco_panoptic(content: Any) -> bool:
    annotations = content.get("annotations") if is_coco(content) else None
    return isinstance(annotations, list) and any(
        isinstance(annotation, dict) and "segments_info" in annotation for annotation in annotations[:1]
    )


def read_coco_panoptic(builder: DatasetBuilder, path: Path, content: dict[str, Any]) -> None:
    """Add the panoptic file at `path`, whose parsed JSON is `content`, to `builder`."""
    file_index = builder.file_index
    class_names = _register_categories(builder, path, content["categories"])
    images = {parse_coco_id(image["id"]): image for image in content["images"]}
    id_map_paths = _find_id_maps(builder, path, content)
    file_index.mask_images.update(id_map_paths.values())
    builder.referenced_images.update(id_map_paths.values())

    split = parse_filename_split(path) or infer_split_from_path(file_index.get_relative_name(path))
    for annotation in content["annotations"]:
        image_id = parse_coco_id(annotation["image_id"])
        if image_id not in images:
            raise ValueError(f"the image id {image_id} is not in `images`")
        image = images[image_id]
        image_reference = str(image["file_name"])
        id_map_name = str(annotation["file_name"])
        candidate_images = file_index.resolve_image_reference(image_reference, path, split)
        builder.add_sample(
            path,
            image_reference,
            [candidate for candidate in candidate_images if candidate not in file_index.mask_images],
            partial(_parse_shapes, annotation, id_map_paths.get(id_map_name), class_names),
            declared_size=(image.get("height"), image.get("width")),
            split=split,
            image_id=image_id if isinstance(image_id, int) else None,
        )


def _register_categories(builder: DatasetBuilder, path: Path, categories: list[CocoEntry]) -> dict[CocoId, str | None]:
    """Register the "thing" categories, and return their names by id. "Stuff", such as the floor, has the name None."""

    def is_thing(category: CocoEntry) -> bool:
        return category.get("isthing", 1) not in (0, "0")

    # CVAT marks every category as stuff.
    has_things = any(map(is_thing, categories))
    class_names: dict[CocoId, str | None] = {}
    for category in categories:
        category_id = parse_coco_id(category["id"])
        name = parse_class_name(category["name"])
        class_names[category_id] = None
        if (is_thing(category) or not has_things) and not is_background_name(name):
            class_id = category_id if isinstance(category_id, int) else None
            class_names[category_id] = builder.register_class(name, path, class_id)
    return class_names


def _find_id_maps(builder: DatasetBuilder, path: Path, content: dict[str, Any]) -> dict[str, Path]:
    """Return the PNG file of each name: in the directory named after the JSON file, or else the nearest non-image."""
    file_index = builder.file_index
    paths_by_filename = defaultdict(list)
    for png_path in file_index.find_files_by_suffix(".png"):
        paths_by_filename[normalize_path(png_path.name)].append(png_path)

    image_filenames = {normalize_path(image["file_name"]).rpartition("/")[2] for image in content["images"]}
    id_map_paths = {}
    for name in {str(entry["file_name"]) for entry in content["annotations"]}:
        filename = normalize_path(name).rpartition("/")[2]
        standard_path = normalize_path(f"{path.with_suffix('')}/{name}")
        ranks = {}
        for candidate in paths_by_filename[filename]:
            is_standard = normalize_path(candidate) == standard_path
            is_mask = candidate in file_index.mask_images or "panoptic" in file_index.get_normalized_name(candidate)
            if is_standard or is_mask or filename not in image_filenames:
                # Each split may have a PNG file of this name.
                ranks[candidate] = is_standard, len(os.path.commonpath([candidate, path])), is_mask
        best_rank = max(ranks.values(), default=None)
        matches = [candidate for candidate, rank in ranks.items() if rank == best_rank]
        if len(matches) == 1:
            id_map_paths[name] = matches[0]
    return id_map_paths


def _parse_shapes(
    annotation: CocoEntry, id_map_path: Path | None, class_names: dict[CocoId, str | None], height: int, width: int
) -> Iterator[Shape]:
    if id_map_path is None:
        raise ValueError(
            f"the panoptic PNG {annotation['file_name']} is missing. Put it in a directory named after the JSON file"
        )
    with open_image(id_map_path) as image:
        validate_mask_size((image.height, image.width), height, width)
        if image.mode in ("L", "I", "I;16"):
            id_map = np.asarray(image)
        else:  # The id is R + 256 G + 256² B.
            id_map = np.asarray(image.convert("RGBA")).view("<u4")[..., 0] & 0xFFFFFF
    masks_by_id = extract_value_masks(id_map)
    for segment in annotation["segments_info"]:
        category_id = parse_coco_id(segment["category_id"])
        if category_id not in class_names:
            raise ValueError(f"the category id {category_id} is not in `categories`")
        if class_name := class_names[category_id]:
            yield Shape(class_name, masks_by_id.get(int(segment["id"])), is_crowd=has_crowd_flag(segment))
