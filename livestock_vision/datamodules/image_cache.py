"""Training images and their masks, decoded once and resized to the training size."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from livestock_vision.datasets.dataset import Sample
from livestock_vision.media.images import ImageArray
from livestock_vision.media.resize import compute_resized_size, resize_longest_side
from livestock_vision.networks.crowds import CROWD_LABEL
from livestock_vision.utils.progress import map_in_threads

MAX_CACHE_BYTES = 3 * 2**30


class MaskCrop(NamedTuple):
    """An instance's mask inside its bounding box, at no more than the training resolution."""

    pixels: ImageArray  # (h, w), 255 inside the mask
    box: tuple[float, float, float, float]  # in the pixels of the resized image
    label: int  # CROWD_LABEL for a crowd region
    visible_fraction: float = 1.0  # less than 1 if the image is itself an augmented view


class CachedImage(NamedTuple):
    pixels: ImageArray
    mask_crops: list[MaskCrop]


class ImageCache:
    """Hold as many images as fit in `MAX_CACHE_BYTES`, and decode the rest on access.

    The cache is filled on construction, so that forked DataLoader workers share it.
    """

    def __init__(self, samples: Sequence[Sample], image_size: int) -> None:
        self.samples = samples
        self.image_size = image_size
        self.cache: list[CachedImage] = []
        remaining_bytes = MAX_CACHE_BYTES
        for image in map_in_threads(self._load_image, samples, "Loading images"):
            remaining_bytes -= image.pixels.nbytes + sum(crop.pixels.nbytes for crop in image.mask_crops)
            if remaining_bytes < 0:
                break
            self.cache.append(image)

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> CachedImage:
        return self.cache[index] if index < len(self.cache) else self._load_image(self.samples[index])

    def _load_image(self, sample: Sample) -> CachedImage:
        instances = sample.instances
        image = resize_longest_side(sample.read_image(2 * self.image_size), self.image_size, instances.size)
        scale_x, scale_y = image.scale
        mask_crops = []
        labeled_masks = list(zip(instances.masks, instances.classes.tolist(), strict=True))
        labeled_masks += [(mask, CROWD_LABEL) for mask in sample.crowds.masks if mask.area] if sample.crowds else []
        for mask, label in labeled_masks:
            crop, left, top = mask.crop()
            height, width = crop.shape
            pixels = crop.view(np.uint8) * np.uint8(255)
            if scale_x < 1:
                longest_side = max(round(max(height, width) * scale_x), 1)
                resized_size = compute_resized_size((height, width), longest_side)
                pixels = np.asarray(cv2.resize(pixels, resized_size[::-1], interpolation=cv2.INTER_AREA))
            box = left * scale_x, top * scale_y, (left + width) * scale_x, (top + height) * scale_y
            mask_crops.append(MaskCrop(pixels, box, label))
        return CachedImage(image.pixels, mask_crops)
