"""Training a frozen ViT's heads on cached tokens.

A view is one augmented image with its exact tokens. Each view is used for several epochs, in mosaics whose tiles are
aligned with the token grid, so the ViT runs on only a fraction of the examples.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from livestock_vision.datamodules.batches import TrainTargets
from livestock_vision.datamodules.image_cache import MAX_CACHE_BYTES, CachedImage, ImageCache, MaskCrop
from livestock_vision.datamodules.mosaic import (
    Tile,
    compute_visible_box,
    paste_tiles,
    sample_mosaic_tiles,
    sample_single_tile,
)
from livestock_vision.datamodules.sampler import SampleKey
from livestock_vision.datamodules.train_dataset import TrainDataset, TrainExample, warp_visible_masks
from livestock_vision.media.resize import compute_resized_size
from livestock_vision.networks.vit import TOKEN_STRIDE

MIN_VIEWS_PER_IMAGE = 2
MAX_VIEWS_PER_IMAGE = 8


class TokenExtractor(NamedTuple):
    """A function from a (1, H, W, 3) uint8 image to its (1, C, H / 16, W / 16) tokens, and C."""

    extract_tokens: Callable[[Tensor], Tensor]
    channels: int


class View(NamedTuple):
    image: CachedImage
    tokens: Tensor  # (h, w, C) int8
    token_scales: Tensor  # (C,)


def count_views_per_image(images: ImageCache, token_channels: int, has_user_transforms: bool) -> int:
    """Return how many views of every image fit in `MAX_CACHE_BYTES`. With a user's transforms, views are square."""
    shapes = [(1, 1) if has_user_transforms else sample.instances.size for sample in images.samples]
    sizes = [compute_resized_size(shape, images.image_size) for shape in shapes]
    bytes_per_pixel = 4 + token_channels / TOKEN_STRIDE**2  # RGB, and about one byte of masks
    view_bytes = bytes_per_pixel * sum(height * width for height, width in sizes)
    return min(int(MAX_CACHE_BYTES / view_bytes), MAX_VIEWS_PER_IMAGE)


class CachedViewDataset(TrainDataset):
    """Examples with their tokens. Like those of `TrainDataset`, they depend only on the seed and the key.

    Args:
        extractor: The frozen ViT.
        epochs_per_view: The interval at which each image gets a new view, which replaces its oldest.
        args: The arguments of `TrainDataset`, without a teacher.
    """

    def __init__(self, extractor: TokenExtractor, epochs_per_view: int, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.extractor = extractor
        self.epochs_per_view = epochs_per_view
        self.views_per_image = count_views_per_image(self.images, extractor.channels, self.user_transforms is not None)
        self.views: list[dict[int, View]] = [{} for _ in self.labeled_indices]

    def create_labeled_example(self, key: SampleKey, rng: np.random.Generator) -> TrainExample:
        epoch, index, use_mosaic = key
        selected_views = []

        def select_view(image_index: int) -> CachedImage:
            selected_views.append(self._sample_view(image_index, epoch, rng))
            return selected_views[-1].image

        # In the first epoch a mosaic would require four new views, which a short run cannot afford.
        if epoch and use_mosaic and rng.random() < self.augmentation.mosaic:
            tiles = sample_mosaic_tiles(select_view, index, self.labeled_indices, self.image_size, 0, rng, TOKEN_STRIDE)
        else:
            tiles = [sample_single_tile(select_view, index, self.image_size, 0, rng, TOKEN_STRIDE)]
        canvas, placed_masks = paste_tiles(tiles, self.image_size)
        masks = warp_visible_masks(placed_masks, np.eye(2, 3), self.image_size)
        return self.pack_example(canvas, masks, self._paste_tokens(tiles, selected_views), seed=0)

    def collate_batch(self, examples: Sequence[TrainExample]) -> tuple[Tensor, TrainTargets]:
        images, targets = super().collate_batch(examples)
        tokens: list[Any] = [example.features for example in examples]
        targets.tokens = torch.stack(tokens).permute(0, 3, 1, 2)
        return images, targets

    def _sample_view(self, index: int, epoch: int, rng: np.random.Generator) -> View:
        # The offset spreads the new views over the epochs, so that the speed is constant for a time limit.
        newest = (epoch + index % self.epochs_per_view) // self.epochs_per_view
        available = range(max(newest + 1 - self.views_per_image, 0), newest + 1)
        view_index = available[rng.integers(len(available))]
        views = self.views[index] = {key: view for key, view in self.views[index].items() if key in available}
        if view_index not in views:
            views[view_index] = self._create_view(index, view_index)
        return views[view_index]

    def _create_view(self, index: int, view_index: int) -> View:
        rng = np.random.default_rng([self.seed, view_index, index, 1])
        augmented = self.augment_image(index, self.labeled_indices, False, rng)
        left, top, right, bottom = 0, 0, self.image_size, self.image_size
        if self.user_transforms is None:  # the ViT need not process the padding
            left, top, right, bottom = _find_content_box(augmented.tiles[0], augmented.matrix, self.image_size)
        pixels = augmented.image[top:bottom, left:right].copy()
        mask_crops = []
        for mask_pixels, (x1, y1, x2, y2), label, visible_fraction in augmented.masks:
            box = x1 - left, y1 - top, x2 - left, y2 - top
            mask_crops.append(MaskCrop(mask_pixels.copy(), box, label, visible_fraction))
        tokens = self.extractor.extract_tokens(torch.from_numpy(pixels)[None])[0].permute(1, 2, 0).float().cpu()
        scales = tokens.abs().amax((0, 1)).clamp(min=1e-12) / 127
        return View(CachedImage(pixels, mask_crops), (tokens / scales).round().to(torch.int8), scales)

    def _paste_tokens(self, tiles: Sequence[Tile], views: Sequence[View]) -> Tensor:
        """Return the (S / 16, S / 16, C) tokens of the canvas, with 0 where it is padded."""
        grid_size = self.image_size // TOKEN_STRIDE
        tokens = torch.zeros(grid_size, grid_size, self.extractor.channels)
        for tile, view in zip(tiles, views, strict=True):
            left, top, right, bottom = (value // TOKEN_STRIDE for value in compute_visible_box(tile))
            x, y = (tile.origin // TOKEN_STRIDE).tolist()
            visible_tokens = view.tokens[top - y : bottom - y, left - x : right - x]
            tokens[top:bottom, left:right] = visible_tokens * view.token_scales
        return tokens


def _find_content_box(tile: Tile, matrix: NDArray[np.float64], image_size: int) -> list[int]:
    """Return the bounds of a tile after the affine `matrix`, rounded to whole tokens."""
    left, top, right, bottom = compute_visible_box(tile)
    corners = np.array([[left, top, 1], [right, top, 1], [left, bottom, 1], [right, bottom, 1]]) @ matrix.T
    grid_size = image_size // TOKEN_STRIDE
    start = np.rint(corners.min(0) / TOKEN_STRIDE).clip(0, grid_size - 1)
    stop = np.rint(corners.max(0) / TOKEN_STRIDE).clip(start + 1, grid_size)
    return (TOKEN_STRIDE * np.concatenate([start, stop])).astype(int).tolist()
