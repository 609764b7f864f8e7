"""The sections of the comparison report that show each model's predictions on the same images."""

import logging
from collections.abc import Sequence

from livestock_vision.datasets.dataset import AnnotatedDataset, Sample
from livestock_vision.datasets.formats.coco_results import CocoResults
from livestock_vision.errors import InputError
from livestock_vision.evaluation.comparison import ComparedModel
from livestock_vision.evaluation.storage import PREDICTIONS_FILENAME
from livestock_vision.reports.page import Section
from livestock_vision.structures.instances import Instances
from livestock_vision.utils.sampling import select_evenly_spaced
from livestock_vision.visualization.overlays import draw

logger = logging.getLogger(__name__)

_IMAGE_COUNT = 3
_OVERLAY_SIZE = 512
_MAX_SINGLE_ROW_OVERLAYS = 4


def build_gallery(models: Sequence[ComparedModel], dataset: AnnotatedDataset, samples: list[Sample]) -> list[Section]:
    """Build a section for each of a few `samples`, with its ground truth and the predictions of each first seed."""
    annotated_samples = [sample for sample in samples if len(sample.instances)]
    displayed_samples = select_evenly_spaced(annotated_samples, _IMAGE_COUNT)
    captioned_instances: dict[Sample, dict[str, Instances]] = {
        sample: {"Ground truth": sample.instances} for sample in displayed_samples
    }
    # The predictions also cover the images of the split that were excluded as near-duplicates.
    splits = {sample.split for sample in samples}
    candidates = {"evaluated": samples, "split": [sample for sample in dataset.samples if sample.split in splits]}
    for model in models:
        evaluation = model.evaluations[0]
        try:
            results = CocoResults(evaluation.directory / PREDICTIONS_FILENAME)
            matched = results.match_dataset(dataset, candidates)
            model_predictions = matched.get_predictions(displayed_samples)
        except InputError as error:
            logger.warning("The overlays of %s are omitted: %s", model.name, error)
            continue
        for sample, predictions in zip(displayed_samples, model_predictions, strict=True):
            detections = predictions[predictions.scores >= evaluation.metadata.threshold]
            captioned_instances[sample][f"{model.name}: {len(detections)} detected"] = detections
    return [_build_section(sample, instances) for sample, instances in captioned_instances.items()]


def _build_section(sample: Sample, instances_by_caption: dict[str, Instances]) -> Section:
    section = Section(f"Predictions on {sample.name}")
    if len(instances_by_caption) <= _MAX_SINGLE_ROW_OVERLAYS:
        section.column_count = len(instances_by_caption)
    image = sample.read_image(min_size=_OVERLAY_SIZE)
    for caption, instances in instances_by_caption.items():
        section.add_image(draw(image, instances, captions=[], longest_side=_OVERLAY_SIZE), caption)
    return section
