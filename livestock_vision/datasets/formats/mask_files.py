"""Pairing of PNG mask files with their images, and the classes that their directories name."""

import re
from collections import defaultdict
from collections.abc import Container
from pathlib import Path

from livestock_vision.datasets.class_names import DEFAULT_CLASS_NAME
from livestock_vision.datasets.dataset import parse_split_name
from livestock_vision.datasets.file_index import MASK_DIRECTORY_PATTERN, MASK_SUFFIX_PATTERN, FileIndex

_PREFIXED_DIRECTORY_PATTERN = re.compile(r"(.+)[-_ ]masks?", re.IGNORECASE)

# The class name of each mask file of one image.
MaskFiles = dict[Path, str]
# The stem of an image, and the files that it may refer to.
_ImageKey = tuple[str, tuple[Path, ...]]


def group_mask_files(file_index: FileIndex, excluded_paths: Container[Path]) -> dict[_ImageKey, MaskFiles]:
    """Return the mask files of each image, except `excluded_paths`."""
    files_by_image: dict[_ImageKey, MaskFiles] = defaultdict(dict)
    for path in file_index.find_files_by_suffix(".png"):
        if path in file_index.mask_images and path not in excluded_paths:
            stem = MASK_SUFFIX_PATTERN.sub("", path.stem)
            candidate_images = tuple(_find_candidate_images(file_index, path, stem))
            files_by_image[stem, candidate_images][path] = _infer_class_from_directory(file_index, path, stem)
    _assign_classes_from_prefixes(list(files_by_image.values()))
    return files_by_image


def _find_candidate_images(file_index: FileIndex, mask_path: Path, stem: str) -> list[Path]:
    # The last stem is for a mask named like pen.jpg.png.
    for candidate_stem in (stem, mask_path.stem, Path(stem).stem):
        if images := file_index.resolve_image_stem(candidate_stem, mask_path):
            return images
    return []


def _infer_class_from_directory(file_index: FileIndex, mask_path: Path, stem: str) -> str:
    """Return CLASS for `masks/CLASS/a.png`, unless CLASS is a split or the image is in a directory of that name too."""
    directory_names = file_index.get_relative_name(mask_path).split("/")[:-1]
    if not any(MASK_DIRECTORY_PATTERN.fullmatch(name) for name in directory_names[:-1]):
        return DEFAULT_CLASS_NAME
    name = directory_names[-1]
    if MASK_DIRECTORY_PATTERN.fullmatch(name) or parse_split_name(name) or file_index.find_images_by_stem(stem, name):
        return DEFAULT_CLASS_NAME
    return name


def _assign_classes_from_prefixes(mask_files_per_image: list[MaskFiles]) -> None:
    """Read directories such as `head_masks` and `leg_masks` as classes, if some image has a mask in two of them.

    Otherwise the prefixes may be pens or splits.
    """
    prefixes_per_image = [_parse_directory_prefixes(mask_files) for mask_files in mask_files_per_image]
    if any(len(set(prefixes.values())) > 1 for prefixes in prefixes_per_image):
        for mask_files, prefixes in zip(mask_files_per_image, prefixes_per_image, strict=True):
            mask_files.update(prefixes)


def _parse_directory_prefixes(mask_files: MaskFiles) -> dict[Path, str]:
    matches = {path: _PREFIXED_DIRECTORY_PATTERN.fullmatch(path.parent.name) for path in mask_files}
    return {path: match[1] for path, match in matches.items() if match}
