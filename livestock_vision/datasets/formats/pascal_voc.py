"""Pascal VOC's XML format: one file per image, with boxes, Roboflow's polygons or roLabelImg's rotated boxes."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

from livestock_vision.datasets.annotation_files import read_prefix, read_xml, read_xml_root_tag
from livestock_vision.datasets.builder import DatasetBuilder, Shape, check_instance_count
from livestock_vision.datasets.formats.labelme import resolve_sidecar_image
from livestock_vision.datasets.geometry import compute_rotated_box_bounds, parse_number
from livestock_vision.structures.masks import Mask

_IGNORED_FIELDS = ("difficult", "truncated", "occluded")


def is_pascal_voc(path: Path) -> bool:
    # MIT's LabelMe has the same root tag.
    return read_xml_root_tag(path) == "annotation" and "<imagesize" not in read_prefix(path)


def read_pascal_voc(builder: DatasetBuilder, path: Path) -> None:
    """Add the Pascal VOC file at `path` to `builder`."""
    root = read_xml(path)
    for name in _IGNORED_FIELDS:
        if any((element.text or "").strip() == "1" for element in root.iterfind(f"object/{name}")):
            builder.ignored_fields.add(name)
    image_reference = root.findtext("filename", "").strip() or path.stem
    # LabelImg writes a size of 0 if it cannot read the image's header.
    height, width = (parse_number(root.findtext(f"size/{key}", "").strip() or 0) for key in ("height", "width"))
    candidate_images = resolve_sidecar_image(builder.file_index, path, image_reference)
    builder.add_sample(path, image_reference, candidate_images, partial(_parse_shapes, root), (height, width))


def _parse_shapes(root: Element, height: int, width: int) -> Iterator[Shape]:
    objects = root.findall("object")
    check_instance_count(len(objects))
    for element in objects:
        class_name = element.findtext("name", "").strip()
        polygon = element.find("polygon")
        if polygon is not None and len(polygon):
            keys = [f"{axis}{number}" for number in range(1, len(polygon) // 2 + 1) for axis in "xy"]
            yield Shape(class_name, Mask.from_polygons([_parse_values(polygon, *keys)], height, width))
        elif (box := element.find("robndbox")) is not None:
            x, y, box_width, box_height, angle = _parse_values(box, "cx", "cy", "w", "h", "angle")
            corners = x - box_width / 2, y - box_height / 2, x + box_width / 2, y + box_height / 2
            yield Shape(class_name, None, compute_rotated_box_bounds(corners, angle))
        elif (box := element.find("bndbox")) is not None:
            yield Shape(
                class_name, None, compute_rotated_box_bounds(_parse_values(box, "xmin", "ymin", "xmax", "ymax"), 0)
            )
        else:
            raise KeyError("bndbox")


def _parse_values(parent: Element, *tags: str) -> list[float]:
    texts_by_tag = {child.tag: child.text for child in parent}
    return [parse_number(texts_by_tag[tag]) for tag in tags]
