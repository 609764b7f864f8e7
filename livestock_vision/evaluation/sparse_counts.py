"""Counts by image and class, whose size grows with the number of instances and not with images times classes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class SparseCounts:
    """An (I, K) integer array that stores only some of its cells. The others are 0.

    It supports the two operations that metrics need, with NumPy's syntax: `sum(axis)` and `[:, class_index]`.
    """

    shape: tuple[int, int]
    image_indices: NDArray[np.int64]  # (C,)
    class_indices: NDArray[np.int64]  # (C,), ascending
    values: NDArray[np.int64]  # (C,)

    def sum(self, axis: int) -> NDArray[np.int64]:
        indices = self.image_indices if axis == 1 else self.class_indices
        return np.bincount(indices, self.values, self.shape[1 - axis]).astype(np.int64)

    def __getitem__(self, key: tuple[slice, int]) -> NDArray[np.int64]:
        image_slice, class_index = key
        start, stop = np.searchsorted(self.class_indices, [class_index, class_index + 1])
        column = np.zeros(self.shape[0], np.int64)
        column[self.image_indices[start:stop]] = self.values[start:stop]
        return column[image_slice]
