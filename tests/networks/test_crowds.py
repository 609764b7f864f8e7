import pytest
import torch

from livestock_vision.networks.crowds import find_points_in_crowds
from livestock_vision.networks.registry import build_network
from tests.support.architectures import make_metadata
from tests.support.networks import make_random_images, make_targets


def test_find_points_in_crowds_follows_mask_and_image():
    crowds = make_targets(torch.tensor([[10.0, 20, 50, 60]]), image_indices=[1])
    crowds.masks[:, :, 4:] = 0
    points = torch.tensor([[15.0, 40], [45, 40], [5, 40], [15, 65]]).expand(2, -1, -1)
    assert find_points_in_crowds(points, crowds).tolist() == [[False] * 4, [True, False, False, False]]


@pytest.mark.parametrize(
    ("architecture", "options", "loss_names"),
    [
        ("MPDFDetSeg", {}, ["class"]),
        ("MaskRCNN", {"mask_size": 28}, ["class", "proposal_class"]),
        ("MaskRCNN", {"mask_size": 28, "tuned_heads": False}, ["class", "proposal_class"]),
    ],
)
def test_crowd_is_not_background(architecture, options, loss_names):
    network = build_network(make_metadata(architecture, **options))
    images = make_random_images(1, 64, 64)
    crowds = make_targets(torch.tensor([[-64.0, -64, 128, 128]]))
    no_instances = make_targets(torch.zeros(0, 4))
    one_instance = make_targets(torch.tensor([[8.0, 8, 40, 40]]))
    with torch.no_grad():
        background_losses = network.compute_losses(images, no_instances)
        crowd_losses = network.compute_losses(images, no_instances._replace(crowds=crowds))
        instance_losses = network.compute_losses(images, one_instance._replace(crowds=crowds))
    for name in loss_names:
        assert background_losses[name] > 0 and crowd_losses[name] == 0 and instance_losses[name] > 0
