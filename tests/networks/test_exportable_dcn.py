import torch

from livestock_vision.networks.dcn.exportable import exportable_deformable_conv
from livestock_vision.networks.dcn.operator import deformable_conv


def test_exportable_deformable_conv_equals_operator():
    torch.manual_seed(0)
    values = torch.randn(1, 5, 7, 2, 4)
    offsets = 4 * torch.randn(1, 5, 7, 2, 9, 2)
    weights = torch.rand(1, 5, 7, 2, 9)
    expected = deformable_conv(values, offsets, weights)
    torch.testing.assert_close(exportable_deformable_conv(values, offsets, weights), expected, atol=1e-5, rtol=1e-5)
