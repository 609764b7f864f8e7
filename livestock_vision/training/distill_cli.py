"""A `fit` on the data and the split of a teacher's run, extended by pseudo-labels."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from jsonargparse import Namespace
from lightning.pytorch import Callback, LightningModule, Trainer

from livestock_vision.callbacks.base import find_datamodule
from livestock_vision.checkpoints.metadata import CheckpointMetadata
from livestock_vision.datamodules.base import LivestockDataModule
from livestock_vision.datasets.dataset import AnnotatedDataset, Fold, Sample
from livestock_vision.datasets.pseudo_labels import PseudoLabels, write_pseudo_labels
from livestock_vision.datasets.split_records import build_split_record, match_recorded_splits
from livestock_vision.errors import InputError, format_truncated_list
from livestock_vision.inference.exports import restore_filenames
from livestock_vision.media.discovery import PSEUDO_LABEL_DIRECTORY
from livestock_vision.models.base import SegmentationModule
from livestock_vision.training.configs import Config, load_new_run_configs
from livestock_vision.training.fit_cli import FitCLI
from livestock_vision.training.run_types import NewRun, Run
from livestock_vision.utils.output_directory import OutputDirectory

DEFAULT_STUDENT_CONFIG = "edge.yaml"

# The data options that the student takes from the teacher: unless a config sets them, and in any case.
_DEFAULT_DATA_OPTIONS = ("root", "group_by", "skip_unusable")
_FIXED_DATA_OPTIONS = ("split", "split_seed", *Fold._fields)


@dataclass
class StudentRun(Run):
    """A run that has the dataset, the classes and the split of a teacher.

    Attributes:
        initial_run: The origin of the student's weights.
        teacher_metadata: The teacher's metadata.
        unsplit_samples: After `initialize_model`, the annotated images that were added since the teacher's run and
            are in none of its splits.
    """

    initial_run: Run
    teacher_metadata: CheckpointMetadata
    unsplit_samples: list[Sample] = field(default_factory=list)

    @property
    def input_checkpoints(self) -> list[Path]:
        return self.initial_run.input_checkpoints

    @property
    def init_from(self) -> str | None:
        return self.initial_run.init_from

    @property
    def _teacher_options(self) -> Config:
        """The teacher's data options. Earlier releases do not store those of cross-validation."""
        return dict.fromkeys(Fold._fields) | self.teacher_metadata.data_options

    def load_configs(self, config_names: Sequence[str | Path]) -> list[Config]:
        if isinstance(self.initial_run, NewRun):
            configs = load_new_run_configs(config_names, DEFAULT_STUDENT_CONFIG)
        else:
            configs = self.initial_run.load_configs(config_names)
        configured_names = {name for config in configs for name in _list_data_options(config)}
        inherited_names = {*_DEFAULT_DATA_OPTIONS} - configured_names | {*_FIXED_DATA_OPTIONS}
        options = {name: value for name, value in self._teacher_options.items() if name in inherited_names}
        return [*configs, {"data": {"init_args": options | {"pseudo_labels": None}}}]

    def initialize_model(self, model: SegmentationModule, datamodule: LivestockDataModule) -> None:
        self._require_teacher_options(model.run_config["data"]["init_args"])
        dataset = datamodule.dataset
        all_samples = list(dataset.samples)
        # An export stores the hashes of the file names in its split, not the names.
        teacher = self.teacher_metadata
        teacher.split = restore_filenames(teacher.split, (sample.name for sample in all_samples))
        datamodule.apply_metadata(teacher, resume=True)
        datamodule.resolve_splits()
        _require_recorded_held_out_splits(dataset, teacher.split)
        self.unsplit_samples = [sample for sample in all_samples if sample.split is None]
        self.initial_run.initialize_model(model, datamodule)

    def _require_teacher_options(self, data_options: Config) -> None:
        if data_options["pseudo_labels"]:
            raise InputError(f"`distill` sets --data.pseudo_labels; got {data_options['pseudo_labels']}. Omit it.")
        for name, teacher_value in self._teacher_options.items():
            if name in _FIXED_DATA_OPTIONS and data_options[name] != teacher_value:
                raise InputError(
                    f"--data.{name} is {data_options[name]}, but the student uses the teacher's split, which has "
                    f"{teacher_value}. Omit --data.{name}."
                )


class DistillCLI(FitCLI):
    """Runs `fit` with pseudo-labels, which it writes to the run directory.

    Args:
        run: The starting point.
        output: The open run directory.
        configs: Configs in order of increasing precedence.
        arguments: Command line options.
        refine: The default of `test --refine` for this run.
        create_pseudo_labels: Called on rank 0, after all checks and before the run directory is created.
    """

    def __init__(
        self,
        run: StudentRun,
        output: OutputDirectory,
        configs: Sequence[Config],
        arguments: Sequence[str],
        refine: bool,
        create_pseudo_labels: Callable[[LivestockDataModule, Trainer], PseudoLabels],
    ) -> None:
        self._create_pseudo_labels = create_pseudo_labels
        super().__init__(run, output, configs, arguments, refine)

    def get_callbacks(self, trainer_options: Namespace) -> list[Callback]:
        return [_PseudoLabelBroadcast(), *super().get_callbacks(trainer_options)]

    def _prepare_run_directory(self) -> None:
        pseudo_labels = self._create_pseudo_labels(self.datamodule, self.trainer)
        directory = self._output.create().resolve() / PSEUDO_LABEL_DIRECTORY
        write_pseudo_labels(pseudo_labels, self.datamodule.dataset.classes, directory)
        self.datamodule.pseudo_labels = directory
        self.model.run_config["data"]["init_args"]["pseudo_labels"] = str(directory)
        super()._prepare_run_directory()


class _PseudoLabelBroadcast(Callback):
    """Give every rank the directory of the pseudo-labels that rank 0 has written."""

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if datamodule := find_datamodule(trainer):
            datamodule.pseudo_labels = trainer.strategy.broadcast(datamodule.pseudo_labels)


def _list_data_options(config: Config) -> list[str]:
    """List the data options to which `config` gives a value other than null or false."""
    section = config.get("data")
    options = section.get("init_args", section) if isinstance(section, dict) else None
    return [name for name, value in options.items() if value] if isinstance(options, dict) else []


def _require_recorded_held_out_splits(dataset: AnnotatedDataset, teacher_record: dict[str, list[str]]) -> None:
    """Raise `InputError` unless the val and test splits of `dataset` have the images that the teacher's had."""
    record = build_split_record(dataset)
    teacher_splits = match_recorded_splits(dataset, teacher_record)
    changed_names = [
        sample.name for sample in dataset.samples if teacher_splits.get(sample, "train") != record[sample.name][0]
    ]
    missing_counts = Counter(entry[0] for entry in teacher_record.values())
    missing_counts -= Counter(entry[0] for entry in record.values())
    missing_count = missing_counts["val"] + missing_counts["test"]
    if changed_names or missing_count:
        difference = format_truncated_list(changed_names) or f"{missing_count} images are missing"
        raise InputError(
            f"The validation and test images of {dataset.root} differ from the teacher's: {difference}. Set "
            "--data.root to the teacher's dataset, or fine-tune the teacher on this one with `fit --init_from`."
        )
