"""Randomly initialized networks of each architecture, for inference and export tests."""

import torch

from livestock_vision.checkpoints.metadata import CheckpointMetadata
from livestock_vision.networks.registry import build_network

_HEAD_OPTIONS = {"proposals": 9, "regions": 16, "mask_regions": 4, "tuned_heads": True}
NETWORK_OPTIONS = {
    "MPDFDetSeg": {"size": "n"},
    "ICNet": {"batch_norm": True, "dual_branch": False, "drop_path": 0} | _HEAD_OPTIONS,
    "MaskRCNN": {"backbone": "resnet10t", "mask_size": 56} | _HEAD_OPTIONS,
    "SwinMaskRCNN": {"backbone": "swin_tiny_patch4_window7_224", "mask_size": 56} | _HEAD_OPTIONS,
}


def make_metadata(architecture, image_size=64, classes=None, **network_options):
    return CheckpointMetadata(
        network=architecture,
        network_options=NETWORK_OPTIONS[architecture] | network_options,
        classes=classes or {"pig": 1},
        image_size=image_size,
    )


def build_perturbed_network(metadata):
    """Build a network with noise added to all parameters, since zero-initialized ones would hide errors."""
    torch.manual_seed(0)
    network = build_network(metadata)
    for parameter in network.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    return network
