"""The schema of the calibration of count intervals. `evaluation.count_intervals` has the method."""

from pydantic import BaseModel, ConfigDict, Field

# A detection whose score is within this distance of the count threshold widens the interval.
SCORE_MARGIN = 0.15
_MIN_SCORE = 0.05


class CountCalibration(BaseModel):
    """The result of split conformal calibration on the validation images.

    Attributes:
        threshold: The count threshold that the errors were measured at.
        error_quantile: The conformal quantile of the absolute count error over the error scale.
        image_count: The number of validation images with a counted or an annotated instance.
    """

    model_config = ConfigDict(extra="forbid", defer_build=True)

    threshold: float = Field(ge=0, le=1)
    error_quantile: float = Field(ge=0, allow_inf_nan=False)
    image_count: int = Field(gt=0)

    @property
    def min_score(self) -> float:
        """The lowest score that affects an interval."""
        return compute_min_score(self.threshold)


def compute_min_score(threshold: float) -> float:
    """Return the lowest score that affects an interval at `threshold`. Detections near 0 are too many to decode."""
    return max(threshold - SCORE_MARGIN, min(threshold, _MIN_SCORE))
