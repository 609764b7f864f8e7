"""The `serve` command."""

import logging
import math
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from livestock_vision.counting.diagnostics import describe_model_issue
from livestock_vision.counting.records import GateTotals
from livestock_vision.counting.tracking import load_assignment_solver
from livestock_vision.errors import InputError
from livestock_vision.media.streams import validate_camera_options
from livestock_vision.media.urls import is_camera, redact_source
from livestock_vision.serving.app import build_app
from livestock_vision.serving.camera_setup import CameraLoader
from livestock_vision.serving.config import MIN_TOKEN_LENGTH, create_config_error, read_farm_config
from livestock_vision.serving.disk import DiskMonitor
from livestock_vision.serving.mqtt import MqttPublisher, create_client
from livestock_vision.serving.scheduler import FrameScheduler
from livestock_vision.serving.service import FarmService
from livestock_vision.serving.store import DailyCountStore, validate_output_directory
from livestock_vision.utils.locking import lock_directory
from livestock_vision.utils.output_directory import RUNS_DIRECTORY
from livestock_vision.utils.progress import get_worker_count
from livestock_vision.utils.signals import handle_stop_signals
from livestock_vision.web.server import create_listener, serve_in_thread

logger = logging.getLogger(__name__)

_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")


@dataclass
class ServeResult:
    """The result of `serve`.

    Attributes:
        folder: The output directory.
        frames: The number of frames counted since the start, by camera.
        gates: Camera -> gate -> class -> `in`, `out` and `net`, including those of earlier runs.
    """

    folder: Path
    frames: dict[str, int]
    gates: dict[str, GateTotals]


def serve(
    farm: str | Path,
    host: str = "127.0.0.1",
    port: int = 8780,
    out: str | Path | None = None,
    device: str | None = None,
    duration: float | None = None,
    accept_position: str | Sequence[str] = (),
) -> ServeResult:
    """Count a farm's cameras until Ctrl-C or SIGTERM, with a dashboard, Prometheus metrics and MQTT.

    Args:
        farm: The YAML file that names the model and the cameras.
        host: The address to listen on. Any but the loopback address requires `token` in the farm file.
        port: The port of the dashboard. 0 selects a free one.
        out: The output directory, in which the service resumes. By default `runs/serve-NAME` beside `NAME.yaml`.
        device: A device such as "cpu" or "cuda:1". By default a GPU if one is available.
        duration: Stop after this many seconds.
        accept_position: The cameras whose present view becomes their reference, which ends the status `moved`.
    """
    validate_camera_options(is_live=True, duration=duration)
    if is_camera(farm):
        raise InputError(
            f"`serve` takes a farm file; got the camera {redact_source(farm)}. For one camera, use `count`."
        )
    farm_path = Path(farm).expanduser()
    config = read_farm_config(farm_path)
    if host not in _LOOPBACK_HOSTS and not config.token:
        raise InputError(
            f"--host {host} makes the cameras' images reachable from other machines, so it requires a token. Add "
            f"`token: ${{LIVESTOCK_TOKEN}}` to {farm_path}, with a secret of at least {MIN_TOKEN_LENGTH} characters."
        )
    try:
        mqtt_client = create_client(config.mqtt) if config.mqtt else None
    except InputError as error:
        raise create_config_error(farm_path, ("mqtt",), str(error)) from None
    directory = farm_path.parent / RUNS_DIRECTORY / f"serve-{farm_path.stem}" if out is None else Path(out).expanduser()
    validate_output_directory(directory)
    loader = CameraLoader(farm_path, config, device)
    setups = loader.load_cameras({accept_position} if isinstance(accept_position, str) else set(accept_position))
    for model_issue in {describe_model_issue(setup.predictor.metadata) for setup in setups} - {""}:
        logger.warning("%s", model_issue)
    load_assignment_solver()  # at the first frame, the delay would drop frames

    stop_requested = threading.Event()
    with ExitStack() as resources:
        listener = resources.enter_context(create_listener(port, host))
        directory.mkdir(parents=True, exist_ok=True)
        resources.enter_context(lock_directory(directory, "Stop it, or use a different --out."))
        has_gates = any(setup.settings.zones.gates for setup in setups)
        disk = DiskMonitor(directory, config.min_free_gb * 10**9)
        store = resources.enter_context(closing(DailyCountStore(directory, has_gates, disk)))
        service = FarmService(config, setups, store)
        resources.enter_context(handle_stop_signals(lambda *_: stop_requested.set()))
        resources.enter_context(serve_in_thread(build_app(service, config.token), listener))
        if config.mqtt and mqtt_client:
            resources.enter_context(MqttPublisher(config.mqtt, mqtt_client, service).publish_in_thread())
        address = f"[{host}]" if ":" in host else host
        logger.info("Dashboard at http://%s:%d/ and results in %s", address, listener.getsockname()[1], directory)
        deadline = time.monotonic() + (duration or math.inf)
        scheduler = FrameScheduler(setups, loader.frame_available, min(get_worker_count(), len(setups)))
        service.run(scheduler, lambda: stop_requested.is_set() or time.monotonic() >= deadline)

    snapshots = service.get_camera_snapshots()
    frame_counts = {name: snapshot.frames for name, snapshot in snapshots.items()}
    return ServeResult(
        directory, frame_counts, {name: camera.gates for name, camera in snapshots.items() if camera.gates}
    )
