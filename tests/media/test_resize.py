import numpy as np
import pytest

from livestock_vision import InputError
from livestock_vision.media.resize import PADDING_VALUE, resize_longest_side, validate_image_size


def test_resized_image_is_padded_at_right_and_bottom():
    resized = resize_longest_side(np.zeros((101, 333, 3), np.uint8), 128)
    assert resized.original_size == (101, 333)
    assert resized.scale == (128 / 333, 39 / 101)
    padded = resized.pad_to_stride()
    assert padded.shape == (64, 128, 3)
    assert (padded[:39] == 0).all()
    assert (padded[39:] == PADDING_VALUE).all()


@pytest.mark.parametrize("image_size", [32, 100, 4128])
def test_validate_image_size_rejects_invalid_size(image_size):
    with pytest.raises(InputError, match=f"--data.image_size must be a multiple of 32.*got {image_size}"):
        validate_image_size(image_size, "--data.image_size")
