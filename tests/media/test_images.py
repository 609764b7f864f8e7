import io
import os
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

from livestock_vision import InputError, read_image
from livestock_vision.media import images
from livestock_vision.media.images import read_image_size, write_jpeg
from tests.support.file_size_limit import limit_file_size

IMAGE = np.random.default_rng(0).integers(256, size=(3, 5, 3), dtype=np.uint8).repeat(16, 0).repeat(16, 1)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tiff"])
@pytest.mark.parametrize(("orientation", "quarter_turns"), [(1, 0), (3, 2), (6, 1), (8, 3)])
def test_read_image_applies_exif_orientation_once(suffix, orientation, quarter_turns):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    path = Path(f"돼지 1.{suffix.upper()}")
    Image.fromarray(np.rot90(IMAGE, quarter_turns)).save(path, exif=exif, lossless=True, subsampling=0)
    assert read_image_size(path) == IMAGE.shape[:2]
    assert np.abs(read_image(path).astype(int) - IMAGE).mean() < 3


def test_camera_raw_is_not_decoded_as_its_thumbnail():
    Image.fromarray(IMAGE).save("a.NEF", "TIFF")
    with pytest.raises(InputError, match=r"a\.NEF is in an unsupported image format \(camera RAW\)"):
        read_image("a.NEF")


@pytest.mark.parametrize("mode", ["RGBA", "P", "CMYK", "L", "LA"])
def test_read_image_converts_mode_to_rgb(mode):
    image = Image.fromarray(IMAGE)
    converted_image = image.quantize() if mode == "P" else image.convert(mode)
    converted_image.save("a.tif")
    expected = np.asarray(image.convert("L").convert("RGB")) if "L" in mode else IMAGE
    assert np.array_equal(read_image("a.tif"), expected)


def test_read_image_rejects_truncated_file_and_non_image():
    jpeg = io.BytesIO()
    Image.fromarray(IMAGE).save(jpeg, "JPEG", quality=100)
    for content in (jpeg.getvalue()[:-200], b"", b"<html>"):
        Path("a.jpg").write_bytes(content)
        with pytest.raises(InputError, match=r"a\.jpg"):
            read_image("a.jpg")


def test_read_image_error_omits_url_password():
    with pytest.raises(InputError, match="does not exist") as raised:
        read_image("http://admin:s3cret@cam/snapshot.jpg")
    assert "s3cret" not in str(raised.value)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_pixel_limit_is_checked_before_decoding():
    Image.new("1", (12_000, 11_000)).save("oversized.png", compress_level=1)
    with pytest.raises(InputError, match="120 megapixels"):
        read_image_size(Path("oversized.png"))
    Image.new("1", (12_000, 9_000)).save("phone.png", compress_level=1)
    assert read_image_size(Path("phone.png")) == (9_000, 12_000)


def test_heic_error_names_missing_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "pi_heif", None)
    read_image_without_heif = runpy.run_path(images.__file__)["read_image"]
    Path("horse.HEIC").write_bytes(b"\0\0\0\x18ftypheic\0\0\0\0mif1heic")
    with pytest.raises(InputError, match=r"horse\.HEIC is a HEIC image.*pi-heif.*Python 3\.14"):
        read_image_without_heif("horse.HEIC")
    write_jpeg(Path("horse.jpg"), IMAGE)
    assert read_image_without_heif("horse.jpg").shape == IMAGE.shape


def test_write_jpeg_leaves_no_partial_file_on_full_disk():
    with limit_file_size(100), pytest.raises(OSError) as raised:
        write_jpeg(Path("overlays/a.jpg"), IMAGE)
    assert raised.value.filename == str(Path("overlays/a.jpg"))
    assert os.listdir("overlays") == []
