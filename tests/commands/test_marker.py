import subprocess
from pathlib import Path

import pytest

import livestock_vision as lv
from livestock_vision.measurement.marker import detect_marker
from livestock_vision.utils.output_directory import OutputDirectory
from tests.support.environment import require_executable


@pytest.mark.slow
def test_rendered_marker_has_requested_size(run_cli):
    assert run_cli("marker", "--marker_cm", 15, "--out", "sheet").exit_code == 0
    # 254 dpi is 100 pixels per centimeter.
    command = [require_executable("pdftoppm"), "-r", "254", "-png", "-singlefile", "sheet/marker.pdf", "page"]
    subprocess.run(command, check=True)
    page = lv.read_image("page.png")
    assert page.shape[1] == pytest.approx(21 * 100, abs=1)
    assert detect_marker(page).size == pytest.approx(15 * 100, rel=0.002)


def test_marker_rejects_size_out_of_range(run_cli):
    run_cli("marker", "--marker_cm", 500).assert_error("--marker_cm")
    assert not Path("runs").exists()


def test_overwrite_keeps_user_files(skip_plot_rendering):
    lv.marker(out="sheet")
    Path("sheet/notes.txt").write_text("user data")
    assert lv.marker(out="sheet", overwrite=True).exists()
    assert Path("sheet/notes.txt").read_text() == "user data"


def test_marker_rejects_locked_output_directory(run_cli):
    with OutputDirectory("sheet", "marker") as output:
        output.create()
        run_cli("marker", "--out", "sheet", "--overwrite", "true").assert_error("in use")
