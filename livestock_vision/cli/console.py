"""Console output: log messages on standard error, and a command's summary on standard output."""

import logging
import os
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TextIO

from livestock_vision.media.urls import redact_urls

_LEVEL_PREFIXES = {logging.WARNING: "warning: ", logging.ERROR: "error: "}


class ConsoleHandler(logging.Handler):
    """Writes messages above any progress bar, with the secrets of URLs removed."""

    def __init__(self, level: int, arguments: Sequence[str]) -> None:
        super().__init__(level)
        self._arguments = arguments

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        message = redact_urls(record.getMessage(), self._arguments)
        with suppress_broken_pipe(sys.stderr):
            tqdm.write(_LEVEL_PREFIXES.get(record.levelno, "") + message, sys.stderr)


@contextmanager
def log_to_console(arguments: Sequence[str]) -> Iterator[None]:
    """Show the package's log messages. Under DDP, the processes that Lightning starts show only errors.

    Args:
        arguments: The command line, whose URLs must not appear in a message.
    """
    package_logger = logging.getLogger("livestock_vision")
    handler = ConsoleHandler(logging.INFO if _is_local_rank_zero() else logging.ERROR, arguments)
    package_logger.setLevel(logging.INFO)
    package_logger.addHandler(handler)
    try:
        yield
    finally:
        package_logger.removeHandler(handler)


def disable_progress_process_lock() -> None:
    """Give tqdm a thread lock. Its default lock starts a resource tracker, which is a second Python process."""
    from tqdm import tqdm

    tqdm.set_lock(threading.RLock())


def print_summary(summary: str) -> None:
    """Print once per command, escaping the characters that the console cannot encode."""
    if not _is_local_rank_zero():
        return
    encoding = sys.stdout.encoding or "utf-8"
    with suppress_broken_pipe(sys.stdout):
        print(summary.encode(encoding, "backslashreplace").decode(encoding))


@contextmanager
def suppress_broken_pipe(stream: TextIO) -> Iterator[None]:
    """Keep a pipe that closes early, as with `head`, from stopping the command or changing its exit code."""
    try:
        yield
        stream.flush()
    except BrokenPipeError:
        # Python flushes the stream again at exit, which would raise a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _is_local_rank_zero() -> bool:
    return os.environ.get("LOCAL_RANK", "0") == "0"
