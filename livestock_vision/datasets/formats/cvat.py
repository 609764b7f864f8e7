"""CVAT's XML formats, "CVAT for images" and "CVAT for video"."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from livestock_vision.datasets.annotation_files import read_xml, read_xml_root_tag
from livestock_vision.datasets.builder import DatasetBuilder, Shape, check_instance_count
from livestock_vision.datasets.class_names import is_background_name
from livestock_vision.datasets.dataset import MODEL_LABELLED_FIELD, parse_split_name
from livestock_vision.datasets.geometry import (
    compute_rotated_box_bounds,
    merge_components,
    parse_number,
    paste_crop,
    rasterize_ellipse,
)
from livestock_vision.limits import MAX_PIXELS
from livestock_vision.structures.masks import Mask

_AREA_TAGS = ("polygon", "mask", "ellipse", "box")
_FRAME_STEM_PATTERN = re.compile(r"frame_(\d{1,9})", re.IGNORECASE)
_FRAME_STEP_PATTERN = re.compile(r"step\s*=\s*([1-9]\d*)")


def is_cvat(path: Path) -> bool:
    return read_xml_root_tag(path) == "annotations"


def read_cvat(builder: DatasetBuilder, path: Path) -> None:
    """Add the CVAT XML file at `path` to `builder`."""
    root = read_xml(path)
    if root.find(".//attribute[@name]") is not None:
        builder.ignored_fields.add("attributes")
    for image in root.iterfind("image"):
        # A project's export has one image directory per subset.
        subset = image.get("subset", "")
        split = parse_split_name(subset or root.findtext("meta/*/subset", "").strip())
        name = image.attrib["name"]
        candidate_images = builder.file_index.resolve_image_reference(
            f"{subset}/{name}" if subset else name, path, split
        )
        declared_size = image.get("height"), image.get("width")
        _add_sample(builder, path, name, candidate_images, list(image), declared_size, split)
    if root.find("track") is not None:
        _read_tracks(builder, path, root)


def _read_tracks(builder: DatasetBuilder, path: Path, root: Element) -> None:
    """Add the extracted frames of a video. CVAT exports a track's interpolated shapes, not only its keyframes."""
    if len(root.findall("meta/project/tasks/task")) > 1:
        raise ValueError('its frame numbers span several videos. Export the project as "CVAT for images 1.1"')
    elements_by_frame = defaultdict(list)
    for track in root.iterfind("track"):
        for element in track:
            if element.get("outside") != "1":
                element.attrib = track.attrib | element.attrib
                elements_by_frame[int(element.attrib["frame"])].append(element)

    images_by_frame = _find_frame_images(builder, path)
    if missing_frames := elements_by_frame.keys() - images_by_frame.keys():
        message = (
            f"{len(missing_frames)} annotated frames of this CVAT video export have no image, such as "
            f'frame_{min(missing_frames):06d}. Export it with "Save images".'
        )
        builder.add_issue(path, "missing_frames", message, blocking=not images_by_frame)

    # Another frame is a negative example only if it was part of the task.
    start_frame = int(root.findtext("meta//start_frame") or 0)
    stop_frame = int(root.findtext("meta//stop_frame") or max(elements_by_frame, default=0))
    step_match = _FRAME_STEP_PATTERN.search(root.findtext("meta//frame_filter", ""))
    task_frames = range(start_frame, stop_frame + 1, int(step_match[1]) if step_match else 1)
    declared_size = root.findtext("meta//original_size/height"), root.findtext("meta//original_size/width")
    for frame, images in images_by_frame.items():
        if frame in elements_by_frame or frame in task_frames:
            _add_sample(builder, path, images[0].stem, images, elements_by_frame[frame], declared_size)


def _find_frame_images(builder: DatasetBuilder, path: Path) -> dict[int, list[Path]]:
    """Return the images of this export by frame number. Other exports in the dataset have the same file names."""
    directory = path.parent.parent if path.parent.name.lower() == "annotations" else path.parent
    images_by_frame = defaultdict(list)
    for image_path in builder.file_index.images:
        match = _FRAME_STEM_PATTERN.fullmatch(image_path.stem)
        if match and image_path.is_relative_to(directory) and image_path not in builder.file_index.mask_images:
            images_by_frame[int(match[1])].append(image_path)
    return images_by_frame


def _add_sample(
    builder: DatasetBuilder,
    path: Path,
    image_reference: str,
    candidate_images: list[Path],
    elements: list[Element],
    declared_size: tuple[str | None, str | None],
    split: str | None = None,
) -> None:
    # CVAT changes the source to "semi-auto" when a person edits a model's shape.
    is_model_labelled = any(element.get("source") == "auto" for element in elements)
    builder.add_sample(
        path,
        image_reference,
        candidate_images,
        partial(_parse_shapes, builder, path, elements),
        declared_size,
        split=split,
        fields={MODEL_LABELLED_FIELD: path.name} if is_model_labelled else None,
    )


def _parse_shapes(
    builder: DatasetBuilder, path: Path, elements: list[Element], height: int, width: int
) -> Iterator[Shape]:
    check_instance_count(len(elements))
    components_by_instance: dict[tuple[str, str | int], list[Shape]] = defaultdict(list)
    background_mask = None
    # From the top layer down, because a background shape is a hole in the shapes below it.
    layers = sorted(enumerate(elements), key=lambda layer: int(layer[1].get("z_order") or 0))
    for index, element in reversed(layers):
        label = element.attrib["label"]
        if element.tag not in _AREA_TAGS:
            if element.tag != "tag":
                builder.add_issue(path, "no_area", f"the {element.tag} {label!r} has no area and is skipped.")
            continue
        shape = _parse_shape(element, height, width)
        if is_background_name(label):
            if shape.mask:
                background_mask = Mask.union([shape.mask, background_mask or shape.mask])
            continue
        if shape.mask and background_mask:
            shape = shape._replace(mask=shape.mask.subtract(background_mask))
        group_id = element.get("group_id", "0")
        components_by_instance[label, index if group_id in ("", "0") else group_id].append(shape)
    for components in reversed(components_by_instance.values()):
        yield merge_components(components)


def _parse_shape(element: Element, height: int, width: int) -> Shape:
    attributes = element.attrib

    def parse_values(*keys: str) -> list[float]:
        return [parse_number(attributes[key]) for key in keys]

    label = attributes["label"]
    angle = math.radians(parse_number(attributes.get("rotation") or 0))
    if element.tag == "box":
        return Shape(label, None, compute_rotated_box_bounds(parse_values("xtl", "ytl", "xbr", "ybr"), angle))
    if element.tag == "ellipse":
        return Shape(label, rasterize_ellipse(parse_values("cx", "cy"), parse_values("rx", "ry"), angle, height, width))
    if element.tag == "mask":
        return Shape(label, _decode_mask(attributes, height, width))
    points = [point.split(",") for point in attributes["points"].split(";") if point.strip()]
    if any(len(point) != 2 for point in points):
        raise ValueError("the points of a polygon are not of the form x,y;x,y")
    return Shape(label, Mask.from_polygons([np.array(points, np.float64)], height, width))


def _decode_mask(attributes: Mapping[str, str], height: int, width: int) -> Mask:
    """Decode the row-major run lengths of a mask's bounding box, which start with background."""
    left, top, crop_width, crop_height = (
        int(parse_number(attributes[key])) for key in ("left", "top", "width", "height")
    )
    run_lengths = [int(length) for length in attributes["rle"].split(",")]
    pixel_count = sum(run_lengths)
    # Early CVAT versions wrote a width and a height that are one pixel too small.
    if pixel_count == (crop_width + 1) * (crop_height + 1):
        crop_width, crop_height = crop_width + 1, crop_height + 1
    if pixel_count != crop_width * crop_height or pixel_count > MAX_PIXELS or min(run_lengths) < 0:
        raise ValueError(f"the run lengths of a mask do not sum to its {crop_width}x{crop_height} pixels")
    pixels = np.repeat(np.arange(len(run_lengths)) % 2 == 1, run_lengths)
    return paste_crop(pixels.reshape(crop_height, crop_width), left, top, height, width)
