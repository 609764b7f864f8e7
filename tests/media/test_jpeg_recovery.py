import io

import numpy as np
import pytest
from PIL import ExifTags, Image

from livestock_vision import InputError, read_image
from livestock_vision.media.images import read_reduced_image

IMAGE = np.random.default_rng(0).integers(256, size=(32, 48, 3), dtype=np.uint8)


@pytest.fixture(params=[{}, {"progressive": True}, {"restart_marker_blocks": 1}], ids=str)
def jpeg(request):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    buffer = io.BytesIO()
    Image.fromarray(IMAGE).save(buffer, "JPEG", exif=exif, **request.param)
    return buffer.getvalue()


@pytest.mark.parametrize("missing_count", [1, 2])
def test_jpeg_without_end_marker_equals_complete_file(jpeg, missing_count):
    assert np.array_equal(read_image(jpeg[:-missing_count]), read_image(jpeg))
    image, original_size = read_reduced_image(jpeg[:-missing_count], 12)
    assert original_size == (48, 32)
    assert np.array_equal(image, read_reduced_image(jpeg, 12)[0])


def test_jpeg_with_missing_data_is_rejected(jpeg):
    marker_offsets = [index for index in range(len(jpeg) - 2) if jpeg[index] == 0xFF and jpeg[index + 1] >= 0xC0]
    for size in [*marker_offsets, *(offset + 2 for offset in marker_offsets), len(jpeg) // 2, len(jpeg) - 6]:
        with pytest.raises(InputError):
            read_image(jpeg[:size])


def test_truncated_jpeg_padded_with_zeros_is_rejected(jpeg):
    with pytest.raises(InputError, match="truncated"):
        read_image(jpeg[:-200] + bytes(2000))
