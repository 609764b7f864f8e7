import numpy as np
import pytest
from PIL import Image

from livestock_vision.checkpoints.training_scale import TrainingScale
from livestock_vision.commands.export import _load_images, _select_network_inputs
from livestock_vision.datasets.dataset import Sample
from livestock_vision.structures.instances import Instances
from tests.support.architectures import make_metadata


@pytest.fixture
def sample(tmp_path):
    masks = np.zeros((2, 300, 800), bool)
    masks[0, 20:32, 10:22] = masks[1, 250:262, 700:712] = True
    Image.fromarray(masks.any(0)).save(tmp_path / "image.png")
    return Sample("image.png", tmp_path / "image.png", Instances.from_arrays(masks, [0, 0], ["yak"]))


def test_model_trained_on_crops_is_checked_on_crops(sample):
    metadata = make_metadata("MPDFDetSeg")
    metadata.training_scale = TrainingScale(source_size=800, tile_size=96)

    crops = _select_network_inputs([sample], metadata, 200)

    assert sum(len(crop.instances) for crop in crops) >= 2
    for crop, image in zip(crops, _load_images(crops, 96), strict=True):
        assert image.original_size == (96, 96)
        assert np.array_equal(image.pixels[..., 0] > 0, crop.instances.dense_masks().any(0))
    assert len(_select_network_inputs([sample], metadata, 2)) == 2


@pytest.mark.parametrize("training_scale", [None, TrainingScale()])
def test_model_trained_on_entire_images_is_checked_on_them(sample, training_scale):
    metadata = make_metadata("MPDFDetSeg")
    metadata.training_scale = training_scale

    assert _select_network_inputs([sample], metadata, 200) == [sample]
    assert _load_images([sample], 96)[0].original_size == (300, 800)
