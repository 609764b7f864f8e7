"""Deterministic subsampling."""

from collections.abc import Sequence

import numpy as np


def select_evenly_spaced[T](items: Sequence[T], max_count: int) -> list[T]:
    """Return up to `max_count` items at evenly spaced indices, from the first to the last."""
    indices = np.linspace(0, len(items) - 1, min(max_count, len(items))).astype(int)
    return [items[index] for index in indices]
