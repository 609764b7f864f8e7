"""What tests require of the machine, and shared constants."""

import os
import shutil
import time
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[2]
# Small enough for a training step to take milliseconds.
TINY_RUN_ARGUMENTS = [
    *("--model.size", "n"),
    *("--model.teacher", "null"),
    *("--data.image_size", "64"),
    *("--data.batch_size", "4"),
    *("--trainer.accelerator", "cpu"),
]


def skip_or_fail(reason):
    """Skip a test whose requirement is missing, or fail it in CI."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def require_executable(name):
    """Return the path of the executable `name`."""
    return shutil.which(name) or skip_or_fail(f"{name} is not installed")


def require_hub_model(name):
    """Return the local directory of the hub model `name`, which only CI downloads."""
    from livestock_vision.pretrained.hub import find_cached_snapshot, get_snapshot

    if not os.environ.get("CI") and find_cached_snapshot(name) is None:
        pytest.skip(f"{name} is not cached; run the tests with CI=true to download it")
    return get_snapshot(name)


def wait_until(condition, timeout_seconds=30):
    """Poll `condition` until it returns a truthy value, and return that value."""
    deadline = time.monotonic() + timeout_seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"condition not met within {timeout_seconds} s"
        time.sleep(0.005)
    return value
