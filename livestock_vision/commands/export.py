"""The `export` command."""

import logging
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from livestock_vision.checkpoints.lookup import (
    EXPORT_MANIFEST,
    GRAPH_DIRECTORY,
    GRAPH_FILE_SUFFIXES,
    LAST_CHECKPOINT,
    SINGLE_GRAPH_FILENAME,
    find_checkpoint,
)
from livestock_vision.checkpoints.metadata import CheckpointMetadata
from livestock_vision.datamodules.base import LivestockDataModule
from livestock_vision.datamodules.crops import create_crop_samples
from livestock_vision.datasets.dataset import Sample
from livestock_vision.deployment.conversion import write_graphs, write_single_graph
from livestock_vision.deployment.dense_head import select_exported_network
from livestock_vision.deployment.parity import ParityChecker, describe_parity_failure, require_dynamic_shapes
from livestock_vision.deployment.sensitivity import generate_float_layer_sets
from livestock_vision.deployment.tracing import StageInputs, record_stage_inputs
from livestock_vision.errors import InputError
from livestock_vision.inference.backends.base import InferenceBackend
from livestock_vision.inference.backends.optional_imports import import_optional
from livestock_vision.inference.exports import DATA_RECORD_FILENAME, EXPORT_BACKENDS, list_export_files, write_manifest
from livestock_vision.inference.reference import ReferencePredictor
from livestock_vision.media.resize import ResizedImage
from livestock_vision.networks.stages import StageName
from livestock_vision.registry import ARCHITECTURES, ArchitectureKind
from livestock_vision.utils.files import move_file
from livestock_vision.utils.output_directory import OutputDirectory
from livestock_vision.utils.progress import map_in_threads
from livestock_vision.utils.sampling import select_evenly_spaced

logger = logging.getLogger(__name__)

CALIBRATION_IMAGE_COUNT = 64


@dataclass
class ExportResult:
    """The result of `export`.

    Attributes:
        folder: The export directory.
        precisions: The precisions that passed the parity check, fastest first.
        checks: The image count (`photos`), the checkpoint's metrics (`checkpoint`), and the export's by precision.
    """

    folder: Path
    precisions: list[str]
    checks: dict[str, Any]


def export(
    ckpt_path: str | Path | None = None,
    format: str = "openvino",
    out: str | Path | None = None,
    overwrite: bool = False,
    int8: bool = False,
    max_ap_loss: float = 0.01,
    data: str | Path | None = None,
    photos: int = 200,
    max_count_drift: float = 0.02,
    single_graph: bool = False,
) -> ExportResult:
    """Export a model to a directory that runs without PyTorch, after checking its parity with the checkpoint.

    Args:
        ckpt_path: A run directory or a checkpoint. Defaults to the newest run under `runs/`.
        format: The runtime, `openvino` or `onnx`.
        out: The output directory. Defaults to a new directory under `runs/`.
        overwrite: Whether `out` may be non-empty. An earlier export in it is replaced, and other files are kept.
        int8: Whether to quantize to 8 bits, calibrated on the training images. If the parity check fails, the most
            sensitive layers stay in float.
        max_ap_loss: The maximum mask AP that int8 or bf16 may lose.
        data: The annotated dataset for the parity check. Defaults to the run's dataset.
        photos: The maximum number of validation images in the parity check, or of crops if the model trained on crops.
        max_count_drift: The maximum change in counts, or increase in their error, as a fraction of the total count.
        single_graph: Write a one-stage model as one `model.onnx`, for other runtimes. It requires `--format onnx`.
    """
    _validate_options(format, max_ap_loss, max_count_drift, photos)
    checkpoint_path = find_checkpoint(ckpt_path)
    reference = ReferencePredictor.from_checkpoint(checkpoint_path)
    metadata = reference.metadata
    if single_graph:
        _validate_single_graph(format, metadata)
    backend_class = EXPORT_BACKENDS[format]

    with (
        OutputDirectory(out, "export", overwrite=overwrite, inputs=[checkpoint_path]) as output,
        tempfile.TemporaryDirectory() as temporary_directory,
    ):
        _validate_output_directory(output)
        import_optional("onnx", extra=format)
        float_precisions = backend_class.list_float_precisions()  # This also fails early if OpenVINO is missing.
        precisions = ["int8"] if int8 else float_precisions
        logger.info("Model: %s", checkpoint_path)
        validation_samples, calibration_samples = _select_samples(metadata, data, photos)

        # The export is staged, so that a failed check leaves `out` unchanged.
        staging_directory = Path(temporary_directory)
        location = staging_directory / SINGLE_GRAPH_FILENAME if single_graph else staging_directory
        example_samples = calibration_samples if int8 else validation_samples[:1]
        example_images = _load_images(example_samples, metadata.image_size)
        network = select_exported_network(reference.network, metadata.image_size)
        recorded_inputs = record_stage_inputs(reference, example_images) if int8 or not single_graph else {}
        examples = {stage: inputs for stage, inputs in recorded_inputs.items() if stage in network.get_stages()}
        checker = ParityChecker(reference, validation_samples, _load_images(validation_samples, metadata.image_size))

        for float_layers in generate_float_layer_sets(network, examples, format) if int8 else [None]:
            if single_graph:
                threshold = np.array(metadata.threshold, np.float32)
                inputs: list[StageInputs] = [[image.pixels[None], threshold] for image in example_images]
                write_single_graph(reference.network, metadata.image_size, inputs, location, float_layers)
                graph_paths = {StageName.DETECT_INSTANCES: location}
            else:
                graph_paths = write_graphs(network, examples, location / GRAPH_DIRECTORY, format, float_layers)
            backends = [backend_class(graph_paths, precision) for precision in precisions]
            most_precise_backend = backends[-1]
            require_dynamic_shapes(reference, most_precise_backend, example_images[0].pad_to_stride()[None])
            checks, failures = _check_parity(checker, backends, max_ap_loss, max_count_drift)
            if "int8" not in failures:
                break
            logger.info("With %d layers in float: %s", len(float_layers or ()), failures["int8"])
        _report_failures(failures)
        passed_precisions = [precision for precision in precisions if precision not in failures]
        if float_layers is not None:
            checks["int8"]["float_layers"] = len(float_layers)

        write_manifest(
            location,
            metadata,
            runtime=format,
            graph_paths=graph_paths,
            precisions=passed_precisions,
            checks=checks,
        )
        output_directory = output.create()
        # The manifest is moved last, because it marks an export as complete.
        for path in list_export_files(location):
            move_file(path, output_directory / path.relative_to(staging_directory))
    return ExportResult(output_directory, passed_precisions, checks)


def _validate_options(format: str, max_ap_loss: float, max_count_drift: float, photos: int) -> None:
    if format not in EXPORT_BACKENDS:
        raise InputError(f"--format must be {' or '.join(EXPORT_BACKENDS)}; got {format}.")
    for option, tolerance in (("--max_ap_loss", max_ap_loss), ("--max_count_drift", max_count_drift)):
        if not 0 <= tolerance <= 1:
            raise InputError(f"{option} must be from 0 to 1; got {tolerance}.")
    if photos < 1:
        raise InputError(f"--photos must be at least 1; got {photos}.")


def _validate_single_graph(format: str, metadata: CheckpointMetadata) -> None:
    if format != "onnx":
        raise InputError(f"--single_graph requires --format onnx; got {format}.")
    if ARCHITECTURES[metadata.network].kind is not ArchitectureKind.ONE_STAGE:
        raise InputError(f"--single_graph requires a one-stage model, such as edge.yaml's; got {metadata.network}.")


def _validate_output_directory(output: OutputDirectory) -> None:
    """Reject a run directory, and a directory in which the export would replace a file that no export wrote."""
    directory = output.path
    if directory is None:
        return
    if (directory / LAST_CHECKPOINT.parent).exists():  # `load` would prefer the run's checkpoint to the export.
        raise InputError(f"--out {directory} is a run directory. Use a new directory, such as {directory / 'export'}.")

    replaceable_paths = set(output.list_recorded_files())
    for location in (directory, directory / SINGLE_GRAPH_FILENAME):
        with suppress(InputError):  # An export without a file record is identified by its manifest, if it has one.
            replaceable_paths.update(list_export_files(location))
    graph_files = [f"{GRAPH_DIRECTORY}/{stage}{suffix}" for stage in StageName for suffix in GRAPH_FILE_SUFFIXES]
    for name in (EXPORT_MANIFEST, DATA_RECORD_FILENAME, SINGLE_GRAPH_FILENAME, *graph_files):
        path = directory / name
        if path.exists() and path not in replaceable_paths:
            raise InputError(f"{path} is not part of an export and would be overwritten. Use a different --out.")


def _select_samples(
    metadata: CheckpointMetadata, root: str | Path | None, max_count: int
) -> tuple[list[Sample], list[Sample]]:
    """Return the samples for the parity check and for calibration. The test split is held out from both."""
    datamodule = LivestockDataModule(
        root or metadata.data_options.get("root"), skip_unusable=metadata.data_options.get("skip_unusable", False)
    )
    datamodule.apply_metadata(metadata)
    dataset = datamodule.dataset
    split_names = dataset.get_split_names()
    if len(split_names) > 1 and "val" not in split_names:
        raise InputError(f"{dataset.root} has no validation split for the parity check. Pass another --data.root.")

    evaluation_samples = datamodule.get_evaluation_samples("val")
    validation_samples = _select_network_inputs(evaluation_samples, metadata, max_count)
    if not any(len(sample.instances) for sample in validation_samples):
        raise InputError(
            f"No image for the parity check in {dataset.root} has an annotation. Pass another --data.root."
        )
    logger.info("Data: %s, checking parity on %d images", dataset.root, len(validation_samples))
    train_samples = dataset.get_samples("train") or evaluation_samples
    return validation_samples, _select_network_inputs(train_samples, metadata, CALIBRATION_IMAGE_COUNT)


def _select_network_inputs(samples: Sequence[Sample], metadata: CheckpointMetadata, max_count: int) -> list[Sample]:
    """Return up to `max_count` samples, or crops of them for a model that detects nothing in an entire image."""
    samples = select_evenly_spaced(samples, max_count)
    if metadata.training_scale and metadata.training_scale.tile_size:
        return select_evenly_spaced(create_crop_samples(samples, metadata.training_scale.tile_size), max_count)
    return samples


def _load_images(samples: Sequence[Sample], image_size: int) -> list[ResizedImage]:
    return list(map_in_threads(lambda sample: sample.read_resized_image(image_size), samples, "Loading images"))


def _check_parity(
    checker: ParityChecker, backends: Sequence[InferenceBackend], max_ap_loss: float, max_count_drift: float
) -> tuple[dict[str, Any], dict[str, str]]:
    """Return `ExportResult.checks`, and the message of each precision that fails."""
    checks: dict[str, Any] = {"photos": checker.image_count, "checkpoint": checker.reference_metrics}
    failures = {}
    for backend in backends:
        result = checker.check_export(backend)
        checks[backend.precision] = result._asdict()
        if failure := describe_parity_failure(result, backend.precision, max_ap_loss, max_count_drift):
            failures[backend.precision] = failure
    return checks, failures


def _report_failures(failures: Mapping[str, str]) -> None:
    """Raise an `InputError` for a failure of any precision but bf16, whose fallback is fp32."""
    for precision, failure in failures.items():
        if precision == "bf16":
            logger.warning("%s It will run in fp32.", failure)
        elif precision == "int8":
            raise InputError(f"{failure} Nothing was written. Export without --int8, or raise the tolerance.")
        else:
            raise InputError(f"{failure} Nothing was written. Use the checkpoint, or the other --format.")
