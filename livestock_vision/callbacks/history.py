"""The per-epoch training history."""

import logging
import time
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback, LightningModule, Trainer
from torch.optim import Optimizer

from livestock_vision.callbacks.base import as_segmentation_module, is_training_validation
from livestock_vision.utils.files import write_csv

logger = logging.getLogger(__name__)

_LOGGED_METRICS = ("mask_ap", "mask_ap50", "count_mae")


class History(Callback):
    """Record one row per epoch in `metrics.csv` and in checkpoints, and log a summary of it."""

    def __init__(self) -> None:
        self.output_directory = Path()
        self.rows: list[dict[str, float]] = []
        self._validation_metrics: dict[str, float] = {}
        self._learning_rate = 0.0
        self._image_count = 0
        self._epoch_start_time = 0.0
        self._last_batch_time = 0.0

    def state_dict(self) -> dict[str, Any]:
        return {"rows": self.rows}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.rows = state_dict["rows"]

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._validation_metrics = {}
        self._image_count = 0
        self._epoch_start_time = time.perf_counter()

    def on_before_optimizer_step(self, trainer: Trainer, pl_module: LightningModule, optimizer: Optimizer) -> None:
        self._learning_rate = float(optimizer.param_groups[0]["lr"])

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        images, _ = batch
        self._image_count += len(images) * trainer.world_size
        self._last_batch_time = time.perf_counter()

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        evaluation = as_segmentation_module(pl_module).evaluation
        if evaluation and is_training_validation(trainer):
            self._validation_metrics = {
                f"val/{key}": value for key, value in evaluation.summary.items() if isinstance(value, float)
            }

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._image_count:  # resumed from a checkpoint at this epoch's last batch
            return
        losses = {key: float(value) for key, value in trainer.callback_metrics.items() if key.startswith("loss/")}
        row = {
            "epoch": trainer.current_epoch + 1,
            "step": trainer.global_step,
            "learning_rate": self._learning_rate,
            "images_per_second": self._image_count / (self._last_batch_time - self._epoch_start_time),
            **losses,
            **self._validation_metrics,
        }
        self.rows.append(row)
        if trainer.is_global_zero:
            metrics = "".join(f"  {key} {row[f'val/{key}']:.3f}" for key in _LOGGED_METRICS if f"val/{key}" in row)
            speed = row["images_per_second"]
            logger.info("Epoch %d  loss %.3f%s  %.1f images/s", row["epoch"], row["loss/total"], metrics, speed)
            self.write_csv()

    def write_csv(self) -> None:
        columns = list(dict.fromkeys(key for row in self.rows for key in row))
        write_csv(self.output_directory / "metrics.csv", columns, self.rows)
