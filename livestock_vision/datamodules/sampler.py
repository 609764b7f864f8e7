"""The training sampler."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from torch import distributed
from torch.utils.data import Dataset, DistributedSampler


class SampleKey(NamedTuple):
    """Everything that determines a training example, so that it does not depend on the worker that creates it."""

    epoch: int
    image_index: int
    use_mosaic: bool = True


class EpochSampler(DistributedSampler[SampleKey]):
    """Shuffle a dataset, and yield this process's `SampleKey`s.

    The epoch advances on each iteration, unless `set_epoch` sets it.

    Args:
        dataset: The dataset.
        seed: The seed of the permutation.
        should_use_mosaic: Called for every key, in the main process, so that mosaic can end within an epoch.
    """

    def __init__(self, dataset: Dataset[Any], seed: int, should_use_mosaic: Callable[[], bool]) -> None:
        super().__init__(dataset, num_replicas=1, rank=0, seed=seed)
        self.should_use_mosaic = should_use_mosaic

    def __len__(self) -> int:
        self._join_process_group()
        return super().__len__()

    def __iter__(self) -> Iterator[SampleKey]:
        self._join_process_group()
        epoch = self.epoch
        indices: Iterator[Any] = super().__iter__()
        self.epoch += 1
        for index in indices:
            yield SampleKey(epoch, index, self.should_use_mosaic())

    def _join_process_group(self) -> None:
        """Read the rank and the world size on use: a DataLoader may be created before DDP is initialized."""
        if distributed.is_available() and distributed.is_initialized():
            epoch = self.epoch
            super().__init__(self.dataset, seed=self.seed)
            self.set_epoch(epoch)
