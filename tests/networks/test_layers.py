import pytest
import torch

from livestock_vision.networks.layers import UpsampleConvNormAct, fuse_batch_norms
from livestock_vision.networks.mpdf.network import MPDFNetwork
from livestock_vision.networks.rcnn.network import build_timm_mask_rcnn
from tests.support.networks import HEAD_OPTIONS, make_random_images


@pytest.mark.parametrize(("kernel_size", "depthwise"), [(3, False), (1, True)])
def test_composed_upsampling_equals_sequential_convolutions(kernel_size, depthwise):
    layer = UpsampleConvNormAct(6, 4, kernel_size, depthwise).double()
    torch.nn.init.normal_(layer.upsample.weight)
    x = torch.randn(2, 6, 5, 7, dtype=torch.double, requires_grad=True)
    actual = layer.forward_conv(x)
    expected = layer.conv(layer.upsample(x))
    torch.testing.assert_close(actual, expected)

    inputs = (x, layer.upsample.weight, layer.conv.weight)
    actual_gradients = torch.autograd.grad(actual.square().sum(), inputs)
    torch.testing.assert_close(actual_gradients, torch.autograd.grad(expected.square().sum(), inputs))


@pytest.mark.slow
@torch.no_grad()
def test_fuse_batch_norms_preserves_mpdf_output():
    network = MPDFNetwork(3, "n")
    images = make_random_images(4, 96, 64)
    for _ in range(30):  # accumulate batch norm statistics
        network(images)
    expected = network.eval()(images)
    fused_network = fuse_batch_norms(network)
    assert not any(isinstance(layer, torch.nn.BatchNorm2d) for layer in fused_network.modules())
    assert expected.prototypes.std() > 0.05
    torch.testing.assert_close(fused_network(images), expected, atol=2e-3, rtol=1e-3)


@pytest.mark.slow
@torch.no_grad()
def test_fuse_batch_norms_preserves_tuned_pyramid_output():
    network = build_timm_mask_rcnn(1, "resnet10t", **HEAD_OPTIONS, tuned_heads=True)
    images = make_random_images(2, 64, 64)
    network(images)  # accumulate batch norm statistics
    torch.testing.assert_close(fuse_batch_norms(network)(images), network.eval()(images), atol=1e-3, rtol=1e-3)
