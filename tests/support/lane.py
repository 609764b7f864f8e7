"""Synthetic pigs that walk through a gate, as video files and as cameras."""

import base64
import threading
import time
from contextlib import nullcontext
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np

from livestock_vision.datasets.synthetic import generate_pen_image
from livestock_vision.media.images import encode_jpeg
from livestock_vision.media.streams import CameraFrame, CameraGroup

WIDTH = 160
HEIGHT = 120
FPS = 25
LANE_ZONES = """size: [160, 120]
pens:
  left: [[0, 0], [80, 0], [80, 120], [0, 120]]
  "=right": [[80, 0], [160, 0], [160, 120], [80, 120]]
gates:
  door: {line: [[80, 0], [80, 120]], inside: [120, 60]}
"""
CAMERA_CREDENTIALS = "admin:s3cret#"
BACKGROUND, _ = generate_pen_image(np.random.default_rng(0), (HEIGHT, WIDTH), max_instances=0)
_SPRITE_IMAGE, _SPRITE_INSTANCES = generate_pen_image(np.random.default_rng(4), (HEIGHT, WIDTH), max_instances=3)
_SPRITE_MASK = _SPRITE_INSTANCES.masks[_SPRITE_INSTANCES.areas.argmax()]
_NOISE_RNG = np.random.default_rng(0)


def render_lane_scene(positions):
    """Return an image with a pig centered at each (x, y) of `positions`, and the pigs' dense masks."""
    image = BACKGROUND.copy()
    masks = []
    for position in positions:
        translation = np.column_stack([np.eye(2), np.subtract(position, _SPRITE_MASK.centroid)])
        mask = cv2.warpAffine(_SPRITE_MASK.dense().view(np.uint8), translation, (WIDTH, HEIGHT)) > 0
        image[mask] = cv2.warpAffine(_SPRITE_IMAGE, translation, (WIDTH, HEIGHT))[mask]
        masks.append(mask)
    noise = _NOISE_RNG.normal(0, 3, image.shape)
    return (image + noise).clip(0, 255).astype(np.uint8), masks


def render_lane_frame(*positions):
    image, _ = render_lane_scene(positions)
    return image


def write_video(path, frames, size=(WIDTH, HEIGHT)):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), FPS, size)
    for image in frames:
        writer.write(cv2.cvtColor(cv2.resize(image, size), cv2.COLOR_RGB2BGR))
    writer.release()


def mock_cameras(monkeypatch, script):
    """Make every camera deliver the frames of `script` without a connection or a delay, and then end.

    `script` yields (time_s, x) pairs: the frame's time, and the pig's x coordinate or None for an offline camera.
    """

    def read_frames(group):
        start_time = time.monotonic()
        for frame_index, (time_s, x) in enumerate(script):
            image = None if x is None else render_lane_frame((x, HEIGHT // 2))
            for stream in group.streams:
                yield CameraFrame(stream, frame_index, start_time + time_s, image)

    monkeypatch.setattr(CameraGroup, "connect", lambda group, required: nullcontext())
    monkeypatch.setattr(CameraGroup, "read_frames", read_frames)


def make_camera_script(x_positions, start_s=0.0):
    return [(start_s + index / FPS, x) for index, x in enumerate(x_positions)]


class LoopbackCamera:
    """A password-protected Motion JPEG server on 127.0.0.1. It shows a pig at `x` while `is_online` is true."""

    def __init__(self, fps=FPS, tls_context=None):
        self.x = 30
        self.is_online = True
        self.request_count = 0
        self.sent_count = 0
        self.fps = fps
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _MotionJPEGHandler)
        self._server.camera = self
        self._server.handle_error = lambda *_: None  # clients disconnect in the middle of a frame
        if tls_context:
            self._server.socket = tls_context.wrap_socket(self._server.socket, server_side=True)
        scheme = "https" if tls_context else "http"
        self.base_url = f"{scheme}://{CAMERA_CREDENTIALS}@127.0.0.1:{self._server.server_port}"
        self.url = f"{self.base_url}/video"
        threading.Thread(target=self._server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()

    def close(self):
        self.is_online = False
        self._server.shutdown()
        self._server.server_close()


class _MotionJPEGHandler(BaseHTTPRequestHandler):
    def parse_request(self):
        self.server.camera.request_count += 1
        return super().parse_request()

    def do_GET(self):
        camera = self.server.camera
        if self.headers["Authorization"] != f"Basic {base64.b64encode(CAMERA_CREDENTIALS.encode()).decode()}":
            status = HTTPStatus.UNAUTHORIZED
        else:
            status = HTTPStatus.OK if camera.is_online else HTTPStatus.SERVICE_UNAVAILABLE
        self.send_response(status)
        self.send_header("WWW-Authenticate", 'Basic realm="camera"')
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        while status is HTTPStatus.OK and camera.is_online:
            jpeg = encode_jpeg(render_lane_frame((camera.x, HEIGHT // 2)))
            part_header = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(jpeg)}\r\n\r\n"
            self.wfile.write(part_header.encode() + jpeg + b"\r\n")
            camera.sent_count += 1
            time.sleep(1 / camera.fps)

    def log_message(self, *_):
        pass
