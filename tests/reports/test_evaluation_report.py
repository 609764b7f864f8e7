import numpy as np
import pytest
import torch

import livestock_vision as lv
from tests.support.evaluation import read_csv_rows

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def score_result(trained_run, tmp_path_factory):
    return lv.test(trained_run, tmp_path_factory.mktemp("test"))


def test_reports_are_self_contained_and_export_every_plot(trained_run, score_result):
    for directory in (trained_run, score_result.folder):
        html = (directory / "report.html").read_text("utf-8")
        plot_count = html.count("data:image/svg+xml")
        assert len(list(directory.glob("report_figures/*.csv"))) == plot_count
        assert len(list(directory.glob("report_figures/*.pdf"))) == plot_count
        assert "max_epochs: 10" in html
        assert torch.__version__.partition("+")[0] in html
        assert 'src="http' not in html


def test_report_data_matches_metrics(score_result):
    metrics = score_result.metrics
    figures_directory = score_result.folder / "report_figures"
    curve = read_csv_rows(figures_directory / "masks-precision-against-recall-at-iou-0-5.csv")
    assert np.mean([float(row["Precision"]) for row in curve]) == pytest.approx(metrics["mask_ap50"])
    confusion = read_csv_rows(figures_directory / "confusion-matrix.csv")
    true_positive_count = sum(int(row["instances"]) for row in confusion if row["ground_truth"] == row["predicted"])
    assert true_positive_count / metrics["instances"] == pytest.approx(metrics["recall"])
    assert metrics["fingerprint"] in (score_result.folder / "report.html").read_text("utf-8")
