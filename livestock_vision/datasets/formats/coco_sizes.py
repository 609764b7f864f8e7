"""Correct the COCO image entries whose height and width are swapped, where the coordinates determine how.

An exporter that ignores the EXIF orientation declares the stored size. Label Studio also scales its polygons, but not
its boxes, from percentages to that size.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from livestock_vision.datasets.builder import PARSE_ERRORS
from livestock_vision.datasets.swapped_sizes import fits_frame, is_transposed_by_exif
from livestock_vision.media.images import UnreadableImageError, read_image_size


class CocoImage(NamedTuple):
    """An element of a COCO file's `images`, with its annotations and the files that it may refer to."""

    entry: dict[str, Any]
    annotations: list[dict[str, Any]]
    candidate_paths: list[Path]


class _SwappedImage(NamedTuple):
    image: CocoImage
    upright_size: tuple[int, int]
    has_coordinates: bool
    fits_upright: bool
    fits_declared: bool


def correct_swapped_sizes(images: Iterable[CocoImage], is_label_studio: bool) -> None:
    """Correct `images` in place. An image whose coordinates fit both frames follows the other images of its file."""
    swapped_images = []
    for image in images:
        # The builder reports an invalid image or annotation.
        with suppress(UnreadableImageError, *PARSE_ERRORS):
            if swapped_image := _detect_swapped_size(image, is_label_studio):
                swapped_images.append(swapped_image)
    has_upright_evidence = any(image.fits_upright and not image.fits_declared for image in swapped_images)
    has_declared_evidence = any(image.fits_declared and not image.fits_upright for image in swapped_images)

    for image, (height, width), has_coordinates, fits_upright, fits_declared in swapped_images:
        if fits_upright and fits_declared:
            is_upright = not has_coordinates or (has_upright_evidence and not has_declared_evidence)
            is_declared = not is_upright and has_declared_evidence and not has_upright_evidence
        else:
            is_upright, is_declared = fits_upright, fits_declared
        is_stretched = is_declared and is_label_studio and is_transposed_by_exif(image.candidate_paths[0])
        if is_stretched:
            _scale_polygons(image.annotations, width / height, height / width)
        if is_upright or is_stretched:
            image.entry.update(height=height, width=width)


def _detect_swapped_size(image: CocoImage, is_label_studio: bool) -> _SwappedImage | None:
    if len(image.candidate_paths) != 1:
        return None
    declared_size = int(float(image.entry["height"])), int(float(image.entry["width"]))
    upright_size = read_image_size(image.candidate_paths[0])
    if declared_size == upright_size or declared_size != upright_size[::-1]:
        return None
    points = []
    for annotation in image.annotations:
        segmentation = annotation.get("segmentation")
        if isinstance(segmentation, dict):
            points.append(np.array(segmentation["size"][::-1], np.float64))
        elif segmentation:
            points += [np.reshape(polygon, (-1, 2)).max(axis=0, initial=0) for polygon in segmentation]
        elif not is_label_studio:
            points.append(np.array(annotation["bbox"], np.float64).reshape(2, 2).sum(axis=0))
    return _SwappedImage(
        image, upright_size, bool(points), fits_frame(points, upright_size), fits_frame(points, declared_size)
    )


def _scale_polygons(annotations: list[dict[str, Any]], x_scale: float, y_scale: float) -> None:
    for annotation in annotations:
        polygons = annotation.get("segmentation")
        if isinstance(polygons, list) and polygons:
            annotation["segmentation"] = [np.reshape(polygon, (-1, 2)) * (x_scale, y_scale) for polygon in polygons]
            annotation["bbox"] = None
