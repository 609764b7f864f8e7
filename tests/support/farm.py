"""A camera service that tests feed by hand, an HTTP client, and a real MQTT broker on the loopback interface."""

import socket
import subprocess
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import yaml
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from livestock_vision.inference.frame_source import predict_camera_frame
from livestock_vision.inference.frames import FrameResult, FrameStatus, LiveFrame
from livestock_vision.inference.sources import InputSource
from livestock_vision.inference.tiling import StreamTiling
from livestock_vision.serving.app import build_app
from livestock_vision.serving.camera_setup import CameraLoader
from livestock_vision.serving.config import read_farm_config
from livestock_vision.serving.disk import DiskMonitor
from livestock_vision.serving.service import FarmService
from livestock_vision.serving.store import DailyCountStore
from livestock_vision.web.server import HOST, create_listener, serve_in_thread
from tests.support.environment import require_executable, wait_until
from tests.support.lane import HEIGHT, LANE_ZONES, render_lane_frame

SECRET_URL = "rtsp://admin:s3cret@127.0.0.1:9/live"
INWARD_WALK = range(50, 115, 5)


def write_farm(cameras, **settings):
    """Write `farm.yaml`. Each camera has `SECRET_URL` by default, and may refer to `lane.yaml`."""
    Path("lane.yaml").write_text(LANE_ZONES)
    Path("model.ckpt").touch()
    cameras = {name: {"source": SECRET_URL, **camera} for name, camera in cameras.items()}
    content = {"ckpt_path": "model.ckpt", "cameras": cameras, **settings}
    Path("farm.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
    return Path("farm.yaml")


def load_cameras(path):
    loader = CameraLoader(path, read_farm_config(path), None)
    return loader.load_cameras(set()), loader.frame_available


@contextmanager
def open_service(cameras, **settings):
    """Yield a service in the directory `out`, whose cameras are never contacted."""
    path = write_farm(cameras, **settings)
    setups, _ = load_cameras(path)
    Path("out").mkdir(exist_ok=True)
    with closing(DailyCountStore(Path("out"), True, DiskMonitor(Path("out"), 0))) as store:
        yield FarmService(read_farm_config(path), setups, store)


def feed_frames(service, name, x_positions, start_s=0.0, fps=12.5):
    """Count a frame per position of one pig. None is an offline camera."""
    setup = service.cameras[name].setup
    for index, x in enumerate(x_positions):
        image = None if x is None else render_lane_frame((x, HEIGHT // 2))
        time_s = start_s + index / fps
        frame = LiveFrame(round(25 * time_s), time_s, image, 0)
        result = FrameResult(InputSource(Path(), name), frame, FrameStatus.OFFLINE if x is None else FrameStatus.OK)
        service.process_result(predict_camera_frame(setup.predictor, result, StreamTiling(setup.predictor), 0.1, None))


@contextmanager
def serve_app(service, token=None):
    """Yield the port of the service's HTTP interface."""
    with create_listener(0) as listener, serve_in_thread(build_app(service, token), listener):
        yield listener.getsockname()[1]


def fetch(port, path, headers=None):
    """Return the status and the body of a GET request."""
    with closing(HTTPConnection(HOST, port, timeout=30)) as connection:
        connection.request("GET", path, headers=headers or {})
        response = connection.getresponse()
        return response.status, response.read()


def find_free_port():
    with create_listener(0) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


@contextmanager
def run_broker(port):
    """Run Mosquitto without persistence, and yield the latest payloads by topic."""
    command = [require_executable("mosquitto"), "-p", str(port)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as broker:
        try:
            wait_until(lambda: is_listening(port))
            with subscribe(port) as payloads:
                yield payloads
        finally:
            broker.kill()


@contextmanager
def subscribe(port):
    payloads = {}
    client = Client(CallbackAPIVersion.VERSION2)
    client.on_message = lambda _, __, message: payloads.update({message.topic: message.payload.decode()})
    client.connect(HOST, port)
    client.subscribe("#")
    client.loop_start()
    try:
        yield payloads
    finally:
        client.disconnect()
        client.loop_stop()
