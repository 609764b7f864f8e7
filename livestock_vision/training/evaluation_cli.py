"""The `test` and `validate` subcommands, for a checkpoint or an export."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from livestock_vision.checkpoints.loading import (
    read_checkpoint,
    require_trained,
)
from livestock_vision.checkpoints.lookup import find_checkpoint, get_export_location, is_export
from livestock_vision.checkpoints.metadata import CheckpointMetadata
from livestock_vision.datasets.dataset import compute_fingerprint
from livestock_vision.inference.backends.base import InferenceBackend
from livestock_vision.inference.backends.pytorch import (
    create_torch_backend,
    parse_trainer_precision,
    restore_network,
)
from livestock_vision.inference.exports import attach_data_record, load_export, restore_filenames
from livestock_vision.inference.predictor import Predictor
from livestock_vision.inference.tiling import TileOption
from livestock_vision.networks.hardware import resolve_device
from livestock_vision.reports.score_files import ScoreResult, finalize_evaluation, write_score_files
from livestock_vision.reports.tables import format_cell
from livestock_vision.training.configs import Config
from livestock_vision.training.evaluation_notes import collect_evaluation_notes
from livestock_vision.training.lightning_cli import LivestockCLI, is_rank_zero, translate_trainer_exceptions
from livestock_vision.training.refined_evaluation import evaluate_refined_masks
from livestock_vision.utils.output_directory import REPORT_OUTPUTS, OutputDirectory

logger = logging.getLogger(__name__)

_OUTPUT_NAMES = ("metrics.json", "predictions.json", "matches.jsonl", *REPORT_OUTPUTS)


@dataclass(frozen=True)
class TrainedModel:
    """A loaded checkpoint or export. Exactly one of `checkpoint` and `export_backend` is set."""

    path: Path
    metadata: CheckpointMetadata
    checkpoint: dict[str, Any] | None = None
    export_backend: InferenceBackend | None = None

    @classmethod
    def from_path(cls, ckpt_path: str | Path | None) -> "TrainedModel":
        path = find_checkpoint(ckpt_path)
        if is_export(path):
            location = get_export_location(path)
            backend, metadata = load_export(location)
            trained_model = cls(location, attach_data_record(metadata, location), export_backend=backend)
        else:
            checkpoint, metadata = read_checkpoint(path)
            trained_model = cls(path, metadata, checkpoint=checkpoint)
        require_trained(trained_model.metadata, trained_model.path)
        return trained_model

    def create_predictor(self, tile: TileOption) -> Predictor:
        """Return a predictor on the default device, without reading the model's files again."""
        if self.export_backend is not None:
            return Predictor(self.export_backend, self.metadata, tile)
        assert self.checkpoint is not None
        network = restore_network(self.checkpoint, self.metadata, self.path)
        return Predictor(create_torch_backend(network, resolve_device(None)), self.metadata, tile)


class EvaluationCLI(LivestockCLI):
    """Runs `test` or `validate`, and writes the score files.

    Args:
        subcommand: `test` or `validate`.
        trained_model: The model to evaluate.
        configs: Configs in order of increasing precedence.
        arguments: Command line options.
        output_directory: The output directory, or None for a new one.
        overwrite: Whether `output_directory` may be non-empty.
        refine: Whether to score the masks after refinement.
        tile: The value of `--tile`.

    Attributes:
        result: The scores and their directory.
    """

    result: ScoreResult

    def __init__(
        self,
        subcommand: str,
        trained_model: TrainedModel,
        configs: Sequence[Config],
        arguments: Sequence[str],
        *,
        output_directory: str | Path | None,
        overwrite: bool,
        refine: bool,
        tile: TileOption,
    ) -> None:
        self._trained_model = trained_model
        self._output_directory = output_directory
        self._overwrite = overwrite
        self._refine = refine
        self._tile = tile
        self._output: OutputDirectory | None = None
        with ExitStack() as self._exit_stack:
            super().__init__(subcommand, configs, arguments)

    @staticmethod
    def subcommands() -> dict[str, set[str]]:
        skipped_parameters = LivestockCLI.subcommands()["test"] | {"ckpt_path", "weights_only", "verbose"}
        return {"validate": skipped_parameters, "test": skipped_parameters}

    def before_test(self) -> None:
        dataset_root = self.datamodule.dataset.root
        if is_rank_zero():
            # An earlier predictions.json can be the annotation file of the dataset.
            inputs = [dataset_root / "predictions.json"]
            output = OutputDirectory(
                self._output_directory,
                str(self.subcommand),
                overwrite=self._overwrite,
                inputs=inputs,
                output_names=_OUTPUT_NAMES,
            )
            self._output = self._exit_stack.enter_context(output)

        if self._trained_model.checkpoint is None:
            self._attach_export()
        else:
            self.model.load_weights(self._trained_model.checkpoint)
        self.model.tile = self._tile
        self.datamodule.apply_metadata(self.model.metadata)
        logger.info("Model: %s\nData: %s", self._trained_model.path, dataset_root)

    def test(self, **kwargs: Any) -> None:
        with translate_trainer_exceptions():
            self.trainer.test(**kwargs, verbose=False)

    def validate(self, **kwargs: Any) -> None:
        with translate_trainer_exceptions():
            self.trainer.validate(**kwargs, verbose=False)

    def after_test(self) -> None:
        evaluation = self.model.evaluation
        assert evaluation is not None
        metadata = self.model.metadata
        dataset = self.datamodule.dataset
        report_metadata: dict[str, object] = {"Model": f"{metadata.describe_model()}, {self._trained_model.path}"}
        if self._refine:
            evaluation = evaluate_refined_masks(evaluation)
            unrefined_metrics = evaluation.summary["without_refinement"]
            unrefined_text = ", ".join(f"{name} {format_cell(value)}" for name, value in unrefined_metrics.items())
            report_metadata["Masks"] = f"Refined. Before: {unrefined_text}."

        is_test = self.subcommand == "test"
        requested_split = "test" if is_test else "val"
        backend = self.model.backend_override
        evaluation.summary |= {
            "checkpoint": str(self._trained_model.path.resolve()),
            "runtime": backend.runtime if backend else "torch",
            "tile": self._tile,
            "weights": [metadata.trained_steps, metadata.validation_ap],
            "config": metadata.config,
            "trained_on": compute_fingerprint(metadata.trained_on),
            "time_ranges": evaluation.summary["split"] in dataset.time_range_splits,
            "notes": collect_evaluation_notes(evaluation, dataset, metadata, requested_split, self.datamodule.group_by),
        }
        if fold := self.datamodule.active_fold:
            evaluation.summary |= fold._asdict()
            report_metadata["Cross-validation"] = str(fold).capitalize()
        if self._output is None:
            self.result = finalize_evaluation(evaluation, dataset)
        else:
            title = "Test" if is_test else "Validation"
            self.result = write_score_files(self._output.create(), title, report_metadata, evaluation, dataset)

    before_validate = before_test
    after_validate = after_test

    def _attach_export(self) -> None:
        backend = self._trained_model.export_backend
        trainer_precision = self.options.trainer.precision
        if trainer_precision:
            backend, _ = load_export(self._trained_model.path, precision=parse_trainer_precision(trainer_precision))

        # An export stores the hashes of the file names in its split, not the names.
        metadata = self._trained_model.metadata
        filenames = (sample.name for sample in self.datamodule.dataset.samples)
        metadata.split = restore_filenames(metadata.split, filenames)
        self.model.build_from_metadata(metadata)
        self.model.backend_override = backend
