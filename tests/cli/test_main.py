import errno
import json
import logging
import subprocess
import sys
from pathlib import Path

import pytest

import livestock_vision as lv
from benchmarks.support.synthetic_horse import render_horse_mask
from tests.support.measurement import write_image_and_mask
from tests.support.runs import ONE_EPOCH_ARGUMENTS

# Runs the command lines in one process, and records the text that the package itself logs and prints.
RECORDING_SCRIPT = """
import json, logging, pathlib, sys
from livestock_vision.cli import entry_point, main

recorded = {"stdout": [], "stderr": [], "exit_codes": []}
handler = logging.Handler()
handler.emit = lambda record: recorded["stderr"].append(record.getMessage())
logging.getLogger("livestock_vision").addHandler(handler)
print_summary = main.print_summary
main.print_summary = lambda summary: (recorded["stdout"].append(summary), print_summary(summary))

def run_commands(arguments):
    recorded["exit_codes"] = [main.main(arguments) for arguments in json.loads(arguments[0])]
    pathlib.Path("recorded.json").write_text(json.dumps(recorded))
    return 0

entry_point.main = run_commands
entry_point.run_process()
"""


@pytest.fixture
def replace_marker_command(monkeypatch):
    def replace_command(function):
        def marker(out: str | None = None):
            return function(out)

        monkeypatch.setattr("livestock_vision.commands.marker.marker", marker)

    return replace_command


def test_version_option_prints_version(run_cli, capsys):
    with pytest.raises(SystemExit) as exit_info:
        run_cli("--version")
    assert exit_info.value.code == 0
    assert capsys.readouterr().out.strip() == lv.__version__


@pytest.mark.parametrize(
    ("error", "expected_substrings"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), ["No space left on device.", "Free some disk space"]),
        (PermissionError(errno.EACCES, "Permission denied", "a.csv"), ["a.csv: Permission denied.", "permissions"]),
        (OSError("Caught OSError in a worker.\nOriginal Traceback:\n...\nOSError: I/O failed\n"), ["I/O failed."]),
        (OSError(), ["OSError"]),
        (MemoryError(), ["Out of memory", "--data.batch_size"]),
        (RuntimeError("CUDA out of memory. Tried to allocate"), ["Out of memory", "--data.batch_size"]),
    ],
)
def test_system_error_gets_single_message(error, expected_substrings, replace_marker_command, run_cli):
    def raise_error(_):
        raise error

    replace_marker_command(raise_error)
    run_cli("marker").assert_error(*expected_substrings)


def test_unexpected_error_propagates(replace_marker_command, run_cli):
    replace_marker_command(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run_cli("marker")


def test_url_secret_is_redacted_from_warnings_and_errors(replace_marker_command, run_cli):
    def warn_and_fail(url):
        logging.getLogger("livestock_vision.commands.marker").warning("Reading %s", url)
        raise FileNotFoundError(errno.ENOENT, "No such file", str(Path(url)))

    replace_marker_command(warn_and_fail)
    url = "rtsp://admin:hunter2@camera.invalid/stream1"
    for arguments in (["marker", "--out", url], ["marker", url], [url]):
        result = run_cli(*arguments)
        result.assert_error("camera.invalid")
        assert "hunter2" not in result.stderr


@pytest.mark.slow
def test_successful_commands_print_only_their_output(dataset_directory, trained_run):
    pytest.importorskip("onnxruntime")
    write_image_and_mask("horse", render_horse_mask())
    command_lines = [
        ["fit", "--data.root", dataset_directory, *ONE_EPOCH_ARGUMENTS, "--out", "run"],
        ["test", "--ckpt_path", "run"],
        ["export", "--ckpt_path", trained_run, "--format", "onnx", "--photos", "2", "--out", "export"],
        ["count", dataset_directory / "test", "--ckpt_path", "run"],
        ["measure", "images", "--masks", "masks"],
    ]
    command = [sys.executable, "-c", RECORDING_SCRIPT, json.dumps(command_lines, default=str)]
    process = subprocess.run(command, capture_output=True, text=True, check=True, timeout=240)

    recorded = json.loads(Path("recorded.json").read_text())
    assert recorded["exit_codes"] == [0] * len(command_lines), process.stderr
    assert process.stdout.splitlines() == "\n".join(recorded["stdout"]).splitlines()
    stderr_lines = [line.removeprefix("warning: ") for line in process.stderr.splitlines()]
    assert stderr_lines == "\n".join(recorded["stderr"]).splitlines()


@pytest.mark.slow
def test_process_exit_runs_handlers_and_flushes_output_but_skips_teardown():
    script = """
import atexit, threading
from livestock_vision.cli import entry_point

class TeardownReporter:
    def __del__(self):
        print("teardown", flush=True)

def run_command(arguments):
    atexit.register(print, "exit handler", end="")
    threading.Thread(target=lambda: (threading.main_thread().join(), print("thread"))).start()
    return 1

reporter = TeardownReporter()
entry_point.main = run_command
entry_point.run_process()
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=30)
    assert (process.returncode, process.stdout, process.stderr) == (1, "thread\nexit handler", "")
