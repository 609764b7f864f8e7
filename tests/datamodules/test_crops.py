import numpy as np
import pytest
from PIL import Image

from livestock_vision.datamodules.crops import compute_training_scale, create_crop_samples, select_crop_size
from livestock_vision.datamodules.image_cache import ImageCache
from livestock_vision.datasets.dataset import Sample
from livestock_vision.structures.instances import Instances

SIZE = (300, 800)


def create_sample(path, side):
    """Return an image with five white squares of `side` pixels in its top left corner."""
    masks = np.zeros((5, *SIZE), bool)
    for index, mask in enumerate(masks):
        mask[20 : 20 + side, 10 + index * (side + 9) :][:, :side] = True
    Image.fromarray(masks.any(0)).save(path / "image.png")
    return Sample("image.png", path / "image.png", Instances.from_arrays(masks, [0] * 5, ["yak"]))


@pytest.mark.parametrize(
    ("side", "image_size", "expected"), [(12, 96, 96), (30, 320, 320), (40, 96, None), (12, 640, None)]
)
def test_select_crop_size(tmp_path, side, image_size, expected):
    assert select_crop_size([create_sample(tmp_path, side)], image_size) == expected


@pytest.mark.parametrize(("crop_size", "expected_size"), [(None, 12 / 800), (96, 12 / 96)])
def test_training_scale_is_relative_to_network_input(tmp_path, crop_size, expected_size):
    scale = compute_training_scale([create_sample(tmp_path, 12)], crop_size)

    assert (scale.source_size, scale.instance_size, scale.tile_size) == (800, pytest.approx(expected_size), crop_size)


def test_crops_keep_native_resolution_and_few_empty_windows(tmp_path):
    crops = create_crop_samples([create_sample(tmp_path, 12)], 96)

    assert [len(crop.instances) for crop in crops] == [5, 2, 0]
    for crop, image in zip(crops, ImageCache(crops, 96).cache, strict=True):
        assert np.array_equal(image.pixels[..., 0] > 0, crop.instances.dense_masks().any(0))
        assert np.array_equal(crop.read_resized_image(96).pixels, image.pixels)
