"""Processes on the loopback interface: an RTSP server with looping streams, an MQTT broker, and the `livestock` CLI."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

import yaml

PASSWORD = "barn-door-7"
_FFMPEG = ["ffmpeg", "-nostdin", "-v", "error"]

Process = subprocess.Popen[bytes]


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe_socket:
        return int(probe_socket.getsockname()[1])


def start_process(command: Sequence[object], cleanup: ExitStack, log_path: Path, wait_seconds: float) -> Process:
    """Start a process that `cleanup` kills, and verify that it still runs after `wait_seconds`."""
    with log_path.open("a") as log:
        process = subprocess.Popen([str(word) for word in command], stdout=log, stderr=log)
    cleanup.callback(process.wait)
    cleanup.callback(process.kill)
    time.sleep(wait_seconds)
    if process.poll() is not None:
        raise SystemExit(f"{command[0]} exited with status {process.returncode}. {log_path.read_text()}")
    return process


def start_livestock(arguments: Sequence[object], cleanup: ExitStack, log_path: Path, wait_seconds: float) -> Process:
    return start_process([sys.executable, "-m", "livestock_vision", *arguments], cleanup, log_path, wait_seconds)


def start_broker(port: int, directory: Path, cleanup: ExitStack) -> Process:
    """Without a config file, Mosquitto listens only on the loopback interface, and persists nothing."""
    return start_process(["mosquitto", "-p", port], cleanup, directory / "broker.log", wait_seconds=1)


def read_resident_megabytes(process: Process) -> int:
    resident_pages = int(Path(f"/proc/{process.pid}/statm").read_text().split()[1])
    return round(resident_pages * os.sysconf("SC_PAGE_SIZE") / 1e6)


class RtspServer:
    """MediaMTX behind a password, with an FFmpeg publisher per stream."""

    def __init__(self, directory: Path, cleanup: ExitStack) -> None:
        self._directory = directory
        self._cleanup = cleanup
        self._address = f"127.0.0.1:{find_free_port()}"
        self._publishers: dict[str, Process] = {}
        user = {"user": "admin", "pass": PASSWORD, "permissions": [{"action": "publish"}, {"action": "read"}]}
        config = {"rtspAddress": self._address, "rtspTransports": ["tcp"], "authInternalUsers": [user]}
        config_path = directory / "server.yml"
        config_path.write_text(yaml.safe_dump(config | {"paths": {"all_others": {}}}))
        # Set in the environment, since MediaMTX rejects a config file with a protocol that its version lacks.
        os.environ.update({f"MTX_{protocol}": "no" for protocol in ("RTMP", "HLS", "WEBRTC", "SRT", "MOQ")})
        start_process(["mediamtx", config_path], cleanup, directory / "server.log", wait_seconds=2)

    def get_url(self, name: str) -> str:
        return f"rtsp://admin:{PASSWORD}@{self._address}/{name}"

    def add_stream(self, name: str, video_path: Path) -> str:
        """Encode a video as a camera's substream, in H.264 at up to 1 Mbit/s. Publish it, and return its URL."""
        options = ["-an", "-preset", "veryfast", "-bf", "0", "-g", "50", "-maxrate", "1M", "-bufsize", "2M"]
        subprocess.run([*_FFMPEG, "-i", video_path, *options, self._directory / f"{name}.h264.mp4"], check=True)
        self.start_stream(name)
        return self.get_url(name)

    def start_stream(self, name: str) -> None:
        command = [*_FFMPEG, "-re", "-stream_loop", "-1", "-i", self._directory / f"{name}.h264.mp4"]
        command += ["-c", "copy", "-f", "rtsp", "-rtsp_transport", "tcp", self.get_url(name)]
        self._publishers[name] = start_process(command, self._cleanup, self._directory / "server.log", wait_seconds=1)

    def stop_stream(self, name: str) -> None:
        self._publishers.pop(name).kill()
