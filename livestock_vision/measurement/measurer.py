"""The measurement pipeline for one frame: scale, segmentation, landmarks and measures."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from livestock_vision.measurement.appearance import Appearance
from livestock_vision.measurement.measures import LENGTHS, Method, Points, Species, UnmeasurableError, compute_measures
from livestock_vision.measurement.pose import estimate_pose
from livestock_vision.measurement.results import FrameMeasurement
from livestock_vision.measurement.scale import ScaleCalibration
from livestock_vision.measurement.segmentation import AnimalSegmenter
from livestock_vision.measurement.silhouette import Silhouette
from livestock_vision.media.images import ImageArray
from livestock_vision.structures.masks import Mask


@dataclass(frozen=True)
class Measurer:
    """Measures the frames of one source."""

    segmenter: AnimalSegmenter
    calibration: ScaleCalibration
    species: Species = "horse"
    method: Method = "fitted"
    classify_appearance: Callable[[ImageArray, Mask, Silhouette], Appearance] | None = None

    def measure_frame(self, image: ImageArray, corrected_landmarks: Points | None = None) -> FrameMeasurement:
        """Measure the animal in an RGB image.

        Args:
            image: The (H, W, 3) upright image.
            corrected_landmarks: (8, 2) landmarks from the user, which bypass segmentation and the stance checks.

        Returns:
            The measurement. If the frame is rejected, it has a `reason` and the results of the completed steps.
            If only some measures are withheld, it has a `reason` and the other `values`.
        """
        height, width = image.shape[:2]
        measurement = FrameMeasurement()
        withheld: dict[str, str] = {}
        try:
            measurement.scale = self.calibration.compute_scale(image)
            if corrected_landmarks is None:
                measurement.mask = self.segmenter(image)
                classify = partial(self.classify_appearance, image) if self.classify_appearance else None
                pose = estimate_pose(measurement.mask, self.species, self.method, classify_appearance=classify)
                withheld = pose.withheld
                measurement.stance_penalty = pose.stance_penalty
                measurement.silhouette = pose.silhouette
                # Measure the rounded values that are saved, so that `--landmarks` reproduces the result.
                measurement.landmarks = pose.landmarks.round(2).clip(0, (width, height))
            else:
                validate_landmarks(corrected_landmarks, height, width)
                measurement.landmarks = corrected_landmarks
            values = compute_measures(measurement.landmarks, self.method, measurement.scale.cm_per_px or 1)
            measurement.values = {measure: value for measure, value in values.items() if measure not in withheld}
            measurement.reason = " ".join(dict.fromkeys(withheld.values()))
        except UnmeasurableError as error:
            measurement.reason = str(error)
        return measurement


def validate_landmarks(landmarks: Points, height: int, width: int) -> None:
    if (landmarks < -1).any() or (landmarks > (width + 1, height + 1)).any():
        raise UnmeasurableError(f"A landmark lies outside the upright {width}x{height} image.")
    values = compute_measures(landmarks)
    for measure in LENGTHS:
        if not values[measure] > 0:
            raise UnmeasurableError(
                f"Its landmarks give a {measure} of {values[measure]:.0f} pixels. Check for swapped landmarks."
            )
