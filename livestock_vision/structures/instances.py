"""`Instances`, the type of both annotations and predictions."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from livestock_vision.structures.masks import Mask


class Instances:
    """The N instances in one image, in pixel coordinates of the upright original image.

    Attributes:
        size: The image height and width.
        masks: N `Mask`s. A box-only annotation has an empty mask.
        classes: (N,) indices into `names`.
        names: All class names of the model or dataset.
        boxes: (N, 4) as x1, y1, x2, y2. Defaults to the bounding boxes of `masks`.
        scores: (N,) from 0 to 1. Defaults to 1, as for annotations.
    """

    __slots__ = ("boxes", "classes", "masks", "names", "scores", "size")

    def __init__(
        self,
        size: tuple[int, int],
        masks: Sequence[Mask],
        classes: ArrayLike,
        names: Sequence[str],
        boxes: ArrayLike | None = None,
        scores: ArrayLike | None = None,
    ) -> None:
        if boxes is None:
            boxes = [mask.box for mask in masks]
        self.size = (int(size[0]), int(size[1]))
        self.masks = tuple(masks)
        self.names = tuple(names)
        self.classes = np.asarray(classes, np.int64)
        self.boxes = np.asarray(boxes, np.float64).reshape(-1, 4)
        self.scores = np.ones(len(masks)) if scores is None else np.asarray(scores, np.float64)
        self._validate_fields()

    def _validate_fields(self) -> None:
        instance_count = len(self.masks)
        if not self.classes.shape == self.scores.shape == (len(self.boxes),) == (instance_count,):
            raise ValueError(
                f"masks, classes, boxes and scores must have the same length; got {instance_count} masks and shapes "
                f"{self.classes.shape}, {self.boxes.shape} and {self.scores.shape}"
            )
        for mask in self.masks:
            if (mask.height, mask.width) != self.size:
                raise ValueError(f"every mask must have the image size {self.size}; got {(mask.height, mask.width)}")
        if instance_count and not 0 <= self.classes.min() <= self.classes.max() < len(self.names):
            raise ValueError(
                f"classes must be indices into the {len(self.names)} names; "
                f"got values from {self.classes.min()} to {self.classes.max()}"
            )

    @classmethod
    def from_arrays(
        cls, masks: ArrayLike, classes: ArrayLike, names: Sequence[str], scores: ArrayLike | None = None
    ) -> Instances:
        """Create instances from dense masks of shape (N, height, width)."""
        dense_masks = np.asarray(masks)
        encoded_masks = [Mask.from_array(dense_mask) for dense_mask in dense_masks]
        return cls(dense_masks.shape[1:], encoded_masks, classes, names, scores=scores)

    def __len__(self) -> int:
        return len(self.masks)

    def __getitem__(self, key: Any) -> Instances:
        """Select instances by an index, a slice, a list of indices or an (N,) boolean array."""
        indices = np.atleast_1d(np.arange(len(self))[key])
        masks = [self.masks[index] for index in indices]
        return Instances(self.size, masks, self.classes[indices], self.names, self.boxes[indices], self.scores[indices])

    def __iter__(self) -> Iterator[Instances]:
        return (self[index] for index in range(len(self)))

    def __repr__(self) -> str:
        class_counts = ", ".join(f"{count} {name}" for name, count in Counter(self.class_names).items())
        return f"Instances({class_counts or 'none'} in {self.size[1]}x{self.size[0]})"

    @property
    def class_names(self) -> list[str]:
        """The class name of each instance."""
        return [self.names[index] for index in self.classes]

    @property
    def areas(self) -> NDArray[np.int64]:
        """(N,) mask areas in pixels."""
        return np.array([mask.area for mask in self.masks], np.int64)

    def dense_masks(self) -> NDArray[np.bool_]:
        """Decode the masks to shape (N, height, width), which takes 2 MB per instance at 1080p."""
        return np.array([mask.dense() for mask in self.masks], bool).reshape(len(self), *self.size)

    def with_names(self, names: Sequence[str]) -> Instances:
        """Return the same instances with `classes` remapped to index `names`."""
        classes = [names.index(name) for name in self.class_names]
        return Instances(self.size, self.masks, classes, names, self.boxes, self.scores)
