"""The LabelMe format, in all versions and with X-AnyLabeling's extensions: one JSON file per image."""

import base64
import math
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from livestock_vision.datasets.builder import (
    DatasetBuilder,
    Shape,
    check_instance_count,
    parse_class_name,
)
from livestock_vision.datasets.dataset import AnnotatedDataset, Sample, ValidationIssue, extract_provenance
from livestock_vision.datasets.file_index import FileIndex
from livestock_vision.datasets.geometry import paste_crop, rasterize_ellipse
from livestock_vision.datasets.numbered_labels import merge_numbered_labels
from livestock_vision.datasets.polygons import trace_rings
from livestock_vision.media.images import read_image
from livestock_vision.structures.boxes import compute_box_iou
from livestock_vision.structures.masks import Mask, compute_mask_iou

_LABELME_VERSION = "5.4.1"
_BACKGROUND_LABELS = {"__ignore__", "_background_", "__background__"}
_IGNORED_FIELDS = ("flags", "description", "attributes", "score", "difficult")
_ZERO_AREA_SHAPE_TYPES = {"point", "points", "line", "linestrip"}
_POLYGON_SHAPE_TYPES = ("polygon", "rotation", "quadrilateral", "oriented_rectangle")
_BOX_SHAPE_TYPES = ("rectangle", "rotation", "oriented_rectangle")
# A box in a group is a bounding box, and not a component, if it covers this fraction of another shape.
_MIN_ENCLOSED_FRACTION = 0.75
# A rectangle outside a group is the bounding box of a mask of its class if the two boxes have this IoU.
_MIN_BOUNDING_BOX_IOU = 0.8

# An element of a LabelMe file's `shapes`.
_ShapeEntry = dict[str, Any]


def is_labelme(content: Any) -> bool:
    return isinstance(content, dict) and "shapes" in content


def read_labelme(builder: DatasetBuilder, path: Path, content: dict[str, Any]) -> None:
    """Add the LabelMe file at `path`, whose parsed JSON is `content`, to `builder`."""
    image_reference = str(content.get("imagePath") or path.stem)
    candidate_images = resolve_sidecar_image(builder.file_index, path, image_reference)
    embedded_image = None
    if not candidate_images and content.get("imageData"):
        embedded_image = base64.b64decode(content["imageData"])
    builder.postprocess = partial(merge_numbered_labels, builder.file_index)
    builder.add_sample(
        path,
        image_reference,
        candidate_images,
        partial(_parse_shapes, builder, path, content["shapes"]),
        declared_size=(content.get("imageHeight"), content.get("imageWidth")),
        embedded_image=embedded_image,
        fields=extract_provenance(content),
    )


def resolve_sidecar_image(file_index: FileIndex, annotation_path: Path, image_reference: str) -> list[Path]:
    """Return the candidate images of a per-image annotation file.

    An image with the annotation file's stem takes precedence, because renaming both leaves `image_reference` stale.
    """
    sibling_images = file_index.find_sibling_images(annotation_path)
    if len(sibling_images) == 1:
        return sibling_images
    referenced_images = file_index.resolve_image_reference(image_reference, annotation_path) if image_reference else []
    if len(referenced_images) == 1 and referenced_images[0].stem == annotation_path.stem:
        return referenced_images
    return file_index.resolve_image_stem(annotation_path.stem, annotation_path) or referenced_images


def get_instance_key(group_id: Any, shape_index: int) -> str | int:
    """Return a key that is equal for the shapes of one group, and unique for a shape with no group."""
    return shape_index if group_id in (None, "") else str(group_id)


def convert_rectangles_to_masks(dataset: AnnotatedDataset) -> None:
    """Rasterize rectangles in place, as LabelMe's exporter does. A dataset of only rectangles remains box-only."""
    if not dataset.has_masks:
        return
    for sample in dataset.samples:
        rectangle_count = sample.box_only_count
        if not rectangle_count:
            continue
        instances = sample.instances
        boxes = instances.boxes.clip(0, max(instances.size))
        instances.masks = tuple(
            mask if mask.area else _rasterize_box(box, *instances.size)
            for mask, box in zip(instances.masks, boxes, strict=True)
        )
        message = f"{rectangle_count} rectangles are read as masks."
        dataset.problems.append(ValidationIssue(sample.name, "rectangle", message))


def to_labelme(sample: Sample, image_name: str) -> dict[str, Any]:
    """Return the content of the LabelMe file of `sample`, whose image is the sibling file `image_name`."""
    instances = sample.instances
    shapes = []
    for index, class_name in enumerate(instances.class_names):
        defaults: _ShapeEntry = {"label": class_name, "group_id": None, "description": "", "flags": {}, "mask": None}
        for geometry in _encode_geometry(instances.masks[index], instances.boxes[index], group_id=index + 1):
            shapes.append({**defaults, **geometry})
    height, width = instances.size
    return {
        "version": _LABELME_VERSION,
        "flags": {},
        "shapes": shapes,
        "imagePath": image_name,
        "imageData": None,
        "imageHeight": height,
        "imageWidth": width,
        **extract_provenance(sample.fields),
    }


def _encode_geometry(mask: Mask, box: NDArray[Any], group_id: int) -> list[_ShapeEntry]:
    """Encode an instance as one polygon per component, or as a mask shape (LabelMe 5.4 or later) if it has holes."""
    if not mask.area:
        return [{"shape_type": "rectangle", "points": box.reshape(2, 2).tolist()}]
    outer_rings, holes = trace_rings(mask)
    if holes:
        crop, left, top = mask.crop()
        crop_height, crop_width = crop.shape
        _, png = cv2.imencode(".png", crop.view(np.uint8) * 255)
        corners = [[left, top], [left + crop_width - 1, top + crop_height - 1]]
        return [{"shape_type": "mask", "points": corners, "mask": base64.b64encode(png.tobytes()).decode()}]
    polygon_group_id = group_id if len(outer_rings) > 1 else None
    return [{"shape_type": "polygon", "group_id": polygon_group_id, "points": ring.tolist()} for ring in outer_rings]


def _parse_shapes(
    builder: DatasetBuilder, path: Path, entries: list[_ShapeEntry], height: int, width: int
) -> list[Shape]:
    entries_by_instance = defaultdict(list)
    for index, entry in enumerate(entries):
        label = parse_class_name(entry["label"])
        shape_type = entry.get("shape_type")
        builder.ignored_fields.update(name for name in _IGNORED_FIELDS if entry.get(name))
        if shape_type in _ZERO_AREA_SHAPE_TYPES:
            builder.add_issue(path, "no_area", f"the {shape_type} {label!r} has no area and is skipped.")
        elif label.strip() in _BACKGROUND_LABELS:
            builder.add_issue(path, "not_a_class", f"the shape {label!r} is skipped and counts as background.")
        else:
            class_name = builder.register_class(label, path)
            entries_by_instance[class_name, get_instance_key(entry.get("group_id"), index)].append(entry)
    check_instance_count(len(entries_by_instance))

    shapes = []
    for (class_name, _), components in entries_by_instance.items():
        if len(components) == 1 and components[0].get("shape_type") == "rectangle":
            shapes.append(Shape(class_name, None, _compute_bounding_box(_parse_points(components[0]))))
        else:
            shapes.append(Shape(class_name, _rasterize_group(components, height, width)))
    return _drop_bounding_boxes(shapes)


def _rasterize_group(entries: list[_ShapeEntry], height: int, width: int) -> Mask:
    """Return the union of one instance's shapes, without its bounding boxes."""
    box_masks: list[Mask] = []
    outline_masks: list[Mask] = []
    for entry in entries:
        masks = box_masks if entry.get("shape_type") in _BOX_SHAPE_TYPES else outline_masks
        masks.append(_rasterize_entry(entry, height, width))
    enclosed_fractions = compute_mask_iou(outline_masks, box_masks, is_crowd=[True] * len(box_masks))
    is_component = (enclosed_fractions < _MIN_ENCLOSED_FRACTION).all(axis=0)
    return Mask.union([*outline_masks, *compress(box_masks, is_component)])


def _drop_bounding_boxes(shapes: list[Shape]) -> list[Shape]:
    """Drop each rectangle that bounds a mask of its class, as auto-labeling with a detector and SAM writes both."""
    rectangle_indices = [index for index, shape in enumerate(shapes) if shape.mask is None]
    if len(rectangle_indices) in (0, len(shapes)):
        return shapes
    boxes = np.array([shape.mask.box if shape.mask else shape.box for shape in shapes], np.float64)
    class_names = np.array([shape.class_name for shape in shapes])
    is_match = compute_box_iou(boxes[rectangle_indices], boxes) >= _MIN_BOUNDING_BOX_IOU
    is_match &= class_names[rectangle_indices, None] == class_names
    is_match[:, rectangle_indices] = False
    dropped_indices = set(compress(rectangle_indices, is_match.any(axis=1)))
    return [shape for index, shape in enumerate(shapes) if index not in dropped_indices]


def _parse_points(entry: _ShapeEntry) -> NDArray[np.float64]:
    return np.array(entry["points"], np.float64).reshape(-1, 2)


def _compute_bounding_box(points: NDArray[np.float64]) -> tuple[float, ...]:
    return (*points.min(axis=0), *points.max(axis=0))


def _rasterize_box(box: Iterable[float], height: int, width: int) -> Mask:
    x1, y1, x2, y2 = box
    return Mask.from_polygons([[x1, y1, x2, y1, x2, y2, x1, y2]], height, width)


def _rasterize_entry(entry: _ShapeEntry, height: int, width: int) -> Mask:
    shape_type = entry.get("shape_type") or "polygon"
    points = _parse_points(entry)
    if shape_type in _POLYGON_SHAPE_TYPES:
        return Mask.from_polygons([points], height, width)
    if shape_type == "rectangle":
        return _rasterize_box(_compute_bounding_box(points), height, width)
    if shape_type == "circle":
        # The two points are the center and a point on the circumference.
        radius = math.dist(*points)
        return rasterize_ellipse(points[0], (radius, radius), 0, height, width)
    if shape_type == "mask":
        left, top = (int(coordinate) for coordinate in points.min(axis=0))
        return paste_crop(read_image(base64.b64decode(entry["mask"]))[..., 0] > 0, left, top, height, width)
    raise ValueError(f"the shape type {shape_type!r} is not supported")
