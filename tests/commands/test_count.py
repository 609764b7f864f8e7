"""`count` on images and videos. Cameras are tested in test_count_cameras.py."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import livestock_vision as lv
from livestock_vision.counting.diagnostics import STATUS_REMEDIES
from livestock_vision.inference import frame_source
from livestock_vision.inference.frames import FrameStatus
from livestock_vision.inference.pipeline import predict_sources
from livestock_vision.media.video import VideoReader
from tests.support.count_outputs import read_rows
from tests.support.lane import LANE_ZONES, make_camera_script, mock_cameras, render_lane_frame, write_video
from tests.support.lane_model import mock_model


@pytest.fixture
def lane_model(monkeypatch):
    mock_model(monkeypatch)
    Path("zones.yaml").write_text(LANE_ZONES)


@pytest.fixture(scope="module")
def lane_frames():
    """One pig crosses in, out and in again, while another stays in the left pen."""
    x_positions = [*range(30, 130, 4), *range(130, 30, -4), *range(30, 130, 4), *[130] * 60]
    return [render_lane_frame((x, 35), (30, 92)) for x in x_positions]


@pytest.mark.slow
def test_image_counts_match_test_metrics_and_corrupt_image_has_no_count(trained_run, run_cli):
    image_directory = shutil.copytree(trained_run.parent / "data/test", Path("images"))
    expected_counts = {sample.name: len(sample.instances) for sample in lv.read_dataset(image_directory).samples}
    (image_directory / "corrupt.jpg").write_bytes(b"")
    assert run_cli("count", image_directory, "--ckpt_path", trained_run, "--out", "out").exit_code == 1
    corrupt_row, *rows = read_rows("out/counts.csv")
    assert (corrupt_row["source"], corrupt_row["count"], corrupt_row["status"]) == ("corrupt.jpg", "", "unreadable")
    assert {(row["zone"], row["class"], row["status"]) for row in rows} == {("all", "pig", "ok")}
    mean_error = np.mean([abs(int(row["count"]) - expected_counts[row["source"]]) for row in rows])
    assert mean_error == pytest.approx(lv.test(trained_run).metrics["count_mae"])
    assert mean_error < 1
    assert len(list(Path("out/overlays").iterdir())) == 12


@pytest.mark.slow
def test_video_and_camera_raw_counts_match_predictor(trained_run, monkeypatch, skip_plot_rendering):
    predictor = lv.load(trained_run)
    write_video("pen.avi", [lv.read_image(path) for path in sorted(trained_run.parent.glob("data/test/*.jpg"))])
    with lv.count("pen.avi", predictor, overlays=False, lazy=True) as result:
        records = list(result)
    expected = [len(predictor(record.image, predictor.count_threshold)) for record in records]
    assert [record.raw_counts["all"]["pig"] for record in records] == expected
    assert sum(expected) > len(records) == 12

    mock_cameras(monkeypatch, make_camera_script([40, 120]))
    with lv.count("rtsp://127.0.0.1/live", predictor, overlays=False) as result:
        records = list(result)
    expected = [len(predictor(record.image, predictor.count_threshold)) for record in records]
    assert [record.raw_counts["all"]["pig"] for record in records] == expected
    assert len(records) == 2


@pytest.mark.slow
def test_video_is_counted_by_pen_and_gate(lane_model, lane_frames, run_cli):
    write_video("lane 100%d.avi", lane_frames)
    result = run_cli("count", "lane 100%d.avi", "--zones", "zones.yaml", "--out", "out")
    assert result.exit_code == 0
    assert "in 2, out 1, net 1" in result.stdout
    assert "warning" not in result.stderr
    crossings = read_rows("out/crossings.csv")
    assert [row["direction"] for row in crossings] == ["in", "out", "in"]
    assert len({row["track"] for row in crossings}) == 1
    assert [float(row["time_s"]) for row in crossings] == pytest.approx([0.65, 1.65, 2.65], abs=0.15)
    assert all(lv.read_image(Path("out", row["still"])).shape == (120, 160, 3) for row in crossings)
    zone_counts = [(row["zone"], row["count"]) for row in read_rows("out/counts.csv")]
    assert len(zone_counts) == 2 * len(lane_frames)
    assert zone_counts[:2] == [("left", "2"), ("'=right", "0")]
    assert zone_counts[-2:] == [("left", "1"), ("'=right", "1")]
    assert VideoReader(Path("out/overlays/lane 100%d.webm")).count_frames() == len(lane_frames)
    assert read_rows("out/report_figures/gates-door-pig.csv")[-1]["Animals"] == "1.0"


@pytest.mark.slow
def test_zones_scale_to_video_size(lane_model, lane_frames, skip_plot_rendering):
    write_video("large.avi", lane_frames, (320, 256))
    result = lv.count("large.avi", zones="zones.yaml", overlays=False, every=2)
    assert result.gates == {"large.avi": {"door": {"pig": {"in": 2, "out": 1, "net": 1}}}}
    assert [record.frame for record in result] == list(range(0, len(lane_frames), 2))
    assert [row["direction"] for record in result for row in record.crossings] == ["in", "out", "in"]


def test_images_are_counted_by_pen_and_black_image_has_no_count(lane_model, run_cli):
    Path("images").mkdir()
    Image.fromarray(render_lane_frame((30, 30), (30, 90), (125, 60))).save("images/a.png")
    Image.new("RGB", (160, 120)).save("images/b.png")
    Image.fromarray(render_lane_frame()).rotate(90, expand=True).save("images/c.png")
    Image.fromarray(render_lane_frame()).save("images/d.png")
    assert run_cli("count", "images", "--zones", "zones.yaml", "--out", "out").exit_code == 1
    assert [(row["count"], row["status"]) for row in read_rows("out/counts.csv")] == [
        ("2", "ok"),
        ("1", "ok"),
        *[("", "black")] * 2,
        *[("", "misfit")] * 2,
        *[("0", "ok")] * 2,
    ]


def mock_statuses(monkeypatch, statuses):
    """Give the results of the pipeline the elements of `statuses`, in order."""

    def predict_with_statuses(*arguments, **options):
        results = zip(predict_sources(*arguments, **options), statuses, strict=True)
        return (replace(result, status=FrameStatus(status)) for result, status in results)

    monkeypatch.setattr(frame_source, "predict_sources", predict_with_statuses)


@pytest.mark.parametrize("status", STATUS_REMEDIES)
def test_unreliable_image_keeps_only_raw_count(status, lane_model, monkeypatch, run_cli):
    for name in ("a.png", "b.png"):
        Image.fromarray(render_lane_frame((30, 30), (125, 60))).save(name)
    mock_statuses(monkeypatch, ["ok", status])
    result = run_cli("count", "a.png", "b.png", "--out", "out")
    assert result.exit_code == 1
    assert f"b.png is {status}." in result.stderr
    assert "2 pig in 1 image; 1 failed" in result.stdout
    columns = ("status", "count", "raw_count", "count_low", "count_high")
    actual = [tuple(row[column] for column in columns) for row in read_rows("out/counts.csv")]
    assert actual == [("ok", "2", "2", "1", "3"), (status, "", "2", "", "")]
    assert Path("out/overlays/b.jpg").exists()


@pytest.mark.parametrize("status", ["blurred", "corrupt"])
def test_unreliable_frames_mark_gate_total_and_keep_tracks(status, lane_model, monkeypatch, skip_plot_rendering):
    write_video("lane.avi", [render_lane_frame((x, 60)) for x in range(40, 130, 4)])
    mock_statuses(monkeypatch, ["ok"] * 4 + [status] * 14 + ["ok"] * 5)
    result = lv.count("lane.avi", out="out", zones="zones.yaml", overlays=False)
    assert f"14 {status}" in result.failed["lane.avi"]
    assert result.unreliable_gates == {"lane.avi": {"door": [status]}}
    [row] = read_rows("out/gates.csv")
    assert (row["in"], row["status"], row["reasons"], row["last_unreliable_s"]) == ("1", "unreliable", status, "0.72")
    assert "unreliable" in Path("out/report.html").read_text("utf-8")


@pytest.mark.parametrize(("status", "should_fail"), [("unfamiliar", False), ("corrupt", True)])
def test_single_rejected_frame_keeps_gate_reliable(status, should_fail, lane_model, monkeypatch, skip_plot_rendering):
    write_video("lane.avi", [render_lane_frame((x, 60)) for x in range(40, 130, 4)])
    mock_statuses(monkeypatch, ["ok"] * 10 + [status] + ["ok"] * 12)
    result = lv.count("lane.avi", zones="zones.yaml", overlays=False)
    assert (result.gates["lane.avi"]["door"]["pig"]["in"], result.unreliable_gates) == (1, {})
    assert bool(result.failed) == should_fail


@pytest.mark.parametrize(("brightness", "expected"), [(1, {}), (0.75, {"lane.avi": {"door": ["occluded"]}})])
def test_empty_lane_at_start_keeps_gate_reliable(brightness, expected, lane_model, monkeypatch, skip_plot_rendering):
    write_video("lane.avi", [(render_lane_frame() * brightness).astype(np.uint8)] * 16 + [render_lane_frame((30, 60))])
    mock_statuses(monkeypatch, ["occluded"] * 16 + ["ok"])
    result = lv.count("lane.avi", zones="zones.yaml", overlays=False)
    assert (result.unreliable_gates, list(result.failed)) == (expected, list(expected))


def test_short_video_without_valid_frame_has_unreliable_gate(lane_model, monkeypatch, skip_plot_rendering):
    write_video("lane.avi", [render_lane_frame()] * 2)
    mock_statuses(monkeypatch, ["corrupt"] * 2)
    result = lv.count("lane.avi", zones="zones.yaml", overlays=False)
    assert result.unreliable_gates == {"lane.avi": {"door": ["corrupt"]}}


def test_unreliable_frames_do_not_affect_smoothed_count(lane_model, monkeypatch, skip_plot_rendering):
    write_video("pen.avi", [render_lane_frame(*[(40, 60)] * pig_count) for pig_count in [1] * 2 + [0] * 9])
    mock_statuses(monkeypatch, ["ok"] * 2 + ["dark"] * 8 + ["ok"])
    *_, dark_record, last_record = lv.count("pen.avi", overlays=False)
    assert (dark_record.counts, dark_record.intervals, dark_record.raw_counts) == ({}, {}, {"all": {"pig": 0}})
    assert (last_record.counts, last_record.intervals) == ({"all": {"pig": 1}}, {"all": {"pig": (0, 1)}})


@pytest.mark.parametrize("filename", ["pen.png", "pen.avi"])
def test_animal_in_overlapping_pens_counts_once(filename, lane_model, skip_plot_rendering):
    image = render_lane_frame((30, 30), (30, 90), (125, 60))
    Image.fromarray(image).save("pen.png")
    write_video("pen.avi", [image] * 2)
    Path("zones.yaml").write_text(
        "pens:\n  room: [[0, 0], [160, 0], [160, 120], [0, 120]]\n  left: [[0, 0], [80, 0], [80, 120], [0, 120]]"
    )
    result = lv.count(filename, zones="zones.yaml", overlays=False)
    assert result.zones == {filename: {"room": {"pig": 3}, "left": {"pig": 2}}}
    assert result.intervals == {filename: {"room": {"pig": (2, 4)}, "left": {"pig": (1, 3)}}}
    assert (result.totals, result.total_intervals) == ({"pig": 3}, {"pig": (2, 4)})


@pytest.mark.parametrize(
    ("validation_ap", "expected_message"), [(0.8, "--update true"), (None, "never validated"), (0.02, "AP is 0.020")]
)
def test_uncalibrated_model_logs_one_warning(validation_ap, expected_message, monkeypatch, caplog):
    mock_model(monkeypatch, validation_ap=validation_ap, count_calibration=None)
    Image.fromarray(render_lane_frame((30, 30))).save("pen.png")
    assert lv.count("pen.png", out="out", overlays=False).intervals == {}
    [message] = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert expected_message in message
    assert [(row["count"], row["count_low"]) for row in read_rows("out/counts.csv")] == [("1", "")]


def test_black_and_frozen_frames_have_status_and_no_count(lane_model, skip_plot_rendering):
    static_frame = render_lane_frame((40, 60))
    frames = [np.zeros_like(static_frame)] * 25 + [static_frame] * 275 + [render_lane_frame((100, 60))] * 25
    write_video("pen.avi", frames)
    with lv.count("pen.avi", every=25, overlays=False, lazy=True) as result:
        records = list(result)
    valid_frame = ("ok", {"all": {"pig": 1}})
    expected = [("black", {}), *[valid_frame] * 10, ("frozen", {}), valid_frame]
    assert [(record.status, record.counts) for record in records] == expected
    assert {record.image.shape for record in records} == {(120, 160, 3)}
    assert result.frames == {"pen.avi": {"black": 1, "ok": 11, "frozen": 1}}


def test_overwrite_removes_only_recorded_files(lane_model, lane_frames, skip_plot_rendering):
    write_video("lane.avi", lane_frames[:25])
    Image.fromarray(lane_frames[0]).save("pen.png")
    lv.count("lane.avi", out="out", zones="zones.yaml")
    user_files = {"overlays/notes.txt", "crossings/notes.txt", "report_figures/notes.txt"}
    for name in user_files:
        Path("out", name).write_text("user data")
    lv.count("pen.png", out="out", overwrite=True)
    actual = {path.relative_to("out").as_posix() for path in Path("out").rglob("[!.]*.*")}
    assert actual == user_files | {"counts.csv", "overlays/pen.jpg"}


def test_overwrite_replaces_unrecorded_tables(lane_model, lane_frames, skip_plot_rendering):
    write_video("lane.avi", lane_frames[:25])
    Path("out").mkdir()
    for filename in ("counts.csv", "crossings.csv"):
        Path("out", filename).write_text("source\nstale.avi\n")
    lv.count("lane.avi", out="out", overwrite=True, overlays=False, zones="zones.yaml")
    assert {row["source"] for row in read_rows("out/counts.csv") + read_rows("out/crossings.csv")} == {"lane.avi"}


@pytest.mark.parametrize("consumed_count", [0, 1])
def test_lazy_count_holds_lock_until_closed(consumed_count, lane_model, lane_frames, skip_plot_rendering, run_cli):
    write_video("lane.avi", lane_frames[:3])
    arguments = ("count", "lane.avi", "--out", "out", "--overwrite", "true", "--overlays", "false")
    with lv.count("lane.avi", out="out", overlays=False, lazy=True) as result:
        for _ in range(consumed_count):
            next(iter(result))
        run_cli(*arguments).assert_error("in use")
    assert run_cli(*arguments).exit_code == 0
    assert len(read_rows("out/counts.csv")) == 3
