"""The targets that the built-in DataLoaders yield.

Both types are sequences of torchvision-style dictionaries, with `boxes` (N, 4), `labels` (N,) and `masks` (N, H, W).
The dictionaries are created on access; the models read the compact representation.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from livestock_vision.datasets.dataset import Sample
from livestock_vision.networks.base import Targets
from livestock_vision.networks.distillation import DistillationTargets


class _LazyTargets:
    # Not a collections.abc.Sequence: the DataLoader and Lightning would expand it to pin or move its elements.

    def __len__(self) -> int:
        raise NotImplementedError

    def _create_target(self, index: int) -> dict[str, Tensor]:
        raise NotImplementedError

    def __getitem__(self, index: int) -> dict[str, Tensor]:
        return self._create_target(range(len(self))[index])

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        return map(self._create_target, range(len(self)))


class TrainTargets(_LazyTargets):
    """The targets of a training batch, with each mask stored as a small grid over its box.

    Args:
        packed: The instances of all images.
        batch_size: The number of images.
        image_size: The side length of the images.
        class_names: The names that the labels index.
        distillation: The teacher's features and any unlabeled images.
        tokens: The (B, C, S / 16, S / 16) tokens of a frozen ViT, if they are cached.
    """

    def __init__(
        self,
        packed: Targets,
        batch_size: int,
        image_size: int,
        class_names: Sequence[str],
        distillation: DistillationTargets | None = None,
        tokens: Tensor | None = None,
    ) -> None:
        self.packed = packed
        self.batch_size = batch_size
        self.image_size = image_size
        self.class_names = class_names
        self.distillation = distillation
        self.tokens = tokens

    def __len__(self) -> int:
        return self.batch_size

    def to(self, *args: Any, **kwargs: Any) -> "TrainTargets":
        return self._map_tensors(lambda tensor: tensor.to(*args, **kwargs))

    def pin_memory(self) -> "TrainTargets":
        return self._map_tensors(Tensor.pin_memory)

    def _map_tensors(self, function: Callable[[Tensor], Tensor]) -> "TrainTargets":
        distillation = DistillationTargets(*map(function, self.distillation)) if self.distillation else None
        tokens = None if self.tokens is None else function(self.tokens)
        packed = self.packed.map_tensors(function)
        return TrainTargets(packed, self.batch_size, self.image_size, self.class_names, distillation, tokens)

    def _create_target(self, index: int) -> dict[str, Tensor]:
        is_in_image = self.packed.image_indices == index
        boxes = self.packed.boxes[is_in_image]
        grids = self.packed.masks[is_in_image].cpu().numpy()
        masks = np.zeros((len(boxes), self.image_size, self.image_size), np.uint8)
        for mask, grid, (x1, y1, x2, y2) in zip(masks, grids, boxes.int().tolist(), strict=True):
            mask[y1:y2, x1:x2] = cv2.resize(grid, (x2 - x1, y2 - y1)) > 127
        labels = self.packed.labels[is_in_image]
        return {"boxes": boxes, "labels": labels, "masks": torch.from_numpy(masks).to(boxes.device)}


class EvalTargets(_LazyTargets):
    """The targets of an evaluation batch. Metrics use the samples, at the original resolution.

    Args:
        samples: All samples of the split.
        sample_indices: The index in `samples` of each image in the batch.
        image_sizes: The height and width of each resized image.
        split: The name of the split.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        sample_indices: Sequence[int],
        image_sizes: Sequence[tuple[int, int]],
        split: str,
    ) -> None:
        self.samples = samples
        self.sample_indices = sample_indices
        self.image_sizes = image_sizes
        self.split = split

    def __len__(self) -> int:
        return len(self.sample_indices)

    @property
    def batch_samples(self) -> list[Sample]:
        return [self.samples[index] for index in self.sample_indices]

    def _create_target(self, index: int) -> dict[str, Tensor]:
        instances = self.batch_samples[index].instances
        height, width = self.image_sizes[index]
        scale = np.tile([width / instances.size[1], height / instances.size[0]], 2)
        masks = np.zeros((len(instances), height, width), np.uint8)
        for resized_mask, mask in zip(masks, instances.masks, strict=True):
            pixels = mask.dense().view(np.uint8)
            resized_mask[:] = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
        return {
            "boxes": torch.tensor(instances.boxes * scale, dtype=torch.float32),
            "labels": torch.tensor(instances.classes),
            "masks": torch.from_numpy(masks),
        }
