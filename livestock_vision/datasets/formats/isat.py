"""The ISAT format: one JSON file per image, with polygons in layers, where higher layers occlude lower ones."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from livestock_vision.datasets.builder import DatasetBuilder, Shape, check_instance_count, parse_class_name
from livestock_vision.datasets.formats.coco_crowds import has_crowd_flag
from livestock_vision.datasets.formats.labelme import get_instance_key, resolve_sidecar_image
from livestock_vision.structures.masks import Mask

_BACKGROUND_CATEGORY = "__background__"


def is_isat(content: Any) -> bool:
    return isinstance(content, dict) and "objects" in content and isinstance(content.get("info"), dict)


def read_isat(builder: DatasetBuilder, path: Path, content: dict[str, Any]) -> None:
    """Add the ISAT file at `path`, whose parsed JSON is `content`, to `builder`."""
    info = content["info"]
    image_reference = str(info.get("name") or path.stem)
    builder.add_sample(
        path,
        image_reference,
        resolve_sidecar_image(builder.file_index, path, image_reference),
        partial(_parse_shapes, builder, path, content["objects"]),
        declared_size=(info.get("height"), info.get("width")),
    )


def _parse_shapes(
    builder: DatasetBuilder, path: Path, objects: list[dict[str, Any]], height: int, width: int
) -> Iterator[Shape]:
    layers = sorted(objects, key=lambda entry: float(entry.get("layer") or 0))

    def rasterize_layer(layer_index: int) -> Mask:
        return Mask.from_polygons([layers[layer_index]["segmentation"]], height, width)

    background_masks = {}
    layer_indices_by_instance = defaultdict(list)
    for layer_index, entry in enumerate(layers):
        if entry.get("note"):
            builder.ignored_fields.add("note")
        category = parse_class_name(entry["category"])
        if category.strip() == _BACKGROUND_CATEGORY:
            background_masks[layer_index] = rasterize_layer(layer_index)
        else:
            instance_key = get_instance_key(entry.get("group"), layer_index)
            layer_indices_by_instance[builder.register_class(category, path), instance_key].append(layer_index)
    check_instance_count(len(layer_indices_by_instance))

    for (class_name, _), layer_indices in layer_indices_by_instance.items():
        components = []
        for layer_index in layer_indices:
            # ISAT represents a hole as a background polygon in a higher layer.
            holes = [mask for hole_index, mask in background_masks.items() if hole_index > layer_index]
            component = rasterize_layer(layer_index)
            components.append(component.subtract(Mask.union(holes)) if holes else component)
        is_crowd = any(has_crowd_flag(layers[layer_index]) for layer_index in layer_indices)
        yield Shape(class_name, Mask.union(components), is_crowd=is_crowd)
