"""Memoized versions of two slow functions that many tests call with the same input."""

import copy
from pathlib import Path

import torch
from torch import load
from torch.utils._pytree import tree_leaves

from livestock_vision.networks.hardware import estimate_training_bytes_per_pixel

_MAX_CHECKPOINT_BYTES = 100 * 2**20
_MAX_CHECKPOINT_COUNT = 6

_checkpoints = {}  # least recently used first
_memory_estimates = {}


def load_with_cache(source, *args, **options):
    """Call `torch.load`, but unpickle a small checkpoint file only once, and return a deep copy of its content."""
    is_cacheable = isinstance(source, Path) and not args and options == {"map_location": "cpu", "weights_only": True}
    if not is_cacheable or (status := source.stat()).st_size > _MAX_CHECKPOINT_BYTES:
        return load(source, *args, **options)

    key = (source.name, status.st_size, status.st_mtime_ns)  # `shutil.copytree` preserves all three.
    checkpoint = _checkpoints.pop(key) if key in _checkpoints else load(source, **options)
    _checkpoints[key] = checkpoint
    if len(_checkpoints) > _MAX_CHECKPOINT_COUNT:
        del _checkpoints[next(iter(_checkpoints))]
    # `clone` is several times faster than a tensor's `__deepcopy__`.
    clones = {id(leaf): leaf.clone() for leaf in tree_leaves(checkpoint) if type(leaf) is torch.Tensor}
    return copy.deepcopy(checkpoint, clones)


def estimate_with_cache(network):
    """Call `estimate_training_bytes_per_pixel` once per set of parameter shapes and autocast state."""
    parameters = tuple((name, tensor.shape, tensor.requires_grad) for name, tensor in network.named_parameters())
    key = (parameters, torch.is_autocast_enabled("cpu"))
    if key not in _memory_estimates:
        _memory_estimates[key] = estimate_training_bytes_per_pixel(network)
    return _memory_estimates[key]
