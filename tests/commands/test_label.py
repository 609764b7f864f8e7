import os
from http import HTTPStatus
from pathlib import Path

import pytest

import livestock_vision as lv
from benchmarks.support.labeling_page import LabelServerProcess
from benchmarks.support.synthetic_horse import render_horse_mask
from livestock_vision.pretrained import DEFAULT_SAM
from livestock_vision.web.server import create_listener, serve_in_thread
from tests.support.environment import require_hub_model
from tests.support.labeling import create_unlabeled_dataset, fetch_image_urls, send_request
from tests.support.measurement import segment_by_color, write_mask_video


@pytest.fixture
def dataset_root(dataset_directory):
    """A dataset directory with one unlabeled image."""
    return create_unlabeled_dataset(dataset_directory / "val", 1)


def test_label_rejects_directory_without_images(run_cli):
    Path("empty").mkdir()
    run_cli("label", "empty", "--port", 0).assert_error("no images", "livestock frames")
    assert os.listdir("empty") == []


def test_label_rejects_missing_directory(run_cli):
    run_cli("label", "missing").assert_error("does not exist")


@pytest.mark.parametrize(
    ("arguments", "expected_substrings"),
    [
        (["--port", 70000], ["--port"]),
        (["--cache_gb", -1], ["--cache_gb"]),
        pytest.param(["--port", 0, "--sam", "./missing"], ["--sam", "not a directory"], marks=pytest.mark.slow),
    ],
)
def test_label_rejects_invalid_option_and_writes_nothing(dataset_root, run_cli, arguments, expected_substrings):
    run_cli("label", dataset_root, "--classes", "pig", *arguments).assert_error(*expected_substrings)
    assert os.listdir(dataset_root) == ["0.jpg"]


def test_label_rejects_port_in_use(dataset_root, run_cli):
    with create_listener(0) as listener:
        run_cli("label", dataset_root, "--port", listener.getsockname()[1]).assert_error("--port", "in use")
    assert os.listdir(dataset_root) == ["0.jpg"]


def test_label_rejects_read_only_dataset(dataset_root, run_cli, monkeypatch):
    # File permissions have no effect on the dataset_root user, so the access check is mocked.
    monkeypatch.setattr(os, "access", lambda path, mode: not (path == dataset_root and mode == os.W_OK))
    run_cli("label", dataset_root, "--port", 0).assert_error("read-only")
    assert os.listdir(dataset_root) == ["0.jpg"]


@pytest.mark.slow
def test_label_locks_dataset_and_prints_only_expected_output(dataset_root, run_cli):
    with LabelServerProcess(dataset_root, "--classes", "pig", "--sam", require_hub_model(DEFAULT_SAM)) as server:
        expected_filenames = os.listdir(dataset_root)
        # The dataset lock is reported in preference to the port conflict.
        for port in (0, server.port):
            run_cli("label", dataset_root, "--port", port).assert_error(f"{dataset_root} is in use", "livestock label")
        assert os.listdir(dataset_root) == expected_filenames

        [image_url] = fetch_image_urls(server.port)
        record = {"revision": "", "state": "empty", "height": 90, "width": 120, "annotations": []}
        assert send_request(server.port, "PUT", f"{image_url}/record", record)[0] == HTTPStatus.OK
        assert send_request(server.port, "GET", f"{image_url}/embedding-status")[0] == HTTPStatus.OK
        assert send_request(server.port, "POST", "/api/shutdown")[0] == HTTPStatus.OK
        assert server.wait_for_exit() == 0

    assert server.output.splitlines() == [
        f"Labeling 1 images at {server.url} (press Ctrl-C to stop)",
        f"Wrote {dataset_root / 'livestock-labels' / 'annotations.coco.json'}",
        "1 of 1 images are done",
        f"Labels in {dataset_root}",
    ]
    assert sorted(os.listdir(dataset_root)) == ["0.jpg", "livestock-labels"]


def test_label_opens_measure_result_with_key_frame_of_video(run_cli, monkeypatch):
    monkeypatch.setattr("livestock_vision.measurement.pipeline.load_segmenter", lambda *_: segment_by_color)
    horse_mask = render_horse_mask(px_per_cm=1)
    write_mask_video("walk.mp4", [0 * horse_mask] * 2 + [horse_mask] * 3)
    write_mask_video("empty.mp4", [0 * horse_mask] * 3)
    lv.measure(["walk.mp4", "empty.mp4"], out="result", overlays=False)
    responses = []

    def request_images(build_app, listener, *_):
        with serve_in_thread(build_app(lambda: None), listener):
            port = listener.getsockname()[1]
            responses.extend(send_request(port, "GET", f"{url}/jpeg") for url in fetch_image_urls(port))

    monkeypatch.setattr("livestock_vision.commands.label._serve_page", request_images)
    result = lv.label("result", port=0)
    assert (result.images, result.finished, result.landmarks) == (2, 0, Path("result/landmarks.json").resolve())
    [(_, key_frame_jpeg), (_, error_body)] = responses
    assert segment_by_color(lv.read_image(key_frame_jpeg)).area == pytest.approx((horse_mask > 0).sum(), rel=0.05)
    assert b"refused video" in error_body

    run_cli("label", "result", "--classes", "pig").assert_error("--classes")
    Path("result/sources.json").unlink()
    run_cli("label", "result/landmarks.json").assert_error("sources.json", "livestock measure")
