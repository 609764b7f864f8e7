"""The YOLO format: one text file per image and one line per instance, a polygon or a box in normalized coordinates."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from livestock_vision.datasets.builder import (
    PARSE_ERRORS,
    DatasetBuilder,
    Shape,
    check_instance_count,
    describe_parse_error,
)
from livestock_vision.datasets.dataset import (
    DATASET_WIDE,
    MODEL_LABELLED_FIELD,
    SPLITS,
    extract_provenance,
    parse_split_name,
)
from livestock_vision.datasets.file_index import FileIndex, list_subpaths, normalize_path
from livestock_vision.datasets.formats.yolo_lines import LineLayout, infer_layout, read_tokens
from livestock_vision.datasets.polygons import merge_rings, trace_rings
from livestock_vision.datasets.predictions import create_ignored_predictions_issue, create_predictions_issue
from livestock_vision.datasets.split_lists import read_split_sources
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.masks import Mask
from livestock_vision.utils.text import UnreadableFileError, read_json, read_lines, read_yaml

CLASS_LIST_FILENAMES = ("classes.txt", "class_names.txt", "obj.names", "classes.names", "labels.txt")

# A class index followed by at least four normalized coordinates, after any byte-order mark and empty outlines.
_ANNOTATION_LINE_PATTERN = re.compile(
    rb"(\xef\xbb\xbf)?(\d[\d. ]{0,20}\r?\n)*?\s*\d+([ \t]+([01]|[01]?\.\d+)(?=\s|$)){4}"
)
_HEADER_BYTES = 200


class _DatasetConfig(NamedTuple):
    """A `data.yaml`, or a class list in the same structure."""

    path: Path
    content: dict[str, Any]

    def parse_class_names(self) -> dict[int, str] | None:
        names = self.content.get("names")
        if names is None:
            return None
        if isinstance(names, dict):
            return {int(index): str(name) for index, name in names.items()}
        if isinstance(names, str):
            return {0: names}
        return {index: str(name) for index, name in enumerate(names)}


def read_yolo(builder: DatasetBuilder) -> None:
    """Add the directory's YOLO annotation files to `builder`."""
    images_by_annotation = _find_annotation_files(builder.file_index)
    if not images_by_annotation:
        return
    config = _select_config(builder)
    class_names = config.parse_class_names()
    for class_index, name in (class_names or {}).items():
        if not name.strip():
            config_name = builder.file_index.get_relative_name(config.path)
            raise ValueError(f"class {class_index} has no name in {config_name}. Name it.")
        builder.register_class(name, config.path, class_index)
    splits_by_image, split_issues = read_split_sources(builder.file_index, _resolve_split_sources(builder, config))
    builder.issues += split_issues

    layout = infer_layout(images_by_annotation, is_pose_dataset="kpt_shape" in config.content)
    if layout.is_pose_dataset or layout.pose_lengths:
        builder.ignored_fields.add("keypoints")
    if layout.pose_lengths:
        builder.add_issue(DATASET_WIDE, "keypoints", "lines of a box followed by keypoints are read as boxes.")
    unscored_paths = images_by_annotation.keys() - layout.scored_files
    if layout.scored_files and any(path.stat().st_size for path in unscored_paths):
        builder.issues.append(create_ignored_predictions_issue(len(layout.scored_files)))
        images_by_annotation = {path: images for path, images in images_by_annotation.items() if path in unscored_paths}
    elif layout.scored_files:
        builder.issues.append(create_predictions_issue(DATASET_WIDE))
    for path, candidate_images in images_by_annotation.items():
        fields = extract_provenance(config.content)
        if path in layout.scored_files:
            fields.setdefault(MODEL_LABELLED_FIELD, "YOLO predictions")
        builder.add_sample(
            path,
            path.stem,
            candidate_images,
            partial(_parse_shapes, builder, path, class_names, layout),
            split=splits_by_image.get(candidate_images[0]) if candidate_images else None,
            fields=fields,
        )


def to_yolo(instances: Instances) -> tuple[str, int]:
    """Return the text of an annotation file, and the number of masks whose rings were merged into one polygon."""
    height, width = instances.size
    lines = []
    merged_count = 0
    for class_index, mask, box in zip(instances.classes, instances.masks, instances.boxes, strict=True):
        if mask.area:
            outer_rings, holes = trace_rings(mask)
            rings = outer_rings + holes
            if len(rings) > 1:
                merged_count += 1
            points = merge_rings(rings)
        else:
            center = (box[:2] + box[2:]) / 2
            points = np.array([center, box[2:] - box[:2]])
        coordinates = " ".join(f"{value:.6f}" for value in (points / (width, height)).ravel().tolist())
        lines.append(f"{class_index} {coordinates}\n")
    return "".join(lines), merged_count


def _find_annotation_files(file_index: FileIndex) -> dict[Path, list[Path]]:
    """Return the candidate images of each text file that is an annotation file, by its location or its content."""
    images_by_annotation = {}
    other_paths = []
    for path in file_index.find_files_by_suffix(".txt"):
        images = _match_images_by_location(file_index, path)
        if images is None:
            other_paths.append(path)
        else:
            images_by_annotation[path] = images
    annotated_images = {image for images in images_by_annotation.values() for image in images}
    return images_by_annotation | _detect_annotations_by_content(file_index, other_paths, annotated_images)


def _match_images_by_location(file_index: FileIndex, path: Path) -> list[Path] | None:
    """Return the candidate images of a text file next to an image or under `labels`, or None for any other file."""
    parts = list(path.relative_to(file_index.root).parts)
    labels_indices = [index for index, part in enumerate(parts[:-1]) if part.lower() == "labels"]
    sibling_images = file_index.find_sibling_images(path)
    is_metadata_file = path.name.lower() in CLASS_LIST_FILENAMES or path.stem.lower().startswith("readme")
    if not labels_indices or is_metadata_file:
        return sibling_images or None
    parts[labels_indices[-1]] = "images"
    parallel_images = file_index.find_sibling_images(file_index.root.joinpath(*parts))
    return parallel_images or sibling_images or file_index.resolve_image_stem(path.stem, path)


def _detect_annotations_by_content(
    file_index: FileIndex, paths: list[Path], annotated_images: set[Path]
) -> dict[Path, list[Path]]:
    """Detect annotation files in a nonstandard directory, or whose sibling image is missing, by their first line."""
    headers = {}
    for path in paths:
        if path.is_file():
            with path.open("rb") as file:
                headers[path] = file.read(_HEADER_BYTES)
    matching_paths = {path for path, header in headers.items() if _ANNOTATION_LINE_PATTERN.match(header)}
    annotation_directories = {path.parent for path in matching_paths}

    images_by_annotation = {}
    for path, header in headers.items():
        if path.parent not in annotation_directories:
            continue
        images = file_index.resolve_image_stem(path.stem, path)
        is_negative_example = bool(images) and not header.strip()
        if annotated_images.isdisjoint(images) and (path in matching_paths or is_negative_example):
            images_by_annotation[path] = images
    return images_by_annotation


def _select_config(builder: DatasetBuilder) -> _DatasetConfig:
    """Return the dataset's YAML file or else its class list, and report other files that conflict with it."""
    file_index = builder.file_index
    configs = _collect_configs(builder)
    if not configs:
        message = "there is no data.yaml or classes.txt, so the classes are named by index."
        builder.add_issue(DATASET_WIDE, "unnamed_classes", message)
        return _DatasetConfig(file_index.root, {})

    config, *other_configs = configs
    class_names = config.parse_class_names() or {}
    for other_config in other_configs:
        other_class_names = other_config.parse_class_names() or {}
        if not other_class_names.items() <= class_names.items():
            config_name = file_index.get_relative_name(config.path)
            message = f"the class indices differ from those in {config_name}. Use the same indices in both."
            builder.add_issue(other_config.path, "unreadable_label", message, blocking=True)
    return config


def _collect_configs(builder: DatasetBuilder) -> list[_DatasetConfig]:
    """Return the files that must agree on the class indices, in order of precedence."""
    configs = _read_yaml_configs(builder) or _read_class_lists(builder.file_index)
    for notes in _read_label_studio_notes(builder):
        names_by_index = notes.content["names"]
        # Label Studio's classes.txt has the order of the labeling interface, which need not be that of the indices.
        configs = [notes if _is_exported_class_list(config, notes) else config for config in configs]
        if not configs or any(_is_inconsistent(config, names_by_index) for config in configs):
            configs.append(notes)
    return configs


def _is_exported_class_list(config: _DatasetConfig, notes: _DatasetConfig) -> bool:
    is_class_list = config.path.name.lower() in CLASS_LIST_FILENAMES and config.path.parent == notes.path.parent
    return is_class_list and sorted(config.content["names"]) == sorted(notes.content["names"].values())


def _is_inconsistent(config: _DatasetConfig, exported_names: dict[int, str]) -> bool:
    """Return whether `config` may give a class the wrong index. It may rename classes that were exported in order."""
    class_names = config.parse_class_names() or {}
    indices_by_name = {name: index for index, name in exported_names.items()}
    has_moved_class = any(indices_by_name.get(name, index) != index for index, name in class_names.items())
    is_in_order = list(exported_names) == list(range(len(exported_names)))
    return has_moved_class or (config.path.name.lower() in CLASS_LIST_FILENAMES and not is_in_order)


def _read_yaml_configs(builder: DatasetBuilder) -> list[_DatasetConfig]:
    """Return the YAML files that have `names`, outermost first, and `data.yaml` before its siblings."""
    paths = builder.file_index.find_files_by_suffix(".yaml", ".yml")
    configs = []
    for path in sorted(paths, key=lambda path: (len(path.parts), path.stem != "data")):
        try:
            content = read_yaml(path, scalars_as_strings=True)
        except UnreadableFileError as error:
            is_dataset_config = path.stem == "data" or b"names" in path.read_bytes()
            builder.add_issue(path, "unreadable_label", error.reason, blocking=is_dataset_config)
            continue
        if isinstance(content, dict) and "names" in content:
            configs.append(_DatasetConfig(path, content))
    return configs


def _read_class_lists(file_index: FileIndex) -> list[_DatasetConfig]:
    """Return the class lists with the first of `CLASS_LIST_FILENAMES` that occurs, longest first."""
    for filename in CLASS_LIST_FILENAMES:
        paths = [path for path in file_index.files if path.name.lower() == filename]
        if paths:
            configs = [_DatasetConfig(path, {"names": read_lines(path)}) for path in paths]
            # Annotation tools append classes as they occur, so one directory's list may be a prefix of another's.
            return sorted(configs, key=lambda config: len(config.content["names"]), reverse=True)
    return []


def _read_label_studio_notes(builder: DatasetBuilder) -> list[_DatasetConfig]:
    """Return the classes of each `notes.json` that Label Studio exported, with their indices in the listed order."""
    configs = []
    for path in builder.file_index.files:
        if path.name.lower() != "notes.json":
            continue
        try:
            content = read_json(path)
            if isinstance(content, dict) and content.get("categories"):
                names = {int(float(entry["id"])): str(entry["name"]).strip() for entry in content["categories"]}
                configs.append(_DatasetConfig(path, {"names": names}))
        except (UnreadableFileError, *PARSE_ERRORS) as error:
            has_class_list = path.with_name("classes.txt").exists()
            builder.add_issue(path, "unreadable_label", describe_parse_error(error), blocking=has_class_list)
    return configs


def _resolve_split_sources(builder: DatasetBuilder, config: _DatasetConfig) -> list[tuple[str, Path]]:
    """Return the image directories and lists that `config` gives for each split.

    The paths may be from another machine, so they are matched by their trailing subpaths.
    """
    file_index = builder.file_index
    paths_by_name = _index_split_source_paths(file_index)
    prefixes = [""]
    if config.path.parent != file_index.root:
        prefixes.insert(0, f"{file_index.get_normalized_name(config.path.parent)}/")

    references_by_split = {parse_split_name(key): value for key, value in config.content.items()}
    sources = []
    missing_messages = []
    for split in SPLITS:
        references = references_by_split.get(split) or []
        for reference in [references] if isinstance(references, str) else references:
            subpaths = list_subpaths(normalize_path(reference).rstrip("/"))
            names = [prefix + subpath for prefix in prefixes for subpath in subpaths]
            matches = [paths_by_name[name] for name in names if name in paths_by_name]
            if matches:
                sources.append((split, matches[0]))
            elif split != "test":  # Roboflow declares a test directory even if the export has none.
                missing_messages.append(f"the {split} path {reference} is not in the dataset.")
    if sources:
        for message in missing_messages:
            builder.add_issue(config.path, "missing_split", message)
    return sources


def _index_split_source_paths(file_index: FileIndex) -> dict[str, Path]:
    """Return the text files and the directories that contain images, by normalized relative name."""
    image_directories = set()
    for parent in {path.parent for path in file_index.images}:
        image_directories.update([parent, *parent.parents])
    paths = [*image_directories, *file_index.find_files_by_suffix(".txt")]
    return {file_index.get_normalized_name(path): path for path in paths if path.is_relative_to(file_index.root)}


def _parse_shapes(
    builder: DatasetBuilder, path: Path, class_names: dict[int, str] | None, layout: LineLayout, height: int, width: int
) -> Iterator[Shape]:
    tokens_by_line_number = read_tokens(path)
    check_instance_count(len(tokens_by_line_number))

    for line_number, tokens in tokens_by_line_number.items():
        try:
            class_index, points = layout.parse_line(tokens, path)
        except ValueError as error:
            raise ValueError(f"line {line_number} {error}") from None
        if class_names is None:
            class_name = builder.register_class(f"class {class_index}", path, class_index)
        elif class_index in class_names:
            class_name = class_names[class_index]
        else:
            raise ValueError(
                f"line {line_number} has class {class_index}, but only {len(class_names)} classes are named"
            )

        points *= width, height
        if len(points) == 2:
            center, box_size = points
            yield Shape(class_name, None, (*(center - box_size / 2), *(center + box_size / 2)))
        else:
            yield Shape(class_name, Mask.from_polygons([points], height, width))
