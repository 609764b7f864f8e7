"""Cross-validation by animal, which gives each measure's error, its interval, and whether it is worth offering."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from livestock_vision.measurement.calibration.model import Prediction, Sample, SizeModel, average_predictions
from livestock_vision.measurement.calibration.regression import Array

MAX_FOLDS = 100  # Up to this many animals, one is left out at a time.
INTERVAL_COVERAGE = 0.9
# A measure is offered if its error is below the baseline's by this fraction, and by this many standard errors.
MIN_IMPROVEMENT = 0.1
MIN_Z_SCORE = 1.645


class HeldOutPrediction(NamedTuple):
    """One measure of one image, from a model that was fitted without that animal."""

    source_name: str
    animal: Hashable
    tape_value: float
    value: float
    error_scale: float
    baseline: float  # the mean of the other animals
    is_extrapolated: bool  # whether that model would reject the image

    @property
    def score(self) -> float:
        """The absolute log error, per unit of `error_scale`."""
        return abs(math.log(self.value / self.tape_value)) / self.error_scale


@dataclass(frozen=True)
class MeasureValidation:
    """The held-out predictions of one measure. In each statistic, all animals have the same weight."""

    predictions: Sequence[HeldOutPrediction]

    @property
    def animal_count(self) -> int:
        return len({prediction.animal for prediction in self.predictions})

    @property
    def relative_error(self) -> float:
        return float(self._compute_errors("value").mean())

    @property
    def baseline_error(self) -> float:
        return float(self._compute_errors("baseline").mean())

    @property
    def beats_baseline(self) -> bool:
        gains = self._compute_errors("baseline") - self._compute_errors("value")
        min_gain = MIN_Z_SCORE * gains.std(ddof=1) / math.sqrt(len(gains))
        # Equal tape values leave a baseline error of rounding alone, which nothing can improve on.
        return bool(gains.mean() > max(MIN_IMPROVEMENT * self.baseline_error, min_gain, 1e-9))

    @property
    def interval_half_width(self) -> float:
        """The conformal quantile of the predictions' scores."""
        scores = [prediction.score for prediction in self.predictions]
        weights = np.zeros(len(scores))
        for indices in self._group_indices():
            weights[indices] = 1 / len(indices)
        level = min(INTERVAL_COVERAGE * (1 + 1 / self.animal_count), 1)
        return float(np.quantile(scores, level, weights=weights, method="inverted_cdf"))

    def _compute_errors(self, field: str) -> Array:
        """Return the mean relative error of `field` over the images of each animal."""
        errors = np.array([abs(getattr(row, field) / row.tape_value - 1) for row in self.predictions])
        return np.array([errors[indices].mean() for indices in self._group_indices()])

    def _group_indices(self) -> list[list[int]]:
        indices_by_animal = defaultdict(list)
        for index, prediction in enumerate(self.predictions):
            indices_by_animal[prediction.animal].append(index)
        return list(indices_by_animal.values())


def cross_validate(samples: Sequence[Sample], measures: Sequence[str]) -> dict[str, MeasureValidation]:
    """Refit the whole model, with its perspective and penalties, without the animals of each fold."""
    animals = dict.fromkeys(sample.animal for sample in samples)
    folds = {animal: index % MAX_FOLDS for index, animal in enumerate(animals)}
    predictions = defaultdict(list)
    for fold in range(min(len(animals), MAX_FOLDS)):
        training_samples = [sample for sample in samples if folds[sample.animal] != fold]
        model = SizeModel.fit_samples(training_samples, measures)
        baselines = {measure: _compute_herd_mean(training_samples, measure) for measure in measures}
        for source_name, animal, geometry, tape_values in samples:
            if folds[animal] != fold:
                continue
            is_extrapolated = bool(model.describe_extrapolation(geometry))
            for measure, (value, error_scale) in model.predict_measures(geometry).items():
                if measure in tape_values:
                    predictions[measure].append(
                        HeldOutPrediction(
                            source_name,
                            animal,
                            tape_values[measure],
                            value,
                            error_scale,
                            baselines[measure],
                            is_extrapolated,
                        )
                    )
    return {measure: MeasureValidation(predictions[measure]) for measure in measures}


def average_validations(first: MeasureValidation, second: MeasureValidation) -> MeasureValidation:
    """Return the validation of the average of two models. `second` must cover the sources of `first`."""
    second_rows = {row.source_name: row for row in second.predictions}
    predictions = []
    for row in first.predictions:
        pair = row, second_rows[row.source_name]
        value, error_scale = average_predictions([Prediction(member.value, member.error_scale) for member in pair])
        is_extrapolated = any(member.is_extrapolated for member in pair)
        predictions.append(row._replace(value=value, error_scale=error_scale, is_extrapolated=is_extrapolated))
    return MeasureValidation(predictions)


def _compute_herd_mean(samples: Sequence[Sample], measure: str) -> float:
    values = {sample.animal: sample.tape_values[measure] for sample in samples if measure in sample.tape_values}
    return sum(values.values()) / len(values)
