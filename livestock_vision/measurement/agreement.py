"""Agreement between estimated and tape measurements (Bland and Altman, 1986)."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from livestock_vision.measurement.animals import MeasurementTable, compute_medians, group_sources
from livestock_vision.measurement.measures import MEASURES
from livestock_vision.measurement.quantities import INDIRECT_MEASURES


class Agreement(NamedTuple):
    """Paired values of one measure."""

    estimates: NDArray[np.float64]  # (N,)
    ground_truth: NDArray[np.float64]  # (N,)

    @property
    def differences(self) -> NDArray[np.float64]:
        return self.estimates - self.ground_truth

    @property
    def relative_errors(self) -> NDArray[np.float64]:
        return np.abs(self.estimates / self.ground_truth - 1)

    def compute_statistics(self) -> dict[str, float | None]:
        """Return the columns of `agreement.csv`. The 95% limits of agreement are None for a single animal."""
        bias = float(self.differences.mean())
        half_width = 1.96 * float(self.differences.std(ddof=1)) if len(self.estimates) > 1 else None
        return {
            "animals": len(self.estimates),
            "relative_error": float(self.relative_errors.mean()),
            "bias": bias,
            "lower_limit": None if half_width is None else bias - half_width,
            "upper_limit": None if half_width is None else bias + half_width,
        }


def compute_agreement(
    estimates: MeasurementTable, ground_truth: MeasurementTable, animals: Mapping[str, str]
) -> dict[str, Agreement]:
    """Pair the two tables by animal, for each measure that has at least one pair.

    Args:
        estimates: The values of each source. Those of one animal are combined as their median.
        ground_truth: The tape values of each source.
        animals: The animal name of each source that has one.
    """
    pairs_by_measure = defaultdict(list)
    for source_names in group_sources(estimates, animals):
        animal_estimates = compute_medians([estimates[name] for name in source_names])
        tape_values = compute_medians([ground_truth.get(name, {}) for name in source_names])
        for measure in animal_estimates.keys() & tape_values.keys():
            pairs_by_measure[measure].append((animal_estimates[measure], tape_values[measure]))
    return {
        measure: Agreement(*np.transpose(pairs_by_measure[measure]))
        for measure in MEASURES + INDIRECT_MEASURES
        if measure in pairs_by_measure
    }
