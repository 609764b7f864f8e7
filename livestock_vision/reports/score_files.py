"""The output files of `test`, `validate` and `score`."""

import logging
import posixpath
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from livestock_vision.datasets.dataset import AnnotatedDataset, Sample, ValidationIssue
from livestock_vision.datasets.formats.coco import open_coco_writer
from livestock_vision.datasets.writers import assign_image_ids
from livestock_vision.evaluation.evaluator import DatasetEvaluation
from livestock_vision.evaluation.storage import (
    MATCHES_FILENAME,
    METRICS_FILENAME,
    PREDICTIONS_FILENAME,
    write_match_records,
)
from livestock_vision.reports.evaluation_report import write_evaluation_report
from livestock_vision.structures.instances import Instances
from livestock_vision.utils.files import write_json
from livestock_vision.utils.output_directory import REPORT_FILENAME, REPORT_OUTPUTS
from livestock_vision.utils.plurals import format_quantity

logger = logging.getLogger(__name__)

SCORE_OUTPUTS = (METRICS_FILENAME, PREDICTIONS_FILENAME, MATCHES_FILENAME, *REPORT_OUTPUTS)


@dataclass
class ScoreResult:
    """The result of `test`, `validate` and `score`.

    Attributes:
        folder: The output directory.
        metrics: The content of `metrics.json`.
        failed: The files that `skip_unusable` excluded.
    """

    folder: Path
    metrics: dict[str, Any]
    failed: list[ValidationIssue]


def finalize_evaluation(evaluation: DatasetEvaluation, dataset: AnnotatedDataset) -> ScoreResult:
    """Complete `evaluation.summary` without writing any file, as DDP processes other than rank 0 must."""
    evaluation.add_intervals_and_provenance()
    evaluation.add_exclusions()
    evaluation.summary |= {"boundary_iou": evaluation.compute_boundary_iou(), "data": str(dataset.root)}
    excluded_files = [issue for issue in dataset.problems if issue.blocking or issue.kind == "box_only"]
    return ScoreResult(Path(), evaluation.summary, excluded_files)


def write_score_files(
    directory: Path, title: str, metadata: dict[str, object], evaluation: DatasetEvaluation, dataset: AnnotatedDataset
) -> ScoreResult:
    """Complete `evaluation.summary`, and write the predictions, match records, report and metrics.

    Args:
        directory: The output directory.
        title: The report title.
        metadata: Labels and values to list first in the report.
        evaluation: The results. The summary must contain `split`, `number_format` and `notes`.
        dataset: The dataset that contains the evaluated samples.
    """
    result = replace(finalize_evaluation(evaluation, dataset), folder=directory)
    metrics = result.metrics
    for note in metrics["notes"]:
        logger.warning("%s", note)
    predictions = dict(zip(evaluation.samples, evaluation.predictions, strict=True)) | evaluation.excluded_predictions
    thresholds = {key: metrics[key] for key in ("threshold", "count_threshold")}
    write_predictions(directory / PREDICTIONS_FILENAME, predictions, dataset.classes, thresholds)
    write_match_records(directory / MATCHES_FILENAME, evaluation.scores.records)

    precision_suffix = f", in {metrics['number_format']}" if metrics["number_format"] else ""
    report_metadata = metadata | {
        "Dataset": dataset.root,
        "Evaluated on": f"{format_quantity(metrics['images'], 'image')} (split: {metrics['split']}){precision_suffix}",
    }
    write_evaluation_report(directory / REPORT_FILENAME, title, report_metadata, evaluation, metrics.get("config"))
    # Written last, so that its presence marks the directory as complete.
    write_json(directory / METRICS_FILENAME, metrics)
    return result


def write_predictions(
    path: Path, predictions: Mapping[Sample, Instances], category_ids: dict[str, int], info: dict[str, Any]
) -> None:
    """Write the predictions of a dataset's samples as a COCO file with the given `info`."""
    samples = list(predictions)
    # File names are relative to the samples' common directory, as in the split's COCO annotation file.
    common_directory = posixpath.commonpath([posixpath.dirname(sample.name) for sample in samples])
    with open_coco_writer(path, category_ids) as writer:
        writer.info = info
        for (sample, instances), image_id in zip(predictions.items(), assign_image_ids(samples), strict=True):
            file_name = str(PurePosixPath(sample.name).relative_to(common_directory))
            writer.add_image(file_name, instances.size, image_id, {"path": str(sample.path)})
            writer.add_instances(instances, include_scores=True)
