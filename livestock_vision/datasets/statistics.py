"""Dataset statistics, as in Table 1 and Figure 16 of the deer paper (MPDF-DetSeg)."""

from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from livestock_vision.datasets.dataset import AnnotatedDataset
from livestock_vision.structures.masks import Mask


class Distributions(NamedTuple):
    """Per-image and per-instance statistics.

    Attributes:
        instances_per_image: The instance count of each image.
        coverage: The fraction of each image that its masks cover. Images with box-only instances are omitted.
        area_fractions: The area of each mask, or of the box if there is no mask, as a fraction of the image.
            Points are omitted.
        spacing: The distance from each box center to the nearest other one, as a fraction of the image diagonal.
    """

    instances_per_image: NDArray[np.float64]
    coverage: NDArray[np.float64]
    area_fractions: NDArray[np.float64]
    spacing: NDArray[np.float64]


def compute_distributions(dataset: AnnotatedDataset) -> Distributions:
    instance_counts = []
    coverage = []
    area_fractions = []
    spacing = []
    for sample in dataset.samples:
        instances = sample.instances
        boxes = instances.boxes
        mask_areas = instances.areas
        height, width = instances.size
        image_area = height * width

        instance_counts.append(len(instances))
        if mask_areas.all():
            coverage.append(Mask.union(instances.masks).area / image_area if len(instances) else 0)
        box_areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)
        area_fractions += (np.where(mask_areas > 0, mask_areas, box_areas)[~sample.is_point] / image_area).tolist()
        if len(instances) > 1:
            centers = (boxes[:, :2] + boxes[:, 2:]) / 2
            spacing += (_compute_neighbor_distances(centers) / np.hypot(height, width)).tolist()
    return Distributions(
        instances_per_image=np.array(instance_counts, np.float64),
        coverage=np.array(coverage, np.float64),
        area_fractions=np.array(area_fractions, np.float64),
        spacing=np.array(spacing, np.float64),
    )


def _compute_neighbor_distances(points: NDArray[Any]) -> NDArray[np.float64]:
    """Return the distance from each of the (N, 2) `points` to the nearest other one. N is at most `MAX_INSTANCES`."""
    x, y = points.astype(np.float64).T
    squared_distances = np.subtract.outer(x, x) ** 2 + np.subtract.outer(y, y) ** 2
    np.fill_diagonal(squared_distances, np.inf)
    return np.sqrt(squared_distances.min(axis=1))


def summarize_dataset(dataset: AnnotatedDataset, distributions: Distributions) -> dict[str, Any]:
    """Return the content of `summary.json`."""
    return {
        "format": dataset.format,
        **_summarize_split(dataset, split=None),
        "instances_without_masks": sum(sample.box_only_count for sample in dataset.samples),
        "empty_images": int((distributions.instances_per_image == 0).sum()),
        "model_labelled_images": sum(sample.is_model_labelled for sample in dataset.samples),
        "unlabelled_images": len(dataset.unlabeled_paths),
        "splits": {split: _summarize_split(dataset, split) for split in dataset.get_split_names()},
        "instances_per_image": _summarize_values(distributions.instances_per_image),
        "coverage": _summarize_values(distributions.coverage),
        "instance_share": _summarize_values(distributions.area_fractions),
        "spacing": _summarize_values(distributions.spacing),
        "problems": [asdict(issue) for issue in dataset.problems],
    }


def _summarize_split(dataset: AnnotatedDataset, split: str | None) -> dict[str, Any]:
    """Count the images and instances of `split`, or of the entire dataset if it is None."""
    samples = dataset.get_samples(split) if split else dataset.samples
    class_counts = dataset.count_instances_by_class(split)
    return {"images": len(samples), "instances": sum(class_counts.values()), "classes": class_counts}


def _summarize_values(values: NDArray[np.float64]) -> dict[str, Any] | None:
    if not len(values):
        return None
    return {"min": values.min(), "median": np.median(values), "mean": values.mean(), "max": values.max()}
