import os
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
import torch

import livestock_vision as lv
from tests.support.environment import TINY_RUN_ARGUMENTS, wait_until
from tests.support.file_size_limit import limit_file_size
from tests.support.plots import mock_plot_rendering
from tests.support.runs import LIVESTOCK_COMMAND, ONE_EPOCH_ARGUMENTS, read_last_weights
from tests.support.training import read_history

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("skip_plot_rendering")]
requires_posix = pytest.mark.skipif(os.name != "posix", reason="requires POSIX signals")

RUN_ARGUMENTS = [*TINY_RUN_ARGUMENTS, "--trainer.max_epochs", "3", "--data.batch_size", "6"]
STEPS_PER_EPOCH = 2


def read_history_without_speed(run_directory):
    return [row | {"images_per_second": None} for row in read_history(run_directory)]


def assert_resumes_to_same_result(run_cli, uninterrupted_run):
    shutil.move("run", "moved")
    result = run_cli("fit", "--ckpt_path", "moved", "--data.workers", "0")
    assert result.exit_code == 0, result.stderr
    torch.testing.assert_close(read_last_weights("moved"), read_last_weights(uninterrupted_run), atol=0, rtol=0)
    assert read_history_without_speed("moved") == read_history_without_speed(uninterrupted_run)


@contextmanager
def call_during_step(step_index, function):
    """Call `function` at the start of a training step, in the runs of this process."""

    def run_training_step(model, *arguments, training_step=lv.MPDFDetSeg.training_step):
        if model.global_step == step_index:
            function()
        return training_step(model, *arguments)

    with mock.patch.object(lv.MPDFDetSeg, "training_step", run_training_step):
        yield


@pytest.fixture(scope="module")
def uninterrupted_run(dataset_directory, tmp_path_factory):
    """A complete run. Its sibling `first_epoch` has the files that a kill during the first epoch would leave."""
    run_directory = tmp_path_factory.mktemp("uninterrupted") / "run"
    copy_run = partial(shutil.copytree, run_directory, run_directory.with_name("first_epoch"))
    with mock_plot_rendering(), call_during_step(1, copy_run):
        return lv.fit(out=run_directory, data={"root": dataset_directory}, arguments=RUN_ARGUMENTS)


@pytest.fixture
def start_fit(dataset_directory):
    """A function that starts `fit --out run` in a new process group, and returns when it has written a file."""
    processes = []

    def start_process(awaited_file, *arguments):
        command = [*LIVESTOCK_COMMAND, "fit", "--data.root", dataset_directory, *RUN_ARGUMENTS, *arguments]
        with Path("stderr.txt").open("w") as stderr:
            process = subprocess.Popen(
                [*command, "--out", "run"],
                stderr=stderr,
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        processes.append(process)
        wait_until(lambda: Path("run", awaited_file).exists() or process.poll() is not None, timeout_seconds=120)
        return process

    yield start_process
    for process in processes:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@requires_posix
@pytest.mark.parametrize(("signal_name", "expected_exit_code"), [("SIGTERM", 143), ("SIGINT", 130)])
def test_stopped_run_resumes_exactly(signal_name, expected_exit_code, dataset_directory, uninterrupted_run, run_cli):
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # Lightning leaves it ignored.
    try:
        with call_during_step(STEPS_PER_EPOCH, partial(signal.raise_signal, getattr(signal, signal_name))):
            exit_code = run_cli("fit", "--data.root", dataset_directory, *RUN_ARGUMENTS, "--out", "run").exit_code
    except SystemExit as exit_request:
        exit_code = exit_request.code
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert exit_code == expected_exit_code
    assert len(read_history("run")) == 1
    assert_resumes_to_same_result(run_cli, uninterrupted_run)


@requires_posix
@pytest.mark.extended
def test_killed_run_releases_lock_and_resumes_exactly(start_fit, uninterrupted_run, run_cli):
    process = start_fit("checkpoints/best.ckpt", "--data.workers", "1")
    os.killpg(process.pid, signal.SIGSTOP)  # The suspended DataLoader worker outlives the main process.
    run_cli("fit", "--ckpt_path", "run").assert_error("in use")
    process.kill()
    assert process.wait(timeout=120) == -signal.SIGKILL
    assert_resumes_to_same_result(run_cli, uninterrupted_run)


def test_run_killed_in_first_epoch_restarts_exactly(uninterrupted_run, run_cli):
    shutil.copytree(uninterrupted_run.with_name("first_epoch"), "run")
    run_cli("test", "--ckpt_path", "run").assert_error("untrained")
    assert_resumes_to_same_result(run_cli, uninterrupted_run)


def test_different_seed_gives_different_weights(dataset_directory, uninterrupted_run):
    options = {"data": {"root": dataset_directory}, "arguments": RUN_ARGUMENTS, "seed_everything": 1}
    with call_during_step(0, mock.Mock(side_effect=InterruptedError)), pytest.raises(InterruptedError):
        lv.fit(out="run", **options)
    key = "network.backbone.stem.conv.weight"
    initial_weights = read_last_weights(uninterrupted_run.with_name("first_epoch"))
    assert not torch.equal(read_last_weights("run")[key], initial_weights[key])


def test_resume_does_not_replace_best_checkpoint_with_worse(trained_run, run_cli):
    shutil.copytree(trained_run, "run")
    options = ["--model.learning_rate=0.3", "--trainer.max_epochs=11", "--trainer.check_val_every_n_epoch=1"]
    assert run_cli("fit", "--ckpt_path", "run", *options).exit_code == 0
    rows = read_history("run")
    assert len(rows) == 11
    assert float(rows[-1]["val/mask_ap"]) < lv.load(trained_run).metadata.validation_ap
    assert "from epoch 10 of 11" in Path("run/report.html").read_text()
    assert Path("run/checkpoints/best.ckpt").read_bytes() == (trained_run / "checkpoints/best.ckpt").read_bytes()


def test_resuming_finished_run_does_not_train(uninterrupted_run, run_cli):
    shutil.copytree(uninterrupted_run, "run")
    assert "already finished" in run_cli("fit", "--ckpt_path", "run").stderr
    assert read_history("run") == read_history(uninterrupted_run)


@pytest.mark.parametrize("option", ["--data.image_size=96", "--model.teacher=teacher", "--optimizer=SGD"])
def test_resume_rejects_incompatible_option(option, uninterrupted_run, run_cli):
    option_name = option.partition("=")[0]
    run_cli("fit", "--ckpt_path", uninterrupted_run, "--out", "new", option).assert_error(option_name, "--init_from")
    assert not Path("new").exists()


def test_full_disk_keeps_last_checkpoint_intact(uninterrupted_run, run_cli):
    last_checkpoint = shutil.copytree(uninterrupted_run, Path("run")) / "checkpoints/last.ckpt"
    original_content = last_checkpoint.read_bytes()
    with limit_file_size(2**22):
        result = run_cli("fit", "--ckpt_path", "run", "--trainer.max_epochs", "4")
    result.assert_error("Free some disk space")
    assert last_checkpoint.read_bytes() == original_content
    assert sorted(path.name for path in last_checkpoint.parent.iterdir()) == ["best.ckpt", "last.ckpt"]


def test_resume_with_larger_batch_keeps_schedule_position(uninterrupted_run):
    run = lv.fit(ckpt_path=uninterrupted_run, out="longer", data={"batch_size": 12}, trainer={"max_epochs": 6})
    learning_rates = [float(row["learning_rate"]) for row in read_history(run)[3:]]
    assert len(learning_rates) == 3
    assert learning_rates[0] > 0.001 and learning_rates[-1] < 0.0005


def test_training_images_that_moved_to_test_split_are_reported(dataset_directory, run_cli):
    shutil.copytree(dataset_directory, "data")
    run_cli("fit", "--data.root", "data", *ONE_EPOCH_ARGUMENTS, "--out", "run")
    for source, destination in (("train", "temporary"), ("test", "train"), ("temporary", "test")):
        shutil.move(f"data/{source}", f"data/{destination}")
    assert "12 images that are now held out" in run_cli("fit", "--ckpt_path", "run", "--trainer.max_epochs=2").stderr
    assert "trained on 12 of these" in run_cli("test", "--ckpt_path", "run").stderr
