"""The `calibrate` command."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from livestock_vision.errors import InputError, format_truncated_list
from livestock_vision.inference.predictor import Predictor
from livestock_vision.inference.sources import InputSource, Sources
from livestock_vision.measurement.animals import MeasurementTable
from livestock_vision.measurement.calibration.camera import CALIBRATED_MEASURES, Observation
from livestock_vision.measurement.calibration.fitting import (
    MIN_ANIMALS,
    CalibrationFit,
    count_animals,
    fit_calibration,
    identify_animals,
)
from livestock_vision.measurement.calibration.measurer import observe_frame
from livestock_vision.measurement.ground_truth import read_ground_truth
from livestock_vision.measurement.measures import Species
from livestock_vision.measurement.pipeline import MeasurementPipeline
from livestock_vision.measurement.results import SourceMeasurement
from livestock_vision.pretrained import DEFAULT_DETECTOR, DEFAULT_SAM, DEFAULT_TEACHER
from livestock_vision.reports.calibration_files import OUTPUT_NAMES, build_validation_rows, write_calibration_files
from livestock_vision.utils.output_directory import OutputDirectory

logger = logging.getLogger(__name__)


@dataclass
class CalibrateResult:
    """The result of `calibrate`.

    Attributes:
        folder: The output directory, for `measure --calibration`.
        animals: The number of animals that were used.
        validation: The rows of `validation.csv`, by measure.
        failed: The reason for each taped source that was not used.
    """

    folder: Path
    animals: int
    validation: dict[str, dict[str, Any]]
    failed: dict[str, str]


def calibrate(
    source: Sources,
    ckpt_path: str | Path | Predictor | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    *,
    truth: str | Path,
    species: Species = "horse",
    masks: str | Path | None = None,
    landmarks: str | Path | None = None,
    detector: str | Path = DEFAULT_DETECTOR,
    sam: str | Path = DEFAULT_SAM,
    dinov2: str | Path = DEFAULT_TEACHER,
    device: str | None = None,
) -> CalibrateResult:
    """Fit one fixed camera and species to tape measurements, so that `measure` needs no scale.

    A measure is offered only if its cross-validated error is below that of the herd's mean. See docs/calibration.md.

    Args:
        source: Side-view images or videos from one fixed camera, or directories of them.
        ckpt_path: The run directory, checkpoint or export to segment with. By default, `detector` and `sam` are used.
        out: The output directory. By default, a new directory under `runs/`.
        overwrite: Whether to write to an output directory that is not empty.
        truth: A CSV file with `source`, optionally `animal`, and any of the lengths, `heart_girth` and `weight_kg`.
        species: The species.
        masks: A directory of precomputed masks, each named after its image.
        landmarks: A corrected `landmarks.json`, whose points replace the detected landmarks.
        detector: The hub name or directory of a DETR model.
        sam: The hub name or directory of a SAM 2 model.
        dinov2: The hub name or directory of DINOv2-small, which checks the view if `sam` segments it.
        device: A device such as `cpu` or `cuda:1`. By default, a GPU if one is available.
    """
    pipeline = MeasurementPipeline(
        source,
        species=species,
        ckpt_path=ckpt_path,
        masks=masks,
        landmarks=landmarks,
        detector=detector,
        sam=sam,
        dinov2=dinov2,
        device=device,
    )
    truth_path = Path(truth).expanduser()
    table, animal_names = read_ground_truth(truth_path, pipeline.source_paths, species, "cm", CALIBRATED_MEASURES)
    ground_truth = {source_name: values for source_name, values in table.items() if values}
    animals = identify_animals(ground_truth, animal_names)
    _check_animal_counts(count_animals(ground_truth, animals), truth_path)
    if untaped_names := [name for name in pipeline.source_paths if name not in ground_truth]:
        logger.warning("%s has no values for %s, which are skipped.", truth_path, format_truncated_list(untaped_names))

    inputs = [*pipeline.input_paths, truth_path]
    with OutputDirectory(out, "calibrate", overwrite=overwrite, inputs=inputs, output_names=OUTPUT_NAMES) as output:
        observations, rejections = _observe_sources(pipeline, ground_truth)
        fit = fit_calibration(observations, ground_truth, animals, species, rejections)
        for source_name, reason in fit.rejections.items():
            logger.warning("%s is refused. %s", source_name, reason)
        _check_offered_measures(fit, truth_path)
        directory = output.create()
        write_calibration_files(directory, fit, {"Tape values": str(truth_path), **pipeline.report_metadata})
    return CalibrateResult(directory, fit.animal_count, build_validation_rows(fit.main_validations), fit.rejections)


def _check_animal_counts(animal_counts: dict[str, int], truth_path: Path) -> None:
    max_count = max(animal_counts.values(), default=0)
    if max_count < MIN_ANIMALS:
        raise InputError(
            f"Calibration requires at least {MIN_ANIMALS} animals; --truth {truth_path} has values for {max_count} "
            "among the sources. Tape more animals: 30 or more are recommended."
        )
    for measure, count in animal_counts.items():
        if count < MIN_ANIMALS:
            logger.warning("%s is not offered: %d animals have it, and %d are required.", measure, count, MIN_ANIMALS)


def _observe_sources(
    pipeline: MeasurementPipeline, ground_truth: MeasurementTable
) -> tuple[dict[str, Observation], dict[str, str]]:
    """Return the observation of each taped source's key frame, and the reason for each source that has none."""

    def measure_source(source: InputSource) -> SourceMeasurement:
        return pipeline.measure_with_camera(source, None) if source.name in ground_truth else SourceMeasurement()

    observations = {}
    rejections = {}
    for source, result in pipeline.iterate_results(measure_source):
        if result.status == "ok" and result.key_frame:
            observations[source.name] = observe_frame(*result.key_frame)
        elif result.reason:
            rejections[source.name] = result.reason
    return observations, rejections


def _check_offered_measures(fit: CalibrationFit, truth_path: Path) -> None:
    """Log the measures that do not beat their baseline, and raise `InputError` if none does."""
    if fit.calibration.measures:
        if omitted_measures := [name for name, row in fit.main_validations.items() if not row.beats_baseline]:
            logger.warning(
                "Not offered: %s. On %d animals, the gain over the herd's mean is too small or too uncertain. "
                "Tape more animals, of more varied size.",
                ", ".join(omitted_measures),
                fit.animal_count,
            )
        return
    errors = "; ".join(
        f"{measure} {validation.relative_error:.1%} against {validation.baseline_error:.1%}"
        for measure, validation in fit.main_validations.items()
    )
    raise InputError(
        f"No measure clearly beats the herd's mean in cross-validation: {errors}. Check that the rows of {truth_path} "
        "belong to their sources and that the camera is fixed, or add animals of more varied size."
    )
