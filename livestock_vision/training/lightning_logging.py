"""Suppression of Lightning's banners, and of the warnings that a user of the commands cannot act on."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from livestock_vision.callbacks.datamodule_binding import ImageSizeWarning, TrainingDataWarning

# Each pattern matches the start of one message.
_IGNORED_WARNINGS = (
    # On a CPU the network needs the cores, so the loaders have no workers on purpose.
    r"The '\w+_dataloader' does not have many workers",
    # Metrics are logged per epoch, so the logging interval does not matter.
    r"The number of training batches \(\d+\) is smaller than the logging interval",
    # The metrics gather their state across processes, and drop the samples that DistributedSampler repeats.
    r"It is recommended to use `self.log\(.*, sync_dist=True\)`",
    r"Using `DistributedSampler` with the dataloaders",
    # This is the purpose of `overfit_batches`.
    r"You requested to overfit but enabled train dataloader shuffling",
    # Frozen layers stay in eval mode on purpose.
    r"Found \d+ module\(s\) in eval mode at the start of training",
    # DDP reports this for channels-last 1x1 convolutions, whose two stride orders describe the same memory.
    r"Grad strides do not match bucket view strides",
    # Lightning 2.6 itself uses this deprecated PyTorch class.
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",
)


@contextmanager
def suppress_lightning_messages() -> Iterator[None]:
    """Hide Lightning's INFO messages and the warnings listed in this module. Other warnings are shown."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    original_levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        for pattern in _IGNORED_WARNINGS:
            warnings.filterwarnings("ignore", pattern)
        # `test` and `validate` report both in their notes.
        warnings.filterwarnings("ignore", category=ImageSizeWarning)
        warnings.filterwarnings("ignore", category=TrainingDataWarning)
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in zip(loggers, original_levels, strict=True):
                logger.setLevel(level)
