"""Measuring an image whose mask is known, with the checks of the default models."""

from functools import cache

from livestock_vision.measurement.appearance import AppearanceClassifier
from livestock_vision.measurement.measurer import Measurer
from livestock_vision.measurement.measures import Species
from livestock_vision.measurement.results import SourceMeasurement
from livestock_vision.measurement.scale import ScaleCalibration
from livestock_vision.media.images import ImageArray
from livestock_vision.structures.masks import Mask


@cache
def load_appearance_classifier() -> AppearanceClassifier:
    return AppearanceClassifier()


def measure_masked_image(
    image: ImageArray, mask: Mask, species: Species, use_appearance: bool = True
) -> SourceMeasurement:
    classifier = load_appearance_classifier() if use_appearance else None
    measurer = Measurer(lambda _image: mask, ScaleCalibration(), species, classify_appearance=classifier)
    return SourceMeasurement.from_frame(image, measurer.measure_frame(image))
