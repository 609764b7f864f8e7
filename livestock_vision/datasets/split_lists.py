"""Splits that a dataset declares in a YAML file or in image lists, as opposed to its directory names."""

from collections.abc import Sequence
from pathlib import Path

from livestock_vision.datasets.dataset import SPLITS, AnnotatedDataset, ValidationIssue, parse_split_name
from livestock_vision.datasets.file_index import FileIndex
from livestock_vision.errors import format_truncated_list
from livestock_vision.utils.text import read_lines


def read_split_sources(
    file_index: FileIndex, sources: Sequence[tuple[str, Path]]
) -> tuple[dict[Path, str], list[ValidationIssue]]:
    """Map images to splits. An image in several splits gets the first in the order of `SPLITS`.

    Args:
        file_index: The dataset's files.
        sources: Pairs of a split name and either an image directory or a text file of image paths.

    Returns:
        The split of each listed image, and the issues of the lists. Both are empty for fewer than two splits.
    """
    splits_by_image: dict[Path, str] = {}
    issues = []
    for split, source_path in sorted(sources, key=lambda source: SPLITS.index(source[0])):
        if source_path.is_dir():
            images = [path for path in file_index.images if path.is_relative_to(source_path)]
        else:
            images, missing_references = _read_image_list(file_index, source_path, split)
            if missing_references:
                message = f"the list refers to missing images: {format_truncated_list(missing_references)}."
                issues.append(ValidationIssue(file_index.get_relative_name(source_path), "missing_image", message))
        for path in images:
            assigned_split = splits_by_image.setdefault(path, split)
            if assigned_split == "train" and split != "train":
                message = f"the image is listed in both train and {split}, and is used only for training."
                issues.append(ValidationIssue(file_index.get_relative_name(path), "listed_twice", message))
    # If all splits point to one directory, the directory names may still define the splits.
    if len(set(splits_by_image.values())) < 2:
        return {}, []
    return splits_by_image, issues


def apply_split_lists(file_index: FileIndex, dataset: AnnotatedDataset) -> None:
    """Assign splits from files such as `train.txt` and `val.txt` (Pascal VOC, CVAT), if the dataset has none."""
    if dataset.get_split_names():
        return
    sources = []
    for path in file_index.find_files_by_suffix(".txt"):
        split = parse_split_name(path.stem)
        # train1.txt may instead be the YOLO annotation file of train1.jpg.
        if split and not file_index.find_images_by_stem(path.stem):
            sources.append((split, path))
    splits_by_image, issues = read_split_sources(file_index, sources)
    dataset.problems += issues
    for sample in dataset.samples:
        sample.split = splits_by_image.get(sample.path)


def _read_image_list(file_index: FileIndex, list_path: Path, split: str) -> tuple[list[Path], list[str]]:
    """Return the images that a text file lists, and the lines that match no image."""
    images = []
    missing_references = []
    for reference in dict.fromkeys(read_lines(list_path)):
        matches = file_index.resolve_image_reference(reference, list_path, split)
        images += matches
        if not matches:
            missing_references.append(reference)
    return images, missing_references
