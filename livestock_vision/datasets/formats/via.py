"""The VGG Image Annotator (VIA) format, versions 1 and 2: exported JSON or CSV, and project files."""

import json
import math
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from livestock_vision.datasets.annotation_files import read_csv_records, read_prefix
from livestock_vision.datasets.builder import DatasetBuilder, Shape, check_instance_count
from livestock_vision.datasets.class_names import infer_missing_class
from livestock_vision.datasets.geometry import compute_rotated_box_bounds, parse_number, rasterize_ellipse
from livestock_vision.datasets.numbered_labels import merge_numbered_labels
from livestock_vision.errors import format_truncated_list
from livestock_vision.media.file_types import is_image
from livestock_vision.structures.masks import Mask

_CSV_HEADER_PATTERN = re.compile(r"region.shape.attributes", re.IGNORECASE)
# VIA has no class field, so users define a region attribute. These names are tried in order.
_CLASS_ATTRIBUTES = ("class", "class_name", "label", "category", "species", "animal", "type", "object", "name")
_IDENTIFIER_ATTRIBUTE_PATTERN = re.compile(r"(.*_)?(id|number|tag|notes?|comments?|quality)")
# The defaults of `name` and `type` in VIA's demo project. An attribute that has no other value is unused.
_DEFAULT_VALUES = (["not_defined"], ["unknown"])
# VIA lists every loaded image. At least this many without regions at the end of the list were never opened.
_MIN_UNOPENED_IMAGES = 3
# A polyline is an outline if the distance between its ends is at most this fraction of its length.
_MAX_OUTLINE_GAP_FRACTION = 0.2

# An image's entry, or one of its regions.
_Entry = dict[str, Any]


def is_via(content: Any) -> bool:
    return any(
        isinstance(entry, dict) and "filename" in entry and "regions" in entry for entry in _list_entries(content)[:1]
    )


def read_via(builder: DatasetBuilder, path: Path, content: Any) -> None:
    """Add the VIA file at `path`, whose parsed JSON is `content`, to `builder`."""
    images = [(str(entry["filename"]), _list_entries(entry["regions"])) for entry in _list_entries(content)]
    annotated_count = max((number for number, (_, regions) in enumerate(images, 1) if regions), default=0)
    if not annotated_count or len(images) - annotated_count >= _MIN_UNOPENED_IMAGES:
        del images[annotated_count:]

    all_regions = [region for _, regions in images for region in regions]
    attribute_names = {
        name
        for region in all_regions
        for name, values in _parse_attributes(region).items()
        if values not in _DEFAULT_VALUES
    }
    class_attribute = _select_class_attribute(attribute_names)
    builder.ignored_fields.update(attribute_names - {class_attribute})
    if class_attribute == "name":
        builder.postprocess = partial(merge_numbered_labels, builder.file_index)
    class_names = {name for region in all_regions for name in _parse_attributes(region).get(class_attribute, ())}
    for filename, regions in images:
        builder.add_sample(
            path,
            filename,
            builder.file_index.resolve_image_reference(filename, path),
            partial(_parse_shapes, builder, path, regions, class_attribute, class_names),
        )


def is_via_csv(path: Path) -> bool:
    return bool(_CSV_HEADER_PATTERN.search(read_prefix(path)))


def read_via_csv(builder: DatasetBuilder, path: Path) -> None:
    """Add a CSV export, which has one row per region and JSON in its cells, to `builder`."""
    regions_by_filename: dict[str, list[_Entry]] = {}
    for record in read_csv_records(path, _CSV_HEADER_PATTERN):
        if not record["region_shape_attributes"] and not is_image(Path(record["filename"])):
            continue  # A row that was added in a spreadsheet, such as a total.
        regions = regions_by_filename.setdefault(record["filename"], [])
        try:
            shape_attributes = json.loads(record["region_shape_attributes"])
            region_attributes = json.loads(record["region_attributes"] or "{}")
        except (ValueError, RecursionError):
            raise ValueError(f"the row of {record['filename']!r} has no valid JSON. Export it again") from None
        if shape_attributes:
            regions.append({"shape_attributes": shape_attributes, "region_attributes": region_attributes})
    read_via(builder, path, [{"filename": name, "regions": regions} for name, regions in regions_by_filename.items()])


def _list_entries(container: Any) -> list[Any]:
    """Return the images of a file or the regions of an image, which VIA stores in an object or an array."""
    if isinstance(container, dict):
        container = container.get("_via_img_metadata", container)
    if isinstance(container, dict):
        container = list(container.values())
    return [entry for entry in container if entry] if isinstance(container, list) else []


def _parse_attributes(region: _Entry) -> dict[str, list[str]]:
    """Return the values of each attribute that is set, by lowercase name. A checkbox may have several."""
    attributes = {}
    for name, value in (region.get("region_attributes") or {}).items():
        options = [option for option, is_set in value.items() if is_set] if isinstance(value, dict) else [value]
        if values := [str(option).strip() for option in options if option is not None and str(option).strip()]:
            attributes[re.sub(r"\W+", "_", name.strip().lower())] = values
    return attributes


def _select_class_attribute(attribute_names: set[str]) -> str:
    """Return the attribute that holds the class, or an empty string if there is none."""
    for name in _CLASS_ATTRIBUTES:
        if name in attribute_names:
            return name
    candidates = sorted(name for name in attribute_names if not _IDENTIFIER_ATTRIBUTE_PATTERN.fullmatch(name))
    if len(candidates) > 1:
        raise ValueError(
            f"any of the region attributes {format_truncated_list(candidates)} may be the class. "
            "Rename one to `class` in VIA"
        )
    return candidates[0] if candidates else ""


def _parse_shapes(
    builder: DatasetBuilder,
    path: Path,
    regions: list[_Entry],
    class_attribute: str,
    class_names: set[str],
    height: int,
    width: int,
) -> Iterator[Shape]:
    check_instance_count(len(regions))
    for region in regions:
        shape_attributes = region["shape_attributes"]
        mask, box = _parse_geometry(shape_attributes, height, width)
        if mask is None and box is None:
            builder.add_issue(path, "no_area", f"a {shape_attributes['name']} has no area and is skipped.")
            continue
        names = _parse_attributes(region).get(class_attribute) or [infer_missing_class(class_names)]
        if len(names) > 1:
            raise ValueError(f"a region has the classes {format_truncated_list(names)}. Keep one of them")
        yield Shape(names[0], mask, box)


def _parse_geometry(attributes: _Entry, height: int, width: int) -> tuple[Mask | None, tuple[float, ...] | None]:
    """Return a region's mask or its box. A point or a line has neither."""

    def parse_values(*keys: str) -> list[float]:
        return [parse_number(attributes[key]) for key in keys]

    match attributes["name"]:
        case "polygon" | "polyline" as shape_type:
            xs, ys = attributes["all_points_x"], attributes["all_points_y"]
            if len(xs) != len(ys):
                raise ValueError(f"a {shape_type} has {len(xs)} x coordinates but {len(ys)} y coordinates")
            vertices = np.array([xs, ys], np.float64).T
            if shape_type == "polygon" or _is_outline(vertices):
                return Mask.from_polygons([vertices], height, width), None
            return None, None
        case "rect":
            x, y, box_width, box_height = parse_values("x", "y", "width", "height")
            return None, compute_rotated_box_bounds((x, y, x + box_width, y + box_height), 0)
        case "circle":
            return rasterize_ellipse(parse_values("cx", "cy"), parse_values("r", "r"), 0, height, width), None
        case "ellipse":
            angle = parse_number(attributes.get("theta") or 0)
            return rasterize_ellipse(parse_values("cx", "cy"), parse_values("rx", "ry"), angle, height, width), None
        case "point":
            return None, None
    raise ValueError(f"the shape type {attributes['name']!r} is not supported")


def _is_outline(vertices: Any) -> bool:
    length = np.linalg.norm(np.diff(vertices, axis=0), axis=1).sum()
    return len(vertices) > 2 and math.dist(vertices[0], vertices[-1]) <= _MAX_OUTLINE_GAP_FRACTION * length
