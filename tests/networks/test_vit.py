import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import livestock_vision as lv
from livestock_vision.networks.vit import ViTBackbone
from tests.support.environment import TINY_RUN_ARGUMENTS, require_hub_model
from tests.support.training import TINY_TWO_STAGE_OPTIONS, create_torchvision_loader, create_trainer

pytestmark = pytest.mark.slow


def test_dinov2_tokens_equal_transformers():
    from transformers import Dinov2Model

    directory = require_hub_model("facebook/dinov2-small")
    backbone = lv.MPDFDetSeg("n", backbone=str(directory), classes=["pig"], image_size=64).network.backbone.eval()
    images = torch.randn(2, 3, 64, 96)
    resized_images = torch.nn.functional.interpolate(backbone.normalize_for_body(images), (56, 84), mode="bilinear")
    reference = Dinov2Model.from_pretrained(directory).eval()
    with torch.no_grad():
        hidden_states = reference(resized_images, output_hidden_states=True).hidden_states
        expected = torch.cat([reference.layernorm(hidden_states[index])[:, 1:] for index in (3, 6, 9, 12)], 2)
        actual = backbone.forward_tokens(images).flatten(2).transpose(1, 2)
    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("name", ["test_vit", "test_vit2", "test_vit3"])
def test_timm_vit_tokens_equal_timm(name):
    backbone = ViTBackbone(name).eval()
    images = torch.randn(1, 3, *backbone.body.patch_embed.img_size)
    expected = backbone.body.forward_features(backbone.normalize_for_body(images))[:, backbone.body.num_prefix_tokens :]
    actual = backbone.forward_tokens(images)[:, -backbone.body.embed_dim :].flatten(2).transpose(1, 2)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("freeze_backbone", [True, False])
@pytest.mark.parametrize(
    ("model_class", "options"), [(lv.MPDFDetSeg, {"size": "n"}), (lv.MaskRCNN, TINY_TWO_STAGE_OPTIONS)]
)
def test_only_unfrozen_transformer_is_trained(model_class, options, freeze_backbone, tiny_teacher):
    model = model_class(
        backbone=tiny_teacher, freeze_backbone=freeze_backbone, classes=["pig"], image_size=64, **options
    )
    backbone = model.network.backbone
    layers = backbone.body.blocks[0].mlp.fc1, backbone.token_proj.conv
    initial_weights = [layer.weight.detach().clone() for layer in layers]
    create_trainer(max_steps=1, limit_val_batches=0).fit(model, create_torchvision_loader())
    body_change, adapter_change = (
        (layer.weight - weight).abs().max() for layer, weight in zip(layers, initial_weights, strict=True)
    )
    assert adapter_change > 0
    assert body_change == 0 if freeze_backbone else 0 < body_change < 0.1 * adapter_change
    assert all(parameter.grad is not None for parameter in model.parameters() if parameter.requires_grad)


def test_checkpoint_is_self_contained_and_exports(dataset_directory, tiny_teacher, skip_plot_rendering):
    shutil.copytree(tiny_teacher, "dinov2")
    options = {
        "model": {"backbone": "./dinov2", "freeze_backbone": True},
        "data": {"root": dataset_directory},
        "trainer": {"max_epochs": 1},
    }
    run = lv.fit("edge.yaml", arguments=TINY_RUN_ARGUMENTS, **options)
    shutil.rmtree("dinov2")
    checkpoint = torch.load(run / "checkpoints/last.ckpt")
    for name, is_shared in (("network.backbone.body.pos_embed", True), ("network.backbone.upsample8.weight", False)):
        assert checkpoint["state_dict"][name].is_set_to(checkpoint["current_model_state"][name]) == is_shared
    export = lv.export(run, "onnx", photos=2)
    image = lv.read_image(Path(dataset_directory, "test/test-001.jpg"))[:, :50]
    expected, actual = (lv.load(path, precision="fp32")(image, threshold=0) for path in (run, export.folder))
    np.testing.assert_allclose(actual.scores[:3], expected.scores[:3], atol=1e-4)
    lv.fit(ckpt_path=run, trainer={"max_epochs": 2})


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("inception_v3", "misalign"),
        ("deit_tiny_distilled_patch16_224", "not a plain ViT"),
        ("mixer_s32_224", "mixer_s32"),
    ],
)
def test_unusable_backbone_is_rejected(name, message):
    with pytest.raises(lv.InputError, match=message):
        lv.MPDFDetSeg("n", backbone=name, pretrained=False, classes=["pig"], image_size=128)
