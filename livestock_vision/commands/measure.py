"""The `measure` command."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from livestock_vision.errors import InputError
from livestock_vision.inference.predictor import Predictor
from livestock_vision.inference.sources import InputSource, Sources
from livestock_vision.measurement.agreement import compute_agreement
from livestock_vision.measurement.animals import MeasurementTable, read_animals
from livestock_vision.measurement.calibration.camera import (
    CameraCalibration,
    read_calibration,
    resolve_calibration_path,
)
from livestock_vision.measurement.ground_truth import read_ground_truth
from livestock_vision.measurement.landmark_files import NamedLandmarks
from livestock_vision.measurement.measures import ANGLES, LENGTHS, MEASURES, Method, Species
from livestock_vision.measurement.pipeline import MeasurementPipeline, expand_path
from livestock_vision.measurement.results import SourceMeasurement
from livestock_vision.measurement.scale import ScaleCalibration, broadcast_calibration, read_scales
from livestock_vision.pretrained import DEFAULT_DETECTOR, DEFAULT_SAM, DEFAULT_TEACHER
from livestock_vision.reports.measurement_files import OUTPUT_NAMES, MeasurementWriter
from livestock_vision.utils.output_directory import OutputDirectory

logger = logging.getLogger(__name__)


@dataclass
class MeasureResult:
    """The result of `measure`.

    Attributes:
        folder: The output directory.
        rows: The rows of `measurements.csv`, by source name.
        landmarks: The content of `landmarks.json`.
        agreement: The statistics in `agreement.csv`, by measure.
        failed: The reason for each source whose status is `partial` or `refused`.
        animals: The rows of `animals.csv`, by animal name.
    """

    folder: Path
    rows: dict[str, dict[str, Any]]
    landmarks: dict[str, NamedLandmarks]
    agreement: dict[str, dict[str, float | None]]
    failed: dict[str, str]
    animals: dict[str, dict[str, Any]]


def measure(
    source: Sources,
    ckpt_path: str | Path | Predictor | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    *,
    rod: Sequence[float] | None = None,
    rod_cm: float | None = None,
    cm_per_px: float | None = None,
    marker_cm: float | None = None,
    scales: str | Path | None = None,
    fixed_camera: bool = False,
    calibration: str | Path | None = None,
    species: Species | None = None,
    method: Method = "fitted",
    masks: str | Path | None = None,
    landmarks: str | Path | None = None,
    truth: str | Path | None = None,
    animals: str | Path | None = None,
    refine: bool = False,
    overlays: bool = True,
    detector: str | Path = DEFAULT_DETECTOR,
    sam: str | Path = DEFAULT_SAM,
    dinov2: str | Path = DEFAULT_TEACHER,
    device: str | None = None,
) -> MeasureResult:
    """Measure one animal in side view in each image or walk-past video.

    A source that cannot be measured reliably gets a reason and the status `refused`, or `partial` if only some
    measures are affected. Without a scale option, lengths are in pixels. See docs/measuring.md.

    Args:
        source: Images, videos, or directories of them.
        ckpt_path: The run directory, checkpoint or export to segment with. By default, `detector` and `sam` are used.
        out: The output directory. By default, a new directory under `runs/`.
        overwrite: Whether to write to an output directory that is not empty.
        rod: The endpoints of a rod in the image, as x1,y1,x2,y2 in pixels.
        rod_cm: The length of the rod, in centimeters.
        cm_per_px: A known scale, in centimeters per pixel.
        marker_cm: The side length of the printed marker, which is detected in each image or frame.
        scales: A CSV file with a rod, `cm_per_px` or `marker_cm` for each source.
        fixed_camera: Whether one `rod` or `cm_per_px` applies to all sources.
        calibration: The output directory of `calibrate`, which replaces a scale for the images of that camera.
        species: The species. By default, that of `calibration`, or else `horse`. The landmarks of cows and sheep are
            not validated.
        method: The landmark detector: `fitted` is cascaded regression, and `paper` is that of the horse paper.
        masks: A directory of precomputed masks, each named after its image.
        landmarks: A corrected `landmarks.json`, whose points replace the detected landmarks.
        truth: A CSV file of tape measurements to compare with.
        animals: A CSV file with the columns `source` and `animal`. The sources of one animal get a combined row.
        refine: Whether to apply the horse paper's refinement to each mask.
        overlays: Whether to write an overlay for each source.
        detector: The hub name or directory of a DETR model.
        sam: The hub name or directory of a SAM 2 model.
        dinov2: The hub name or directory of DINOv2-small, which checks the view if `sam` segments it.
        device: A device such as `cpu` or `cuda:1`. By default, a GPU if one is available.
    """
    scale = ScaleCalibration(rod, rod_cm, cm_per_px, marker_cm)
    scales_path, ground_truth_path, animals_path = map(expand_path, (scales, truth, animals))
    calibration_path = resolve_calibration_path(Path(calibration).expanduser()) if calibration else None
    camera = read_calibration(calibration_path) if calibration_path else None
    if camera:
        _validate_calibration_options(camera, scale.unit == "cm" or bool(scales_path), species, method, refine)
        if empty_columns := [length for length in LENGTHS if length not in camera.measures]:
            logger.warning("The calibration does not offer %s, which will be empty.", ", ".join(empty_columns))
    species = species or (camera.species if camera else "horse")

    pipeline = MeasurementPipeline(
        source,
        species=species,
        method=method,
        ckpt_path=ckpt_path,
        masks=masks,
        landmarks=landmarks,
        refine=refine,
        detector=detector,
        sam=sam,
        dinov2=dinov2,
        device=device,
    )
    source_paths = pipeline.source_paths
    source_scales, animal_names = (
        ({}, {}) if camera else _resolve_scales(scale, scales_path, source_paths, fixed_camera)
    )
    unit = "cm" if camera or scales_path else scale.unit
    calibrated_measures = camera.measures if camera else []
    ground_truth: MeasurementTable = {}
    if ground_truth_path:
        measures = (*calibrated_measures, *ANGLES) if camera else MEASURES
        ground_truth, taped_animals = read_ground_truth(ground_truth_path, source_paths, species, unit, measures)
        animal_names |= taped_animals
    if animals_path:
        animal_names |= read_animals(animals_path, source_paths)

    def measure_source(input_source: InputSource) -> SourceMeasurement:
        if camera:
            return pipeline.measure_with_camera(input_source, camera)
        if input_source.name not in source_scales:
            return SourceMeasurement(reason=f"{scales_path} has no scale for this source. Add a row for it.")
        return pipeline.measure_with_scale(input_source, source_scales[input_source.name])

    inputs = [*pipeline.input_paths, *filter(None, (scales_path, ground_truth_path, animals_path, calibration_path))]
    report_metadata = pipeline.report_metadata | ({"Calibration": str(calibration_path)} if camera else {})
    with OutputDirectory(out, "measure", overwrite=overwrite, inputs=inputs, output_names=OUTPUT_NAMES) as output:
        writer = MeasurementWriter(output, unit, species, animal_names, calibrated_measures, draw_overlays=overlays)
        for input_source, result in pipeline.iterate_results(measure_source):
            writer.add_result(input_source, result)
        return _write_results(writer, ground_truth, report_metadata)


def _validate_calibration_options(
    camera: CameraCalibration, has_scale: bool, species: Species | None, method: Method, refine: bool
) -> None:
    if has_scale:
        raise InputError("--calibration replaces --scales, --rod, --cm_per_px and --marker_cm. Specify only one.")
    if species not in (None, camera.species):
        raise InputError(f"--calibration is for the species {camera.species}; got --species {species}. Omit it.")
    if method != "fitted" or refine:
        raise InputError("A --calibration is fitted without --method paper and --refine. Omit them.")


def _resolve_scales(
    scale: ScaleCalibration, scales_path: Path | None, source_paths: Mapping[str, Path], fixed_camera: bool
) -> tuple[dict[str, ScaleCalibration], dict[str, str]]:
    """Return the scales and the animal names, by source name."""
    if scales_path is None:
        return broadcast_calibration(scale, source_paths, fixed_camera), {}
    if scale.unit == "cm":
        raise InputError("--scales, --rod, --cm_per_px and --marker_cm are mutually exclusive. Specify only one.")
    return read_scales(scales_path, source_paths)


def _write_results(
    writer: MeasurementWriter, ground_truth: MeasurementTable, report_metadata: dict[str, object]
) -> MeasureResult:
    """Log the rejections and caveats, compare with `ground_truth`, and write the output files."""
    failed = {name: row["reason"] for name, row in writer.rows.items() if row["status"] != "ok"}
    for name, reason in failed.items():
        outcome = "measured in part" if writer.rows[name]["status"] == "partial" else "refused"
        logger.warning("%s is %s. %s", name, outcome, reason)
    animal_rows = writer.build_animal_rows()
    for name, row in animal_rows.items():
        if row["status"] == "refused":
            logger.warning("The animal %s has no combined values. %s", name, row["reason"])
    if writer.note:
        logger.warning("%s: check them in the overlays.", writer.note)

    agreements = compute_agreement(writer.values, ground_truth, writer.animal_names)
    directory = writer.write_files(report_metadata, agreements)
    statistics = {name: agreement.compute_statistics() for name, agreement in agreements.items()}
    return MeasureResult(directory, writer.rows, writer.landmarks, statistics, failed, animal_rows)
