"""A fitted camera calibration, and its file `calibration.json`."""

import base64
import json
import math
from functools import cached_property
from pathlib import Path
from typing import Annotated, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, PositiveInt, ValidationError, model_validator

from livestock_vision.errors import InputError
from livestock_vision.measurement.calibration.features import DIMENSION_COUNTS, FeatureSet, Geometry
from livestock_vision.measurement.calibration.model import SizeModel, average_predictions
from livestock_vision.measurement.calibration.registration import DESCRIPTOR_SIZE, Background, align_background
from livestock_vision.measurement.measures import LENGTHS, Species, UnmeasurableError
from livestock_vision.measurement.quantities import INDIRECT_MEASURES
from livestock_vision.utils.files import write_text
from livestock_vision.utils.text import read_json

CALIBRATION_FILENAME = "calibration.json"
FORMAT_VERSION = 1
CALIBRATED_MEASURES = LENGTHS + INDIRECT_MEASURES
MODELS_BY_FEATURE_SET: dict[FeatureSet, tuple[FeatureSet, ...]] = {
    "silhouette": ("silhouette", "landmarks"),
    "landmarks": ("landmarks",),
}


class Observation(NamedTuple):
    """What a calibration uses of one image, in that image's pixels."""

    image_size: tuple[int, int]  # height and width
    geometries: dict[FeatureSet, Geometry]
    background: Background


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class StoredBackground(BaseModel):
    points: list[tuple[FiniteFloat, FiniteFloat]]
    descriptors: str  # Base64 of `DESCRIPTOR_SIZE` bytes per point

    @classmethod
    def from_background(cls, background: Background) -> Self:
        descriptors = base64.b64encode(background.descriptors.tobytes()).decode()
        return cls(points=background.points.round(2).tolist(), descriptors=descriptors)

    def to_background(self) -> Background:
        descriptors = np.frombuffer(base64.b64decode(self.descriptors), np.uint8)
        return Background(np.array(self.points), descriptors.reshape(len(self.points), DESCRIPTOR_SIZE))


class CameraView(BaseModel):
    """The image size and the background of a camera. Without `backgrounds`, only the size is checked."""

    width: PositiveInt
    height: PositiveInt
    backgrounds: list[StoredBackground]

    @cached_property
    def references(self) -> list[Background]:
        return [background.to_background() for background in self.backgrounds]

    def check_size(self, image_size: tuple[int, int]) -> None:
        height, width = image_size
        if image_size != (self.height, self.width):
            raise UnmeasurableError(
                f"Its size is {width}x{height}, but the calibration's is {self.width}x{self.height}. "
                "Use images from one camera, at one resolution."
            )

    def align_geometries(self, observation: Observation) -> dict[FeatureSet, Geometry]:
        """Return the geometries in the coordinates of this view, or raise `UnmeasurableError` for another view."""
        self.check_size(observation.image_size)
        if not self.references:
            return observation.geometries
        alignment = align_background(observation.background, self.references, observation.image_size)
        if alignment is None:
            raise UnmeasurableError(
                "Its background does not match the calibration's: it is from another camera, the camera was moved or "
                "zoomed, or the lighting is very different. Calibrate this view separately."
            )
        return {
            name: geometry.apply_transform(alignment.transform) for name, geometry in observation.geometries.items()
        }


class CameraCalibration(BaseModel):
    """The content of `calibration.json`.

    Attributes:
        half_widths: The half width of each offered measure's interval, as a log ratio. Those under `silhouette` are
            for the average of both models, and those under `landmarks` for that model alone.
    """

    format_version: int = FORMAT_VERSION
    species: Species
    half_widths: dict[FeatureSet, dict[str, Annotated[FiniteFloat, Field(ge=0)]]]
    models: dict[FeatureSet, SizeModel]
    view: CameraView

    @model_validator(mode="after")
    def _validate_shapes(self) -> Self:
        _ = self.view.references
        for feature_set, model in self.models.items():
            model.validate_shapes(DIMENSION_COUNTS[feature_set])
        for feature_set, half_widths in self.half_widths.items():
            if not half_widths.keys() <= {*CALIBRATED_MEASURES}:
                raise ValueError(f"the measures must be among {', '.join(CALIBRATED_MEASURES)}")
            for name in MODELS_BY_FEATURE_SET[feature_set]:
                if name not in self.models or not half_widths.keys() <= self.models[name].regressors.keys():
                    raise ValueError(f"the {name} model must have the measures of half_widths")
        return self

    @property
    def measures(self) -> list[str]:
        """The measures that are offered with at least one feature set."""
        return [name for name in CALIBRATED_MEASURES if any(name in widths for widths in self.half_widths.values())]

    def estimate_measures(self, observation: Observation) -> dict[str, Estimate]:
        """Apply the most accurate feature set that the observation has.

        Raises:
            UnmeasurableError: If the image is of another view, or the animal is far outside the calibrated range.
        """
        geometries = self.view.align_geometries(observation)
        feature_set = next((name for name in geometries if name in self.half_widths), None)
        if feature_set is None:
            raise UnmeasurableError(
                "In this calibration, landmarks alone do not beat the herd's mean, so corrected landmarks cannot be "
                "used. Remove the source from --landmarks."
            )
        model_predictions = []
        for name in MODELS_BY_FEATURE_SET[feature_set]:
            if reason := self.models[name].describe_extrapolation(geometries[name]):
                raise UnmeasurableError(reason)
            model_predictions.append(self.models[name].predict_measures(geometries[name]))

        estimates = {}
        for measure, half_width in self.half_widths[feature_set].items():
            value, error_scale = average_predictions([predictions[measure] for predictions in model_predictions])
            factor = math.exp(half_width * error_scale)
            estimates[measure] = Estimate(value, value / factor, value * factor)
        return estimates


def write_calibration(directory: Path, calibration: CameraCalibration) -> None:
    write_text(directory / CALIBRATION_FILENAME, json.dumps(calibration.model_dump(), allow_nan=False) + "\n")


def resolve_calibration_path(path: Path) -> Path:
    """Return the calibration file that `path` is or contains."""
    file_path = path / CALIBRATION_FILENAME if path.is_dir() else path
    if not file_path.is_file():
        raise InputError(f"--calibration {file_path} does not exist. Pass the --out of `livestock calibrate`.")
    return file_path


def read_calibration(path: Path) -> CameraCalibration:
    content = read_json(path)
    version = content.get("format_version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, which is too new. Upgrade livestock-vision.")
    try:
        return CameraCalibration.model_validate(content)
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"])) or "content"
        raise InputError(
            f"{path} is not a valid calibration ({location}: {first_error['msg']}). Run `livestock calibrate` again."
        ) from None
