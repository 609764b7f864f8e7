"""The model from an animal's pixel geometry to its tape measures.

1. Perspective. For a pinhole camera, the inverse distance of a point on a flat floor is an affine function of its
   image coordinates. So is the magnification of an animal that stands there, which is fitted to the tape values.
2. Each dimension is divided by that magnification, and a ridge regression maps the logarithms to that of each measure.
"""

import statistics
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence, Sized
from typing import Annotated, NamedTuple, Self

import numpy as np
import scipy.linalg
from pydantic import BaseModel, Field, FiniteFloat

from livestock_vision.measurement.calibration.features import Geometry
from livestock_vision.measurement.calibration.regression import Array, fit_robust_ridge
from livestock_vision.measurement.quantities import WEIGHT

POSE_FEATURE_COUNT = 4  # x, y, size and tilt, which precede the dimensions
MIN_FEATURE_STD = 0.02  # Features are logarithms or ratios. A nearly constant one must not be amplified.
MIN_MAGNIFICATION = 0.1  # relative to the mean; an animal at the horizon is out of range, not infinite


class RangeCheck(NamedTuple):
    """A value may exceed its calibrated range by `margin`, plus `span_fraction` of the range's width."""

    margin: float
    span_fraction: float
    reason: str


_REMEDY = "Add such animals to the calibration."
_RANGE_CHECKS = (
    RangeCheck(0.5, 0.25, f"It stands far to the side of where the calibration's animals stood. {_REMEDY}"),
    RangeCheck(0.08, 0.25, f"It stands much nearer or farther than the calibration's animals. {_REMEDY}"),
    RangeCheck(0.1, 0, f"It is much smaller or larger than the calibration's animals. {_REMEDY}"),
    # The last check applies to each of the remaining values.
    RangeCheck(0.1, 0.5, "Its outline is unlike those of the calibration's animals. Check its stance in the overlay."),
)


class Sample(NamedTuple):
    """One image of a taped animal."""

    source_name: str
    animal: Hashable
    geometry: Geometry
    tape_values: Mapping[str, float]


class Prediction(NamedTuple):
    value: float
    error_scale: float  # the expected error, relative to that of an animal at the center of the calibration


def average_predictions(predictions: Sequence[Prediction]) -> Prediction:
    """Combine the predictions of several models, whose errors are partly independent, as their geometric mean."""
    return Prediction(*np.exp(np.log(predictions).mean(0)).tolist())


class Perspective(BaseModel):
    """The magnification over the floor, relative to that at `origin`."""

    origin: tuple[FiniteFloat, FiniteFloat]
    gradient: tuple[FiniteFloat, FiniteFloat]  # per pixel
    mean_size: Annotated[FiniteFloat, Field(gt=0)]  # in pixels at `origin`

    @classmethod
    def fit_samples(cls, samples: Sequence[Sample]) -> Self:
        positions = np.array([sample.geometry.position for sample in samples])
        sizes = np.array([sample.geometry.size for sample in samples]) / _compute_relative_sizes(samples)
        offsets = positions - positions.mean(0)
        # The diagonal term keeps the gradient at zero along an axis on which the positions barely vary.
        gram = offsets.T @ offsets + (0.01 * sizes.mean()) ** 2 * np.eye(2)
        gradient = scipy.linalg.solve(gram, offsets.T @ (sizes / sizes.mean() - 1))
        return cls(origin=positions.mean(0).tolist(), gradient=gradient.tolist(), mean_size=sizes.mean())

    def compute_features(self, geometry: Geometry) -> Array:
        """Return the position, the rectified size and the ground line's tilt, then each rectified dimension."""
        offset = geometry.position - self.origin
        magnification = max(1 + float(offset @ np.array(self.gradient)), MIN_MAGNIFICATION)
        size, *dimensions = np.log(np.array([geometry.size, *geometry.dimensions]) / (magnification * self.mean_size))
        tilt = (geometry.hooves[0, 1] - geometry.hooves[1, 1]) / geometry.size
        return np.array([*offset / self.mean_size, size, tilt, *dimensions])


class Regressor(BaseModel):
    """The logarithm of one measure, as a linear function of the standardized features."""

    intercept: FiniteFloat
    coefficients: list[FiniteFloat]
    covariance: list[list[FiniteFloat]]  # of the coefficients, in units of the noise variance


class SizeModel(BaseModel):
    """The fitted model of one feature set."""

    perspective: Perspective
    feature_means: list[FiniteFloat]
    feature_stds: list[Annotated[FiniteFloat, Field(gt=0)]]
    ranges: list[tuple[FiniteFloat, FiniteFloat]]  # of the result of `_to_range_values`
    regressors: dict[str, Regressor]

    @classmethod
    def fit_samples(cls, samples: Sequence[Sample], measures: Sequence[str]) -> Self:
        """Fit each of `measures` to the samples that have it. The images of one animal count as one sample."""
        perspective = Perspective.fit_samples(samples)
        features = np.array([perspective.compute_features(sample.geometry) for sample in samples])
        means, stds = features.mean(0), features.std(0).clip(min=MIN_FEATURE_STD)
        image_counts = Counter(sample.animal for sample in samples)

        regressors = {}
        for measure in measures:
            indices = [index for index, sample in enumerate(samples) if measure in sample.tape_values]
            inputs = (features[indices] - means) / stds
            weights = np.array([1 / image_counts[samples[index].animal] for index in indices])
            fit = fit_robust_ridge(inputs, np.log([samples[index].tape_values[measure] for index in indices]), weights)
            covariance = np.linalg.inv((inputs.T * weights) @ inputs + fit.penalty * np.eye(len(means)))
            regressors[measure] = Regressor(
                intercept=fit.intercept, coefficients=fit.coefficients.tolist(), covariance=covariance.tolist()
            )
        range_values = _to_range_values(features)
        return cls(
            perspective=perspective,
            feature_means=means.tolist(),
            feature_stds=stds.tolist(),
            ranges=np.column_stack([range_values.min(0), range_values.max(0)]).tolist(),
            regressors=regressors,
        )

    def validate_shapes(self, dimension_count: int) -> None:
        """Raise `ValueError` unless the arrays fit a geometry with `dimension_count` dimensions."""
        arrays: list[Sized] = [self.feature_means, self.feature_stds, self.ranges]
        for regressor in self.regressors.values():
            arrays += [regressor.coefficients, regressor.covariance, *regressor.covariance]
        feature_count = POSE_FEATURE_COUNT + dimension_count
        if any(len(array) != feature_count for array in arrays):
            raise ValueError(f"each array must have {feature_count} elements")

    def predict_measures(self, geometry: Geometry) -> dict[str, Prediction]:
        inputs = (self.perspective.compute_features(geometry) - self.feature_means) / self.feature_stds
        return {
            measure: Prediction(
                value=float(np.exp(regressor.intercept + inputs @ regressor.coefficients)),
                error_scale=float(np.sqrt(1 + inputs @ regressor.covariance @ inputs)),
            )
            for measure, regressor in self.regressors.items()
        }

    def describe_extrapolation(self, geometry: Geometry) -> str:
        """Return a rejection reason if `geometry` is far outside the calibrated range, or else an empty string."""
        values = _to_range_values(self.perspective.compute_features(geometry))
        for index, (value, (low, high)) in enumerate(zip(values, self.ranges, strict=True)):
            check = _RANGE_CHECKS[min(index, len(_RANGE_CHECKS) - 1)]
            if max(low - value, value - high) > check.margin + check.span_fraction * (high - low):
                return check.reason
        return ""


def _to_range_values(features: Array) -> Array:
    """Subtract the size from each dimension in (..., D) `features`, which leaves the shape."""
    pose, dimensions = np.split(features, [POSE_FEATURE_COUNT], -1)
    return np.concatenate([pose, dimensions - pose[..., 2:3]], -1)


def _compute_relative_sizes(samples: Sequence[Sample]) -> Array:
    """Return each animal's linear size relative to the herd's, as the median over its tape values."""
    log_ratios: list[list[float]] = [[] for _ in samples]
    for measure in {measure for sample in samples for measure in sample.tape_values}:
        indices = [index for index, sample in enumerate(samples) if measure in sample.tape_values]
        log_values = np.log([samples[index].tape_values[measure] for index in indices]) / (
            3 if measure == WEIGHT else 1
        )
        for index, log_ratio in zip(indices, (log_values - log_values.mean()).tolist(), strict=True):
            log_ratios[index].append(log_ratio)
    return np.exp([statistics.median(ratios) for ratios in log_ratios])
