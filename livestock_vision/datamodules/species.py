"""Data modules with the defaults of each paper. They take every argument of `LivestockDataModule`."""

from pathlib import Path
from typing import Any

from livestock_vision.datamodules.base import LivestockDataModule
from livestock_vision.datamodules.transforms import Augmentation


class DeerDataModule(LivestockDataModule):
    """Body parts in side views, with the deer paper's augmentations and mosaic."""


class PigDataModule(LivestockDataModule):
    """Animals in crowded pens, at the pig paper's image size."""

    def __init__(
        self,
        root: str | Path | None = None,
        image_size: int = 512,
        batch_size: int = 4,
        augmentation: Augmentation = Augmentation(mosaic=0.0, bars=0.2),  # noqa: B008
        **kwargs: Any,
    ) -> None:
        super().__init__(root, image_size, batch_size, augmentation, **kwargs)


class HorseDataModule(LivestockDataModule):
    """One or a few large animals in side views, with the horse paper's augmentations."""

    def __init__(
        self,
        root: str | Path | None = None,
        image_size: int = 512,
        batch_size: int = 2,
        augmentation: Augmentation = Augmentation(mosaic=0.0, scale=0.25, shift=0.0, crop=0.1),  # noqa: B008
        **kwargs: Any,
    ) -> None:
        super().__init__(root, image_size, batch_size, augmentation, **kwargs)
