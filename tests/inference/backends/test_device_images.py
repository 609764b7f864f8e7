"""Decoding and resizing on a device. Without a GPU, the same code runs on the CPU."""

import io
from contextlib import nullcontext
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import torchvision
from PIL import ExifTags, Image

from livestock_vision.inference.backends.device_images import DeviceImageResizer, downsample_image
from livestock_vision.inference.pipeline import predict_sources
from livestock_vision.inference.sources import find_sources
from livestock_vision.media.resize import resize_image
from tests.support.blob_model import create_blob_predictor, draw_blob_grid
from tests.support.cuda_graphs import DEVICES, FakeCUDAGraph, assert_no_host_transfers, prepare_device


@pytest.fixture(params=DEVICES)
def resizer(request, monkeypatch):
    return DeviceImageResizer(prepare_device(request.param, monkeypatch), nullcontext())


def draw_texture(height=192, width=272):
    cells = np.random.default_rng(0).integers(256, size=(5, 7, 3), dtype=np.uint8)
    return cv2.resize(cells, (width, height))


def encode_image(pixels, mode="RGB", image_format="JPEG", orientation=1, **options):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    buffer = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(buffer, image_format, exif=exif, **options)
    return buffer.getvalue()


def write_file(name, content):
    Path(name).write_bytes(content)
    return Path(name)


def assert_matches_host(actual, source, tolerance):
    expected = resize_image(source, 96)
    assert actual.original_size == expected.original_size
    np.testing.assert_allclose(actual.pixels, expected.pixels, atol=tolerance)


@pytest.mark.parametrize("size", [(200, 333), (192, 384), (701, 150), (1, 500), (97, 97)])
def test_frame_matches_opencv(resizer, size):
    frame = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)
    frame.flags.writeable = False
    assert_matches_host(*resizer([frame], 96), frame, tolerance=1)


@pytest.mark.parametrize("size", [(192, 272), (191, 275)])
def test_jpeg_matches_host_in_every_orientation_and_color_format(resizer, size, caplog):
    variants = [{"orientation": orientation} for orientation in range(10)]
    variants += [{"mode": "L"}, {"subsampling": 0}, {"subsampling": 1}, {"restart_marker_rows": 1}]
    texture = draw_texture(*size)
    paths = [write_file(f"{index}.jpg", encode_image(texture, **options)) for index, options in enumerate(variants)]
    paths.append(write_file("trailer.jpg", encode_image(texture) + b"\xff\xd8video"))
    for path, actual in zip(paths, resizer(paths, 96), strict=True):
        assert_matches_host(actual, path, tolerance=12)
    assert not caplog.records


def test_results_and_rejections_equal_those_of_host(resizer, monkeypatch):
    image, _ = draw_blob_grid((192, 256), radius=20, spacing=64)
    herd, _ = draw_blob_grid((200, 400), radius=8, spacing=50)
    jpeg = encode_image(image)
    device_files = {
        "plain.jpg": jpeg,
        "rotated.jpg": encode_image(image, orientation=6),
        "gray.jpg": encode_image(image, "L"),
        "black.jpg": encode_image(0 * image),
        "tiled.jpg": encode_image(herd),
        "dark.jpg": encode_image(draw_texture(128, 128) // 7),
    }
    host_files = {
        "cmyk.jpg": encode_image(image, "CMYK"),
        "progressive.jpg": encode_image(image, progressive=True),
        "png.jpg": encode_image(image, image_format="PNG"),
        "small.jpg": encode_image(image[:48, :64]),
        "truncated.jpg": jpeg[: len(jpeg) // 2],
        "no-end-marker.jpg": jpeg[:-2],
        "stray-marker.jpg": jpeg[:-500] + b"\xff\xc4\0\x09" + jpeg[-500:],
        "empty.jpg": b"",
    }
    paths = [write_file(name, content) for name, content in (device_files | host_files).items()]
    paths.append(Path("missing.jpg"))
    predictor = create_blob_predictor(monkeypatch)

    def predict_files():
        results = predict_sources(predictor, find_sources(paths), 0.5, lambda canvas, _: canvas)
        return [
            (result.status, result.error, repr(result.predictions), np.array(result.overlay, float).tobytes())
            for result in results
        ]

    expected = predict_files()
    predictor.backend.image_resizer = resizer
    predictor.backend.preferred_batch_size = 8
    assert predict_files() == expected
    assert {"ok", "black", "dark", "unreadable"} <= {status for status, *_ in expected}
    assert expected[4][2] == "Instances(32 pig in 400x200)"
    assert [path.name for path, image in zip(paths, resizer(paths, 64), strict=True) if image] == list(device_files)


def raise_runtime_error(images):
    raise RuntimeError("nvJPEG is not available")


@pytest.mark.parametrize("corrupt_images", [raise_runtime_error, lambda images: [image.flip(0) for image in images]])
def test_faulty_decoder_is_disabled_with_one_warning(resizer, corrupt_images, monkeypatch, caplog):
    decode_jpeg = torchvision.io.decode_jpeg
    monkeypatch.setattr(torchvision.io, "decode_jpeg", lambda *arguments: corrupt_images(decode_jpeg(*arguments)))
    path = write_file("a.jpg", encode_image(draw_texture()))
    assert resizer([path, path], 96) == [None, None]
    jpeg_image, frame_image = resizer([path, draw_texture()], 96)
    assert jpeg_image is None and frame_image is not None
    assert caplog.text.count("on the CPU") == 1


def test_downsampling_has_no_host_transfers():
    with FakeCUDAGraph() as graph:
        resized = downsample_image(torch.zeros(3, 1080, 1920, dtype=torch.uint8, device="meta"), (288, 512), 2)
    assert resized.shape == (288, 512, 3)
    assert_no_host_transfers(graph, min_call_count=5)
