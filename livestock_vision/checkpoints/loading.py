"""Loading a checkpoint without executing any code in it."""

import pickle
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from livestock_vision.checkpoints.lookup import get_export_location, is_export
from livestock_vision.checkpoints.metadata import (
    CHECKPOINT_KEY,
    FORMAT_VERSION,
    CheckpointMetadata,
    require_known_architecture,
)
from livestock_vision.checkpoints.migrations import migrate_checkpoint
from livestock_vision.errors import InputError
from livestock_vision.utils.stored_formats import check_format_version, validate_schema

_NETWORK_PREFIX = "network."
_RECOPY_HINT = "Copy it again from its run directory."


def read_checkpoint(path: Path) -> tuple[dict[str, Any], CheckpointMetadata]:
    """Return Lightning's checkpoint dictionary, migrated to the current format, and its metadata."""
    if is_export(path):
        location = get_export_location(path)
        raise InputError(f"{location} is an export, but a checkpoint is required. Pass the run that it came from.")
    try:
        _verify_checksums(path)
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise InputError(
            f"{path} contains code or Python objects besides weights, so it was not loaded. "
            "Use a checkpoint written by `livestock fit`."
        ) from None
    except (zipfile.BadZipFile, RuntimeError, EOFError, ValueError):
        raise InputError(f"{path} is truncated, corrupt or not a checkpoint. {_RECOPY_HINT}") from None
    return checkpoint, parse_metadata(checkpoint, path)


def _verify_checksums(path: Path) -> None:
    """Raise `BadZipFile` if a member of the archive fails its CRC, which `torch.load` does not check."""
    with zipfile.ZipFile(path) as archive:
        corrupt_member = archive.testzip()
    if corrupt_member:
        raise zipfile.BadZipFile(corrupt_member)


def parse_metadata(checkpoint: object, source: Path | str = "The checkpoint") -> CheckpointMetadata:
    """Check a loaded checkpoint's format version, migrate it in place, and validate its metadata.

    Args:
        checkpoint: The result of `torch.load`.
        source: The checkpoint's name in error messages.
    """
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get(CHECKPOINT_KEY), dict):
        raise InputError(f"{source} was not written by livestock-vision. Use a checkpoint written by `livestock fit`.")

    stored_metadata = checkpoint[CHECKPOINT_KEY]
    check_format_version(
        stored_metadata, current_version=FORMAT_VERSION, source=source, description="checkpoint", hint=_RECOPY_HINT
    )
    try:
        require_known_architecture(stored_metadata["network"], source)
        migrate_checkpoint(checkpoint)
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{source} is not a valid checkpoint: {error!r}. {_RECOPY_HINT}") from error
    return validate_schema(
        checkpoint[CHECKPOINT_KEY], CheckpointMetadata, source=source, description="checkpoint", hint=_RECOPY_HINT
    )


def get_network_weights(checkpoint: dict[str, Any]) -> dict[str, torch.Tensor]:
    """Return the network's state dictionary. These are the averaged weights, which inference uses."""
    return {
        key.removeprefix(_NETWORK_PREFIX): tensor
        for key, tensor in checkpoint["state_dict"].items()
        if key.startswith(_NETWORK_PREFIX)
    }


class SkipRandomInitialization(TorchFunctionMode):
    """Within this context, new parameters stay uninitialized. Use it only before a strict `load_state_dict`."""

    _SKIPPED_FUNCTION_NAMES = ("uniform_", "normal_", "kaiming_uniform_", "erfinv_")

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func.__name__ in self._SKIPPED_FUNCTION_NAMES:
            return args[0] if args else kwargs["tensor"]
        return func(*args, **kwargs)


def require_trained(metadata: CheckpointMetadata | None, source: Path | str) -> None:
    """Raise `InputError`, naming `source`, unless the weights have taken at least one optimizer step."""
    if metadata is None or not metadata.trained_steps:
        raise InputError(f"{source} has untrained weights. Train for at least one epoch with `livestock fit` first.")
