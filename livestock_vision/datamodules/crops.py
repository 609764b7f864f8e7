"""Training on crops, for images whose animals would be too small if the entire image were resized."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from livestock_vision.checkpoints.training_scale import MIN_SCALE_RATIO, TrainingScale
from livestock_vision.datamodules.train_dataset import MIN_VISIBLE_FRACTION
from livestock_vision.datasets.dataset import Sample
from livestock_vision.media.images import ImageArray
from livestock_vision.media.resize import ResizedImage, resize_longest_side
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.windows import Window, create_tile_grid, reframe_mask
from livestock_vision.utils.sampling import select_evenly_spaced

# The square root of the median mask area, in the pixels of the network's input: the least for entire images, which is
# two cells of the finest feature map, and the target for crops.
_MIN_INSTANCE_PIXELS = 16
_CROPPED_INSTANCE_PIXELS = 32
# Animals above this fraction of the long side mean an ordinary pen, for which a small `image_size` is deliberate.
_MIN_INSTANCE_FRACTION = 0.04
# Most of a drone frame is empty, and training on all of it would spend few steps on animals.
_OCCUPIED_CROPS_PER_EMPTY = 3
_SOURCE_SIZE_PERCENTILE = 95


def select_crop_size(samples: Sequence[Sample], image_size: int) -> int | None:
    """Return the side of the crops in the pixels of the files, or None if the entire images are good enough."""
    sizes, source_sizes = _list_instance_sizes(samples)
    if not len(sizes) or np.median(sizes / source_sizes) >= min(
        _MIN_INSTANCE_PIXELS / image_size, _MIN_INSTANCE_FRACTION
    ):
        return None
    # At least `image_size`, because upsampling adds no detail.
    crop_size = max(round(np.median(sizes) * image_size / _CROPPED_INSTANCE_PIXELS), image_size)
    return crop_size if MIN_SCALE_RATIO * crop_size <= np.median(source_sizes) else None


def compute_training_scale(samples: Sequence[Sample], crop_size: int | None) -> TrainingScale | None:
    """Describe training on `samples` in crops of `crop_size`. Return None if they have no instance."""
    sizes, source_sizes = _list_instance_sizes(samples)
    if not len(sizes):
        return None
    window_sizes = np.minimum(source_sizes, crop_size) if crop_size else source_sizes
    source_size = np.percentile([max(sample.instances.size) for sample in samples], _SOURCE_SIZE_PERCENTILE)
    instance_size = min(float(np.median(sizes / window_sizes)), 1.0)
    return TrainingScale(source_size=round(source_size), instance_size=instance_size, tile_size=crop_size)


def _list_instance_sizes(samples: Sequence[Sample]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return the square root of each mask's area, and the long side of its image."""
    rows = [(area**0.5, max(sample.instances.size)) for sample in samples for area in sample.instances.areas if area]
    sizes, source_sizes = np.reshape(rows, (-1, 2)).T
    return sizes, source_sizes


@dataclass(eq=False, kw_only=True)
class CropSample(Sample):
    """A window of another sample. Its instances are in the pixels of the window."""

    source: Sample
    window: Window

    def read_image(self, min_size: int | None = None) -> ImageArray:
        return self.window.crop_array(_read_source_image(self.source)).copy()

    def read_resized_image(self, longest_side: int) -> ResizedImage:
        return resize_longest_side(self.read_image(), longest_side)


# The crops of one image are adjacent, so they share one decoding.
@lru_cache(maxsize=2)
def _read_source_image(sample: Sample) -> ImageArray:
    return sample.read_image()


def create_crop_samples(samples: Sequence[Sample], crop_size: int) -> list[Sample]:
    """Cut each image into the tiles of inference. Keep those with an instance, and some of the others."""
    crops = [
        _crop_sample(sample, window)
        for sample in samples
        for window in create_tile_grid(sample.instances.size, crop_size)
    ]
    empty_crops = [crop for crop in crops if not len(crop.instances)]
    empty_count = (len(crops) - len(empty_crops)) // _OCCUPIED_CROPS_PER_EMPTY + 1
    kept_empty_crops = set(select_evenly_spaced(empty_crops, empty_count))
    return [crop for crop in crops if len(crop.instances) or crop in kept_empty_crops]


def _crop_sample(sample: Sample, window: Window) -> Sample:
    instances = _crop_instances(sample.instances, window, MIN_VISIBLE_FRACTION)
    crowds = _crop_instances(sample.crowds, window, 0) if sample.crowds else None
    return CropSample(sample.name, sample.path, instances, crowds, sample.split, source=sample, window=window)


def _crop_instances(instances: Instances, window: Window, min_visible_fraction: float) -> Instances:
    instances = instances[window.overlaps_boxes(instances.boxes)]
    masks = [reframe_mask(mask, Window.from_size(instances.size), window) for mask in instances.masks]
    cropped = Instances(window.size, masks, instances.classes, instances.names)
    return cropped[cropped.areas > min_visible_fraction * instances.areas]
