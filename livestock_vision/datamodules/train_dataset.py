"""The training dataset: mosaic composition, augmentation and collation."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from livestock_vision.datamodules.batches import TrainTargets
from livestock_vision.datamodules.image_cache import ImageCache
from livestock_vision.datamodules.mirroring import find_mirrored_labels, is_mirrored
from livestock_vision.datamodules.mosaic import (
    PlacedMask,
    Tile,
    WarpedMask,
    paste_tiles,
    sample_mosaic_tiles,
    sample_single_tile,
    warp_mask,
)
from livestock_vision.datamodules.sampler import SampleKey
from livestock_vision.datamodules.teacher_cache import TeacherFeatureCache
from livestock_vision.datamodules.transforms import Augmentation, AugmentationPipeline, darken_patch, draw_bars
from livestock_vision.datamodules.user_transforms import UserTransforms, remap_masks
from livestock_vision.media.images import ImageArray
from livestock_vision.networks.base import Targets
from livestock_vision.networks.crowds import CROWD_LABEL, separate_crowds
from livestock_vision.networks.distillation import FEATURE_STRIDE, DistillationTargets

logger = logging.getLogger(__name__)

# A smaller fraction of an instance cannot be distinguished from the background.
MIN_VISIBLE_FRACTION = 0.1
LABELED_IMAGES_PER_UNLABELED = 4


class TrainExample(NamedTuple):
    image: ImageArray  # (S, S, 3)
    boxes: NDArray[np.float32]  # (N, 4)
    labels: NDArray[np.int64]  # (N,)
    masks: ImageArray  # (N, G, G), each over its box
    features: Tensor | None  # (S / 16, S / 16, C), of a teacher or a frozen backbone
    seed: int


class AugmentedImage(NamedTuple):
    image: ImageArray  # (S, S, 3)
    masks: list[WarpedMask]
    tiles: list[Tile]
    matrix: NDArray[np.float64]  # (2, 3), from the canvas of `tiles` to the input of the user's transforms
    source_coordinates: NDArray[np.float32] | None  # (S, S, 2), in that input
    seed: int


def warp_visible_masks(masks: Sequence[PlacedMask], matrix: NDArray[np.float64], image_size: int) -> list[WarpedMask]:
    """Warp `masks` by the (2, 3) `matrix`, and drop the instances of which too little remains."""
    warped_masks = (warp_mask(mask, matrix, image_size) for mask in masks)
    return [
        mask
        for mask in warped_masks
        if mask and (mask.visible_fraction >= MIN_VISIBLE_FRACTION or mask.label == CROWD_LABEL)
    ]


class TrainDataset(Dataset[TrainExample]):
    """Augmented training examples, each determined by `seed` and a `SampleKey`. An integer index implies epoch 0.

    Args:
        images: The labeled images, followed by `unlabeled_count` images that are only for distillation.
        augmentation: The built-in augmentations.
        mask_target_size: G, the side length of the mask targets.
        seed: The seed of all augmentations.
        transforms: An Albumentations pipeline to apply after the built-in augmentations.
        teacher_cache: The teacher's features of `images`.
        unlabeled_count: The number of unlabeled images.
    """

    def __init__(
        self,
        images: ImageCache,
        augmentation: Augmentation,
        mask_target_size: int,
        seed: int,
        transforms: Any = None,
        teacher_cache: TeacherFeatureCache | None = None,
        unlabeled_count: int = 0,
    ) -> None:
        self.images = images
        self.image_size = images.image_size
        self.augmentation = augmentation
        self.mask_target_size = mask_target_size
        self.seed = seed
        self.teacher_cache = teacher_cache
        self.labeled_indices = range(len(images) - unlabeled_count)
        self.unlabeled_indices = range(len(images) - unlabeled_count, len(images))
        self.class_names = images.samples[0].instances.names
        self.mirrored_labels = find_mirrored_labels(self.class_names)
        if self.mirrored_labels is None:
            logger.info("Mirroring is off, because a class name has a left or right side but no counterpart.")
            augmentation = replace(augmentation, mirror=0, flip=0)
        self.pipeline = AugmentationPipeline(augmentation, self.image_size)
        self.user_transforms = None if transforms is None else UserTransforms(transforms)

    def __len__(self) -> int:
        return len(self.labeled_indices)

    def __getitem__(self, key: SampleKey | int) -> TrainExample:
        if not isinstance(key, SampleKey):
            key = SampleKey(0, self.labeled_indices[key])
        return self.create_labeled_example(key, np.random.default_rng([self.seed, key.epoch, key.image_index]))

    def create_labeled_example(self, key: SampleKey, rng: np.random.Generator) -> TrainExample:
        """Create the example for `key`, with `rng` as its only source of randomness."""
        return self._create_example(key.image_index, self.labeled_indices, key.use_mosaic, rng)

    def collate_batch(self, examples: Sequence[TrainExample]) -> tuple[Tensor, TrainTargets]:
        """Return (B, 3, S, S) uint8 images in channels-last memory format, and their targets."""
        instance_counts = [len(example.labels) for example in examples]
        rows = Targets(
            image_indices=torch.from_numpy(np.repeat(np.arange(len(examples)), instance_counts)),
            boxes=torch.from_numpy(np.concatenate([example.boxes for example in examples])),
            labels=torch.from_numpy(np.concatenate([example.labels for example in examples])),
            masks=torch.from_numpy(np.concatenate([example.masks for example in examples])),
        )
        distillation = self._create_distillation_targets(examples) if self.teacher_cache else None
        images = torch.from_numpy(np.stack([example.image for example in examples])).permute(0, 3, 1, 2)
        return images, TrainTargets(
            separate_crowds(rows), len(examples), self.image_size, self.class_names, distillation
        )

    def _create_distillation_targets(self, examples: Sequence[TrainExample]) -> DistillationTargets:
        rng = np.random.default_rng(examples[0].seed)
        unlabeled_examples = []
        # Unlabeled images take 20% of each step, so they are skipped if the dataset has too few.
        if len(self.unlabeled_indices) >= len(self) / LABELED_IMAGES_PER_UNLABELED:
            for _ in range(max(len(examples) // LABELED_IMAGES_PER_UNLABELED, 1)):
                index = int(rng.choice(self.unlabeled_indices))
                unlabeled_examples.append(self._create_example(index, self.unlabeled_indices, True, rng))
        unlabeled_images = np.array([example.image for example in unlabeled_examples], np.uint8)
        unlabeled_images = unlabeled_images.reshape(-1, self.image_size, self.image_size, 3)
        features: list[Any] = [example.features for example in (*examples, *unlabeled_examples)]
        return DistillationTargets(torch.from_numpy(unlabeled_images), torch.stack(features))

    def _create_example(
        self, index: int, mosaic_indices: range, use_mosaic: bool, rng: np.random.Generator
    ) -> TrainExample:
        augmented = self.augment_image(index, mosaic_indices, use_mosaic, rng)
        teacher_features = self._warp_teacher_features(augmented.tiles, augmented.matrix, augmented.source_coordinates)
        return self.pack_example(augmented.image, augmented.masks, teacher_features, augmented.seed)

    def augment_image(
        self, index: int, mosaic_indices: range, use_mosaic: bool, rng: np.random.Generator
    ) -> AugmentedImage:
        """Apply all augmentations to image `index`. The other tiles of a mosaic come from `mosaic_indices`."""
        get_image, scale_range = self.images.__getitem__, self.augmentation.scale
        if use_mosaic and rng.random() < self.augmentation.mosaic:
            tiles = sample_mosaic_tiles(get_image, index, mosaic_indices, self.image_size, scale_range, rng)
        else:
            tiles = [sample_single_tile(get_image, index, self.image_size, scale_range, rng)]
        canvas, placed_masks = paste_tiles(tiles, self.image_size)
        seed = int(rng.integers(2**31))
        self._draw_occlusions(canvas, placed_masks, rng)

        image, matrix = self.pipeline(canvas, seed)
        masks = warp_visible_masks(placed_masks, matrix, self.image_size)
        source_coordinates = None
        if self.user_transforms:
            image, source_coordinates = self.user_transforms(image, masks, int(rng.integers(2**31)))
            masks = remap_masks(masks, source_coordinates)
        if self.mirrored_labels and is_mirrored(matrix, source_coordinates):
            labels = dict(enumerate(self.mirrored_labels))
            masks = [mask._replace(label=labels.get(mask.label, CROWD_LABEL)) for mask in masks]
        return AugmentedImage(image, masks, tiles, matrix, source_coordinates, seed)

    def pack_example(
        self, image: ImageArray, masks: Sequence[WarpedMask], features: Tensor | None, seed: int
    ) -> TrainExample:
        grid_shape = self.mask_target_size, self.mask_target_size
        return TrainExample(
            image=image,
            boxes=np.array([mask.box for mask in masks], np.float32).reshape(-1, 4),
            labels=np.array([mask.label for mask in masks], np.int64),
            masks=np.array([cv2.resize(mask.pixels, grid_shape) for mask in masks], np.uint8).reshape(-1, *grid_shape),
            features=features,
            seed=seed,
        )

    def _draw_occlusions(self, canvas: ImageArray, masks: Sequence[PlacedMask], rng: np.random.Generator) -> None:
        # Disabled patches consume no random numbers, so runs that predate the option resume with the same images.
        if self.augmentation.patches:
            for mask in masks:
                if rng.random() < self.augmentation.patches:
                    canvas_mask = cv2.warpAffine(mask.pixels, mask.to_canvas[:2], canvas.shape[:2]) > 127
                    darken_patch(canvas, canvas_mask, rng)
        if rng.random() < self.augmentation.bars:
            draw_bars(canvas, rng)

    def _warp_teacher_features(
        self, tiles: Sequence[Tile], matrix: NDArray[np.float64], source_coordinates: NDArray[np.float32] | None
    ) -> Tensor | None:
        """Sample the teacher's features at the canvas position of each feature cell's center."""
        if self.teacher_cache is None:
            return None
        if source_coordinates is None:
            cell_centers = (np.arange(self.image_size // FEATURE_STRIDE) + 0.5) * FEATURE_STRIDE - 0.5
            points = np.stack(np.meshgrid(cell_centers, cell_centers), -1)
        else:
            center_pixels = slice(FEATURE_STRIDE // 2, None, FEATURE_STRIDE)
            points = source_coordinates[center_pixels, center_pixels].astype(np.float64)
        to_canvas = np.asarray(cv2.invertAffineTransform(matrix), np.float64)
        return self.teacher_cache.sample_features(tiles, points @ to_canvas[:, :2].T + to_canvas[:, 2] + 0.5)
