"""The HTML report of `inspect`."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from livestock_vision.datasets.dataset import AnnotatedDataset
from livestock_vision.datasets.statistics import Distributions
from livestock_vision.reports.page import Section, set_integer_ticks, write_page
from livestock_vision.reports.tables import Table
from livestock_vision.utils.plurals import format_quantity
from livestock_vision.utils.sampling import select_evenly_spaced
from livestock_vision.visualization.overlays import draw

_MAX_GALLERY_IMAGES = 18
_GALLERY_IMAGE_SIZE = 480
_MAX_LISTED_ISSUES = 1000
_DEFAULT_BIN_COUNT = 20
_MAX_INSTANCE_COUNT_BINS = 50


def write_dataset_report(
    path: Path, dataset: AnnotatedDataset, summary: dict[str, Any], distributions: Distributions
) -> None:
    """Write the report to `path`. `summary` is the result of `summarize_dataset`."""
    metadata = {"Directory": dataset.root, "Format": dataset.format}
    headline_metrics = {
        "Images": summary["images"],
        "Instances": summary["instances"],
        "Classes": len(dataset.classes),
        "Problems": len(dataset.problems),
    }
    sections = [_build_issue_section(dataset)]
    if dataset.samples:
        sections.append(_build_composition_section(summary))
        sections.append(_build_distribution_section(distributions))
        sections.append(_build_gallery_section(dataset))
    write_page(path, f"Dataset {dataset.root.name}", metadata, headline_metrics, sections)


def _build_issue_section(dataset: AnnotatedDataset) -> Section:
    issues = sorted(dataset.problems, key=lambda issue: not issue.blocking)
    rows = [
        [issue.file, issue.kind.replace("_", " "), "yes" if issue.blocking else "no", issue.message]
        for issue in issues[:_MAX_LISTED_ISSUES]
    ]
    text = ""
    if not issues:
        text = "No problems were detected."
    elif len(issues) > _MAX_LISTED_ISSUES:
        text = f"The first {_MAX_LISTED_ISSUES} problems. summary.json lists all {len(issues)}."
    return Section("Problems", text, [Table(["File", "Kind", "Blocks training", "Details"], rows)])


def _build_composition_section(summary: dict[str, Any]) -> Section:
    columns = [*summary["splits"].values(), summary]
    rows = [["Images", *(column["images"] for column in columns)]]
    for class_name in summary["classes"]:
        rows.append([class_name, *(column["classes"][class_name] for column in columns)])
    rows.append(["All instances", *(column["instances"] for column in columns)])
    return Section("Composition", tables=[Table(["", *summary["splits"], "Total"], rows)])


def _build_distribution_section(distributions: Distributions) -> Section:
    section = Section("Density, coverage and spacing", column_count=4)
    max_count = int(distributions.instances_per_image.max())
    bin_width = max_count // _MAX_INSTANCE_COUNT_BINS + 1
    bin_edges = np.arange(-0.5, max_count + 2, bin_width).tolist()
    _add_histogram(section, distributions.instances_per_image, "Instances per image", "Instances", "Images", bin_edges)
    _add_histogram(section, 100 * distributions.coverage, "Mask coverage", "% of the image", "Images")
    _add_histogram(section, 100 * distributions.area_fractions, "Instance area", "% of the image", "Instances")
    _add_histogram(section, 100 * distributions.spacing, "Nearest-neighbor distance", "% of the diagonal", "Instances")
    return section


def _add_histogram(
    section: Section,
    values: NDArray[np.float64],
    caption: str,
    x_label: str,
    y_label: str,
    bins: int | list[float] = _DEFAULT_BIN_COUNT,
) -> None:
    if not len(values):
        return
    with section.add_plot(caption, x_label, y_label) as axes:
        axes.hist(values, bins, edgecolor="white", linewidth=0.5)
        set_integer_ticks(axes.yaxis)
        axes.figure.set_size_inches(3, 2.6)  # type: ignore[union-attr]


def _build_gallery_section(dataset: AnnotatedDataset) -> Section:
    section = Section("Gallery", "Images sampled evenly from the dataset, with their parsed annotations.")
    # None captions each instance with its class name, which is redundant if there is only one class.
    captions: list[str] | None = None if len(dataset.classes) > 1 else []
    for sample in select_evenly_spaced(dataset.samples, _MAX_GALLERY_IMAGES):
        image = sample.read_image(min_size=_GALLERY_IMAGE_SIZE)
        overlay = draw(image, sample.instances, captions, longest_side=_GALLERY_IMAGE_SIZE)
        section.add_image(overlay, f"{sample.name}: {format_quantity(len(sample.instances), 'instance')}")
    return section
