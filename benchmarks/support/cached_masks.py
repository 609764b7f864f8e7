"""The masks of the default segmenter, cached on disk until its source changes."""

import hashlib
import inspect
import json
from collections.abc import Iterable
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from unittest.mock import patch

from livestock_vision.measurement import box_segmentation, pipeline, segmentation
from livestock_vision.measurement.measures import Species, UnmeasurableError
from livestock_vision.media.images import ImageArray, read_image
from livestock_vision.pretrained import DEFAULT_DETECTOR, DEFAULT_SAM
from livestock_vision.structures.masks import Mask
from livestock_vision.utils.files import write_json
from support.common import CACHE_DIRECTORY


@cache
def load_default_segmenter(species: Species = "horse") -> segmentation.PretrainedSegmenter:
    return segmentation.PretrainedSegmenter(species, DEFAULT_DETECTOR, DEFAULT_SAM, None)


def get_cache_path(image_path: Path) -> Path:
    source = inspect.getsource(segmentation) + inspect.getsource(box_segmentation)
    digest = hashlib.sha256(source.encode() + image_path.read_bytes()).hexdigest()[:16]
    return CACHE_DIRECTORY / "masks" / f"{digest}.json"


@cache
def predict_cached_mask(image_path: Path, species: Species) -> Mask | None:
    """Return the mask of the animal in an image, or None if the segmenter rejects the image."""
    cache_path = get_cache_path(image_path)
    if not cache_path.exists():
        try:
            rle = load_default_segmenter(species)(read_image(image_path)).rle
        except UnmeasurableError:
            rle = None
        write_json(cache_path, rle)
    rle = json.loads(cache_path.read_text())
    return Mask.from_rle(rle) if rle else None


def use_cached_masks(image_paths: Iterable[Path], species: Species) -> AbstractContextManager[object]:
    """Make the default segmenter of the commands read the cache. Unlike `--masks`, this keeps the DINOv2 checks."""
    paths_by_digest = {hashlib.sha256(read_image(path).tobytes()).digest(): path for path in image_paths}

    def get_mask(image: ImageArray) -> Mask:
        mask = predict_cached_mask(paths_by_digest[hashlib.sha256(image.tobytes()).digest()], species)
        if mask is None:
            raise UnmeasurableError("The default segmenter rejects this image.")
        return mask

    return patch.object(pipeline, "load_segmenter", return_value=get_mask)
