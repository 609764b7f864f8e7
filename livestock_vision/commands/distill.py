"""The `distill` command: train a small model on a teacher's labeled data and its pseudo-labels."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from lightning.pytorch import Trainer

from livestock_vision.checkpoints.lookup import find_checkpoint, find_newest_run, is_export
from livestock_vision.checkpoints.metadata import CheckpointMetadata
from livestock_vision.datamodules.base import LivestockDataModule
from livestock_vision.datasets.pseudo_labels import PseudoLabels
from livestock_vision.errors import InputError
from livestock_vision.inference.predictor import load
from livestock_vision.inference.sources import find_sources
from livestock_vision.labeling.proposals import compute_checkpoint_digest, format_model_name
from livestock_vision.labeling.pseudo_labeling import (
    ExclusionReason,
    SourceSelection,
    SourceSelector,
    label_samples,
    require_instances,
)
from livestock_vision.media.discovery import PSEUDO_LABEL_DIRECTORY
from livestock_vision.media.frame_sampler import DEFAULT_INTERVAL_SECONDS, validate_interval_seconds
from livestock_vision.training.configs import find_config, list_config_names
from livestock_vision.training.distill_cli import DistillCLI, StudentRun
from livestock_vision.training.evaluation_cli import TrainedModel
from livestock_vision.training.fit_cli import RUN_OUTPUTS, open_run_directory
from livestock_vision.training.run_types import create_run
from livestock_vision.utils.output_directory import RUNS_DIRECTORY

logger = logging.getLogger(__name__)


@dataclass
class DistillResult:
    """The result of `distill`.

    Attributes:
        folder: The run directory.
        pseudo_labeled: The number of images and frames that the teacher labeled.
        annotated: The number of images that were added with their existing annotations.
        excluded: The number of other images and sampled frames, by reason.
        failed: The error message of each file that could not be read completely, by path.
    """

    folder: Path
    pseudo_labeled: int = 0
    annotated: int = 0
    excluded: dict[str, int] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)


def distill(
    source: str | Path | Sequence[str | Path],
    ckpt_path: str | Path | None = None,
    config: str | Path | Sequence[str | Path] = (),
    out: str | Path | None = None,
    overwrite: bool = False,
    seconds: float = DEFAULT_INTERVAL_SECONDS,
    max_frames: int = 2000,
    max_uncertainty: float = 0.4,
    arguments: Sequence[str] = (),
    **sections: Any,
) -> DistillResult:
    """Train a student model on the teacher's training images and on the teacher's labels for `source`.

    Args:
        source: Unlabeled images, videos or directories of them.
        ckpt_path: The teacher: a run directory, a checkpoint or an export. By default the newest run under `runs/`.
        config: The student's config file or bundled name. Of several, the last takes precedence. By default
            `edge.yaml`.
        out: The run directory. By default a new directory under `runs/`.
        overwrite: Whether to replace an earlier run in `out`.
        seconds: The interval between the sampled frames of a video. It is multiplied as `max_frames` requires.
        max_frames: The maximum number of frames from all videos.
        max_uncertainty: Exclude an image if a larger fraction of the teacher's detections is expected to be wrong.
        arguments: Config options in command line syntax.
        **sections: Config options by section. `data={"root": directory}` locates a teacher's dataset that has moved.
    """
    _validate_options(seconds, max_frames, max_uncertainty)
    sources = find_sources(source, include_videos=True)
    source_paths = [Path(path).expanduser() for path in ([source] if isinstance(source, str | Path) else source)]
    source_directories = [path.absolute() for path in source_paths if path.is_dir()]
    if ckpt_path is None:
        ckpt_path = find_newest_run()
    teacher_path = find_checkpoint(ckpt_path)
    teacher_metadata = _read_teacher_metadata(teacher_path)
    config_names = list_config_names(config)
    run = StudentRun(create_run(config_names, ckpt_path=None, init_from=None), teacher_metadata)
    configs = [*run.load_configs(config_names), sections]
    inputs = [teacher_path, *run.input_checkpoints, *map(find_config, config_names), *(item.path for item in sources)]
    refine = run.initial_run.resolve_refine(config_names)
    selection = SourceSelection()

    def create_pseudo_labels(datamodule: LivestockDataModule, trainer: Trainer) -> PseudoLabels:
        nonlocal selection
        dataset = datamodule.dataset
        _require_separate_output(out, [dataset.root, *source_directories])
        logger.info("Teacher: %s", teacher_path)
        selector = SourceSelector(dataset, run.unsplit_samples, datamodule.group_by, Path(staging_directory))
        selection = selector.select_samples(sources, source_directories, seconds, max_frames)
        teacher = load(teacher_path, device=None if is_export(teacher_path) else str(trainer.strategy.root_device))
        teacher_name = format_model_name(teacher_metadata.network, compute_checkpoint_digest(teacher_path))
        label_samples(selection, teacher, teacher_name, max_uncertainty)
        require_instances(selection)
        _log_selection(selection)
        return PseudoLabels(selection.added_samples, teacher_metadata.trained_on, teacher_metadata.training_signatures)

    output_names = (*RUN_OUTPUTS, PSEUDO_LABEL_DIRECTORY)
    output = open_run_directory(
        out, overwrite=overwrite, inputs=inputs, output_names=output_names, default_name="distill"
    )
    with output, TemporaryDirectory() as staging_directory:
        run_directory = DistillCLI(run, output, configs, arguments, refine, create_pseudo_labels).run_directory
    return DistillResult(
        run_directory,
        pseudo_labeled=len(selection.pseudo_labeled_samples),
        annotated=len(selection.annotated_samples),
        excluded={reason.value: selection.excluded_counts[reason] for reason in ExclusionReason},
        failed=selection.failed,
    )


def _validate_options(seconds: float, max_frames: int, max_uncertainty: float) -> None:
    validate_interval_seconds(seconds)
    if max_frames < 1:
        raise InputError(f"--max_frames must be at least 1; got {max_frames}.")
    if not 0 <= max_uncertainty <= 1:
        raise InputError(f"--max_uncertainty must be from 0 to 1; got {max_uncertainty}.")


def _read_teacher_metadata(teacher_path: Path) -> CheckpointMetadata:
    metadata = TrainedModel.from_path(teacher_path).metadata
    if not metadata.split:
        raise InputError(
            f"The teacher {teacher_path} has no record of its splits, because it was trained without a data module. "
            "Fine-tune it with `livestock fit --init_from`, and pass that run as --ckpt_path."
        )
    if metadata.validation_ap is None:
        logger.warning("The teacher was never validated, so its threshold is the default.")
    return metadata


def _require_separate_output(out: str | Path | None, input_directories: Sequence[Path]) -> None:
    output_directory = Path(RUNS_DIRECTORY if out is None else out).expanduser().resolve()
    for directory in input_directories:
        if output_directory.is_relative_to(directory.resolve()):
            raise InputError(
                f"The run directory {output_directory} would put pseudo-labels inside the input {directory}. "
                "Set --out to a directory outside it."
            )


def _log_selection(selection: SourceSelection) -> None:
    for message in selection.format_failures():
        logger.warning("%s", message)
    logger.info(
        "Adding %d pseudo-labeled and %d annotated images to the train split. Excluded: %s.",
        len(selection.pseudo_labeled_samples),
        len(selection.annotated_samples),
        selection.format_exclusions() or "none",
    )
