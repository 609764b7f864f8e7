from pathlib import Path

import pytest

from livestock_vision.reports.figure_files import REFERENCE_LINE_GID
from livestock_vision.reports.page import Section, write_page
from livestock_vision.utils.output_directory import OutputDirectory
from tests.support.evaluation import read_csv_rows, write_user_files

pytestmark = pytest.mark.usefixtures("skip_plot_rendering")


def write_plots(directory, *captions):
    section = Section("Plots")
    for caption in captions:
        with section.add_plot(caption, "Time", "Count") as axes:
            axes.plot([0, 1], [5, float("nan")], label=" pen")
            axes.axhline(3, gid=REFERENCE_LINE_GID)
    write_page(directory / "report.html", "<Title>", {}, {}, [section])


def list_figure_tables(directory):
    return sorted(path.name for path in (directory / "report_figures").glob("*.csv"))


def test_write_page_escapes_text_and_exports_plot_data(tmp_path):
    write_plots(tmp_path, "Pen counts; first", "Pen counts; second")
    assert "&lt;Title&gt;" in (tmp_path / "report.html").read_text("utf-8")
    assert list_figure_tables(tmp_path) == ["pen-counts.csv", "pen-counts_2.csv"]
    assert read_csv_rows(tmp_path / "report_figures/pen-counts.csv") == [
        {"series": "pen", "Time": "0", "Count": "5.0"},
        {"series": "pen", "Time": "1", "Count": ""},
    ]


def test_rewriting_page_deletes_nothing_and_overwriting_deletes_only_recorded_figures():
    with OutputDirectory("out", "count") as output:
        directory = output.create()
        write_plots(directory, "First")
        write_user_files("out/report_figures/user.csv")
        write_plots(directory, "Second")
    assert list_figure_tables(directory) == ["first.csv", "second.csv", "user.csv"]

    with OutputDirectory("out", "count", overwrite=True) as output:
        output.create()
    assert [path.name for path in Path("out/report_figures").iterdir()] == ["user.csv"]
