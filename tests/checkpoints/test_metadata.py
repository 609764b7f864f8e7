import pytest
import torch

from livestock_vision.checkpoints.loading import parse_metadata, read_checkpoint
from livestock_vision.checkpoints.metadata import CHECKPOINT_KEY, FORMAT_VERSION
from livestock_vision.errors import InputError
from tests.support.architectures import make_metadata


def test_metadata_round_trips_through_weights_only_load(tmp_path):
    metadata = make_metadata("MPDFDetSeg", classes={"sow": 7, "piglet": 2})
    non_utf8_filename = "pen-\udcff.jpg"
    metadata.split = {non_utf8_filename: ["train", "digest", "0"]}
    metadata.config = {"data": {"init_args": {"root": "data"}}}
    path = tmp_path / "model.ckpt"
    torch.save({"state_dict": {}, CHECKPOINT_KEY: metadata.model_dump()}, path)

    _, loaded_metadata = read_checkpoint(path)
    assert loaded_metadata == metadata
    assert list(loaded_metadata.classes) == ["sow", "piglet"]
    assert loaded_metadata.data_options == {"root": "data"}


@pytest.mark.parametrize(
    ("changes", "expected_message"),
    [
        ({"format_version": FORMAT_VERSION + 1}, "Upgrade"),
        ({"format_version": "3"}, "format_version"),
        ({"network": "FutureNet"}, "FutureNet.*Upgrade"),
        ({"network": "FutureNet", "format_version": 2}, "FutureNet.*Upgrade"),
        ({"network": ["ICNet"]}, "not a valid checkpoint"),
        ({"image_size": "large"}, "image_size"),
        ({"training_signatures": {"digest": "AAAA"}}, "training_signatures"),
        ({"unknown_field": 1}, "unknown_field"),
    ],
)
def test_parse_metadata_rejects_invalid_field(changes, expected_message):
    stored_metadata = make_metadata("MPDFDetSeg").model_dump() | changes
    with pytest.raises(InputError, match=expected_message):
        parse_metadata({"state_dict": {}, CHECKPOINT_KEY: stored_metadata})


@pytest.mark.parametrize("checkpoint", [[], {"state_dict": {}}, {CHECKPOINT_KEY: 1}])
def test_parse_metadata_rejects_third_party_checkpoint(checkpoint):
    with pytest.raises(InputError, match="not written by livestock-vision"):
        parse_metadata(checkpoint)
