import re
from pathlib import Path

import pytest

from livestock_vision import InputError
from livestock_vision.checkpoints.lookup import find_checkpoint
from livestock_vision.datasets.readers import resolve_dataset_root
from livestock_vision.media.urls import (
    INVALID_URL_NAME,
    get_camera_name,
    get_legacy_camera_name,
    is_camera,
    redact_urls,
    reject_cameras,
    to_capture_source,
)

INVALID_URLS = [
    "http://cam/v?pwd=x@s3cret",
    "http://a:s3cret@cam/v?user=me@farm.example",
    "rtsp://a:s3cret10.0.0.2/v",
    "a:s3cret@cam/v",
    "//a:s3cret@cam/v",
    "rtsp//a:s3cret@cam/v",
    "rtsp:a:s3cret@cam/v",
    "rtsp;//a:s3cret@cam/v",
    "rstp://a:s3cret@cam/v",
    "rtsp ://a:s3cret@cam/v",
    "rtsp: //a:s3cret@cam/v",
    "rtsp://a:s3cret@ cam/v",
    "rtsp//cam/admin/s3cret",
    "10.0.0.2/admin/s3cret",
    "cam:554/s3cret",
    "cam/video.cgi?pwd=s3cret",
    "a.s3cret@cam/stream",
    "a s3cret@cam.farm.example/live.mp4",
    "s3cret/x@cam.local",
    "s3cret@[fe80::1]/v",
]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("rtsp://admin:s3cret@cam:554/live", "rtsp://cam:554/live"),
        ("'rtsp://admin:s3c/ret#?@cam/live?ch=2'", "rtsp://cam/live?ch=2"),
        ("rtsp://admin:my s3cret@[fe80::1]:554/stream1", "rtsp://[fe80::1]:554/stream1"),
        ("rtsp://admin:s3cret@cam/Streaming/Channels/101", "rtsp://cam/Streaming/Channels/101"),
        ("rtsp://cam/cam/realmonitor?channel=1&subtype=0", "rtsp://cam/cam/realmonitor?channel=1&subtype=0"),
        ("rtsp://cam/h264Preview_01_main", "rtsp://cam/h264Preview_01_main"),
        ("HTTP://cam/video.cgi?user=admin&pwd=s3cret&channel=1", "http://cam/video.cgi?channel=1"),
        ("0", "webcam 0"),
    ],
)
def test_camera_name_keeps_allowlisted_parts(source, expected):
    assert get_camera_name(source) == expected


@pytest.mark.parametrize(
    ("url", "expected_prefix"),
    [
        ("rtsps://cam:7441/s3cretAbCdEf012345?enableSrtp", "rtsps://cam:7441/***"),
        ("rtsp://cam/0b1e8e0c-5d3a-4f6b-9a57-2c1d7e9f4a10", "rtsp://cam/***"),
        ("rtsp://cam/live/abcdefgh", "rtsp://cam/live/***"),
        ("rtsp://cam/1234/stream1", "rtsp://cam/***/stream1"),
        ("rtsp://cam/admin/secret/h264", "rtsp://cam/***/***/h264"),
        ("rtsp://cam/user=admin_password=s3cret_channel=1.sdp", "rtsp://cam/***"),
        ("http://cam/video.cgi?user=admin&pwd=s3&cret&channel=1", "http://cam/video.cgi?channel=1"),
        ("http://cam/video?src=s3cret&id=1234", "http://cam/video"),
    ],
)
def test_camera_name_replaces_unknown_parts_with_hash(url, expected_prefix):
    assert re.fullmatch(re.escape(expected_prefix) + "#[0-9a-f]{4}", get_camera_name(url))


def test_camera_name_hash_is_stable_and_distinguishes_cameras():
    assert get_camera_name("rtsp://cam/north") == "rtsp://cam/***#31f5"
    assert get_camera_name("rtsp://cam/south") != get_camera_name("rtsp://cam/north")


@pytest.mark.parametrize(
    "template",
    [
        "rtsp://{0}:{1}@cam/north",
        "rtsp://cam/north?user={0}&pwd={1}",
        "rtsp://cam/user={0}_password={1}_channel=1.sdp",
    ],
)
def test_camera_name_does_not_depend_on_credentials(template):
    assert get_camera_name(template.format("admin", "old")) == get_camera_name(template.format("viewer", "n_ew"))


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("rtsp://admin:s3cret@cam:554/pen-north", "rtsp://cam:554/pen-north"),
        ("rtsps://cam:7441/s3cretAbCdEf012345?enableSrtp", "rtsps://cam:7441/***"),
        ("HTTP://cam/video.cgi?user=admin&pwd=s3&cret&channel=1", "http://cam/video.cgi?channel=1"),
        ("rtsp://cam/user=admin_password=s3cret_channel=1.sdp", "rtsp://cam/user***"),
        ("0", "webcam 0"),
    ],
)
def test_legacy_camera_name_matches_released_version(source, expected):
    assert get_legacy_camera_name(source) == expected


@pytest.mark.parametrize("url", INVALID_URLS)
def test_invalid_url_is_neither_opened_nor_echoed(url):
    assert is_camera(url)
    assert get_camera_name(url) == INVALID_URL_NAME
    with pytest.raises(InputError, match="%40") as open_error:
        to_capture_source(url)
    with pytest.raises(InputError, match="accept a camera") as rejection:
        reject_cameras(["a.jpg", url])
    assert "s3cret" not in f"{open_error.value} {rejection.value}"


@pytest.mark.parametrize("url", ["rtsp://admin:s3cret@cam/live", "rtsp://cam/s3cret/", *INVALID_URLS])
def test_redact_urls_covers_every_quoted_form(url):
    message = f"Got {url}, {url!r} and {Path(url).absolute()}."
    assert "s3cret" not in redact_urls(message, ["count", url])
    assert "s3cret" not in redact_urls(message, ["count", f"--zones={url}"])


def test_redact_urls_covers_password_split_by_shell():
    arguments = ["measure", "rtsp://admin:1234", "a", "s3cret@cam/live"]
    message = redact_urls(f"Unrecognized arguments: {' '.join(arguments[1:])}", arguments)
    assert message == f"Unrecognized arguments: {INVALID_URL_NAME} {INVALID_URL_NAME} {INVALID_URL_NAME}"


def test_paths_are_not_cameras():
    existing_names = ["0", "12:30@pen.jpg", "10.0.0.2/pen.mp4", "me@farm"]
    for name in existing_names:
        Path(name).mkdir(parents=True)
    for source in [
        *existing_names,
        "missing.jpg",
        "http/a.jpg",
        "me@farm/missing.jpg",
        "pig@night.jpg",
        "pig@2x.png",
        r"C:\images\pig@2x.png",
    ]:
        assert not is_camera(source)


def test_to_capture_source_percent_encodes_credentials():
    assert to_capture_source("rtsp://admin:a@b#d@cam/live") == "rtsp://admin:a%40b%23d@cam/live"


@pytest.mark.parametrize(
    "url", ["a;s3cret@10.0.0.2/v", "s3cret@cam:554", "rtsp/cam/admin/s3cret", "--rtsp://a:s3cret@cam/v"]
)
def test_redact_urls_covers_mistyped_separators(url):
    assert "s3cret" not in redact_urls(f"{url} does not exist.", ["count", url])


@pytest.mark.parametrize("resolve_path", [find_checkpoint, resolve_dataset_root])
@pytest.mark.parametrize("url", ["rtsp://a:s3cret@cam/v", "rtsp//a:s3cret@cam/v"])
def test_url_passed_as_path_is_not_echoed(resolve_path, url):
    with pytest.raises(InputError, match="does not exist") as error:
        resolve_path(url)
    assert "s3cret" not in str(error.value)
