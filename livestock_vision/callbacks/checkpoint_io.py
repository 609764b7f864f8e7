"""Atomic checkpoint writes."""

from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.plugins.io import TorchCheckpointIO

from livestock_vision.utils.files import atomic_write


class AtomicCheckpointIO(TorchCheckpointIO):
    """Write to a temporary file in the checkpoint's directory, and rename it.

    Lightning stages checkpoints in the system's temporary directory. If that is on another file system, a kill or a
    full disk leaves a truncated checkpoint.
    """

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        with atomic_write(Path(path), "wb") as file:
            try:
                torch.save(checkpoint, file)
            except RuntimeError as error:  # torch.save wraps the OSError that interrupted it
                raise error.__context__ or error from None
