"""A model's uncertainty about an image, for choosing the images to label."""

import numpy as np
from numpy.typing import NDArray


def compute_uncertainty(scores: NDArray[np.float64], threshold: float) -> float:
    """Return the expected fraction of errors among an image's detections, from 0 to 1.

    It is 1 if no score reaches `threshold`.
    """
    detection_count = int((scores >= threshold).sum())
    if not detection_count:
        return 1.0
    # Calibrate the scores so that the threshold corresponds to a probability of 0.5.
    probabilities = np.interp(scores, [0, threshold, 1], [0, 0.5, 1])
    expected_error_count = float(np.minimum(probabilities, 1 - probabilities).sum())
    return round(expected_error_count / (expected_error_count + detection_count), 4)
