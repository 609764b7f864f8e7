import shutil
import warnings

import pytest
import yaml

import livestock_vision as lv
from livestock_vision.training.configs import load_new_run_configs
from livestock_vision.training.lightning_cli import resolve_config
from livestock_vision.training.lightning_logging import suppress_lightning_messages
from tests.support.runs import ONE_EPOCH_ARGUMENTS
from tests.support.training import read_history


@pytest.mark.slow
@pytest.mark.parametrize("name", ["1e3", "null", "no", "a: b", "[x]"])
def test_dataset_root_is_not_read_as_yaml(name, dataset_directory, tmp_path):
    shutil.copytree(dataset_directory, name)
    configs = load_new_run_configs([])
    from_command_line = resolve_config(configs, ["--data.root", name])
    from_python = resolve_config([*configs, {"data": {"root": name}}])
    from_stored_config = resolve_config([from_command_line.config])
    for resolved in (from_command_line, from_python, from_stored_config):
        assert resolved.datamodule.dataset.root == tmp_path / name


def test_group_by_pattern_is_not_read_as_yaml(dataset_directory):
    arguments = [f"--data.root={dataset_directory}", "--data.init_args.group_by=[0-9]", "--model.teacher", "null"]
    resolved = resolve_config(load_new_run_configs([]), arguments)
    assert resolved.datamodule.group_by == "[0-9]"
    assert resolved.model.teacher is None


def test_print_config_lists_options_with_values(run_cli, capsys):
    with pytest.raises(SystemExit):
        run_cli("fit", "--config", "pig.yaml", "--print_config", "--data.batch_size", "3")
    config = yaml.safe_load(capsys.readouterr().out)
    assert config["model"]["class_path"] == "livestock_vision.ICNet"
    assert config["data"]["init_args"]["batch_size"] == 3
    assert config["trainer"]["max_epochs"] == 100


@pytest.mark.slow
@pytest.mark.usefixtures("skip_plot_rendering")
@pytest.mark.parametrize(
    ("trainer_options", "expected_steps"),
    [({"gradient_clip_val": 1.0, "val_check_interval": 2}, "3"), ({"overfit_batches": 2}, "2")],
)
def test_standard_trainer_options_are_supported(trainer_options, expected_steps, dataset_directory):
    run = lv.fit(data={"root": dataset_directory}, trainer=trainer_options, arguments=ONE_EPOCH_ARGUMENTS)
    assert read_history(run)[-1]["step"] == expected_steps
    assert (run / "checkpoints/best.ckpt").exists()


@pytest.mark.slow
def test_val_check_interval_beyond_epoch_is_rejected(dataset_directory, run_cli):
    result = run_cli("fit", "--data.root", dataset_directory, *ONE_EPOCH_ARGUMENTS, "--trainer.val_check_interval=99")
    result.assert_error("val_check_interval", "99")


def test_deprecation_warnings_are_not_suppressed():
    with pytest.warns(DeprecationWarning), suppress_lightning_messages():
        warnings.warn("This function is deprecated.", DeprecationWarning, stacklevel=1)
