import json
from http import HTTPStatus
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image

import livestock_vision as lv
from tests.support.labeling import create_unlabeled_dataset, fetch_image_urls, send_request, serve_dataset

pytestmark = pytest.mark.slow


def test_invalid_requests_are_rejected_with_reason(dataset_directory, small_sam):
    root = create_unlabeled_dataset(dataset_directory / "val", 1)
    annotation = {"className": "pig", "mask": [0, 9]}
    valid_record = {"revision": "", "state": "done", "height": 90, "width": 120, "annotations": [annotation]}
    with serve_dataset(root, small_sam) as port:
        [image_url] = fetch_image_urls(port)
        for overrides, expected_message in (
            ({"annotations": []}, "at least one instance"),
            ({"state": "empty"}, "must have no instances"),
            ({"height": 45}, "resized"),
            ({"annotations": [annotation | {"className": " "}]}, "must not be empty"),
            ({"annotations": [annotation | {"mask": [0, 90 * 120 + 1]}]}, "Invalid mask"),
            ({"annotations": [annotation | {"mask": [9, 3]}]}, "Invalid mask"),
            ({"annotations": [{"className": "pig"}]}, "a mask or a box"),
            ({"annotations": [annotation] * 2501}, "2500"),
        ):
            status_code, body = send_request(port, "PUT", f"{image_url}/record", valid_record | overrides)
            assert status_code == HTTPStatus.BAD_REQUEST
            assert expected_message in json.loads(body)["detail"]
        assert send_request(port, "POST", f"{image_url}/prompt", {"clicks": []})[0] == HTTPStatus.BAD_REQUEST
    assert not (root / "livestock-labels").exists()


def test_image_is_served_with_exif_orientation_applied(small_sam):
    pixels = np.zeros((40, 60, 3), np.uint8)
    pixels[:, :30] = 255
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # Rotate 90 degrees clockwise.
    Image.fromarray(pixels).save("phone.jpg", exif=exif)
    with serve_dataset(Path.cwd(), small_sam) as port:
        [image_url] = fetch_image_urls(port)
        _, jpeg_bytes = send_request(port, "GET", f"{image_url}/jpeg")
        _, record_json = send_request(port, "GET", f"{image_url}/record")
    served_pixels = lv.read_image(jpeg_bytes)
    record = json.loads(record_json)
    assert served_pixels.shape[:2] == (record["height"], record["width"]) == (60, 40)
    assert np.abs(served_pixels.astype(int) - np.rot90(pixels, -1)).mean() < 2
