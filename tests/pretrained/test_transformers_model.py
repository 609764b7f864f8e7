import json
from pathlib import Path

import huggingface_hub
import pytest
import torch
import transformers
from safetensors.torch import save_file

from livestock_vision.errors import InputError
from livestock_vision.pretrained import DEFAULT_DETECTOR, DEFAULT_SAM, DEFAULT_TEACHER
from livestock_vision.pretrained.detector import Detector
from livestock_vision.pretrained.sam import Sam
from livestock_vision.pretrained.teacher import Teacher
from livestock_vision.pretrained.transformers_model import TransformersModel
from tests.support.environment import require_hub_model

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("model_class", "name", "device"),
    [(Sam, DEFAULT_SAM, "cpu"), (Detector, DEFAULT_DETECTOR, "cpu"), (Teacher, DEFAULT_TEACHER, torch.device("cpu"))],
)
def test_cached_model_loads_without_requests_or_output(model_class, name, device, block_sockets, caplog, capfd):
    directory = require_hub_model(name)
    connection_attempts = block_sockets()
    caplog.clear()
    capfd.readouterr()
    with caplog.at_level("INFO", "livestock_vision"):
        assert TransformersModel(name, "--model").directory == directory
        model_class(name, device)
    assert connection_attempts == []
    assert caplog.messages == []
    assert capfd.readouterr() == ("", "")


def test_failed_download_names_option(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(InputError, match=r"could not be downloaded.*local model directory as --sam"):
        Sam("nobody/nothing")


def test_missing_directory_is_rejected():
    with pytest.raises(InputError, match="is not a directory"):
        Sam("./nothing")


def test_directory_without_model_files_is_rejected():
    with pytest.raises(InputError, match=r"lacks config\.json"):
        Sam(".")


def test_wrong_model_type_and_missing_weights_are_rejected():
    save_file({"other": torch.zeros(1)}, "model.safetensors")
    Path("config.json").write_text(json.dumps({"model_type": "resnet", "depths": [1], "hidden_sizes": [8]}))
    with pytest.raises(InputError, match="is not a SAM"):
        Sam(".")
    with pytest.raises(InputError, match="lacks the weights"):
        TransformersModel(".", "--model").load_model(transformers.ResNetModel)
