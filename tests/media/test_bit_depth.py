import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from livestock_vision import InputError, read_image

IMAGE = np.random.default_rng(0).integers(256, size=(12, 20, 3), dtype=np.uint8)


@pytest.fixture(params=["color", "grayscale"])
def image(request):
    return IMAGE if request.param == "color" else IMAGE[..., 0]


def quantize(image, bit_depth):
    return np.rint(image / 255 * (2**bit_depth - 1)).astype(np.uint16)


def write_png(pixels, chunk_name=None, chunk_data=b""):
    content = cv2.imencode(".png", pixels[..., ::-1] if pixels.ndim == 3 else pixels)[1].tobytes()
    if chunk_name:
        chunk = chunk_name + chunk_data
        content = content[:33] + len(chunk_data).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) + content[33:]
    Path("a.png").write_bytes(content)
    return "a.png"


def write_tiff(pixels, **options):
    tifffile.imwrite("a.tif", pixels, photometric="rgb" if pixels.ndim == 3 else "minisblack", **options)
    return "a.tif"


def compute_error(path, expected):
    return np.abs(read_image(path).astype(int) - np.atleast_3d(expected)).max()


@pytest.mark.parametrize("bit_depth", [8, 10, 12, 16])
@pytest.mark.parametrize("write_image", [write_png, write_tiff])
def test_low_aligned_values_have_true_brightness(image, bit_depth, write_image):
    assert compute_error(write_image(quantize(image, bit_depth)), image) == 0


@pytest.mark.parametrize("shift", [2, 4])
def test_shifted_8_bit_values_have_true_brightness(image, shift):
    assert compute_error(write_png(image.astype(np.uint16) << shift), image) <= 1


def test_14_bit_grayscale_is_scaled_but_dark_color_is_not():
    assert compute_error(write_png(quantize(IMAGE[..., 0], 14)), IMAGE[..., 0]) == 0
    assert compute_error(write_png(quantize(IMAGE, 14)), IMAGE / 4) <= 1


@pytest.mark.parametrize("brightness", [1, 0.2, 0.1])
@pytest.mark.parametrize("bit_depth", [10, 12])
def test_high_aligned_values_keep_their_brightness(image, bit_depth, brightness):
    pixels = quantize(image * brightness, bit_depth) << (16 - bit_depth)
    assert compute_error(write_png(pixels), image * brightness) <= 1.5


def test_dark_image_widened_from_8_bits_stays_dark(image):
    assert compute_error(write_png(quantize(image // 32, 16)), image // 32) == 0


@pytest.mark.parametrize("brightness", [1, 0.2, 0.04])
def test_declared_range_keeps_frames_consistent(image, brightness):
    expected = image * brightness
    pixels = quantize(expected, 12)
    significant_bits = bytes([12] * (3 if image.ndim == 3 else 1))
    assert compute_error(write_tiff(pixels, extratags=[(ExifTags.Base.MaxSampleValue, "H", 1, 4095)]), expected) <= 1
    assert compute_error(write_png(pixels, b"sBIT", significant_bits), expected) <= 1
    assert compute_error(write_png(pixels << 4 | pixels >> 8, b"sBIT", significant_bits), expected) <= 1
    assert compute_error(write_png(quantize(expected, 16), b"sRGB", b"\0"), expected) <= 1


def test_opaque_alpha_does_not_affect_range():
    pixels = np.dstack([quantize(IMAGE, 12), np.full(IMAGE.shape[:2], 65535, np.uint16)])
    assert compute_error(write_tiff(pixels), IMAGE) == 0


@pytest.mark.parametrize(("orientation", "quarter_turns"), [(3, 2), (6, 1), (8, 3)])
def test_12_bit_color_is_upright(orientation, quarter_turns):
    pixels = np.rot90(quantize(IMAGE, 12), quarter_turns)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    assert compute_error(write_png(pixels, b"eXIf", exif.tobytes().removeprefix(b"Exif\0\0")), IMAGE) == 0
    assert compute_error(write_tiff(pixels, extratags=[(ExifTags.Base.Orientation, "H", 1, orientation)]), IMAGE) == 0


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_planar_16_bit_tiff_is_rejected_instead_of_scrambled(compression):
    path = write_tiff(quantize(IMAGE, 12).transpose(2, 0, 1), planarconfig="separate", compression=compression)
    with pytest.raises(InputError, match="interleaved"):
        read_image(path)
