"""`validate --update`: a validation that stores its results in the checkpoint, as those of `fit` do."""

import logging
from contextlib import ExitStack
from typing import Any

from jsonargparse import Namespace
from lightning.pytorch import Callback

from livestock_vision.callbacks.base import MetadataUpdate
from livestock_vision.callbacks.checkpoint_io import AtomicCheckpointIO
from livestock_vision.checkpoints.lookup import BEST_CHECKPOINT
from livestock_vision.checkpoints.metadata import CHECKPOINT_KEY
from livestock_vision.errors import InputError
from livestock_vision.training.evaluation_cli import EvaluationCLI, TrainedModel
from livestock_vision.training.lightning_cli import is_rank_zero
from livestock_vision.utils.files import RECORD_FILENAME
from livestock_vision.utils.output_directory import OutputDirectory

logger = logging.getLogger(__name__)


class UpdateCLI(EvaluationCLI):
    """Runs `validate`, and replaces the checkpoint's metadata with the updated one. See `EvaluationCLI`."""

    def __init__(self, subcommand: str, trained_model: TrainedModel, *args: Any, **kwargs: Any) -> None:
        if trained_model.checkpoint is None:
            raise InputError(
                f"--update requires a checkpoint, but {trained_model.path} is an export. "
                "Update the run that it came from, and export it again."
            )
        self._checkpoint = trained_model.checkpoint
        self._path = trained_model.path.resolve()
        self._modification_time = self._path.stat().st_mtime_ns
        super().__init__(subcommand, trained_model, *args, **kwargs)
        # After the output directory is unlocked, because it may be the run directory.
        if is_rank_zero():
            self._write_checkpoint()

    def get_callbacks(self, trainer_options: Namespace) -> list[Callback]:
        return [MetadataUpdate()]

    def before_validate(self) -> None:
        trained_size = self._trained_model.metadata.image_size
        if self.datamodule.image_size != trained_size:
            raise InputError(
                f"--update requires the model's image size, {trained_size}; got --data.image_size "
                f"{self.datamodule.image_size}. Omit that option."
            )
        super().before_validate()

    def after_validate(self) -> None:
        evaluation = self.model.evaluation
        assert evaluation is not None
        if evaluation.summary["mask_ap"] is None:
            raise InputError("--update requires validation images with instances. Pass another --data.root.")
        if evaluation.summary.get("training_duplicates") and not evaluation.excluded_predictions:
            raise InputError(
                "--update requires held-out images, but the model was trained on these. Pass another --data.root."
            )
        super().after_validate()

    def _write_checkpoint(self) -> None:
        path = self._path
        run_directory = path.parent.parent
        with ExitStack() as resources:
            if path.parent.name == BEST_CHECKPOINT.parent.name and (run_directory / RECORD_FILENAME).exists():
                # The lock excludes a running `fit`, and the record lets `fit --overwrite` still replace the file.
                resources.enter_context(OutputDirectory(run_directory, "fit", resume=True)).create()
            if path.stat().st_mtime_ns != self._modification_time:
                raise InputError(f"{path} changed during the validation, so it was not updated. Run the command again.")
            checkpoint = self._checkpoint | {CHECKPOINT_KEY: self.model.metadata.model_dump()}
            AtomicCheckpointIO().save_checkpoint(checkpoint, path)
        logger.info("Updated %s", path)
