"""An HTTP server on a background thread."""

import errno
import mimetypes
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from livestock_vision.errors import InputError

# The Windows registry may map .js to text/plain, which browsers do not execute.
mimetypes.add_type("text/javascript", ".js")

HOST = "127.0.0.1"
DEFAULT_PORT = 8765
_MAX_PORT = 65535
_SHUTDOWN_TIMEOUT_SECONDS = 60


def create_listener(port: int | None, host: str = HOST) -> socket.socket:
    """Return a listening socket on `port`.

    If `port` is None, `DEFAULT_PORT` is tried first, so that an open tab reconnects to a restarted server. If that is
    in use, any free port is chosen.
    """
    if port is not None and not 0 <= port <= _MAX_PORT:
        raise InputError(f"--port must be from 0 to {_MAX_PORT}; got {port}.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, DEFAULT_PORT if port is None else port), family=family)
    except OSError as error:
        if error.errno not in (errno.EADDRINUSE, errno.EACCES):
            raise InputError(f"--host {host} is not an address of this machine. 0.0.0.0 selects all.") from None
        if port is None:
            return create_listener(0, host)
        raise InputError(f"--port {port} is in use or not permitted. Choose another port.") from None
    # Nagle's algorithm would delay each response by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def serve_in_thread(app: ASGIApp, listener: socket.socket) -> Iterator[None]:
    """Serve `app` for the duration of the `with` block, and complete the in-flight requests on exit.

    A separate thread also works in a notebook, whose main thread already runs an event loop.
    """
    config = uvicorn.Config(
        app,
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="error",
        proxy_headers=False,
        timeout_keep_alive=600,
        timeout_graceful_shutdown=_SHUTDOWN_TIMEOUT_SECONDS,
    )
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=([listener],), name="http-server")
    thread.start()
    try:
        yield
    finally:
        server.should_exit = True
        thread.join()
