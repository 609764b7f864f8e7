import pytest

from livestock_vision.checkpoints.parameter_names import rename_distillation_parameter, rename_parameter


@pytest.mark.parametrize(
    ("network", "key", "expected"),
    [
        ("MPDFDetSeg", "head.sides.0.last.bias", "head.box_branches.0.predictor.bias"),
        ("MPDFDetSeg", "head.sides.0.layers.1.conv.weight", "head.box_branches.0.layers.1.conv.weight"),
        ("MPDFDetSeg", "backbone.context.1.kept.conv.weight", "backbone.context.1.shortcut_conv.conv.weight"),
        ("MPDFDetSeg", "backbone.gain", "backbone.input_scale"),
        ("ICNet", "backbone.layers.0.1.branches.0.context.bias", "backbone.stages.0.1.branches.0.depthwise_conv.bias"),
        ("SwinMaskRCNN", "fine_masks.doublings.0.change.bias", "mask_upsampler.blocks.0.residual_predictor.bias"),
    ],
)
def test_rename_parameter_uses_table_of_architecture(network, key, expected):
    assert rename_parameter(network, key) == expected


def test_rename_parameter_preserves_timm_names():
    key = "backbone.body.layers.0.gain"
    assert rename_parameter("MaskRCNN", key) == key


def test_rename_distillation_parameter():
    assert rename_distillation_parameter("coarse.weight") == "stride32_proj.weight"
