import pytest
import torch

from livestock_vision.networks.winograd import WinogradConv


@pytest.mark.parametrize(
    ("batch_size", "height", "width", "bias"), [(1, 1, 1, True), (3, 14, 14, False), (2, 131, 57, True)]
)
def test_winograd_convolution_equals_direct_convolution(batch_size, height, width, bias):
    torch.manual_seed(0)
    conv = torch.nn.Conv2d(8, 5, 3, padding=1, bias=bias).requires_grad_(False)
    features = torch.randn(batch_size, 8, height, width)
    torch.testing.assert_close(WinogradConv(conv)(features), conv(features), atol=2e-5, rtol=0)
