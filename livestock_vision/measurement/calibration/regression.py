"""Robust ridge regression whose penalty maximizes the marginal likelihood of its own training data."""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from numpy.typing import NDArray

Array = NDArray[np.float64]

PENALTIES = np.logspace(-3, 4, 29)  # for standardized features
HUBER_THRESHOLD = 1.345  # in robust standard deviations; 95% efficient for Gaussian errors
REWEIGHTING_STEPS = 3
MIN_RESIDUAL_STD = 1e-3
MAD_TO_STD = 1.4826


class RidgeFit(NamedTuple):
    intercept: float
    coefficients: Array  # (D,)
    penalty: float


def fit_robust_ridge(features: Array, targets: Array, weights: Array) -> RidgeFit:
    """Fit (N, D) `features` to (N,) `targets` with Huber's loss, so that a mistyped tape value has little effect.

    Args:
        features: The standardized inputs.
        targets: The outputs.
        weights: (N,) weights whose sum is the number of independent samples.
    """
    fit = _fit_ridge(features, targets, weights, weights.sum())
    for _ in range(REWEIGHTING_STEPS):
        errors = abs(targets - fit.intercept - features @ fit.coefficients)
        threshold = HUBER_THRESHOLD * max(MAD_TO_STD * np.median(errors), MIN_RESIDUAL_STD)
        fit = _fit_ridge(features, targets, weights * threshold / errors.clip(min=threshold), weights.sum())
    return fit


def _fit_ridge(features: Array, targets: Array, weights: Array, sample_count: float) -> RidgeFit:
    feature_means = weights @ features / weights.sum()
    target_mean = weights @ targets / weights.sum()
    features, targets = features - feature_means, targets - target_mean
    eigenvalues, eigenvectors = scipy.linalg.eigh((features.T * weights) @ features)
    projections = eigenvectors.T @ (features.T @ (weights * targets))

    # Twice the negative log marginal likelihood of each penalty, with the noise variance profiled out.
    denominators = eigenvalues.clip(min=0) + PENALTIES[:, None]
    residual_sums = (weights @ targets**2 - (projections**2 / denominators).sum(1)).clip(min=1e-12)
    costs = (sample_count - 1) * np.log(residual_sums) + np.log(denominators / PENALTIES[:, None]).sum(1)
    best_index = costs.argmin()
    coefficients = eigenvectors @ (projections / denominators[best_index])
    return RidgeFit(float(target_mean - feature_means @ coefficients), coefficients, float(PENALTIES[best_index]))
