import pytest
import torch

from livestock_vision.errors import InputError
from livestock_vision.networks.backbones import TimmBackbone
from livestock_vision.networks.layers import fuse_batch_norms
from livestock_vision.networks.mpdf.network import MPDFNetwork

pytestmark = pytest.mark.slow  # importing timm takes over a second


@pytest.mark.parametrize("name", ["resnet5O", "hf-hub:someone/model", "vit_tiny_patch16_224"])
def test_timm_backbone_rejects_unsupported_name(name):
    with pytest.raises(InputError, match=name):
        TimmBackbone(name)


@pytest.mark.parametrize("name", ["mobilenetv3_small_050", "resnet10t", "convnext_atto"])
def test_frozen_stem_freezes_only_stride_4_output(name):
    backbone = MPDFNetwork(1, "n", backbone=name, frozen_stem=True).backbone.train()
    images = torch.randn(2, 3, 64, 64)
    feature_maps = backbone(images)
    assert [feature_map.requires_grad for feature_map in feature_maps] == [False, True, True, True, True]
    assert torch.equal(feature_maps[0], backbone.eval()(images)[0])


@pytest.mark.parametrize(
    ("name", "is_fully_fused"),
    [("mobilenetv3_small_050", True), ("tf_mobilenetv3_small_075", True), ("test_resnet", False)],
)
@torch.no_grad()
def test_fused_timm_backbone_has_same_output(name, is_fully_fused):
    backbone = TimmBackbone(name).eval()
    norms = [layer for layer in backbone.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
    for norm in norms:
        for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            tensor.uniform_(0.5, 1)
    images = torch.randn(1, 3, 64, 96)

    fused_backbone = fuse_batch_norms(backbone)

    # The last norm of a deep stem is outside the `Sequential` that holds its convolution.
    assert sum(isinstance(layer, torch.nn.BatchNorm2d) for layer in fused_backbone.modules()) == (not is_fully_fused)
    for actual, expected in zip(fused_backbone(images), backbone(images), strict=True):
        torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * float(expected.abs().max()))
