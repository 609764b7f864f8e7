import pytest
import torch

import livestock_vision as lv
from tests.support.environment import TINY_RUN_ARGUMENTS
from tests.support.runs import ONE_EPOCH_ARGUMENTS
from tests.support.training import read_history

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("skip_plot_rendering")]

SGD = {"class_path": "torch.optim.SGD", "init_args": {"lr": 0.01, "momentum": 0.9}}


def read_first_parameter_group(run_directory):
    checkpoint = torch.load(run_directory / "checkpoints/last.ckpt", weights_only=True)
    return checkpoint["optimizer_states"][0]["param_groups"][0]


def read_learning_rates(run_directory):
    return [float(row["learning_rate"]) for row in read_history(run_directory)]


def test_optimizer_and_scheduler_are_stored_and_resumed(dataset_directory, run_cli):
    scheduler = {"class_path": "StepLR", "init_args": {"step_size": 1, "gamma": 0.5}}
    run = lv.fit(data={"root": dataset_directory}, optimizer=SGD, lr_scheduler=scheduler, arguments=ONE_EPOCH_ARGUMENTS)
    assert run_cli("fit", "--ckpt_path", run, "--trainer.max_epochs", "3").exit_code == 0
    assert read_learning_rates(run) == pytest.approx([0.01, 0.005, 0.0025])
    assert read_first_parameter_group(run)["momentum"] == 0.9

    run_cli("fit", "--ckpt_path", run, "--optimizer.lr", "0.1").assert_error("cannot change its optimizer")
    assert run_cli("test", "--ckpt_path", run, "--config", run / "config.yaml").exit_code == 0


def test_optimizer_alone_keeps_default_schedule(dataset_directory):
    run = lv.fit(data={"root": dataset_directory}, optimizer=SGD, arguments=ONE_EPOCH_ARGUMENTS)
    parameter_group = read_first_parameter_group(run)
    assert parameter_group["momentum"] == 0.9
    assert parameter_group["lr"] < parameter_group["initial_lr"] == 0.01


def test_scheduler_alone_keeps_default_optimizer(dataset_directory):
    # With this threshold no validation is an improvement, so each one halves the learning rate.
    init_args = {"monitor": "val/count_mae", "patience": 0, "factor": 0.5, "threshold": 1.0}
    run = lv.fit(
        data={"root": dataset_directory},
        lr_scheduler={"class_path": "lightning.pytorch.cli.ReduceLROnPlateau", "init_args": init_args},
        trainer={"max_epochs": 3, "check_val_every_n_epoch": 2},
        arguments=TINY_RUN_ARGUMENTS,
    )
    assert read_learning_rates(run) == pytest.approx([0.002, 0.002, 0.001])
    assert "betas" in read_first_parameter_group(run)


def test_invalid_optimizer_argument_is_rejected_before_writing(dataset_directory, run_cli, tmp_path):
    arguments = ["--data.root", dataset_directory, *ONE_EPOCH_ARGUMENTS, "--optimizer=SGD", "--optimizer.lr=-1"]
    run_cli("fit", *arguments).assert_error("--optimizer", "-1")
    assert not (tmp_path / "runs").exists()
