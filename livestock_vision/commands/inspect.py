"""The `inspect` command: validate a dataset and report its statistics."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from livestock_vision.datasets.dataset import DATASET_WIDE, AnnotatedDataset, ValidationIssue
from livestock_vision.datasets.splits import find_leaks
from livestock_vision.datasets.statistics import compute_distributions, summarize_dataset
from livestock_vision.datasets.validation import find_box_only_samples, log_issues, read_dataset, require_samples
from livestock_vision.reports.dataset_report import write_dataset_report
from livestock_vision.utils.files import write_json
from livestock_vision.utils.output_directory import REPORT_FILENAME, OutputDirectory


@dataclass
class InspectResult:
    """The result of `inspect`.

    Attributes:
        folder: The output directory.
        summary: The content of `summary.json`.
        failed: The issues that make a file unusable.
    """

    folder: Path
    summary: dict[str, Any]
    failed: list[ValidationIssue]


def inspect(
    data: str | Path, out: str | Path | None = None, overwrite: bool = False, group_by: str | None = None
) -> InspectResult:
    """Validate a dataset, and write its statistics and issues to `summary.json` and `report.html`.

    Args:
        data: The dataset directory, in any supported annotation format.
        out: The output directory. Defaults to a new directory under `runs/`.
        overwrite: Allow a non-empty output directory, and replace the files of an earlier `inspect` in it.
        group_by: Also report a group of images that spans several splits as a leak. One of `folder`, a field of the
            COCO images, or a regular expression on the image paths.
    """
    with OutputDirectory(out, "inspect", overwrite=overwrite) as output:
        dataset = read_dataset(data)
        dataset.problems += _find_missing_masks(dataset)
        dataset.problems += find_leaks(dataset, group_by)
        distributions = compute_distributions(dataset)
        summary = summarize_dataset(dataset, distributions)

        output_directory = output.create()
        write_json(output_directory / "summary.json", summary)
        write_dataset_report(output_directory / REPORT_FILENAME, dataset, summary, distributions)
    # Checked last, so that the report lists the issues even if no image is usable.
    require_samples(dataset)
    log_issues(dataset.problems, max_per_kind=10)
    return InspectResult(output_directory, summary, dataset.blocking_issues)


def _find_missing_masks(dataset: AnnotatedDataset) -> list[ValidationIssue]:
    """Return an issue per image with box-only instances, or a single issue if the dataset has no masks at all."""
    issues = list(find_box_only_samples(dataset).values())
    if dataset.has_points and not dataset.has_masks:
        message = (
            "the annotations are points. `test` scores counts against them. Training requires masks: see `convert`."
        )
        return [ValidationIssue(DATASET_WIDE, "points_only", message)]
    if issues and not dataset.has_masks:
        message = "the annotations are boxes only. Training requires masks: see `convert --masks_from_boxes`."
        return [ValidationIssue(DATASET_WIDE, "box_only", message)]
    return issues
