"""Precomputed masks for `--masks`: one mask image per input image."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ImageOps

from livestock_vision.datasets.file_index import normalize_path
from livestock_vision.errors import InputError, format_truncated_list
from livestock_vision.inference.sources import InputSource
from livestock_vision.measurement.measures import Species, UnmeasurableError
from livestock_vision.measurement.segmentation import select_dominant_animal
from livestock_vision.measurement.source_names import PathParts, list_trailing_paths, split_path
from livestock_vision.media.discovery import list_files
from livestock_vision.media.file_types import is_image, is_video
from livestock_vision.media.images import ImageArray, UnreadableImageError, open_image
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.masks import Mask

# Components closer than this fraction of the image's longest side are one animal, occluded by a rail or a post.
MAX_GAP_FRACTION = 0.02
MAX_COMPONENTS = 20
# A mask that exceeds both limits has antialiased edges; its values are not instance IDs.
MAX_INSTANCE_COLORS = 8
MAX_INSTANCE_ID = 31


class MaskDirectory:
    """An index of the mask files under `directory`, excluding the source images themselves."""

    def __init__(self, directory: Path, sources: Sequence[InputSource], species: Species) -> None:
        self.directory = directory
        self.species = species
        source_paths = {source.path.resolve() for source in sources}
        self.paths = [path for path in list_files(directory) if is_image(path) and path.resolve() not in source_paths]
        if not self.paths:
            raise InputError(
                f"--masks {directory} contains no masks. Specify a directory with a mask named after each image."
            )

        self._source_stem_counts = Counter(normalize_path(source.path.stem) for source in sources)
        self._paths_by_subpath: defaultdict[PathParts, list[Path]] = defaultdict(list)
        self._paths_by_stem: defaultdict[str, list[Path]] = defaultdict(list)
        for path in self.paths:
            self._paths_by_subpath[split_path(path.relative_to(directory).with_suffix(""))].append(path)
            self._paths_by_stem[normalize_path(path.stem)].append(path)

    def read_mask(self, source: InputSource, image: ImageArray) -> Mask:
        """Return the mask of the dominant animal in `source`, whose decoded pixels are `image`."""
        height, width = image.shape[:2]
        masks: list[Mask] = []
        try:
            for region in _read_foreground_regions(self._find_mask_path(source)):
                if region.shape != (height, width):
                    mask_height, mask_width = region.shape
                    raise UnmeasurableError(
                        f"Its mask is {mask_width}x{mask_height}, but the upright image is {width}x{height}."
                    )
                masks.extend(_split_components(region))
        except UnreadableImageError as error:
            raise UnmeasurableError(f"Its mask {error}") from None

        # Scores are tied, so the first duplicate is selected: the animal, not a VOC-style border around it.
        masks.sort(key=lambda mask: -mask.area)
        animals = Instances((height, width), masks, [0] * len(masks), [self.species])
        return select_dominant_animal(animals, self.species).masks[0]

    def _find_mask_path(self, source: InputSource) -> Path:
        """Match by the longest trailing subpath, or else by the stem if no other source has that stem."""
        stem = normalize_path(source.path.stem)
        expected_name = Path(source.name).with_suffix("")
        subpaths = list_trailing_paths(source.path.with_suffix(""))
        if self._source_stem_counts[stem] == 1:
            candidates = self._paths_by_stem[stem]
        else:
            candidates = []
            subpaths = [subpath for subpath in subpaths if len(subpath) > 1 or subpath == split_path(expected_name)]
        for subpath in subpaths:
            if subpath in self._paths_by_subpath:
                candidates = self._paths_by_subpath[subpath]
                break

        if len(candidates) != 1:
            raise UnmeasurableError(
                f"{self.directory} contains {len(candidates)} masks named {expected_name.as_posix()}; expected 1."
            )
        return candidates[0]


def exclude_mask_files(sources: Sequence[InputSource], mask_directory: Path) -> list[InputSource]:
    """Return the sources that are not masks.

    `mask_directory` may be a subdirectory of the image directory, or that directory itself. In the second case, a
    PNG file with the same stem as another image is that image's mask.

    Raises:
        InputError: If a source is a video, which cannot have a mask file.
    """
    video_names = [source.name for source in sources if is_video(source.path)]
    if video_names:
        raise InputError(
            f"--masks supports images only; got the video {format_truncated_list(video_names)}. Measure it separately."
        )
    mask_directory = mask_directory.resolve()
    external_sources = [source for source in sources if not source.path.resolve().is_relative_to(mask_directory)]
    if external_sources:
        return external_sources
    stem_counts = Counter(source.path.with_suffix("") for source in sources)
    return [
        source
        for source in sources
        if source.path.suffix.lower() != ".png" or stem_counts[source.path.with_suffix("")] == 1
    ]


def _read_foreground_regions(path: Path) -> Iterator[NDArray[np.bool_]]:
    """Yield one binary mask per instance ID or color. The most frequent value on the border is the background.

    If the alpha channel varies, it is the mask. A JPEG or an antialiased mask is thresholded into one region.
    """
    with open_image(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        is_lossless = image.format != "JPEG"
        rgba = np.asarray(image.convert("RGBA"))
        alpha = rgba[..., 3]
        if alpha.min() < alpha.max():
            labels = intensities = alpha
        elif len(image.getbands()) == 1 and image.mode not in ("1", "P"):
            labels = intensities = np.asarray(image)
        else:
            labels = rgba.view(np.uint32)[..., 0]
            intensities = np.asarray(image.convert("L"))

    unique_labels = np.unique(labels[::4, ::4])
    has_few_colors = len(unique_labels) <= MAX_INSTANCE_COLORS
    has_small_ids = max(len(unique_labels) - 1, intensities.max()) <= MAX_INSTANCE_ID
    if is_lossless and (has_few_colors or has_small_ids):
        background_label = _compute_border_mode(labels)
        for label in unique_labels[unique_labels != background_label]:
            yield labels == label
    else:
        contrast = np.abs(intensities.astype(np.float32) - _compute_border_mode(intensities))
        yield contrast > contrast.max() / 2


def _compute_border_mode(array: NDArray[Any]) -> Any:
    border = np.concatenate([array[0], array[-1], array[:, 0], array[:, -1]])
    values, counts = np.unique(border, return_counts=True)
    return values[counts.argmax()]


def _split_components(region: NDArray[np.bool_]) -> Iterator[Mask]:
    """Yield the largest connected components of `region`, merging those within `MAX_GAP_FRACTION`."""
    binary_mask = region.view(np.uint8)
    max_gap = max(round(MAX_GAP_FRACTION * max(region.shape)), 1)
    dilated = cv2.dilate(binary_mask, np.ones((max_gap, max_gap), np.uint8))
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(dilated)
    labels_by_area = 1 + np.argsort(-statistics[1:, cv2.CC_STAT_AREA])
    for label in labels_by_area[:MAX_COMPONENTS]:
        left, top, width, height, _ = statistics[label].tolist()
        window = np.s_[top : top + height, left : left + width]
        yield Mask.from_crop(binary_mask[window] * (labels[window] == label), left, top, *region.shape)
