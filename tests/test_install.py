"""The built wheel, and the completeness of the reference pages."""

import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import livestock_vision as lv
from livestock_vision.cli.command_table import COMMANDS
from tests.support.environment import REPOSITORY_ROOT

# The demo on a few images. `trained_run` shows that its model learns the same kind of data.
DEMO_SCRIPT = """
import gc
gc.set_threshold(50_000)  # As run_process does, but before the import of PyTorch.

import livestock_vision
from livestock_vision.cli.entry_point import run_process
from livestock_vision.commands.demo import IMAGE_COUNTS, TRAINER_OPTIONS

print(livestock_vision.__file__)
IMAGE_COUNTS.update(train=4, val=2, test=2)
TRAINER_OPTIONS.update(max_epochs=1)
run_process()
"""


@pytest.mark.slow
def test_demo_runs_from_wheel_outside_checkout(tmp_path):
    build_command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build_command, cwd=REPOSITORY_ROOT, check=True)
    [wheel_path] = tmp_path.glob("*.whl")
    site_directory = tmp_path / "site"
    with zipfile.ZipFile(wheel_path) as wheel:
        wheel.extractall(site_directory)

    environment = os.environ | {"PYTHONPATH": str(site_directory)}
    stdout = subprocess.check_output([sys.executable, "-c", DEMO_SCRIPT, "demo"], env=environment, text=True)
    assert Path(stdout.splitlines()[0]).is_relative_to(site_directory)
    assert re.search(r"mask_ap50 +[\d.]+", stdout)
    assert Path("runs/demo-1/report.html").exists()
    assert Path("runs/demo-1/counted/counts.csv").exists()


def test_every_command_is_documented():
    reference = (REPOSITORY_ROOT / "docs/commands.md").read_text("utf-8")
    assert [name for name in COMMANDS if f"livestock {name}" not in reference] == []


def test_every_public_name_is_importable_and_documented():
    reference = (REPOSITORY_ROOT / "docs/python.md").read_text("utf-8")
    assert [name for name in lv.__all__ if not hasattr(lv, name)] == []
    assert [name for name in lv.__all__ if f"lv.{name}" not in reference] == []
