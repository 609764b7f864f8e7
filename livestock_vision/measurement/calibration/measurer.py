"""Measuring frames for a camera calibration, and with one."""

from dataclasses import dataclass, replace

import numpy as np

from livestock_vision.measurement.calibration.camera import CameraCalibration, Observation
from livestock_vision.measurement.calibration.features import extract_geometries
from livestock_vision.measurement.calibration.registration import detect_background
from livestock_vision.measurement.measurer import Measurer
from livestock_vision.measurement.measures import ANGLES, Points, UnmeasurableError
from livestock_vision.measurement.results import FrameMeasurement
from livestock_vision.media.images import ImageArray

LANDMARK_TOLERANCE = 0.1  # pixels; landmarks this close to the detected ones are unedited


@dataclass(frozen=True)
class CalibratedMeasurer:
    """Measures the frames of one source in centimeters with `calibration`, or in pixels while one is being fitted."""

    measurer: Measurer
    calibration: CameraCalibration | None = None

    def measure_frame(self, image: ImageArray, corrected_landmarks: Points | None = None) -> FrameMeasurement:
        if self.calibration is None:
            return self._measure_pixels(image, corrected_landmarks)
        frame = FrameMeasurement()
        try:
            self.calibration.view.check_size((image.shape[0], image.shape[1]))
            frame = self._measure_pixels(image, corrected_landmarks)
            if frame.reason:  # Each estimate depends on the whole outline, so none survives a faulty stance.
                return replace(frame, values={})
            estimates = self.calibration.estimate_measures(observe_frame(image, frame))
        except UnmeasurableError as error:
            return replace(frame, values={}, stance_penalty=np.inf, reason=str(error))
        angles = {measure: value for measure, value in frame.values.items() if measure in ANGLES}
        return replace(
            frame,
            values={measure: estimate.value for measure, estimate in estimates.items()} | angles,
            intervals={measure: (estimate.low, estimate.high) for measure, estimate in estimates.items()},
        )

    def _measure_pixels(self, image: ImageArray, corrected_landmarks: Points | None) -> FrameMeasurement:
        # `landmarks.json` also lists the unedited images, which must keep the more accurate silhouette model.
        frame = self.measurer.measure_frame(image)
        if corrected_landmarks is None:
            return frame
        if frame.landmarks is not None and np.allclose(frame.landmarks, corrected_landmarks, 0, LANDMARK_TOLERANCE):
            return frame
        return self.measurer.measure_frame(image, corrected_landmarks)


def observe_frame(image: ImageArray, frame: FrameMeasurement) -> Observation:
    """Extract the geometry and the background of a measured frame. Corrected landmarks come without a silhouette."""
    assert frame.landmarks is not None
    mask = frame.mask if frame.silhouette else None
    box = mask.box if mask else (*frame.landmarks.min(0), *frame.landmarks.max(0))
    image_size = image.shape[0], image.shape[1]
    return Observation(image_size, extract_geometries(frame.landmarks, mask), detect_background(image, box))
