"""Reading and writing an export: a manifest, the graphs, and a record of the training data."""

import hashlib
import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from livestock_vision import __version__
from livestock_vision.checkpoints.lookup import EXPORT_MANIFEST, GRAPH_DIRECTORY
from livestock_vision.checkpoints.metadata import CheckpointMetadata, require_known_architecture
from livestock_vision.errors import InputError
from livestock_vision.inference.backends.base import ExportBackend, InferenceBackend
from livestock_vision.inference.backends.onnx import ONNXBackend
from livestock_vision.inference.backends.openvino import OpenVINOBackend
from livestock_vision.inference.export_schema import (
    EXPORT_FORMAT_VERSION,
    METADATA_FIELDS,
    DataOptions,
    DataRecord,
    ExportManifest,
    migrate_manifest,
)
from livestock_vision.inference.onnx_documents import read_onnx_document, write_onnx_documents
from livestock_vision.media.resize import PADDING_VALUE, STRIDE
from livestock_vision.networks.stages import StageName
from livestock_vision.utils.files import write_json
from livestock_vision.utils.stored_formats import parse_stored_data, validate_schema
from livestock_vision.utils.text import read_json

DATA_RECORD_FILENAME = "data.json"
EXPORT_BACKENDS: dict[str, type[ExportBackend]] = {"onnx": ONNXBackend, "openvino": OpenVINOBackend}

_PREPROCESSING_DESCRIPTION = {
    "pixels": "upright RGB, uint8, (1, height, width, 3)",
    "scaling": "long side to image_size; area interpolation to downsample, bilinear to upsample",
    "padding": f"constant {PADDING_VALUE} on the right and bottom, to a multiple of {STRIDE}",
}
_SINGLE_GRAPH_PREPROCESSING_DESCRIPTION = {"pixels": _PREPROCESSING_DESCRIPTION["pixels"]}
_RECOPY_HINT = "Copy the complete export again, or rerun `livestock export`."


def load_export(
    location: Path, device: str | None = None, precision: str | None = None
) -> tuple[InferenceBackend, CheckpointMetadata]:
    """Verify an export's files and open it in its runtime.

    Args:
        location: The export directory, or the file of a single graph.
        device: None or "cpu". An ONNX export also takes "cuda" or "cuda:1".
        precision: One of the export's precisions. Defaults to the fastest that this CPU supports.
    """
    manifest = read_manifest(location)
    require_known_architecture(manifest.network, location)
    _verify_checksums(location, manifest)

    backend_class = EXPORT_BACKENDS[manifest.runtime]
    precisions = list(manifest.precisions)
    if "bf16" in precisions and "bf16" not in backend_class.list_float_precisions():
        precisions.remove("bf16")
    if precision is not None and precision not in precisions:
        raise InputError(f"On this CPU the export {location} runs in {' or '.join(precisions)}, not in {precision}.")

    graph_paths = {stage: location / graph_file for stage, graph_file in manifest.graphs.items()}
    backend = backend_class(graph_paths or {StageName.DETECT_INSTANCES: location}, precision or precisions[0])
    if device not in (None, "cpu"):
        backend.select_device(str(device))
    return backend, manifest.to_metadata()


def read_manifest(location: Path) -> ExportManifest:
    """Read, migrate and validate the manifest of an export directory or a single graph."""
    content, source = _read_document(location, EXPORT_MANIFEST)
    manifest = parse_stored_data(
        content,
        ExportManifest,
        current_version=EXPORT_FORMAT_VERSION,
        source=source,
        description="export manifest",
        hint=_RECOPY_HINT,
        migrate=migrate_manifest,
    )
    if manifest.is_single_graph != location.is_file():
        raise InputError(f"{source} is not a valid export manifest: its graphs are missing. {_RECOPY_HINT}")
    return manifest


def list_export_files(location: Path) -> list[Path]:
    """Return the files that the export's manifest lists, followed by the file that holds the manifest."""
    paths = [location / name for name in read_manifest(location).checksums]
    return [*paths, location if location.is_file() else location / EXPORT_MANIFEST]


def write_manifest(
    location: Path,
    metadata: CheckpointMetadata,
    *,
    runtime: str,
    graph_paths: Mapping[StageName, Path],
    precisions: list[str],
    checks: dict[str, Any],
) -> None:
    """Write the data record and the manifest into a single graph, or a directory that contains only graphs.

    The keyword arguments are documented in `ExportManifest`.
    """
    data_record = _build_data_record(metadata).model_dump()
    fields = {
        "written_by": f"livestock-vision {__version__}",
        "runtime": runtime,
        "precisions": precisions,
        **metadata.model_dump(include=METADATA_FIELDS),
        "class_order": list(metadata.classes),
        "checks": checks,
    }
    if location.is_file():
        fields |= {"preprocessing": _SINGLE_GRAPH_PREPROCESSING_DESCRIPTION, "checksums": {}, "graphs": {}}
        manifest = ExportManifest.model_validate(fields).model_dump()
        write_onnx_documents(location, {EXPORT_MANIFEST: manifest, DATA_RECORD_FILENAME: data_record})
        return
    write_json(location / DATA_RECORD_FILENAME, data_record)
    paths = [location / DATA_RECORD_FILENAME, *sorted((location / GRAPH_DIRECTORY).iterdir())]
    fields |= {
        "preprocessing": _PREPROCESSING_DESCRIPTION,
        "checksums": {path.relative_to(location).as_posix(): _compute_checksum(path) for path in paths},
        "graphs": {stage: path.relative_to(location).as_posix() for stage, path in graph_paths.items()},
    }
    write_json(location / EXPORT_MANIFEST, ExportManifest.model_validate(fields).model_dump())


def attach_data_record(metadata: CheckpointMetadata, location: Path) -> CheckpointMetadata:
    """Return a copy of an export's metadata that includes its data record. The split's filenames remain hashed."""
    content, source = _read_document(location, DATA_RECORD_FILENAME)
    record = validate_schema(content, DataRecord, source=source, description="data record", hint=_RECOPY_HINT)
    config = {"data": {"init_args": record.data.model_dump()}}
    return metadata.model_copy(update={"config": config, **record.model_dump(exclude={"data"})})


def _read_document(location: Path, name: str) -> tuple[Any, Path]:
    """Return one of an export's JSON documents, and the file that holds it."""
    if location.is_file():
        return read_onnx_document(location, name), location
    return read_json(location / name), location / name


def restore_filenames(split: dict[str, list[str]], filenames: Iterable[str]) -> dict[str, list[str]]:
    """Return an export's split with every key that is the hash of one of `filenames` replaced by that filename."""
    filenames_by_hash = {_hash_filename(filename): filename for filename in filenames}
    return {filenames_by_hash.get(key, key): entry for key, entry in split.items()}


def _build_data_record(metadata: CheckpointMetadata) -> DataRecord:
    """Build the data record. Exports are distributed, so it contains no filename and no home directory."""
    root = Path(metadata.data_options.get("root") or "")
    home_directory = Path.home().resolve()
    if root.is_relative_to(home_directory):
        root = "~" / root.relative_to(home_directory)
    data_options = DataOptions(
        root=root.as_posix() if root.name else None,
        skip_unusable=metadata.data_options.get("skip_unusable", False),
        num_folds=metadata.data_options.get("num_folds"),
        fold=metadata.data_options.get("fold"),
    )
    split = {_hash_filename(filename): entry for filename, entry in metadata.split.items()}
    return DataRecord(
        data=data_options,
        split=split,
        time_range_splits=metadata.time_range_splits,
        trained_on=metadata.trained_on,
        training_signatures=metadata.training_signatures,
    )


def _hash_filename(filename: str) -> str:
    return hashlib.sha256(filename.encode(errors="backslashreplace")).hexdigest()[:16]


def _compute_checksum(path: Path) -> int:
    return zlib.crc32(path.read_bytes())


def _verify_checksums(directory: Path, manifest: ExportManifest) -> None:
    for name, checksum in manifest.checksums.items():
        path = directory / name
        if not path.is_file() or _compute_checksum(path) != checksum:
            raise InputError(f"{path} is missing, truncated or modified. {_RECOPY_HINT}")
