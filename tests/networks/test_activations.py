import pytest
import torch

from livestock_vision.networks.activations import compute_activations
from livestock_vision.networks.rcnn import icnet
from livestock_vision.networks.rcnn.network import build_icnet


@pytest.mark.slow
def test_sampling_points_match_deformable_conv(monkeypatch):
    """On a feature map of cell coordinates, the operator outputs the weighted mean of its sampling points."""
    network = build_icnet(1, True, True, 0, proposals=8, regions=8, mask_regions=4).eval().requires_grad_(False)
    for module in network.modules():
        if isinstance(module, icnet.DCNv3):
            torch.nn.init.normal_(module.offset_proj.weight, std=0.02)
    deformable_conv = icnet.deformable_conv
    sampled_coordinates = []

    def record_sampled_coordinates(values, offsets, weights):
        _, height, width, group_count, _ = values.shape
        cell_centers = torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"), -1) + 0.5
        coordinate_map = cell_centers[None, :, :, None].repeat(1, 1, 1, group_count, 1)
        sampled_coordinates.append(deformable_conv(coordinate_map, offsets, weights)[0])
        return deformable_conv(values, offsets, weights)

    monkeypatch.setattr(icnet, "deformable_conv", record_sampled_coordinates)
    image = torch.randint(256, (96, 128, 3), dtype=torch.uint8)
    x, y = 70, 45
    activations = compute_activations(network, image, torch.tensor([[8.0, 8, 70, 60]]), torch.tensor([0]), (x, y))

    stride, coordinates, weights = activations.sampling_points[0]
    last_block_branches = sampled_coordinates[2:4]  # the first stage has two blocks of two branches
    expected = torch.stack([branch[y // stride, x // stride] for branch in last_block_branches]) * stride
    assert stride == 4
    assert torch.allclose((coordinates * weights[..., None]).sum(2), expected, atol=1e-3)
    assert activations.heatmaps.max() == 1
