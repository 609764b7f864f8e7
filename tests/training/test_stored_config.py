from pathlib import Path

import pytest
import torch

from livestock_vision.training.stored_config import is_safe_optimization_section, is_safe_trainer_option

UNTRUSTED_CLASS = "untrusted.Plugin"


def make_section(class_path, **init_args):
    return {"class_path": class_path, "init_args": init_args}


@pytest.mark.parametrize(
    ("section", "expected"),
    [
        (make_section("torch.optim.AdamW", lr=0.1, betas=[0.9, 0.99], fused=None), True),
        (make_section("torch.optim.lr_scheduler.MultiStepLR", milestones=[1, 2]), True),
        (make_section("lightning.pytorch.cli.ReduceLROnPlateau", monitor="val/mask_ap", mode="max"), True),
        (make_section(UNTRUSTED_CLASS), False),
        (make_section("torch.optim.optimizer.warnings"), False),
        (make_section("torch.optim.lr_scheduler.LambdaLR", lr_lambda="untrusted.function"), False),
        (make_section("torch.optim.lr_scheduler.ChainedScheduler", schedulers=[make_section(UNTRUSTED_CLASS)]), False),
        (make_section("torch.optim.SGD") | {"dict_kwargs": {}}, False),
        ("SGD", False),
    ],
)
def test_is_safe_optimization_section(section, expected):
    assert is_safe_optimization_section(section) is expected


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("max_time", "00:00:30:00", True),
        ("strategy", "ddp", True),
        ("logger", make_section("lightning.pytorch.loggers.CSVLogger", save_dir="./logs"), True),
        ("logger", UNTRUSTED_CLASS, False),
        ("logger.class_path", UNTRUSTED_CLASS, False),
        ("callbacks+", UNTRUSTED_CLASS, False),
        ("callbacks", [make_section("lightning.pytorch.callbacks.LambdaCallback", setup="untrusted.function")], False),
    ],
)
def test_is_safe_trainer_option(name, value, expected):
    assert is_safe_trainer_option(name, value) is expected


@pytest.mark.slow
@pytest.mark.usefixtures("skip_plot_rendering")
def test_stored_config_cannot_import_code(trained_run, run_cli, monkeypatch, tmp_path):
    Path("untrusted.py").write_text("open('imported', 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    checkpoint = torch.load(trained_run / "checkpoints/last.ckpt", weights_only=True)
    config = checkpoint["livestock_vision"]["config"]
    config["model"]["class_path"] = UNTRUSTED_CLASS
    config["data"]["class_path"] = UNTRUSTED_CLASS
    config["data"]["init_args"]["transforms"] = make_section(UNTRUSTED_CLASS)
    config["trainer"] |= {"callbacks": [make_section(UNTRUSTED_CLASS)], "logger": UNTRUSTED_CLASS}
    torch.save(checkpoint, "shared.ckpt")
    assert run_cli("test", "--ckpt_path", "shared.ckpt").exit_code == 0
    one_step_arguments = ["--trainer.max_epochs=11", "--trainer.limit_train_batches=1", "--trainer.limit_val_batches=0"]
    result = run_cli("fit", "--ckpt_path", "shared.ckpt", *one_step_arguments)
    assert result.exit_code == 0 and "trainer.callbacks" in result.stderr
    assert "already finished" not in result.stderr

    config["optimizer"] = make_section(UNTRUSTED_CLASS)
    torch.save(checkpoint, "shared.ckpt")
    run_cli("fit", "--ckpt_path", "shared.ckpt").assert_error("optimizer", "--config")
    assert not Path("imported").exists()
