"""Inputs and measurements for the network tests."""

import torch

from livestock_vision.networks.base import Targets

HEAD_OPTIONS = {"proposals": 16, "regions": 16, "mask_regions": 4}


def make_random_images(batch_size, height, width):
    return torch.randint(256, (batch_size, height, width, 3), dtype=torch.uint8)


def make_random_boxes(box_count, image_size=64):
    top_left = torch.rand(box_count, 2) * image_size * 0.6
    sizes = 4 + torch.rand(box_count, 2) * image_size * 0.3
    return torch.cat([top_left, top_left + sizes], 1)


def make_targets(boxes, image_indices=None, mask_size=8):
    """Return targets of class 0 whose masks fill their boxes. By default all belong to image 0."""
    labels = torch.zeros(len(boxes), dtype=torch.long)
    image_indices = torch.zeros_like(labels) if image_indices is None else torch.tensor(image_indices, dtype=torch.long)
    masks = torch.full((len(boxes), mask_size, mask_size), 255, dtype=torch.uint8)
    return Targets(image_indices, boxes, labels, masks)


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def assert_finite_gradients(network):
    for name, parameter in network.named_parameters():
        assert parameter.grad is not None and parameter.grad.isfinite().all(), name
