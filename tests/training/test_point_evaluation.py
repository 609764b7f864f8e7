import json

import pytest
from PIL import Image

from livestock_vision.cli.summaries import format_score_result
from livestock_vision.datasets.validation import read_dataset
from livestock_vision.training import point_evaluation
from livestock_vision.training.evaluation_cli import TrainedModel
from livestock_vision.utils.output_directory import OutputDirectory
from tests.support.blob_model import create_blob_predictor, draw_blob_grid

pytestmark = pytest.mark.usefixtures("skip_plot_rendering")


def test_counts_are_scored_on_tiles_without_training_images(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    rows = ["source,x,y"]
    for name, offset in (("new.png", 0), ("trained.png", 5)):
        image, centers = draw_blob_grid((200, 600), radius=9, spacing=47, offset=offset)
        Image.fromarray(image).save(tmp_path / "data" / name)
        rows += [f"{name},{x},{y}" for x, y in centers[2:]]
    (tmp_path / "data/points.csv").write_text("\n".join(rows))
    dataset = read_dataset(tmp_path / "data")
    predictor = create_blob_predictor(monkeypatch)
    predictor.metadata.trained_on = [dataset.samples[1].digest]

    with OutputDirectory(tmp_path / "out", "test", overwrite=False) as output:
        model = TrainedModel(tmp_path, predictor.metadata, export_backend=predictor.backend)
        result = point_evaluation.score_point_dataset(model, dataset, "test", "auto", output)

    metrics = json.loads((result.folder / "metrics.json").read_text())
    assert (metrics["count_bias"], metrics["point_recall"]) == (2, 1)
    assert list(metrics["excluded_images"]) == ["trained.png"]
    assert "mask_ap" not in metrics
    assert "count_relative_error" in format_score_result(result)
