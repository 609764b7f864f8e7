"""Runs a command, and converts its result or error to a message and an exit code."""

import errno
import logging
import signal
import sys
from collections.abc import Sequence
from enum import IntEnum

from livestock_vision.cli.command_table import COMMANDS
from livestock_vision.cli.console import disable_progress_process_lock, log_to_console, print_summary
from livestock_vision.cli.parser import build_main_parser, parse_command_line
from livestock_vision.errors import InputError

logger = logging.getLogger(__name__)

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# PyTorch and the export runtimes report a failed allocation as a plain RuntimeError.
_OUT_OF_MEMORY_PHRASES = ("out of memory", "allocate memory", "bad_alloc")
_OUT_OF_MEMORY_HINT = "Lower --data.batch_size or --data.image_size."


class ExitCode(IntEnum):
    SUCCESS = 0
    PARTIAL_FAILURE = 1
    ERROR = 2
    INTERRUPTED = 128 + signal.SIGINT


def main(arguments: Sequence[str]) -> int:
    """Run the command in `arguments`, which exclude the program name, and return its exit code."""
    with log_to_console(arguments):
        try:
            return _run_command(arguments)
        except KeyboardInterrupt:
            return ExitCode.INTERRUPTED
        except Exception as error:
            message = format_expected_error(error)
            if message is None:
                raise
            logger.error("%s", message)
            return ExitCode.ERROR


def format_expected_error(error: Exception) -> str | None:
    """Return the message for invalid input or a system error, or None for a bug, which keeps its traceback."""
    if isinstance(error, InputError | FloatingPointError):
        return str(error)
    if type(error) is MemoryError and str(error):
        return f"Out of memory. {error} {_OUT_OF_MEMORY_HINT}"
    reports_failed_allocation = any(phrase in str(error) for phrase in _OUT_OF_MEMORY_PHRASES)
    if isinstance(error, MemoryError) or (isinstance(error, RuntimeError | OSError) and reports_failed_allocation):
        return f"Out of memory. {_OUT_OF_MEMORY_HINT}"
    if isinstance(error, OSError):
        return _format_os_error(error)
    return None


def _format_os_error(error: OSError) -> str:
    # A DataLoader re-raises a worker's error with the worker's traceback in front of the message.
    reason = error.strerror or str(error).strip().rpartition("\n")[2] or type(error).__name__
    message = f"{reason.removesuffix('.')}."
    if error.filename is not None:
        message = f"{error.filename}: {message}"

    if error.errno in _DISK_FULL_ERRNOS:
        return f"{message} Free some disk space and run the command again; `fit` resumes with --ckpt_path."
    if error.filename is not None:
        return f"{message} Check the path and its permissions."
    return message


def _run_command(arguments: Sequence[str]) -> ExitCode:
    if not arguments:
        build_main_parser().print_help(sys.stderr)
        return ExitCode.ERROR

    command_name, keyword_arguments = parse_command_line(arguments)
    disable_progress_process_lock()
    command = COMMANDS[command_name]
    result = command.load_function()(**keyword_arguments)
    print_summary(command.format_result(result))
    return ExitCode.PARTIAL_FAILURE if getattr(result, "failed", None) else ExitCode.SUCCESS
