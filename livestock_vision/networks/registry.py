"""Construction of a network from checkpoint metadata."""

from pkgutil import resolve_name

import torch

from livestock_vision.checkpoints.metadata import CheckpointMetadata
from livestock_vision.networks.base import Network
from livestock_vision.registry import ARCHITECTURES


def build_network(metadata: CheckpointMetadata) -> Network:
    """Build the channels-last network that `metadata` describes, with randomly initialized weights."""
    builder = resolve_name(ARCHITECTURES[metadata.network].builder)
    network = builder(len(metadata.classes), **metadata.network_options)
    return network.to(memory_format=torch.channels_last)
