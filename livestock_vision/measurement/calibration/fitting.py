"""Fitting and validating a camera calibration on the images of taped animals."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from livestock_vision.errors import InputError, format_truncated_list
from livestock_vision.measurement.animals import MeasurementTable, group_sources
from livestock_vision.measurement.calibration.camera import (
    CALIBRATED_MEASURES,
    CameraCalibration,
    CameraView,
    Observation,
    StoredBackground,
)
from livestock_vision.measurement.calibration.cross_validation import (
    MeasureValidation,
    average_validations,
    cross_validate,
)
from livestock_vision.measurement.calibration.features import FeatureSet
from livestock_vision.measurement.calibration.model import Sample, SizeModel
from livestock_vision.measurement.calibration.registration import select_references
from livestock_vision.measurement.measures import Species, UnmeasurableError

MIN_ANIMALS = 15  # per measure


@dataclass
class CalibrationFit:
    """A calibration with the evidence for it.

    Attributes:
        calibration: Has no measures if no measure beats its baseline.
        validations: By feature set, the most accurate first, and by measure. Includes the measures not offered.
        samples: The images that were used, with the geometry of their `landmarks` feature set.
        rejections: The reason for each source that was not used, by source name.
    """

    calibration: CameraCalibration
    validations: dict[FeatureSet, dict[str, MeasureValidation]]
    samples: list[Sample]
    rejections: dict[str, str]

    @property
    def animal_count(self) -> int:
        return len({sample.animal for sample in self.samples})

    @property
    def main_validations(self) -> dict[str, MeasureValidation]:
        """The validations of the model that measures an image whose landmarks are not corrected."""
        feature_set = next(iter(self.calibration.half_widths or self.validations))
        return self.validations[feature_set]


def identify_animals(ground_truth: MeasurementTable, animal_names: Mapping[str, str]) -> dict[str, int]:
    """Return an index per animal, by source name, so that cross-validation never splits the images of one.

    Unnamed sources are one animal if they have the same three or more tape values, as copies of one row do.
    """
    names = {
        source_name: repr(sorted(values.items())) for source_name, values in ground_truth.items() if len(values) >= 3
    }
    groups = group_sources(ground_truth, names | dict(animal_names))
    return {source_name: index for index, source_names in enumerate(groups) for source_name in source_names}


def count_animals(ground_truth: MeasurementTable, animals: Mapping[str, int]) -> dict[str, int]:
    """Return the number of taped animals of each measure that has any."""
    counts = {
        measure: len({animals[name] for name, values in ground_truth.items() if measure in values})
        for measure in CALIBRATED_MEASURES
    }
    return {measure: count for measure, count in counts.items() if count}


def fit_calibration(
    observations: Mapping[str, Observation],
    ground_truth: MeasurementTable,
    animals: Mapping[str, int],
    species: Species,
    rejections: Mapping[str, str],
) -> CalibrationFit:
    """Fit one model per feature set.

    Args:
        observations: The measured images, by source name.
        ground_truth: The tape values of each.
        animals: The result of `identify_animals`.
        species: The species of the animals.
        rejections: The reason for each source that was not measured.

    Raises:
        InputError: If fewer than `MIN_ANIMALS` animals are usable.
    """
    rejections = dict(rejections)
    if not observations:
        raise _make_too_few_error(0, rejections)
    view = _select_view(list(observations.values()))
    samples: dict[FeatureSet, list[Sample]] = {"silhouette": [], "landmarks": []}
    for source_name, observation in observations.items():
        try:
            for feature_set, geometry in view.align_geometries(observation).items():
                samples[feature_set].append(
                    Sample(source_name, animals[source_name], geometry, ground_truth[source_name])
                )
        except UnmeasurableError as error:
            rejections[source_name] = str(error)

    models = {}
    validations = {}
    for feature_set, feature_samples in samples.items():
        animal_counts = count_animals({sample.source_name: sample.tape_values for sample in feature_samples}, animals)
        if measures := [measure for measure, count in animal_counts.items() if count >= MIN_ANIMALS]:
            models[feature_set] = SizeModel.fit_samples(feature_samples, measures)
            validations[feature_set] = cross_validate(feature_samples, measures)
    if not models:
        raise _make_too_few_error(max(animal_counts.values(), default=0), rejections)
    for measure, validation in validations.get("silhouette", {}).items():
        validations["silhouette"][measure] = average_validations(validation, validations["landmarks"][measure])

    half_widths = {name: widths for name in validations if (widths := _compute_half_widths(validations[name]))}
    calibration = CameraCalibration(species=species, half_widths=half_widths, models=models, view=view)
    return CalibrationFit(calibration, validations, samples["landmarks"], rejections)


def _compute_half_widths(validations: Mapping[str, MeasureValidation]) -> dict[str, float]:
    """Return the interval half width of each measure that beats its baseline."""
    return {
        measure: validation.interval_half_width
        for measure, validation in validations.items()
        if validation.beats_baseline
    }


def _select_view(observations: Sequence[Observation]) -> CameraView:
    """Return the view of most images."""
    height, width = image_size = statistics.mode(observation.image_size for observation in observations)
    backgrounds = [observation.background for observation in observations if observation.image_size == image_size]
    references = select_references(backgrounds, image_size)
    return CameraView(width=width, height=height, backgrounds=list(map(StoredBackground.from_background, references)))


def _make_too_few_error(animal_count: int, rejections: Mapping[str, str]) -> InputError:
    examples = format_truncated_list([f"{name}: {reason}" for name, reason in rejections.items()], separator="\n")
    return InputError(
        f"Calibration requires at least {MIN_ANIMALS} animals; {animal_count} are usable. Add images of more taped "
        f"animals, or replace the refused ones:\n{examples}"
    )
