"""A loopback tunnel through which FFmpeg reads a camera whose certificate Python has verified.

FFmpeg cannot pin a certificate, and OpenCV passes it TLS options only process-wide and not for the segments of HLS.
"""

import os
import selectors
import socket
import socketserver
import ssl
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from livestock_vision.media.certificates import Address, TrustStore, UntrustedCertificateError

_LOOPBACK_HOST = "127.0.0.1"
_BUFFER_SIZE = 2**16  # larger than a TLS record, so that a read leaves nothing buffered
_POLL_INTERVAL_SECONDS = 0.1


@contextmanager
def open_tunnel(address: Address, trust_store: TrustStore) -> Iterator[str]:
    """Yield a loopback `host:port` that forwards each connection to `address` over verified TLS."""

    class ForwardingHandler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            # FFmpeg sees a closed connection, and `CameraStream` reports the cause.
            with suppress(OSError, UnicodeError, UntrustedCertificateError), trust_store.connect(address) as camera:
                _forward_until_closed(self.request, camera)

    # Otherwise FFmpeg would send the unencrypted requests to a configured `http_proxy`.
    direct_hosts = os.environ.get("no_proxy", "").split(",")
    if _LOOPBACK_HOST not in direct_hosts:
        os.environ["no_proxy"] = ",".join(filter(None, [*direct_hosts, _LOOPBACK_HOST]))
    with socketserver.ThreadingTCPServer((_LOOPBACK_HOST, 0), ForwardingHandler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[_POLL_INTERVAL_SECONDS], daemon=True).start()
        try:
            yield f"{_LOOPBACK_HOST}:{server.server_address[1]}"
        finally:
            server.shutdown()


def _forward_until_closed(client: socket.socket, camera: socket.socket) -> None:
    with selectors.DefaultSelector() as selector:
        selector.register(client, selectors.EVENT_READ, (client, camera))
        selector.register(camera, selectors.EVENT_READ, (camera, client))
        while True:
            for key, _ in selector.select():
                sender, receiver = key.data
                sender.setblocking(False)
                try:
                    data = sender.recv(_BUFFER_SIZE)
                except ssl.SSLWantReadError:  # A partial record, or one without application data.
                    continue
                if not data:
                    return
                receiver.setblocking(True)
                receiver.sendall(data)
