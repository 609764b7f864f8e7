import numpy as np
import pytest
from PIL import ExifTags, Image

from livestock_vision.media.images import read_image, read_image_size, read_reduced_image

ROTATE_90_CLOCKWISE = 6


@pytest.mark.parametrize(
    ("size", "suffix", "expected_height"),
    [((800, 480), "jpg", 200), ((802, 480), "jpg", 401), ((801, 480), "jpg", 801), ((800, 480), "png", 800)],
)
def test_reduced_image_spans_upright_original_exactly(size, suffix, expected_height, tmp_path):
    path = tmp_path / f"gradient.{suffix}"
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = ROTATE_90_CLOCKWISE
    Image.linear_gradient("L").resize(size).save(path, exif=exif)

    reduced_image, original_size = read_reduced_image(path, 128)

    assert original_size == read_image_size(path) == size
    assert len(reduced_image) == expected_height
    factor = size[0] // expected_height
    expected_image = read_image(path).reshape(expected_height, factor, -1, factor, 3).mean((1, 3))
    assert np.abs(reduced_image - expected_image).max() < 3
