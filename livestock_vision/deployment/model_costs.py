"""Measurement of the size, FLOPs and latency of the models in a comparison."""

import logging
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from livestock_vision.datasets.dataset import Sample
from livestock_vision.deployment.profiling import measure_latencies_ms, measure_model_size
from livestock_vision.errors import InputError
from livestock_vision.evaluation.comparison import ComparedModel
from livestock_vision.inference.predictor import Predictor, load
from livestock_vision.utils.sampling import select_evenly_spaced

logger = logging.getLogger(__name__)

_TIMED_IMAGE_COUNT = 5


def measure_model_costs(models: Sequence[ComparedModel], samples: Sequence[Sample]) -> None:
    """Set the `costs` of each model whose checkpoint or export is unchanged since it was evaluated.

    Args:
        models: The compared models. Results from other tools have no checkpoint, and are skipped.
        samples: The evaluated samples, of which a few are used as inputs.
    """
    image_sources = [sample.get_image_source() for sample in select_evenly_spaced(samples, _TIMED_IMAGE_COUNT)]
    timed_models, predictors = [], []
    for model in models:
        metadata = model.evaluations[0].metadata
        if not metadata.checkpoint or not os.path.exists(metadata.checkpoint):
            continue
        path = Path(metadata.checkpoint)
        predictor = _load_evaluated_predictor(path, model)
        if predictor is None:
            continue
        model.costs = measure_model_size(path, predictor.metadata.image_size, image_sources[0])
        # Refinement takes far longer than the model, so the model's latency alone would be misleading.
        if not metadata.is_refined:
            timed_models.append(model)
            predictors.append(predictor)
    for model, latency_ms in zip(timed_models, measure_latencies_ms(predictors, image_sources), strict=True):
        model.costs["latency_ms"] = latency_ms


def _load_evaluated_predictor(path: Path, model: ComparedModel) -> Predictor | None:
    """Load `path` with the precision and image size of the model's evaluation. None if the weights have changed."""
    metadata = model.evaluations[0].metadata
    predictor = load(path)
    if metadata.weights != (predictor.metadata.trained_steps, predictor.metadata.validation_ap):
        logger.warning("%s has changed since it was evaluated, so the costs of %s are omitted.", path, model.name)
        return None
    if predictor.backend.precision != metadata.number_format:
        with suppress(InputError):  # this device may not support that precision
            predictor = load(path, precision=metadata.number_format)
    if metadata.image_size is not None:
        predictor.metadata.image_size = metadata.image_size
    return predictor
