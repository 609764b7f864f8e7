from types import SimpleNamespace

import pytest
from lightning.pytorch import Callback
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import livestock_vision as lv
from livestock_vision.callbacks.time_budget import TimeBudget
from tests.support.environment import TINY_RUN_ARGUMENTS
from tests.support.training import create_datamodule, create_trainer, read_history

pytestmark = pytest.mark.slow


class SimulatedClock(Callback):
    """Advance by one second per step, and record each step's learning rate and mosaic setting."""

    def __init__(self, preparation_seconds=0):
        self.preparation_seconds = preparation_seconds
        self.seconds = 0.0
        self.learning_rates = []
        self.mosaic_settings = []

    def get_time(self):
        return self.seconds

    def on_fit_start(self, trainer, model):
        self.seconds += self.preparation_seconds

    def on_before_optimizer_step(self, trainer, model, optimizer):
        self.seconds += 1
        self.learning_rates.append(optimizer.param_groups[0]["lr"])
        self.mosaic_settings.append(next(iter(trainer.train_dataloader.sampler)).use_mosaic)


def fit_with_clock(clock, dataset_directory, monkeypatch, **trainer_options):
    monkeypatch.setattr("lightning.pytorch.callbacks.timer.time", SimpleNamespace(monotonic=clock.get_time))
    callbacks = [clock, TimeBudget(clock.get_time)]
    trainer = create_trainer(callbacks=callbacks, limit_val_batches=0, **trainer_options)
    model = lv.MPDFDetSeg("n")
    trainer.fit(model, datamodule=create_datamodule(dataset_directory))
    return model


def test_schedule_and_mosaic_end_with_max_time(dataset_directory, monkeypatch):
    clock = SimulatedClock(preparation_seconds=4)
    fit_with_clock(clock, dataset_directory, monkeypatch, max_epochs=-1, max_time="00:00:00:14")
    assert max(clock.learning_rates) == pytest.approx(0.002) and clock.learning_rates[-1] < 0.0003
    assert clock.mosaic_settings == [True] * 8 + [False] * 2


def test_mosaic_ends_with_max_steps(dataset_directory, monkeypatch):
    clock = SimulatedClock()
    model = fit_with_clock(clock, dataset_directory, monkeypatch, max_epochs=100, max_steps=11)
    assert clock.mosaic_settings == [True] * 9 + [False] * 2
    assert model.metadata.trained_steps == 11


def test_plain_finish_of_one_disables_mosaic(dataset_directory):
    clock = SimulatedClock()
    datamodule = create_datamodule(dataset_directory, augmentation=lv.Augmentation(plain_finish=1))
    create_trainer(callbacks=[clock], max_steps=1, limit_val_batches=0).fit(lv.MPDFDetSeg("n"), datamodule=datamodule)
    assert clock.mosaic_settings == [False]


def test_max_time_shorter_than_preparation_is_rejected(dataset_directory, monkeypatch):
    with pytest.raises(lv.InputError, match="max_time"):
        fit_with_clock(SimulatedClock(preparation_seconds=9), dataset_directory, monkeypatch, max_time="00:00:00:05")


def test_unlimited_run_is_rejected(dataset_directory, monkeypatch):
    with pytest.raises(lv.InputError, match="max_epochs=-1"):
        fit_with_clock(SimulatedClock(), dataset_directory, monkeypatch, max_epochs=-1)


def test_time_limited_fit_validates_and_logs(dataset_directory, monkeypatch, skip_plot_rendering):
    readings = iter(range(10**6))
    monkeypatch.setattr(
        "lightning.pytorch.callbacks.timer.time", SimpleNamespace(monotonic=lambda: 20 * next(readings))
    )
    logger = {"class_path": "lightning.pytorch.loggers.TensorBoardLogger", "init_args": {"save_dir": "logs"}}
    trainer = {"max_epochs": -1, "max_time": "00:00:20:00", "check_val_every_n_epoch": 1000, "logger": logger}
    rows = read_history(lv.fit(data={"root": dataset_directory}, trainer=trainer, arguments=TINY_RUN_ARGUMENTS))
    learning_rates = [float(row["learning_rate"]) for row in rows]
    assert learning_rates[-1] < 0.25 * max(learning_rates) and max(learning_rates) > 0.001 and rows[-1]["val/mask_ap"]
    events = EventAccumulator("logs/lightning_logs/version_0").Reload()
    logged_losses = [event.value for event in events.Scalars("loss/total")]
    assert logged_losses == pytest.approx([float(row["loss/total"]) for row in rows]) and events.Scalars("val/mask_ap")
