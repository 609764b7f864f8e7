from pathlib import Path

import pytest

from livestock_vision.training.configs import BUNDLED_CONFIG_DIRECTORY

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("command_line", "expected_substrings"),
    [
        ("fit --config deer.yaml", ["--data.root"]),
        ("fit --data.root nowhere", ["nowhere", "does not exist"]),
        ("fit --data.root .", ["no annotations"]),
        ("fit --config dear.yaml", ["dear.yaml", "deer.yaml"]),
        ("fit --data.root . --data.imagesize 64", ["--data.imagesize", "--data.image_size"]),
        ("fit --data.root . --trainer.max_epoch 1", ["--trainer.max_epochs"]),
        ("fit --data.root . --data.augmentation.mosaik 0", ["--data.augmentation.mosaic"]),
        ("fit --data.root . --data.batch_size many", ["--data.batch_size must be an integer", "many"]),
        ("fit --data.root . --data.split 8,2", ["--data.split", "[8, 2]"]),
        ("fit --data.root . --model.size xl", ["--model.size", "n, s, m", "xl"]),
        ("fit --data.root . --model YOLO", ["--model", "YOLO"]),
        ("fit --data.root . --model.classes [pig]", ["Unknown option --model.classes"]),
        ("fit --data.root . --data.image_size 100", ["multiple of 32"]),
        ("fit --data.root . --trainer.max_epochs 0", ["max_epochs", "greater than 0"]),
        ("fit --data.root . --trainer.max_epochs -1", ["scheduler", "max_time"]),
        ("fit --data.root . --trainer.precision 64", ["--trainer.precision", "64"]),
        ("fit --data.root . --trainer.logger CSVLogger --trainer.logger.save_dr x", ["--trainer.logger.save_dir"]),
        ("fit --data.root . --optimizer SGD --optimizer.momentun 0.9", ["--optimizer.momentum"]),
        ("fit --data.root . --optimizer.lr 0.1", ["--optimizer CLASS"]),
        ("fit --data.root . --lr_scheduler StepLR", ["StepLR requires --lr_scheduler.step_size"]),
        ("fit --data.root . --model [1]", ["--model must be a mapping"]),
        ("fit --data.root . --seed_everything -1", ["--seed_everything", "-1"]),
        ("fit --data.root . --ckpt_pat run", ["--ckpt_path"]),
        ("fit --data.root", ["--data.root requires a value"]),
        ("fit --config pig.yaml --data.root . --model.drop_path abc", ["drop_path", "abc"]),
        ("fit --config pig.yaml --data.root . --model.size n", ["--model.size", "ICNet"]),
        ("fit --print_config --data.image_sise 64", ["--data.image_size"]),
        ("fit --ckpt_path nowhere", ["nowhere", "does not exist"]),
        ("fit --ckpt_path a --init_from b", ["--ckpt_path", "--init_from"]),
        ("test", ["no run", "--ckpt_path"]),
        ("test --config deer.yaml --data.root .", ["no run"]),
        ("predict nowhere.jpg", ["nowhere.jpg", "does not exist"]),
    ],
)
def test_invalid_option_gets_single_line_error_and_writes_nothing(command_line, expected_substrings, run_cli, tmp_path):
    result = run_cli(*command_line.split())
    result.assert_error(*expected_substrings)
    assert result.stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_misspelled_key_in_config_file_is_named(run_cli):
    Path("partial.yaml").write_text("data:\n  root: .\n  bach_size: 2")
    run_cli("fit", "--config", "partial.yaml").assert_error("bach_size", "batch_size")
    Path("scalar.yaml").write_text("trainer: 3")
    run_cli("fit", "--config", "scalar.yaml").assert_error("--trainer", "mapping")
    default_config = (BUNDLED_CONFIG_DIRECTORY / "deer.yaml").read_text()
    Path("complete.yaml").write_text(default_config.replace("max_epochs", "max_epoch"))
    run_cli("fit", "--config", "complete.yaml").assert_error("--trainer.max_epochs")
