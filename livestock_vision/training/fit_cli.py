"""The `fit` subcommand: preparation of the run directory, training, and the final report."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import yaml
from jsonargparse import Namespace
from lightning.pytorch import Callback

from livestock_vision.callbacks.batch_preview import BatchPreview
from livestock_vision.callbacks.final_validation import FinalValidation
from livestock_vision.callbacks.history import History
from livestock_vision.callbacks.run_checkpoint import RunCheckpoint
from livestock_vision.checkpoints.lookup import BEST_CHECKPOINT, LAST_CHECKPOINT, find_checkpoint
from livestock_vision.datasets.dataset import compute_fingerprint
from livestock_vision.datasets.readers import resolve_dataset_root
from livestock_vision.errors import InputError
from livestock_vision.evaluation.evaluator import DatasetEvaluation
from livestock_vision.networks.hardware import estimate_training_bytes_per_pixel, get_memory_limit
from livestock_vision.reports.evaluation_report import write_evaluation_report
from livestock_vision.training.configs import Config
from livestock_vision.training.evaluation_notes import collect_evaluation_notes
from livestock_vision.training.lightning_cli import LivestockCLI, is_rank_zero, to_list, translate_trainer_exceptions
from livestock_vision.training.optimizers import override_optimizers
from livestock_vision.training.run_types import ResumedRun, Run
from livestock_vision.utils.files import copy_file, write_json, write_text
from livestock_vision.utils.output_directory import REPORT_FILENAME, REPORT_OUTPUTS, OutputDirectory

logger = logging.getLogger(__name__)

RUN_OUTPUTS = ("config.yaml", "split.json", "metrics.csv", "checkpoints", "training_batch.jpg", *REPORT_OUTPUTS)
MIN_USEFUL_MASK_AP = 0.05

# The files that a run writes only after it has started, and that would make it look trained or finished.
_TRAINING_RESULTS = (BEST_CHECKPOINT, LAST_CHECKPOINT, "metrics.csv", REPORT_FILENAME)
_BYTES_PER_GIB = 2**30


def open_run_directory(out: str | Path | None, **options: Any) -> OutputDirectory:
    """Open the directory of a run on rank 0. `options` are those of `OutputDirectory`.

    Every training command opens it as `fit`, so that each overwrites the files of the others.
    """
    if not is_rank_zero():
        return OutputDirectory(None, "fit")  # It is never created.
    return OutputDirectory(out, "fit", **options)


class FitCLI(LivestockCLI):
    """Runs `fit`.

    Args:
        run: The starting point.
        output: The open run directory. It is created only after every check has passed, and only on rank 0.
        configs: Configs in order of increasing precedence.
        arguments: Command line options.
        refine: The default of `test --refine` for this run.

    Attributes:
        run_directory: The directory that was written.
    """

    def __init__(
        self,
        run: Run,
        output: OutputDirectory,
        configs: Sequence[Config],
        arguments: Sequence[str],
        refine: bool = False,
    ) -> None:
        self._run = run
        self._refine = refine
        self._output = output
        self._batch_preview = BatchPreview()
        self._history = History()
        self._run_checkpoint = RunCheckpoint()
        self.run_directory = Path()
        super().__init__("fit", configs, arguments)

    @staticmethod
    def subcommands() -> dict[str, set[str]]:
        # With `ckpt_path` in the config, LightningCLI would let the checkpoint's hyperparameters override the options.
        return {"fit": LivestockCLI.subcommands()["fit"] | {"ckpt_path", "weights_only"}}

    def get_callbacks(self, trainer_options: Namespace) -> list[Callback]:
        run_callbacks = [FinalValidation(), self._batch_preview, self._history, self._run_checkpoint]
        return [*to_list(trainer_options.callbacks), *run_callbacks]

    def before_fit(self) -> None:
        # Everything that can reject the run comes before any file is created or replaced.
        self._prepare_model()
        if self.trainer.strategy.root_device.type == "cpu":
            self._require_enough_memory()
        if is_rank_zero():
            self._prepare_run_directory()

    def fit(self, **kwargs: Any) -> None:
        resume_command = f"livestock fit --ckpt_path {self.run_directory}"
        with translate_trainer_exceptions(f"Stopped. To resume from the last complete epoch: {resume_command}"):
            self.trainer.fit(**kwargs, ckpt_path=self._run.resume_checkpoint, weights_only=True)

    def after_fit(self) -> None:
        self.run_directory = self._run_checkpoint.output_directory  # Rank 0 has broadcast it.
        if isinstance(self._run, ResumedRun) and self.trainer.global_step <= self._run.metadata.trained_steps:
            logger.warning(
                "The run had already finished. To continue, raise --trainer.max_epochs or the limit that ended it."
            )
        if self.trainer.is_global_zero:
            self._history.write_csv()
        if not self.trainer.limit_val_batches:
            logger.warning("Validation is disabled, so the run has no best.ckpt, no report and no selected thresholds.")
            return

        history_rows = list(self._history.rows)  # Loading the best checkpoint resets the callback to that epoch.
        best_checkpoint = find_checkpoint(self.run_directory)
        with translate_trainer_exceptions():
            self.trainer.validate(
                self.model, datamodule=self.datamodule, ckpt_path=best_checkpoint, verbose=False, weights_only=True
            )
        if self.trainer.is_global_zero and self.model.evaluation:
            self._write_report(self.model.evaluation, history_rows)

    def _prepare_model(self) -> None:
        self.model.run_config = self.dump_resolved_config()
        self._run.finalize_config(self.model.run_config)
        if self._refine:
            self.model.run_config["refine"] = True
        self._run.initialize_model(self.model, self.datamodule)
        if self.datamodule.pseudo_labels:
            self._prepare_pseudo_labels(self.datamodule.pseudo_labels)

        sections = self.config_init.fit.as_dict()
        override_optimizers(self.model, sections.get("optimizer"), sections.get("lr_scheduler"))
        if self.model.teacher:
            from livestock_vision.pretrained.teacher import find_teacher

            find_teacher(self.model.teacher)

    def _prepare_pseudo_labels(self, root: str | Path) -> None:
        directory = resolve_dataset_root(root, "--data.pseudo_labels")
        output_path = self._output.path
        is_in_place = isinstance(self._run, ResumedRun) and self._run.is_in_place(output_path)
        if output_path and not is_in_place and directory.is_relative_to(output_path.resolve()):
            raise InputError(
                f"Writing to --out {output_path} would overwrite the input {directory}. Specify a different directory."
            )
        self.model.run_config["data"]["init_args"]["pseudo_labels"] = str(directory)
        logger.info("Training on %d images, including those of %s", len(self.datamodule.get_training_samples()), root)

    def _require_enough_memory(self) -> None:
        """Estimate a step's memory in advance, because Linux kills a process that exceeds it without a message."""
        with self.trainer.precision_plugin.train_step_context(), torch.random.fork_rng([]):
            bytes_per_pixel = estimate_training_bytes_per_pixel(self.model.network)
        batch_size = min(self.datamodule.batch_size, len(self.datamodule.get_training_crops()))
        required_bytes = bytes_per_pixel * batch_size * self.trainer.num_devices * self.datamodule.image_size**2
        available_bytes = get_memory_limit()
        if required_bytes > available_bytes:
            raise MemoryError(
                f"A batch requires about {required_bytes / _BYTES_PER_GIB:.0f} GB, "
                f"and the limit is {available_bytes / _BYTES_PER_GIB:.0f} GB."
            )

    def _prepare_run_directory(self) -> None:
        directory = self._output.create()
        self.run_directory = directory
        for callback in (self._batch_preview, self._history, self._run_checkpoint):
            callback.output_directory = directory
        device_type = self.trainer.strategy.root_device.type
        logger.info("Run: %s, on %s in %s", directory, device_type, self.trainer.precision)

        if not (isinstance(self._run, ResumedRun) and self._run.is_in_place(directory)):
            self._reset_training_results(directory)
        write_text(
            directory / "config.yaml", yaml.safe_dump(self.model.run_config, allow_unicode=True, sort_keys=False)
        )
        dataset = self.datamodule.dataset
        names_by_split = {
            split: [sample.name for sample in dataset.get_samples(split)] for split in dataset.get_split_names()
        }
        write_json(directory / "split.json", names_by_split)

    def _reset_training_results(self, directory: Path) -> None:
        """Remove an earlier run's results, and carry over the best checkpoint of a run that resumes here.

        Overwriting deletes only recorded files. Unrecorded ones at the paths that this run writes are removed now, as
        they would otherwise pass for this run's results if it stops before replacing them.
        """
        for relative_path in _TRAINING_RESULTS:
            (directory / relative_path).unlink(missing_ok=True)
        if isinstance(self._run, ResumedRun) and self._run.resume_checkpoint:
            best_checkpoint = find_checkpoint(self._run.run_directory or self._run.checkpoint_path)
            copy_file(best_checkpoint, directory / BEST_CHECKPOINT)

    def _write_report(self, evaluation: DatasetEvaluation, history_rows: list[dict[str, float]]) -> None:
        metadata = self.model.metadata
        dataset = self.datamodule.dataset
        epoch_count = len(history_rows)
        best_epoch = next((row["epoch"] for row in history_rows if row["step"] >= metadata.trained_steps), epoch_count)
        report_metadata = {
            "Model": f"{metadata.describe_model()}, from epoch {best_epoch} of {epoch_count}",
            "Data": dataset.root,
            "Scored on": f"the {len(evaluation.samples)} validation images, which were used to select this model",
        }
        evaluation.add_intervals_and_provenance()
        train_fingerprints = (sample.fingerprint for sample in self.datamodule.get_training_samples())
        evaluation.summary["training_fingerprint"] = compute_fingerprint(train_fingerprints)
        notes = collect_evaluation_notes(evaluation, dataset, metadata, "val", self.datamodule.group_by)
        evaluation.summary["notes"] = notes
        for note in notes:
            logger.warning("%s", note)
        write_evaluation_report(
            self.run_directory / REPORT_FILENAME,
            f"Run {self.run_directory.name}",
            report_metadata,
            evaluation,
            self.model.run_config,
            history_rows,
        )

        mask_ap = evaluation.summary["mask_ap"] or 0
        logger.info("Best: epoch %s, validation mask AP %.3f", best_epoch, mask_ap)
        if mask_ap < MIN_USEFUL_MASK_AP:
            logger.warning(
                "The validation mask AP is below %s, too low for use. Train for longer; quick.yaml converges fastest.",
                MIN_USEFUL_MASK_AP,
            )
