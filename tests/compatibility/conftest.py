import functools
import io
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
import torch

from tests.support.environment import REPOSITORY_ROOT, require_executable, skip_or_fail

RELEASE_COMMITS = {"0.1.0": "3be0fed", "0.2.0": "c8b294c", "0.4.0": "710f54e"}
WRITER_SCRIPT = Path(__file__).with_name("write_released_files.py")


@pytest.fixture(scope="session")
def get_released_files(tmp_path_factory, dataset_directory, tiny_teacher):
    """A function from a version to the directory of the files that it wrote. Copy a file before modifying it."""
    base_directory = tmp_path_factory.mktemp("releases")

    @functools.cache
    def run_release(version):
        source_directory = base_directory / version / "source"
        extract_commit(RELEASE_COMMITS[version], source_directory)
        output_directory = base_directory / version / "output"
        output_directory.mkdir()
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(source_directory), str(source_directory / "tests")]),
            "LIVESTOCK_CACHE": str(base_directory / version / "cache"),
            "HF_HUB_OFFLINE": "1",
            # The thread count determines the order of floating-point sums.
            "OMP_NUM_THREADS": str(torch.get_num_threads()),
        }
        command = [sys.executable, WRITER_SCRIPT, version, dataset_directory, tiny_teacher]
        return subprocess.run(command, cwd=output_directory, env=environment, capture_output=True, text=True)

    def get_output_directory(version):
        process = run_release(version)
        assert process.returncode == 0, process.stderr
        return base_directory / version / "output"

    yield get_output_directory
    shutil.rmtree(base_directory)  # The checkpoints take over 1 GB.


def extract_commit(commit, output_directory):
    if not (REPOSITORY_ROOT / ".git").exists():
        pytest.skip("the source tree has no git history")
    archive = run_git("archive", commit, "livestock_vision", "configs", "tests")
    if archive.returncode:
        reason = f"commit {commit} is unavailable: {archive.stderr.decode().strip()}"
        if not has_history():
            pytest.skip(reason)
        skip_or_fail(reason)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(output_directory, filter="data")


def has_history():
    """Return False for a shallow clone, and for an export that was committed to a new repository."""
    is_shallow = run_git("rev-parse", "--is-shallow-repository").stdout.strip() == b"true"
    has_parent_commit = run_git("rev-parse", "--verify", "HEAD~1").returncode == 0
    return has_parent_commit and not is_shallow


def run_git(*arguments):
    return subprocess.run([require_executable("git"), *arguments], cwd=REPOSITORY_ROOT, capture_output=True)
