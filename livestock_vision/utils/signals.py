"""Graceful shutdown of long-running commands."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType

# Selected by name, because Windows has no SIGHUP.
_STOP_SIGNALS = [member for member in signal.Signals if member.name in ("SIGINT", "SIGTERM", "SIGHUP")]


@contextmanager
def handle_stop_signals(handler: Callable[[int, FrameType | None], object]) -> Iterator[None]:
    """Call `handler` on SIGINT, SIGTERM and SIGHUP. Has no effect outside the main thread."""
    with ExitStack() as exit_stack:
        if threading.current_thread() is threading.main_thread():
            for stop_signal in _STOP_SIGNALS:
                if signal.getsignal(stop_signal) == signal.SIG_IGN:  # For example, SIGHUP under nohup.
                    continue
                previous_handler = signal.signal(stop_signal, handler)
                exit_stack.callback(signal.signal, stop_signal, previous_handler)
        yield
