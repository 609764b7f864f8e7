from pathlib import Path

import pytest

from livestock_vision.media.discovery import list_files
from livestock_vision.utils.files import write_text
from livestock_vision.utils.output_directory import OutputDirectory


def test_list_files_skips_system_files_and_results(tmp_path):
    system_files = ["._a.jpg", ".DS_Store", "__MACOSX/a.jpg", ".git/a.jpg"]
    result_files = ["predictions/instances.csv", "predictions/overlays/a.jpg"]
    for name in ["f10.jpg", "f9.jpg", "pen/report.html", "pen/b.jpg", *system_files, *result_files]:
        write_text(tmp_path / name, "")
    (tmp_path / "pen/loop").symlink_to(tmp_path)
    assert [path.name for path in list_files(tmp_path)] == ["f9.jpg", "f10.jpg", "b.jpg", "report.html"]


@pytest.mark.parametrize("name", ["a.mp4", "a.CR2", "annotations.json", "crossings/a.mp4"])
def test_list_files_keeps_files_beside_counts_table_of_user(name):
    write_text(Path("farm/pen/counts.csv"), "date,pigs\n")
    write_text(Path("farm/pen", name), "")
    assert Path("farm/pen", name) in list_files(Path("farm"))


def test_list_files_keeps_video_beside_results():
    write_text(Path("farm/pen/counts.csv"), "\ufeffsource;frame;time_s;zone\n")
    for name in ("a.mp4", "overlays/a.webm"):
        write_text(Path("farm/pen", name), "")
    assert [path.name for path in list_files(Path("farm"))] == ["a.mp4", "counts.csv"]


def test_list_files_skips_locked_and_recorded_output_directory():
    write_text(Path("images/a.jpg"), "")
    with OutputDirectory("images/out", "predict") as output:
        for name in ("instances.csv", "overlays/a.jpg"):
            write_text(output.create() / name, "")
        assert list_files(Path("images")) == [Path("images/a.jpg")]
