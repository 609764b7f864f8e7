import inspect

import huggingface_hub
import pytest
import timm
import torch
import yaml
from safetensors.torch import save_file

import livestock_vision as lv
from livestock_vision.networks.backbones import TimmBackbone
from livestock_vision.pretrained import PINNED_REVISIONS
from livestock_vision.pretrained.backbones import load_pretrained_backbone
from tests.support.environment import REPOSITORY_ROOT

pytestmark = pytest.mark.slow

BACKBONE_NAME = "mobilenetv3_large_100.ra_in1k"


@pytest.fixture
def cached_weights_path(tmp_path, monkeypatch):
    """The weights file in a temporary hub cache. As after a download by timm, the snapshot has no other file."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    snapshot = tmp_path / f"models--timm--{BACKBONE_NAME}" / "snapshots" / PINNED_REVISIONS[f"timm/{BACKBONE_NAME}"]
    snapshot.mkdir(parents=True)
    return snapshot / "model.safetensors"


def test_cached_backbone_loads_without_requests_or_output(cached_weights_path, block_sockets, caplog, capfd):
    expected_weights = timm.create_model(BACKBONE_NAME).state_dict()
    save_file(expected_weights, cached_weights_path)
    backbone = TimmBackbone(BACKBONE_NAME)
    connection_attempts = block_sockets()
    with caplog.at_level("INFO", "livestock_vision"):
        load_pretrained_backbone(backbone)
    assert all(torch.equal(weight, expected_weights[key]) for key, weight in backbone.body.state_dict().items())
    assert connection_attempts == []
    assert {record.name for record in caplog.records} <= {"livestock_vision.pretrained.backbones"}
    assert capfd.readouterr().out == ""


def test_corrupt_weights_are_rejected(cached_weights_path):
    cached_weights_path.write_bytes(b"corrupt")
    with pytest.raises(lv.InputError, match=r"are corrupt\. Delete .*model\.safetensors"):
        load_pretrained_backbone(TimmBackbone(BACKBONE_NAME))


def test_failed_download_suggests_training_from_scratch(cached_weights_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(lv.InputError, match=r"could not be downloaded.*--model\.pretrained false"):
        load_pretrained_backbone(TimmBackbone(BACKBONE_NAME))


def test_default_and_bundled_models_are_pinned():
    model_classes = (lv.MaskRCNN, lv.SwinMaskRCNN)
    backbones = {inspect.signature(model_class).parameters["backbone"].default for model_class in model_classes}
    teachers = set()
    for path in (REPOSITORY_ROOT / "configs").rglob("*.yaml"):
        options = yaml.safe_load(path.read_text()).get("model", {}).get("init_args", {})
        if options.get("pretrained", True):
            backbones.add(options.get("backbone"))
        teachers.add(options.get("teacher"))
    backbone_repo_ids = {name if "/" in name else timm.get_pretrained_cfg(name).hf_hub_id for name in backbones if name}
    assert BACKBONE_NAME in backbones
    assert (backbone_repo_ids | teachers) - {None} <= PINNED_REVISIONS.keys()
