"""The COCO format, in the Roboflow, CVAT and plain layouts, with polygons and compressed or uncompressed RLE."""

import json
import os
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO, Any

import numpy as np

from livestock_vision.datasets.builder import (
    PARSE_ERRORS,
    DatasetBuilder,
    Shape,
    check_instance_count,
    parse_class_name,
)
from livestock_vision.datasets.dataset import MODEL_LABELLED_FIELD, Sample, infer_split_from_path, parse_split_name
from livestock_vision.datasets.formats.coco_crowds import find_flagged_instances, has_crowd_flag
from livestock_vision.datasets.formats.coco_sizes import CocoImage, correct_swapped_sizes
from livestock_vision.datasets.predictions import create_predictions_issue
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.masks import Mask
from livestock_vision.utils.files import atomic_write

# The name of the annotation file in the Roboflow layout.
COCO_FILENAME = "_annotations.coco.json"

CocoId = int | str
CocoEntry = dict[str, Any]

_STANDARD_IMAGE_FIELDS = {"id", "file_name", "width", "height", "path", "license", "coco_url", "flickr_url"}
_PARSED_ANNOTATION_FIELDS = {"id", "image_id", "category_id", "segmentation", "bbox", "area", "iscrowd"}
_MAX_IMAGE_BUFFER_BYTES = 4 * 2**20


def is_coco(content: Any) -> bool:
    return isinstance(content, dict) and isinstance(content.get("images"), list) and "categories" in content


def is_coco_predictions(content: Any) -> bool:
    """Return whether a COCO file is a model's output. A corrected one has annotations without such scores."""
    if not is_coco(content) or not isinstance(annotations := content.get("annotations"), list):
        return False
    if not annotations:  # `predict` and `test` store their threshold
        return isinstance(content.get("info"), dict) and "threshold" in content["info"]
    has_only_scores = all(isinstance(annotation, dict) and annotation.get("score") for annotation in annotations)
    return has_only_scores and 2 * sum(map(_is_prediction, annotations)) >= len(annotations)


def pack_segmentation(entry: CocoEntry) -> CocoEntry:
    """Convert polygons and RLE counts to arrays as a JSON `object_hook`. As lists they can take gigabytes."""
    # An invalid annotation stays as it is, and is reported when it is parsed.
    with suppress(*PARSE_ERRORS):
        segmentation = entry.get("segmentation")
        if isinstance(entry.get("counts"), list):
            entry["counts"] = np.array(entry["counts"], np.uint32)
        elif "image_id" in entry and isinstance(segmentation, list) and segmentation:
            polygons = [segmentation] if _is_single_polygon(segmentation) else segmentation
            entry["segmentation"] = [np.array(polygon, np.float64) for polygon in polygons]
    return entry


def read_coco(builder: DatasetBuilder, path: Path, content: dict[str, Any]) -> None:
    """Add the COCO file at `path`, whose parsed JSON is `content`, to `builder`."""
    annotations = content.get("annotations")
    if annotations is None:  # An image list does not imply that the images have no instances.
        return
    annotations_by_image = defaultdict(list)
    for annotation in annotations:
        annotations_by_image[parse_coco_id(annotation["image_id"])].append(annotation)
        builder.ignored_fields.update(key for key in annotation.keys() - _PARSED_ANNOTATION_FIELDS if annotation[key])
    class_names = _register_categories(builder, path, content["categories"], annotations)
    _correct_crowd_flags(builder, path, annotations, content["categories"])
    _validate_image_ids(builder, path, content["images"], set(annotations_by_image))

    split = parse_filename_split(path) or infer_split_from_path(builder.file_index.get_relative_name(path))
    images = [
        CocoImage(image, annotations_by_image[parse_coco_id(image["id"])], _resolve_image(builder, path, image, split))
        for image in content["images"]
    ]
    correct_swapped_sizes(images, is_label_studio="Label Studio" in str(content.get("info")))
    has_only_predictions = is_coco_predictions(content)
    if has_only_predictions:
        builder.issues.append(create_predictions_issue(builder.file_index.get_relative_name(path)))
    for image, image_annotations, candidate_images in images:
        image_id = parse_coco_id(image["id"])
        fields = {
            key: str(value)
            for key, value in image.items()
            if key not in _STANDARD_IMAGE_FIELDS and isinstance(value, str | int)
        }
        if has_only_predictions or any(map(_is_prediction, image_annotations)):
            fields.setdefault(MODEL_LABELLED_FIELD, path.name)
        builder.add_sample(
            path,
            str(image["file_name"]),
            candidate_images,
            partial(_parse_shapes, image_annotations, class_names),
            declared_size=(image.get("height"), image.get("width")),
            split=split,
            image_id=image_id if isinstance(image_id, int) else None,
            fields=fields,
        )


def parse_coco_id(json_value: Any) -> CocoId:
    """Normalize an id, which scripts variously write as 7, 7.0 or "7"."""
    text = str(json_value).strip().removesuffix(".0")
    return int(text) if text.removeprefix("-").isdecimal() else text


def parse_segmentation(segmentation: Any, height: int, width: int) -> Mask | None:
    """Convert an RLE dictionary or a list of polygons to a mask. Returns None if there are no vertices."""
    if isinstance(segmentation, dict):
        mask_size = tuple(int(length) for length in segmentation["size"])
        if mask_size != (height, width):
            raise ValueError(f"a mask has the height and width {mask_size}, but the image has {height, width}")
        return Mask.from_rle(segmentation)
    if not any(len(polygon) for polygon in segmentation or ()):
        return None
    return Mask.from_polygons(segmentation, height, width)


class CocoWriter:
    """Stream images and annotations to a COCO file with constant memory. Create one with `open_coco_writer`.

    Attributes:
        info: The `info` object of the file, which can be changed until the writer is closed.
    """

    def __init__(self, annotation_stream: IO[str], image_stream: IO[str], classes: Mapping[str, int]) -> None:
        self.info: dict[str, Any] = {}
        self._annotation_stream = annotation_stream
        self._image_stream = image_stream
        self._classes = classes
        self._annotation_count = 0
        self._image_count = 0
        self._current_image_id = 0

    def add_image(
        self,
        file_name: str,
        size: tuple[int, int],
        image_id: int | None = None,
        fields: Mapping[str, object] | None = None,
    ) -> None:
        """Add an image whose `size` is (height, width). Its id defaults to its position, counted from 1."""
        self._image_count += 1
        self._current_image_id = self._image_count if image_id is None else image_id
        height, width = size
        entry = {
            "id": self._current_image_id,
            "file_name": file_name,
            "width": width,
            "height": height,
            **(fields or {}),
        }
        separator = ", " if self._image_count > 1 else ""
        self._image_stream.write(separator + json.dumps(entry))

    def add_instances(self, instances: Instances, include_scores: bool = False, is_crowd: bool = False) -> None:
        """Add annotations to the most recently added image."""
        for class_name, mask, (x1, y1, x2, y2), score in zip(
            instances.class_names, instances.masks, instances.boxes.tolist(), instances.scores.tolist(), strict=True
        ):
            self._annotation_count += 1
            mask_area = mask.area
            annotation = {
                "id": self._annotation_count,
                "image_id": self._current_image_id,
                "category_id": self._classes[class_name],
                "segmentation": mask.rle if mask_area else [],
                "bbox": [round(value, 6) for value in (x1, y1, x2 - x1, y2 - y1)],
                "area": mask_area or (x2 - x1) * (y2 - y1),
                "iscrowd": int(is_crowd),
            }
            if include_scores:
                annotation["score"] = score
            separator = ",\n" if self._annotation_count > 1 else "\n"
            self._annotation_stream.write(separator + json.dumps(annotation))

    def add_sample(self, sample: Sample, file_name: str, image_id: int) -> None:
        """Add a sample's image, instances and crowd regions."""
        self.add_image(file_name, sample.instances.size, image_id, sample.fields)
        self.add_instances(sample.instances)
        if sample.crowds:
            self.add_instances(sample.crowds, is_crowd=True)


@contextmanager
def open_coco_writer(path: Path, classes: Mapping[str, int]) -> Iterator[CocoWriter]:
    """Write a COCO file atomically. `classes` maps each class name to its category id."""
    # Annotations are streamed to the file; image entries are buffered and appended after them.
    with (
        atomic_write(path) as file,
        SpooledTemporaryFile(_MAX_IMAGE_BUFFER_BYTES, "w+", dir=str(path.parent)) as image_buffer,
    ):
        file.write('{"annotations": [')
        writer = CocoWriter(file, image_buffer, classes)
        yield writer
        file.write('\n],\n"images": [')
        image_buffer.seek(0)
        shutil.copyfileobj(image_buffer, file)
        categories = [{"id": class_id, "name": name} for name, class_id in classes.items()]
        file.write(f'], "categories": {json.dumps(categories)}, "info": {json.dumps(writer.info)}}}\n')


def _is_single_polygon(segmentation: list[Any]) -> bool:
    """Return whether `segmentation` is a flat coordinate list or a list of points, instead of a list of polygons."""
    if not isinstance(segmentation[0], list):
        return True
    return all(len(item) == 2 and np.ndim(item) == 1 for item in segmentation)


def _is_prediction(annotation: CocoEntry) -> bool:
    # Some tools give manual annotations a score too, but it is exactly 0 or 1.
    score = annotation.get("score")
    return isinstance(score, float) and 0 < score < 1


def parse_filename_split(path: Path) -> str | None:
    """Return the split in a file name such as `instances_val2017.json`, if it names exactly one."""
    splits = {parse_split_name(word) for word in re.split(r"[\W_]+", path.stem)} - {None}
    return splits.pop() if len(splits) == 1 else None


def _correct_crowd_flags(
    builder: DatasetBuilder, path: Path, annotations: list[CocoEntry], categories: list[CocoEntry]
) -> None:
    """Clear `iscrowd` on the annotations that are single instances, and report the interpretation as an issue."""
    flagged_instances = find_flagged_instances(annotations, categories)
    for annotation in flagged_instances:
        annotation["iscrowd"] = 0
    if flagged_instances:
        message = (
            f"{len(flagged_instances)} annotations with iscrowd are read as single instances, "
            "because CVAT and supervision set it on RLE masks."
        )
        builder.add_issue(path, "crowd", message)
    if crowd_count := sum(has_crowd_flag(annotation) for annotation in annotations):
        message = f"{crowd_count} annotations with iscrowd are read as regions that training and evaluation ignore."
        builder.add_issue(path, "crowd", message)


def _resolve_image(builder: DatasetBuilder, path: Path, image: CocoEntry, split: str | None) -> list[Path]:
    candidate_images = builder.file_index.resolve_image_reference(str(image["file_name"]), path, split)
    if not candidate_images and os.path.isfile(str(image.get("path"))):
        return [Path(image["path"])]
    return candidate_images


def _validate_image_ids(
    builder: DatasetBuilder, path: Path, images: list[CocoEntry], annotated_ids: set[CocoId]
) -> None:
    id_counts = Counter(parse_coco_id(image["id"]) for image in images)
    for image_id, count in id_counts.items():
        if count > 1:
            raise ValueError(f"{count} images have the id {image_id}")
    if unknown_ids := annotated_ids - id_counts.keys():
        example_id = min(str(image_id) for image_id in unknown_ids)
        message = (
            f"the annotations refer to {len(unknown_ids)} image ids that are not in `images`, such as {example_id}."
        )
        builder.add_issue(path, "missing_image", message, blocking=True)


def _register_categories(
    builder: DatasetBuilder, path: Path, categories: list[CocoEntry], annotations: list[CocoEntry]
) -> dict[CocoId, str]:
    """Register all categories but unused supercategories and backgrounds, and return their names by id."""
    used_ids = {parse_coco_id(annotation["category_id"]) for annotation in annotations}
    supercategories = {
        str(category.get("supercategory"))
        for category in categories
        if category.get("supercategory") != category["name"]
    }
    name_counts = Counter(parse_class_name(category["name"]) for category in categories)
    class_names: dict[CocoId, str] = {}
    for category in categories:
        category_id = parse_coco_id(category["id"])
        raw_name = parse_class_name(category["name"])
        # Roboflow's supercategory may have the same name as its only child.
        is_supercategory = raw_name in supercategories or name_counts[raw_name] > 1
        is_background = raw_name.strip("_").lower() == "background"
        if category_id not in used_ids and (is_supercategory or is_background):
            continue
        name = builder.register_class(raw_name, path, category_id if isinstance(category_id, int) else None)
        if class_names.setdefault(category_id, name) != name:
            raise ValueError(f"the categories {class_names[category_id]} and {name} both have the id {category_id}")
    return class_names


def _parse_shapes(
    annotations: list[CocoEntry], class_names: dict[CocoId, str], height: int, width: int
) -> Iterator[Shape]:
    check_instance_count(len(annotations))
    for annotation in annotations:
        category_id = parse_coco_id(annotation["category_id"])
        if category_id not in class_names:
            raise ValueError(f"the category id {category_id} is not in `categories`")
        # Popping the segmentation frees its memory as soon as the mask is built.
        mask = parse_segmentation(annotation.pop("segmentation", None), height, width)
        x, y, box_width, box_height = map(float, annotation.get("bbox") or (0, 0, 0, 0))
        box = x, y, x + box_width, y + box_height
        yield Shape(class_names[category_id], mask, box, has_crowd_flag(annotation))
