"""The command line's progress bar."""

from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

from livestock_vision.callbacks.time_budget import get_schedule_position


class RunProgressBar(ProgressBar):
    """Show one bar for all of `fit`, `validate` or `test`, if standard error is a terminal."""

    def __init__(self) -> None:
        super().__init__()
        self._bar: tqdm[Any] = tqdm(disable=True)
        self._is_enabled = True

    def disable(self) -> None:
        self._is_enabled = False

    def enable(self) -> None:
        self._is_enabled = True

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._open_bar("Training", total=None, initial=trainer.global_step)

    def on_train_batch_end(self, trainer: Trainer, *args: Any) -> None:
        step, self._bar.total = get_schedule_position(trainer)
        self._bar.update(step - self._bar.n)

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit":
            self._open_bar("Evaluating", total=sum(trainer.num_val_batches))

    def on_validation_batch_end(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        if trainer.state.fn != "fit":
            self._bar.update()

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._open_bar("Evaluating", total=sum(trainer.num_test_batches))

    def on_test_batch_end(self, *args: Any, **kwargs: Any) -> None:
        self._bar.update()

    def teardown(self, *args: Any, **kwargs: Any) -> None:
        self._bar.close()

    def on_exception(self, *args: Any, **kwargs: Any) -> None:
        self._bar.close()

    def _open_bar(self, description: str, total: float | None, initial: int = 0) -> None:
        self._bar = tqdm(
            desc=description,
            total=total,
            initial=initial,
            unit="batch",
            leave=False,
            smoothing=0,
            disable=None if self._is_enabled else True,
        )
