"""Label Studio's JSON and JSON-MIN exports, with coordinates in percent of the image size."""

import base64
import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from livestock_vision.datasets.builder import DatasetBuilder, Shape, check_instance_count
from livestock_vision.datasets.class_names import infer_missing_class
from livestock_vision.datasets.formats.label_studio_rle import decode_brush_rle
from livestock_vision.datasets.geometry import compute_rotated_box_bounds, parse_number, rasterize_ellipse
from livestock_vision.datasets.label_studio_names import strip_url_parameters
from livestock_vision.datasets.swapped_sizes import is_transposed_by_exif
from livestock_vision.errors import format_truncated_list
from livestock_vision.media.file_types import is_image
from livestock_vision.media.images import open_image
from livestock_vision.structures.masks import Mask

_GEOMETRY_KEYS = ("points", "rle", "imageDataURL", "vertices", "x", "y")
_MAX_ASPECT_RATIO_ERROR = 0.02

# A task, an annotation or a region.
_Entry = dict[str, Any]


def is_label_studio(content: Any) -> bool:
    task = content[0] if isinstance(content, list) and content else content
    if not isinstance(task, dict):
        return False
    is_task = isinstance(task.get("data"), dict) and ("annotations" in task or "completions" in task)
    is_annotation = "result" in task and isinstance(task.get("task"), dict)
    return is_task or is_annotation or {"annotation_id", "annotator"} <= task.keys()


def read_label_studio(builder: DatasetBuilder, path: Path, content: Any) -> None:
    """Add the export at `path`, whose parsed JSON is `content`, to `builder`. Predictions and drafts are not read."""
    annotations_by_image = defaultdict(list)
    for entry in content if isinstance(content, list) else [content]:
        task_data, annotations = _parse_task(entry)
        for annotation in annotations:
            if not (annotation.get("was_cancelled") or annotation.get("skipped")):
                annotations_by_image[_get_image_reference(task_data)].append(annotation)

    results_by_image = {
        reference: _select_annotation(builder, reference, annotations)["result"]
        for reference, annotations in annotations_by_image.items()
    }
    regions_by_image = {reference: _merge_results(results) for reference, results in results_by_image.items()}
    # The images of a classification project are not negative examples.
    if any(results_by_image.values()) and not any(regions_by_image.values()):
        return
    class_names = {name for regions in regions_by_image.values() for region in regions for name in _list_labels(region)}
    for reference, regions in regions_by_image.items():
        candidate_images = builder.file_index.resolve_image_reference(reference, path)
        builder.add_sample(
            path,
            reference,
            candidate_images,
            partial(_parse_shapes, builder, path, candidate_images, regions, class_names),
        )


def _parse_task(entry: _Entry) -> tuple[_Entry, list[_Entry]]:
    """Return the data and the annotations of an exported entry."""
    if isinstance(entry.get("data"), dict):
        return entry["data"], entry.get("annotations") or entry.get("completions") or []
    if isinstance(entry.get("task"), dict):  # A target storage has one file per annotation.
        return entry["task"]["data"], [entry]
    if not entry.get("annotation_id"):
        return entry, []
    # JSON-MIN has one flat entry per annotation, with a list of values per control tag.
    values = [value for field in entry.values() if isinstance(field, list) for value in field]
    results = [{"value": value} for value in values if isinstance(value, dict)]
    return entry, [entry | {"result": results}]


def _get_image_reference(task_data: _Entry) -> str:
    """Return the field `image`, or else the first one that names an image."""
    if isinstance(task_data.get("image"), str):
        return task_data["image"]
    for value in task_data.values():
        if isinstance(value, str) and is_image(Path(unquote(strip_url_parameters(value)))):
            return value
    raise ValueError("a task has no image. Only image projects are supported")


def _select_annotation(builder: DatasetBuilder, image_reference: str, annotations: list[_Entry]) -> _Entry:
    """Return the annotation that is marked as ground truth, or else the most recent one."""
    if len(annotations) > 1:
        message = f"the image has {len(annotations)} annotations. The ground truth or else the latest one is used."
        builder.add_issue(image_reference, "several_annotations", message)

    def get_priority(annotation: _Entry) -> tuple[bool, str]:
        return bool(annotation.get("ground_truth")), str(annotation.get("updated_at") or annotation.get("created_at"))

    return max(reversed(annotations), key=get_priority)


def _merge_results(results: list[_Entry]) -> list[_Entry]:
    """Return the regions. Each control tag that applies to a region repeats its id and geometry in another result."""
    regions: dict[tuple[Any, str], _Entry] = defaultdict(dict)
    for result in results:
        value = result.get("value") or {}
        if geometry := [value[key] for key in _GEOMETRY_KEYS if key in value]:
            region = regions[result.get("id"), repr(geometry)]
            region.update({key: result[key] for key in ("original_width", "original_height") if key in result})
            region.update(value)
    return list(regions.values())


def _list_labels(region: _Entry) -> list[str]:
    # The labels of the drawing tag, such as `polygonlabels`, take precedence over those of a separate `labels` tag.
    keys = sorted((key for key in region if key.endswith("labels") and region[key]), key=len)
    labels = region[keys[-1]] if keys else []
    return [str(label) for label in labels] if isinstance(labels, list) else [str(labels)]


def _parse_shapes(
    builder: DatasetBuilder,
    path: Path,
    image_paths: list[Path],
    regions: list[_Entry],
    class_names: set[str],
    height: int,
    width: int,
) -> Iterator[Shape]:
    check_instance_count(len(regions))
    for region in regions:
        if "x" in region and not {"height", "radiusX"} & region.keys():
            builder.add_issue(path, "no_area", "a keypoint has no area and is skipped.")
            continue
        labels = _list_labels(region) or [infer_missing_class(class_names)]
        if len(labels) > 1:
            raise ValueError(f"a region has the labels {format_truncated_list(labels)}. Keep one of them")
        _validate_aspect_ratio(region, image_paths[0], height, width)
        yield _parse_region(region, labels[0], height, width)


def _validate_aspect_ratio(region: _Entry, image_path: Path, height: int, width: int) -> None:
    """Raise `ValueError` unless the image has the annotated proportions. Percentages also fit a resized copy."""
    original_width, original_height = (parse_number(region.get(f"original_{key}") or 0) for key in ("width", "height"))
    if min(original_width, original_height) <= 1:  # The placeholder of an image that had not loaded.
        return
    matches_ratio = partial(math.isclose, original_width / original_height, rel_tol=_MAX_ASPECT_RATIO_ERROR)
    # The browser shows the upright image, even where Label Studio records the size before the EXIF rotation.
    if not matches_ratio(width / height) and not (matches_ratio(height / width) and is_transposed_by_exif(image_path)):
        raise ValueError(
            f"it was drawn on a {original_width:.0f}x{original_height:.0f} image, but the image is {width}x{height}. "
            "Use the image that was annotated"
        )


def _parse_region(region: _Entry, class_name: str, height: int, width: int) -> Shape:
    def parse_point(x_key: str, y_key: str) -> tuple[float, float]:
        return parse_number(region[x_key]) * width / 100, parse_number(region[y_key]) * height / 100

    if "rle" in region:
        return Shape(class_name, decode_brush_rle(region["rle"], height, width))
    if "imageDataURL" in region:
        with open_image(base64.b64decode(region["imageDataURL"].partition(",")[2])) as image:
            return Shape(class_name, Mask.from_array(np.asarray(image.convert("RGBA"))[..., 3] > 127))
    if "points" in region:
        vertices = np.array(region["points"], np.float64).reshape(-1, 2) * (width, height) / 100
        return Shape(class_name, Mask.from_polygons([vertices], height, width))
    if "vertices" in region:
        raise ValueError("vector regions are not supported. Use polygons or brushes")

    x, y = parse_point("x", "y")
    angle = math.radians(parse_number(region.get("rotation") or 0))
    if "radiusX" in region:
        return Shape(class_name, rasterize_ellipse((x, y), parse_point("radiusX", "radiusY"), angle, height, width))
    box_width, box_height = parse_point("width", "height")
    return Shape(class_name, None, compute_rotated_box_bounds((x, y, x + box_width, y + box_height), angle, (x, y)))
