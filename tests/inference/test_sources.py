from pathlib import Path

import pytest

import livestock_vision as lv
from livestock_vision.inference.sources import find_sources
from livestock_vision.media.images import encode_jpeg
from tests.support.lane import render_lane_frame, write_video
from tests.support.lane_model import mock_model


@pytest.fixture(autouse=True)
def write_footage():
    Path("footage").mkdir()
    write_video("footage/a.avi", [render_lane_frame()] * 2)
    Path("footage/a.avi").rename("footage/recording.dat")
    Path("footage/snapshot").write_bytes(encode_jpeg(render_lane_frame()))
    Path("footage/photo.CR2").write_bytes(b"II*\0")
    Path("footage/notes.doc").write_text("Pen 4")
    Path("footage/voice.m4a").write_bytes(b"\0\0\0\x18ftypM4A ")


def test_find_sources_identifies_media_by_signature():
    sources = find_sources("footage", include_videos=True)
    assert [source.name for source in sources] == ["photo.CR2", "recording.dat", "snapshot"]


def test_find_sources_names_skipped_videos(caplog):
    assert [source.name for source in find_sources("footage")] == ["photo.CR2", "snapshot"]
    assert "recording.dat" in caplog.text


def test_predict_reports_unsupported_image_as_failed(monkeypatch):
    mock_model(monkeypatch)
    result = lv.predict("footage", overlays=False)
    assert result.images == 3
    assert list(result.failed) == ["photo.CR2"]
    assert "camera RAW" in result.failed["photo.CR2"]


def test_frames_names_every_file_that_it_skips(caplog):
    result = lv.frames("footage")
    assert [path.name for path in result.images] == ["recording_frame_000000.jpg"]
    assert [Path(path).name for path in result.failed] == ["photo.CR2"]
    assert "snapshot" in caplog.text
