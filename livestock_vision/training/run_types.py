"""The three ways in which a training run starts: new, fine-tuned, or resumed."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from livestock_vision.checkpoints.loading import read_checkpoint, require_trained
from livestock_vision.checkpoints.lookup import LAST_CHECKPOINT, find_checkpoint, find_last_checkpoint
from livestock_vision.checkpoints.metadata import CheckpointMetadata
from livestock_vision.datamodules.base import LivestockDataModule
from livestock_vision.datasets.dataset import Fold
from livestock_vision.datasets.split_records import find_trained_samples, match_recorded_splits
from livestock_vision.errors import InputError, format_truncated_list
from livestock_vision.evaluation.thresholds import create_threshold_prior
from livestock_vision.media.discovery import PSEUDO_LABEL_DIRECTORY, PSEUDO_LABEL_MARKER
from livestock_vision.models.base import SegmentationModule
from livestock_vision.training.configs import Config, find_config, get_command_entry, load_new_run_configs
from livestock_vision.training.stored_config import (
    OPTIMIZATION_SECTIONS,
    is_bundled_recipe,
    load_fine_tuning_configs,
    load_resume_configs,
    resolve_refine,
)

logger = logging.getLogger(__name__)


class Run(ABC):
    """The starting point of a training run."""

    @property
    def input_checkpoints(self) -> list[Path]:
        """The checkpoints that the run reads."""
        return []

    @property
    def init_from(self) -> str | None:
        """The value of `init_from` in the run's resolved config."""
        return None

    @property
    def resume_checkpoint(self) -> Path | None:
        """The checkpoint from which the Trainer restores its state."""
        return None

    def resolve_refine(self, config_names: Sequence[str | Path]) -> bool:
        """Return whether `test` refines the masks of this run by default."""
        return resolve_refine(config_names, None)

    def finalize_config(self, config: Config) -> None:
        """Edit the resolved config in place, before it is stored."""
        if self.init_from:
            config["init_from"] = self.init_from

    @abstractmethod
    def load_configs(self, config_names: Sequence[str | Path]) -> list[Config]:
        """Return the run's configs in order of increasing precedence."""

    @abstractmethod
    def initialize_model(self, model: SegmentationModule, datamodule: LivestockDataModule) -> None:
        """Resolve the dataset's splits and build the network."""


class NewRun(Run):
    """A run that starts from random weights or a pretrained backbone."""

    def load_configs(self, config_names: Sequence[str | Path]) -> list[Config]:
        return load_new_run_configs(config_names)

    def initialize_model(self, model: SegmentationModule, datamodule: LivestockDataModule) -> None:
        datamodule.resolve_splits()
        model.build_for_dataset(datamodule.describe_dataset())


@dataclass
class FineTunedRun(Run):
    """A run that starts from the weights and the recipe of a source checkpoint."""

    source_path: Path
    source_checkpoint: dict[str, Any]
    source_metadata: CheckpointMetadata

    @classmethod
    def from_path(cls, init_from: str | Path) -> "FineTunedRun":
        source_path = find_checkpoint(init_from)
        checkpoint, metadata = read_checkpoint(source_path)
        require_trained(metadata, source_path)
        return cls(source_path, checkpoint, metadata)

    @property
    def input_checkpoints(self) -> list[Path]:
        return [self.source_path]

    @property
    def init_from(self) -> str:
        return str(self.source_path.resolve())

    def resolve_refine(self, config_names: Sequence[str | Path]) -> bool:
        return resolve_refine(config_names, self.source_metadata)

    def load_configs(self, config_names: Sequence[str | Path]) -> list[Config]:
        return load_fine_tuning_configs(config_names, self.source_metadata)

    def initialize_model(self, model: SegmentationModule, datamodule: LivestockDataModule) -> None:
        source = self.source_metadata
        source_fold = Fold.from_options(source.data_options)
        if source_fold and datamodule.fold is None:
            logger.warning(
                "--init_from was trained on %s, which this run does not inherit. To continue that cross-validation, "
                "pass --data.num_folds %d --data.fold %d.",
                *(source_fold, source_fold.num_folds, source_fold.fold),
            )
        datamodule.resolve_splits(previous=source)
        model.load_initial_weights(self.source_checkpoint, datamodule.describe_dataset())

        metadata = model.metadata
        if prior := create_threshold_prior(source, metadata.classes):
            metadata.threshold_prior = prior
            metadata.threshold, metadata.count_threshold = prior.threshold, prior.count_threshold


@dataclass
class ResumedRun(Run):
    """A run that continues from a checkpoint.

    Attributes:
        checkpoint_path: The checkpoint.
        metadata: Its metadata.
        restart: If the checkpoint was saved before the first step, the run's original starting point. Such a
            checkpoint has no optimizer state, so the run starts again with the stored config and splits.
    """

    checkpoint_path: Path
    metadata: CheckpointMetadata
    restart: Run | None

    @classmethod
    def from_path(cls, ckpt_path: str | Path) -> "ResumedRun":
        checkpoint_path = find_last_checkpoint(ckpt_path)
        _, metadata = read_checkpoint(checkpoint_path)
        restart = None if metadata.trained_steps else _create_initial_run(metadata.config.get("init_from"))
        return cls(checkpoint_path, metadata, restart)

    @property
    def run_directory(self) -> Path | None:
        """The directory of the run, if the checkpoint is a run's `last.ckpt`."""
        return self.checkpoint_path.parents[1] if self.checkpoint_path.match(LAST_CHECKPOINT.as_posix()) else None

    @property
    def input_checkpoints(self) -> list[Path]:
        return [self.checkpoint_path, *(self.restart.input_checkpoints if self.restart else [])]

    @property
    def init_from(self) -> str | None:
        return self.metadata.config.get("init_from")

    @property
    def resume_checkpoint(self) -> Path | None:
        return None if self.restart else self.checkpoint_path

    def is_in_place(self, output_directory: str | Path | None) -> bool:
        """Return whether the run continues in its existing directory, given the value of `--out`."""
        if self.run_directory is None:
            return False
        return output_directory is None or Path(output_directory).expanduser().resolve() == self.run_directory.resolve()

    def resolve_refine(self, config_names: Sequence[str | Path]) -> bool:
        overriding_names = [name for name in config_names if not is_bundled_recipe(find_config(name))]
        return resolve_refine(overriding_names, self.metadata)

    def finalize_config(self, config: Config) -> None:
        """Keep derived model options null, so that `compare` groups the run with folds and seeds that never stopped."""
        super().finalize_config(config)
        model_options = config["model"]["init_args"]
        for name, value in self.metadata.config.get("model", {}).get("init_args", {}).items():
            if value is None and name in model_options and name in self.metadata.network_options:
                model_options[name] = None

    def load_configs(self, config_names: Sequence[str | Path]) -> list[Config]:
        stored_config, *overriding_configs = load_resume_configs(config_names, self.metadata)
        # A run of `distill` contains its pseudo-labels, and may have been moved.
        data_options = stored_config["data"]["init_args"]
        pseudo_label_directory = self.checkpoint_path.resolve().parent.parent / PSEUDO_LABEL_DIRECTORY
        if data_options.get("pseudo_labels") and (pseudo_label_directory / PSEUDO_LABEL_MARKER).exists():
            data_options["pseudo_labels"] = str(pseudo_label_directory)
        return [stored_config, *overriding_configs]

    def initialize_model(self, model: SegmentationModule, datamodule: LivestockDataModule) -> None:
        datamodule.apply_metadata(self.metadata, resume=True)
        if self.restart:
            self.restart.initialize_model(model, datamodule)
            return

        self._require_compatible_options(model, datamodule)
        if datamodule.crop_size is None:  # A run of version 0.4.0 continues on entire images.
            datamodule.crop_size = getattr(self.metadata.training_scale, "tile_size", None) or 0
        model.build_from_metadata(self.metadata)
        datamodule.resolve_splits()
        self._warn_of_held_out_training_samples(datamodule)

    def _require_compatible_options(self, model: SegmentationModule, datamodule: LivestockDataModule) -> None:
        if datamodule.image_size != self.metadata.image_size:
            raise InputError(
                f"--data.image_size is {datamodule.image_size}, but the run was trained at {self.metadata.image_size} "
                "px. Omit --data.image_size, or use --init_from."
            )
        stored_teacher = self.metadata.config.get("model", {}).get("init_args", {}).get("teacher")
        if bool(model.teacher) != bool(stored_teacher):
            raise InputError(
                f"A resumed run cannot add or remove its teacher: --model.teacher is {model.teacher}, but the run was "
                f"trained with {stored_teacher}. Omit --model.teacher, or use --init_from."
            )
        # Loading the optimizer's and the scheduler's state would fail for another class, and undo any other change.
        for section in OPTIMIZATION_SECTIONS:
            if not _is_same_class_section(self.metadata.config.get(section), model.run_config.get(section)):
                raise InputError(
                    f"A resumed run cannot change its {section}. Omit --{section}, pass the run's config.yaml with "
                    "--config if it names a custom class, or use --init_from."
                )

    def _warn_of_held_out_training_samples(self, datamodule: LivestockDataModule) -> None:
        dataset = datamodule.dataset
        recorded_splits = match_recorded_splits(dataset, self.metadata.split)
        trained_samples = find_trained_samples(dataset, recorded_splits, self.metadata.trained_on)
        names = [sample.name for sample in trained_samples if sample.split in ("val", "test")]
        if names:
            logger.warning(
                "%d images that are now held out were trained on before: %s", len(names), format_truncated_list(names)
            )


def create_run(config_names: Sequence[str | Path], ckpt_path: str | Path | None, init_from: str | Path | None) -> Run:
    """Return the starting point that the parameters of `fit` select."""
    if ckpt_path is not None and init_from is not None:
        raise InputError("--ckpt_path resumes a run, and --init_from starts a new run from its weights. Pass only one.")
    if ckpt_path is not None:
        return ResumedRun.from_path(ckpt_path)
    if init_from is None:
        init_from = get_command_entry(config_names, "init_from", str)
    return _create_initial_run(init_from)


def _create_initial_run(init_from: str | Path | None) -> Run:
    return FineTunedRun.from_path(init_from) if init_from else NewRun()


def _is_same_class_section(stored: Config | None, current: Config | None) -> bool:
    """Compare two sections, ignoring the arguments that a newer version of the class has added."""
    if not isinstance(stored, dict) or current is None:
        return stored is None and current is None
    current_arguments = current.get("init_args", {})
    has_same_arguments = all(
        current_arguments.get(name) == value for name, value in stored.get("init_args", {}).items()
    )
    return stored.get("class_path") == current["class_path"] and has_same_arguments
