"""Resolving a run directory, checkpoint or export to the file to load. This module does not import torch."""

from collections.abc import Sequence
from pathlib import Path

from livestock_vision.errors import InputError
from livestock_vision.media.urls import redact_source
from livestock_vision.utils.output_directory import RUNS_DIRECTORY

BEST_CHECKPOINT = Path("checkpoints/best.ckpt")
LAST_CHECKPOINT = Path("checkpoints/last.ckpt")

EXPORT_MANIFEST = "export.json"
SINGLE_GRAPH_FILENAME = "model.onnx"
GRAPH_DIRECTORY = "graphs"
GRAPH_FILE_SUFFIXES = (".onnx", ".xml", ".bin")


def find_newest_run() -> Path:
    """Return the run directory under `runs/` whose last checkpoint was written most recently."""
    checkpoint_paths = list(RUNS_DIRECTORY.glob(f"*/{LAST_CHECKPOINT.as_posix()}"))
    if not checkpoint_paths:
        raise InputError(
            f"There is no run under {RUNS_DIRECTORY.resolve()}. Train a model with `livestock fit`, "
            "or pass --ckpt_path."
        )
    newest_path = max(checkpoint_paths, key=lambda path: path.stat().st_mtime_ns)
    return newest_path.parents[1]


def find_checkpoint(path: str | Path | None) -> Path:
    """Return the file to load for inference.

    Args:
        path: A checkpoint file, a run directory or an export directory. None selects the newest run.

    Returns:
        The file itself, the run's best checkpoint (its last if there is no best), or the export's manifest or
        single graph.
    """
    return _resolve_model_file(find_newest_run() if path is None else path, [BEST_CHECKPOINT, LAST_CHECKPOINT])


def find_last_checkpoint(path: str | Path) -> Path:
    """Return the file to resume from: as `find_checkpoint`, but a run directory resolves to its last checkpoint."""
    return _resolve_model_file(path, [LAST_CHECKPOINT])


def is_export(path: Path) -> bool:
    """Return whether a path from `find_checkpoint` is an export's manifest or single graph."""
    return path.name == EXPORT_MANIFEST or path.suffix == ".onnx"


def get_export_location(path: Path) -> Path:
    """Return the export that a path from `find_checkpoint` belongs to: a directory, or a single graph's file."""
    return path.parent if path.name == EXPORT_MANIFEST else path


def _resolve_model_file(path: str | Path, run_checkpoints: Sequence[Path]) -> Path:
    """Resolve `path` to a file. `run_checkpoints` are relative to a run directory, in order of preference."""
    path = Path(path).expanduser()
    if not path.exists():
        raise InputError(
            f"The checkpoint {redact_source(path)} does not exist. Pass a run directory or a .ckpt file as --ckpt_path."
        )
    if path.parent.name == GRAPH_DIRECTORY and path.suffix in GRAPH_FILE_SUFFIXES:
        raise InputError(f"{path} is one stage of an export. Pass the export directory, {path.parents[1]}.")
    if path.is_file():
        return path

    for relative_path in (*run_checkpoints, Path(EXPORT_MANIFEST), Path(SINGLE_GRAPH_FILENAME)):
        if (path / relative_path).is_file():
            return path / relative_path
    if (path / GRAPH_DIRECTORY).is_dir():
        raise InputError(f"The export {path} has no {EXPORT_MANIFEST}. Copy the complete export directory again.")
    raise InputError(f"{path} has no {run_checkpoints[0].as_posix()}. Pass a run directory or a .ckpt file.")
