import socket

import huggingface_hub
import pytest


@pytest.fixture
def block_sockets(monkeypatch):
    """A function that makes all later connections and name lookups fail, and returns the list that records them."""

    def install_block():
        attempts = []

        def reject_connection(*arguments, **_options):
            attempts.append(arguments)
            raise OSError("network access is blocked by the test")

        huggingface_hub.close_session()  # a pooled connection would bypass the block
        monkeypatch.setattr(socket, "getaddrinfo", reject_connection)
        monkeypatch.setattr(socket.socket, "connect", reject_connection)
        return attempts

    return install_block
