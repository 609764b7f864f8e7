"""The HTML report of `test` on point labels."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from livestock_vision.datasets.dataset import Sample
from livestock_vision.reports.evaluation_report import add_count_scatter_plot
from livestock_vision.reports.page import Section, write_page
from livestock_vision.reports.tables import Table
from livestock_vision.structures.instances import Instances
from livestock_vision.utils.sampling import select_evenly_spaced
from livestock_vision.visualization.overlays import draw

_METRIC_LABELS = {
    "count_mae": "Count MAE",
    "count_relative_error": "Relative count error",
    "count_bias": "Count bias",
    "point_precision": "Precision",
    "point_recall": "Recall",
}
_EXAMPLE_COUNT = 4
_EXAMPLE_SIZE = 1280  # the animals of point datasets are small


def write_point_report(
    path: Path,
    title: str,
    metadata: dict[str, object],
    metrics: dict[str, Any],
    predictions: Mapping[Sample, Instances],
) -> None:
    """Write the report to `path`. `metrics` is the content of `metrics.json`."""
    text = (
        f"At a score threshold of {metrics['count_threshold']:.2f}, with 95% bootstrap intervals over images. "
        "A detection is correct if its box contains a point that no other detection is matched to."
    )
    rows = [
        [label, metrics[key], *(metrics["intervals"].get(key) or (None, None))] for key, label in _METRIC_LABELS.items()
    ]
    count_section = Section("Counts", text, [Table(["Metric", "Value", "Lower bound", "Upper bound"], rows)])
    counts = np.array([(len(sample.instances), len(instances)) for sample, instances in predictions.items()])
    add_count_scatter_plot(count_section, counts[:, 0], counts[:, 1])

    example_section = Section("Examples", "Points on the left, and predictions on the right.", column_count=2)
    for sample, instances in select_evenly_spaced(list(predictions.items()), _EXAMPLE_COUNT):
        image = sample.read_image(min_size=_EXAMPLE_SIZE)
        point_overlay = draw(image, sample.instances, [], _EXAMPLE_SIZE)
        example_section.add_image(point_overlay, f"{sample.name}: {len(sample.instances)} points")
        example_section.add_image(draw(image, instances, [], _EXAMPLE_SIZE), f"{len(instances)} detected")
    headline_metrics = {label: metrics[key] for key, label in _METRIC_LABELS.items()}
    write_page(path, title, metadata, headline_metrics, [count_section, example_section], metrics["notes"])
