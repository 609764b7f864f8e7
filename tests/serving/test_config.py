from pathlib import Path

import pytest

from livestock_vision.errors import InputError
from livestock_vision.serving.camera_setup import GATE_FPS, PEN_FPS
from livestock_vision.serving.config import read_farm_config
from tests.support.farm import SECRET_URL, load_cameras, write_farm


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_names_and_secrets_stay_text(encoding, monkeypatch):
    monkeypatch.setenv("CAMERA_PASSWORD", "${OTHER}#")
    Path("barn").mkdir()
    text = """ckpt_path: model
mqtt: {host: localhost, username: 0123, password: ${CAMERA_PASSWORD}}
x-unused: &unused {fps: 2}
retention_days:
cameras:
  01: &pen
    source: rtsp://admin:${CAMERA_PASSWORD}@127.0.0.1/live
    tile: off
    expected_counts: {no: 7}
  Stall Süd:
    <<: *pen
    zones: south.yaml
"""
    Path("barn/farm.yaml").write_text(text, encoding, newline="\r\n")
    config = read_farm_config(Path("barn/farm.yaml"))
    assert list(config.cameras) == ["01", "Stall Süd"]
    assert (config.mqtt.username, config.mqtt.password, config.retention_days) == ("0123", "${OTHER}#", None)
    south = config.cameras["Stall Süd"]
    assert (south.source, south.tile) == ("rtsp://admin:${OTHER}#@127.0.0.1/live", "off")
    assert (south.zones, south.expected_counts) == (Path("barn/south.yaml"), {"no": 7})


@pytest.mark.parametrize(
    ("camera", "expected"),
    [
        ({"source": None}, "key `source`: This key is required"),
        ({"source": None, "url": SECRET_URL}, "key `url`: Unknown key"),
        ({"source": "${UNSET_CAMERA_URL}"}, "key `source`: Set the environment variable UNSET_CAMERA_URL"),
        ({"source": "pen.mp4"}, "key `source`: Expected an RTSP"),
        ({"source": "rstp://admin:s3cret@127.0.0.1/live"}, "key `source`: Invalid camera URL"),
        ({"source": [SECRET_URL]}, "key `source`: Expected a valid string"),
        ({"zones": "absent.yaml"}, "key `zones`: absent.yaml cannot be read"),
        ({"zones": SECRET_URL}, "key `zones`: Expected a path"),
        ({"zones": "lane.yaml", "expected_counts": {"near": 7}}, "key `expected_counts.near`: There is no such pen"),
        ({"expected_counts": {"all": -1}}, "key `expected_counts.all`: Expected greater"),
        ({"expected_counts": 7}, "key `expected_counts`: Expected `key: value`"),
        ({"fps": "fast"}, "key `fps`: Expected a valid number"),
        ({"tile": "large"}, "key `tile`: Expected auto"),
        ({"ckpt_path": "absent"}, "key `ckpt_path`"),
        ({"trust_certificate": "absent.pem"}, "key `trust_certificate`"),
    ],
)
def test_camera_error_names_camera_and_key(camera, expected):
    with pytest.raises(InputError) as error:
        load_cameras(write_farm({"good": {}, "north": camera}))
    assert f"farm.yaml, camera 'north', {expected}" in str(error.value)
    assert "s3cret" not in str(error.value)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "must be a mapping"),
        ("ckpt_path: a", "key `cameras`: This key is required"),
        ("cameras: [{source: 0}]", "key `cameras`: Expected `key: value`"),
        ("cameras:\n  north:", "camera 'north': Expected `key: value`"),
        ("cameras: {a: {source: 0}, a: {source: 1}}", "duplicate key a"),
        (f"cameras: {{'{SECRET_URL}': {{source: 0}}}}", "put the URL under `source:`"),
        ("cameras: {a: {source: 0}}", "camera 'a', key `ckpt_path`: This key is required"),
        ("cameras: {a: {source: 0, expected_counts: {all:7}}}", "key `expected_counts.all:7`"),
        ("token: $LIVESTOCK_TOKEN", "key `token`: Write an environment variable as ${NAME}"),
        ("token: '${LIVESTOCK_TOKEN:-s3cret}'", "key `token`: Write an environment variable"),
        ("mqtt: {host: localhost, password: a,s3cret}", "key `mqtt`: A key has no value"),
        ("mqtt:\n  password: !s3cret", "starts with * or ! in quotes"),
        ("mqtt:\n  password: *s3cret", "starts with * or ! in quotes"),
        ("cameras: {a: {source: 0}}\nmqtt:\n  host: localhost\n  password: #s3cret", "The value is empty"),
        ("cameras: {a: {source: 0}}\ntoken: s3cret", "key `token`: String should have at least 16"),
        ("cameras: {a: {source: 0}}\nmqtt: {host: 'mqtt://a:s3cret@localhost'}", "key `mqtt.host`"),
        ("cameras: {a: {source: 0}}\nmqtt: {host: localhost, prefix: 'a/#'}", "key `mqtt.prefix`"),
    ],
)
def test_invalid_structure_is_rejected(text, expected):
    Path("farm.yaml").write_text(text)
    with pytest.raises(InputError) as error:
        load_cameras(Path("farm.yaml"))
    assert expected in str(error.value)
    assert "s3cret" not in str(error.value)


def test_cameras_share_one_copy_of_each_model():
    Path("other.ckpt").touch()
    cameras = {"a": {}, "b": {"ckpt_path": "./model.ckpt", "zones": "lane.yaml"}, "c": {"ckpt_path": "other.ckpt"}}
    (a, b, c), _ = load_cameras(write_farm(cameras))
    assert a.predictor.backend is b.predictor.backend is not c.predictor.backend
    assert (a.fps, b.fps) == (PEN_FPS, GATE_FPS)
