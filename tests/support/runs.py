"""Starting `livestock` in a subprocess, and reading the files of a run."""

import json
import sys
from pathlib import Path

from livestock_vision.checkpoints.loading import read_checkpoint
from tests.support.environment import TINY_RUN_ARGUMENTS

LIVESTOCK_COMMAND = [sys.executable, "-m", "livestock_vision"]
ONE_EPOCH_ARGUMENTS = [*TINY_RUN_ARGUMENTS, "--trainer.max_epochs", "1"]


def read_json(path):
    return json.loads(Path(path).read_text("utf-8"))


def read_last_weights(run_directory):
    """Return both the averaged and the raw weights in `last.ckpt`."""
    checkpoint, _ = read_checkpoint(Path(run_directory) / "checkpoints/last.ckpt")
    raw_weights = {f"raw.{key}": tensor for key, tensor in checkpoint.get("current_model_state", {}).items()}
    return checkpoint["state_dict"] | raw_weights
