"""Measuring a list of image and video files, for `measure` and `calibrate`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from pathlib import Path

from livestock_vision.errors import InputError, format_truncated_list
from livestock_vision.inference.pipeline import resolve_predictor
from livestock_vision.inference.predictor import Predictor
from livestock_vision.inference.sources import InputSource, Sources, find_sources
from livestock_vision.measurement.appearance import Appearance, AppearanceClassifier
from livestock_vision.measurement.calibration.camera import CameraCalibration
from livestock_vision.measurement.calibration.measurer import CalibratedMeasurer
from livestock_vision.measurement.landmark_files import read_landmarks
from livestock_vision.measurement.mask_files import MaskDirectory, exclude_mask_files
from livestock_vision.measurement.measurer import Measurer
from livestock_vision.measurement.measures import METHODS, SPECIES, Method, Species
from livestock_vision.measurement.quantities import describe_implausible_size
from livestock_vision.measurement.results import SourceMeasurement
from livestock_vision.measurement.scale import ScaleCalibration
from livestock_vision.measurement.segmentation import AnimalSegmenter, PredictorSegmenter, PretrainedSegmenter
from livestock_vision.measurement.silhouette import Silhouette
from livestock_vision.measurement.video import FrameMeasurer, apply_corrected_landmarks, measure_video
from livestock_vision.media.file_types import is_video
from livestock_vision.media.images import ImageArray, UnreadableImageError, read_image
from livestock_vision.media.video import UnreadableVideoError, VideoReader
from livestock_vision.structures.masks import Mask
from livestock_vision.utils.progress import show_progress

# Cached across calls, because loading the models takes longer than measuring an image.
_load_pretrained_segmenter = lru_cache(maxsize=1)(PretrainedSegmenter)
_load_appearance_classifier = lru_cache(maxsize=1)(AppearanceClassifier)


class MeasurementPipeline:
    """The sources of one command, with their masks or segmentation model and their corrected landmarks.

    The arguments are those of `measure`.

    Attributes:
        source_paths: The path of each source, by source name.
        input_paths: The files that the pipeline reads.
        report_metadata: The origin of the masks and landmarks.
    """

    def __init__(
        self,
        source: Sources,
        *,
        species: Species,
        ckpt_path: str | Path | Predictor | None,
        masks: str | Path | None,
        landmarks: str | Path | None,
        detector: str | Path,
        sam: str | Path,
        dinov2: str | Path,
        device: str | None,
        method: Method = "fitted",
        refine: bool = False,
    ) -> None:
        _validate_choice("species", species, SPECIES)
        _validate_choice("method", method, METHODS)
        self.species = species
        self.method = method
        self._refine = refine
        self._load_segmenter = partial(load_segmenter, species, ckpt_path, detector, sam, device)
        self._load_classifier = partial(_load_appearance_classifier, dinov2, device)
        self._uses_pretrained_models = ckpt_path is None and not masks  # the other modes download nothing
        masks_path = expand_path(masks)
        landmarks_path = expand_path(landmarks)

        self.sources = find_sources(source, include_videos=True)
        if masks_path:
            if ckpt_path is not None:
                raise InputError("--masks and --ckpt_path are mutually exclusive. Specify only one.")
            self.sources = exclude_mask_files(self.sources, masks_path)
        self.source_paths = {input_source.name: input_source.path for input_source in self.sources}
        self._corrections = read_landmarks(landmarks_path, self.source_paths) if landmarks_path else {}
        self._mask_directory = MaskDirectory(masks_path, self.sources, species) if masks_path else None

        mask_paths = self._mask_directory.paths if self._mask_directory else []
        self.input_paths = [*self.source_paths.values(), *mask_paths, *filter(None, [landmarks_path])]
        mask_origin = masks_path or (f"{detector} and {sam}" if ckpt_path is None else ckpt_path)
        self.report_metadata: dict[str, object] = {
            "Masks": f"{mask_origin}, refined" if refine else str(mask_origin),
            "Landmarks": method,
        }
        if self._corrections:
            self.report_metadata["Corrected"] = f"{len(self._corrections)} sources, in {landmarks_path}"

    def iterate_results(
        self, measure_source: Callable[[InputSource], SourceMeasurement]
    ) -> Iterator[tuple[InputSource, SourceMeasurement]]:
        """Yield each source with the result of `measure_source`, and raise `InputError` if none was readable."""
        read_errors = []
        for source in show_progress(self.sources, "Measuring"):
            try:
                result = measure_source(source)
            except (UnreadableImageError, UnreadableVideoError) as error:
                read_errors.append(f"{source.path} {error.reason}")
                result = SourceMeasurement(reason=f"The file {error.reason}")
            yield source, result
        if len(read_errors) == len(self.sources):
            raise InputError(format_truncated_list(read_errors, max_items=10, separator="\n"))

    def measure_with_scale(self, source: InputSource, scale: ScaleCalibration) -> SourceMeasurement:
        """Measure `source`, and reject it if `scale` gives it a size that its species does not have."""
        result = self._measure_file(source, self._create_measurer(source, scale))
        reason = describe_implausible_size(result.values, self.species) if scale.unit == "cm" else ""
        return replace(result, selected_frames=[], reason=reason) if reason else result

    def measure_with_camera(self, source: InputSource, calibration: CameraCalibration | None) -> SourceMeasurement:
        """Measure `source` with a camera calibration, or in pixels in order to fit one."""
        measurer = self._create_measurer(source, ScaleCalibration())
        return self._measure_file(source, CalibratedMeasurer(measurer, calibration))

    def _create_measurer(self, source: InputSource, scale: ScaleCalibration) -> Measurer:
        classify_appearance = self._classify_appearance if self._uses_pretrained_models else None
        return Measurer(partial(self._segment_animal, source), scale, self.species, self.method, classify_appearance)

    def _classify_appearance(self, image: ImageArray, mask: Mask, silhouette: Silhouette) -> Appearance:
        return self._load_classifier()(image, mask, silhouette)

    def _measure_file(self, source: InputSource, measurer: FrameMeasurer) -> SourceMeasurement:
        landmarks = self._corrections.get(source.name)
        if not is_video(source.path):
            image = read_image(source.path)
            return SourceMeasurement.from_frame(image, measurer.measure_frame(image, landmarks))
        result = measure_video(VideoReader(source.path), measurer)
        return result if landmarks is None else apply_corrected_landmarks(result, measurer, landmarks)

    @cached_property
    def _segmenter(self) -> AnimalSegmenter:
        """Loaded on first use: images with corrected landmarks need no model."""
        return self._load_segmenter()

    def _segment_animal(self, source: InputSource, image: ImageArray) -> Mask:
        mask = self._mask_directory.read_mask(source, image) if self._mask_directory else self._segmenter(image)
        if self._refine:
            from livestock_vision.measurement.refinement import refine_mask  # imports torch

            mask = refine_mask(image, mask)
        return mask


def expand_path(path: str | Path | None) -> Path | None:
    return Path(path).expanduser() if path else None


def load_segmenter(
    species: Species,
    ckpt_path: str | Path | Predictor | None,
    detector: str | Path,
    sam: str | Path,
    device: str | None,
) -> AnimalSegmenter:
    if ckpt_path is None:
        return _load_pretrained_segmenter(species, detector, sam, device)
    return PredictorSegmenter(species, resolve_predictor(ckpt_path, device))


def _validate_choice(option: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise InputError(f"--{option} must be one of {', '.join(choices)}; got {value}.")
