import socket

from livestock_vision.web.server import create_listener


def test_create_listener_binds_to_loopback_only():
    with create_listener(0) as listener:
        assert listener.family == socket.AF_INET
        assert listener.getsockname()[0] == "127.0.0.1"
