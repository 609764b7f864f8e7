import errno
import json
import shutil
import subprocess
from pathlib import Path

import pytest

import livestock_vision as lv
from livestock_vision.media.images import write_jpeg
from livestock_vision.media.video import VideoReader
from livestock_vision.media.video_writer import VideoWriter
from tests.support.count_outputs import find_files_containing, read_rows
from tests.support.environment import require_executable
from tests.support.lane import FPS, make_camera_script, mock_cameras, render_lane_frame, write_video
from tests.support.lane_model import mock_model

CAMERA_URL = "rtsp://admin:s3cret@127.0.0.1/secretpath"


@pytest.fixture
def lane_model(monkeypatch):
    mock_model(monkeypatch)


def write_lane_image(path):
    write_jpeg(Path(path), render_lane_frame((40, 60)))


@pytest.mark.slow
def test_output_matches_predictor_and_is_readable_as_dataset(trained_run, run_cli):
    image_directory = trained_run.parent / "data/test"
    assert run_cli("predict", image_directory, "--ckpt_path", trained_run, "--out", "out").exit_code == 0
    predictor = lv.load(trained_run)
    dataset = lv.read_dataset("out")
    assert len(dataset.samples) == len(list(Path("out/overlays").iterdir())) == 12
    for sample in dataset.samples:
        assert sample.instances.masks == predictor(sample.path).masks == predictor(lv.read_image(sample.path)).masks
    rows = read_rows("out/instances.csv")
    assert len(rows) == dataset.count_instances_by_class()["pig"] > 12
    assert min(float(row["score"]) for row in rows) >= predictor.threshold
    assert lv.predict(image_directory, predictor, threshold=0.001, overlays=False).instances > len(rows)


def test_corrupt_image_is_skipped_and_filenames_are_preserved(lane_model, run_cli):
    for name in ("=SUM(1).JPG", "a/돼지.jpg", "b/돼지.jpg"):
        write_lane_image(f"in/{name}")
    Path("in/0 truncated.jpg").write_bytes(Path("in/a/돼지.jpg").read_bytes()[:900])
    result = run_cli("predict", "in", "--out", "out")
    assert result.exit_code == 1
    assert "0 truncated.jpg" in result.stderr
    assert {row["source"] for row in read_rows("out/instances.csv")} == {"'=SUM(1).JPG", "a/돼지.jpg", "b/돼지.jpg"}
    assert len(list(Path("out/overlays").rglob("*.jpg"))) == 3

    overwrite_arguments = ("--out", "out", "--overwrite", "true")
    run_cli("predict", "in", "--out", "out").assert_error("--overwrite")
    run_cli("predict", "in/0 truncated.jpg", *overwrite_arguments).assert_error("0 truncated.jpg")
    run_cli("predict", "out/overlays", *overwrite_arguments).assert_error("overwrite the input")
    assert len(list(Path("out/overlays").rglob("*.jpg"))) == 3


@pytest.mark.slow
def test_video_timestamps_are_preserved_and_corrupt_video_is_skipped(lane_model, run_cli):
    write_video("constant.avi", [render_lane_frame((40 + offset, 60)) for offset in range(20)])
    gap_filter = "setpts='(N + 25 * gte(N, 10)) / 25 / TB'"  # a 1 s gap before frame 10
    ffmpeg = require_executable("ffmpeg")
    subprocess.run(
        [ffmpeg, "-v", "error", "-i", "constant.avi", "-vf", gap_filter, "-vsync", "vfr", "gap.mp4"], check=True
    )
    Path("corrupt.mp4").write_bytes(b"not a video")
    result = run_cli("predict", "corrupt.mp4", "gap.mp4", "--out", "out")
    assert result.exit_code == 1
    assert "corrupt.mp4" in result.stderr
    expected_times = [index / FPS + (index >= 10) for index in range(20)]
    assert [float(row["time_s"]) for row in read_rows("out/instances.csv")] == pytest.approx(expected_times)
    assert json.loads(Path("out/predictions.json").read_text())["images"][3]["file_name"] == "gap_frame_000003.jpg"
    overlay = VideoReader(Path("out/overlays/gap.webm"))
    assert overlay.frame_count / overlay.fps == pytest.approx(1.8, abs=0.15)


def test_overwrite_removes_only_recorded_files(lane_model):
    write_lane_image("first.jpg")
    write_lane_image("second.jpg")
    lv.predict("first.jpg", out="out")
    shutil.copy("first.jpg", "out/overlays/user.jpg")
    lv.predict("second.jpg", out="out", overwrite=True)
    assert sorted(path.name for path in Path("out/overlays").iterdir()) == ["second.jpg", "user.jpg"]


def test_overwrite_replaces_unrecorded_table(lane_model):
    write_lane_image("pen.jpg")
    Path("out").mkdir()
    Path("out/instances.csv").write_text("source\nstale.jpg\n")
    lv.predict("pen.jpg", out="out", overwrite=True)
    assert [row["source"] for row in read_rows("out/instances.csv")] == ["pen.jpg"]


def test_camera_output_is_locked_and_contains_no_secret(lane_model, monkeypatch):
    write_lane_image("pen.jpg")

    def generate_script():
        yield from make_camera_script([30, 32])
        for source in (CAMERA_URL, "pen.jpg"):
            with pytest.raises(lv.InputError, match="in use"):
                lv.predict(source, out="out", overwrite=True)

    mock_cameras(monkeypatch, generate_script())
    assert lv.predict(CAMERA_URL, out="out").images == 2
    assert len(read_rows("out/instances.csv")) == 2
    assert find_files_containing("out", "s3cret") == find_files_containing("out", "secretpath") == []


def test_second_prediction_of_files_is_rejected(lane_model, monkeypatch):
    write_video("lane.avi", [render_lane_frame((40, 60))])
    errors = []

    def start_second_prediction(*_):
        with pytest.raises(lv.InputError, match="in use") as error:
            lv.predict("lane.avi", out="out", overwrite=True)
        errors.append(error)

    monkeypatch.setattr(VideoWriter, "write_frame", start_second_prediction)
    lv.predict("lane.avi", out="out")
    assert len(errors) == 1
    assert len(read_rows("out/instances.csv")) == 1


@pytest.mark.parametrize("command", ["predict", "count"])
@pytest.mark.parametrize("videos", [["a.avi"], ["a.avi", "b.avi"]], ids=["last_video", "earlier_video"])
def test_overlay_video_failure_is_an_error(command, videos, lane_model, skip_plot_rendering, run_cli, monkeypatch):
    original_close = VideoWriter.close

    def close_with_full_disk(writer):
        original_close(writer)
        if writer.path.name == "a.webm":
            raise OSError(errno.ENOSPC, "No space left on device", str(writer.path))

    for video in videos:
        write_video(video, [render_lane_frame((40, 60))])
    monkeypatch.setattr(VideoWriter, "close", close_with_full_disk)
    run_cli(command, *videos, "--out", "out").assert_error("a.webm")
