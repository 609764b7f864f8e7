import shutil
from pathlib import Path

import pytest
import torch
import yaml

import livestock_vision as lv
from livestock_vision.cli.parser import parse_command_line
from livestock_vision.training.configs import (
    BUNDLED_CONFIG_DIRECTORY,
    get_command_entry,
    list_bundled_configs,
    list_bundled_tables,
    load_new_run_configs,
)
from livestock_vision.training.lightning_cli import resolve_config
from livestock_vision.training.lightning_logging import suppress_lightning_messages
from tests.support.runs import ONE_EPOCH_ARGUMENTS
from tests.support.training import TINY_TWO_STAGE_OPTIONS

pytestmark = pytest.mark.slow

# Variants of pig.yaml and horse.yaml. They are trained without a run directory, which those two cover.
TWO_STAGE_PAPER_CONFIGS = [name for name in list_bundled_configs() if name.startswith(("paper/pig", "paper/horse"))]


def get_tiny_run_arguments(config_name, teacher):
    """Return the arguments that train a bundled config for two steps, with no download."""
    base_configs = {"hardware/": "deer.yaml", "paper/pig_": "paper/pig.yaml"}
    arguments = [f"--config={name}" for prefix, name in base_configs.items() if config_name.startswith(prefix)]
    arguments.append(f"--config={config_name}")

    is_two_stage = "pig" in config_name or "horse" in config_name
    arguments += ONE_EPOCH_ARGUMENTS[2:] if is_two_stage else ONE_EPOCH_ARGUMENTS  # The first two set --model.size.
    if is_two_stage and config_name != "pig.yaml":  # pig.yaml tests the values that are derived from the dataset.
        arguments += [f"--model.{name}={value}" for name, value in TINY_TWO_STAGE_OPTIONS.items()]
    if config_name.endswith(("horse.yaml", "edge.yaml", "tiny.yaml")):
        arguments += ["--model.pretrained", "false"]
    if config_name in ("quick.yaml", "accurate.yaml"):
        arguments += ["--model.backbone", teacher]
    elif "/" not in config_name:
        arguments += ["--model.teacher", teacher]
    limits = ["--trainer.limit_train_batches=2", "--trainer.limit_val_batches=1"]
    return [*arguments, *limits, "--trainer.devices=1", "--data.batch_size=2"]


@pytest.mark.usefixtures("skip_plot_rendering", "shrink_two_stage_networks")
@pytest.mark.parametrize(
    "config_name", [name for name in list_bundled_configs() if name not in TWO_STAGE_PAPER_CONFIGS]
)
def test_bundled_config_trains(config_name, dataset_directory, tiny_teacher, run_cli, recwarn):
    arguments = get_tiny_run_arguments(config_name, tiny_teacher)
    result = run_cli("fit", *arguments, "--data.root", dataset_directory, "--out=run")
    assert result.exit_code == 0, result.stderr
    assert [str(warning.message) for warning in recwarn if issubclass(warning.category, UserWarning)] == []

    predictor = lv.load("run")
    assert predictor.metadata.trained_steps == 2
    assert not lv.count(dataset_directory / "test/test-001.jpg", predictor).failed


@pytest.mark.usefixtures("shrink_two_stage_networks")
@pytest.mark.parametrize("config_name", TWO_STAGE_PAPER_CONFIGS)
def test_two_stage_paper_config_trains_and_predicts(config_name, dataset_directory, recwarn):
    arguments = [*get_tiny_run_arguments(config_name, None), f"--data.root={dataset_directory}"]
    _, options = parse_command_line(["fit", *arguments])
    _, model, datamodule, trainer = resolve_config(load_new_run_configs(options["config"]), options["arguments"])
    with suppress_lightning_messages():
        trainer.fit(model, datamodule=datamodule)
    assert [str(warning.message) for warning in recwarn if issubclass(warning.category, UserWarning)] == []
    assert model.metadata.trained_steps == 2
    assert model.metadata.validation_ap is not None
    [prediction] = model([torch.rand(3, 48, 64)])
    assert prediction["masks"].shape[1:] == (48, 64)


@pytest.mark.parametrize("table", list_bundled_tables())
def test_rows_of_bundled_table_build_and_differ(table, dataset_directory):
    base_config = f"{table.partition('_')[0]}.yaml"
    recipes = []
    for row_path in sorted((BUNDLED_CONFIG_DIRECTORY / table).iterdir()):
        configs = [*load_new_run_configs([base_config, row_path]), {"data": {"root": dataset_directory}}]
        with torch.device("meta"):
            _, model, datamodule, _ = resolve_config(configs)
            model.pretrained = False
            datamodule.resolve_splits()
            model.build_for_dataset(datamodule.describe_dataset())
        recipes.append(str([model.metadata.network_options, get_command_entry([row_path], "refine", bool)]))
    assert len(set(recipes)) == len(recipes) >= 4


@pytest.mark.usefixtures("skip_plot_rendering")
def test_config_saved_on_windows_trains(dataset_directory, run_cli):
    shutil.copytree(dataset_directory, "my data/herd")
    lines = ["data:", "  root: my data\\herd", "model:", "  learning_rate: 1e-3", "trainer:"]
    Path("custom.yaml").write_text("\r\n".join(lines), "utf-16")
    assert run_cli("fit", "--config", "custom.yaml", *ONE_EPOCH_ARGUMENTS).exit_code == 0
    resolved_config = yaml.safe_load(Path("runs/custom-1/config.yaml").read_text())
    assert resolved_config["model"]["init_args"]["learning_rate"] == 0.001


def test_resolved_config_of_version_0_1_keeps_its_recipe(dataset_directory):
    config = resolve_config(load_new_run_configs(["pig.yaml"]), [f"--data.root={dataset_directory}"]).config
    Path("current.yaml").write_text(yaml.safe_dump(config))
    assert resolve_config(load_new_run_configs(["current.yaml"])).config == config

    for name in ("bars", "patches"):
        del config["data"]["init_args"]["augmentation"][name]
    for name in ("tuned_heads", "mask_size", "teacher"):
        del config["model"]["init_args"][name]
    Path("released.yaml").write_text(yaml.safe_dump(config))
    resolved = resolve_config(load_new_run_configs(["released.yaml"]))
    assert resolved.datamodule.augmentation.bars == 0
    assert resolved.config["model"]["init_args"]["tuned_heads"] is False
