"""The dataset for validation, testing and prediction."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.utils.data import Dataset

from livestock_vision.datamodules.batches import EvalTargets
from livestock_vision.datamodules.image_cache import MAX_CACHE_BYTES
from livestock_vision.datasets.dataset import Sample
from livestock_vision.media.resize import compute_resized_size
from livestock_vision.utils.progress import map_in_threads


class EvalDataset(Dataset[tuple[Tensor, int]]):
    """Images resized exactly as for inference. An item is a (3, h, w) uint8 image and its index in `samples`."""

    def __init__(self, samples: Sequence[Sample], split: str, image_size: int) -> None:
        self.samples = samples
        self.split = split
        self.image_size = image_size
        self._sample_indices = list(range(len(samples)))
        self._cache: dict[int, Tensor] = {}

    def sort_by_shape(self) -> None:
        """Make images of equal shape adjacent, since only those share a forward pass."""
        self._sample_indices.sort(
            key=lambda index: compute_resized_size(self.samples[index].instances.size, self.image_size)
        )

    def preload_images(self) -> None:
        """Decode as many images as fit in a quarter of the training cache's size."""
        max_image_count = MAX_CACHE_BYTES // 4 // (3 * self.image_size**2)
        indices = self._sample_indices[:max_image_count]
        self._cache = dict(zip(indices, map_in_threads(self._load_image, indices, "Loading images"), strict=True))

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        sample_index = self._sample_indices[index]
        image = self._cache[sample_index] if sample_index in self._cache else self._load_image(sample_index)
        return image, sample_index

    def collate_batch(self, items: Sequence[tuple[Tensor, int]]) -> tuple[list[Tensor], EvalTargets]:
        images = [image for image, _ in items]
        sample_indices = [sample_index for _, sample_index in items]
        image_sizes = [(image.shape[1], image.shape[2]) for image in images]
        return images, EvalTargets(self.samples, sample_indices, image_sizes, self.split)

    def _load_image(self, sample_index: int) -> Tensor:
        image = self.samples[sample_index].read_resized_image(self.image_size)
        return torch.from_numpy(image.pixels).permute(2, 0, 1)
