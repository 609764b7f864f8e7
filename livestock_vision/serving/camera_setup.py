"""Loading of each camera's model and zones, with errors that name the camera and the key."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from livestock_vision.checkpoints.lookup import find_checkpoint
from livestock_vision.counting.counter import CountSettings
from livestock_vision.counting.zones import Zones, read_zones
from livestock_vision.errors import InputError, format_truncated_list
from livestock_vision.inference.pipeline import resolve_predictor
from livestock_vision.inference.predictor import Predictor
from livestock_vision.media.certificates import TrustStore
from livestock_vision.media.streams import CameraStream
from livestock_vision.media.urls import is_camera, redact_source
from livestock_vision.serving.config import FarmConfig, create_config_error

PEN_FPS = 1.2  # so that every second has a frame
GATE_FPS = 12.5
MIN_SMOOTHING_FRAMES = 9
COUNT_ROW_SECONDS = 0.7


class CameraSetup(NamedTuple):
    """A validated camera. Cameras with the same model share the backend of `predictor`."""

    stream: CameraStream
    fps: float
    predictor: Predictor
    settings: CountSettings
    expected_counts: dict[str, int]


class CameraLoader:
    """Creates the `CameraSetup`s of a farm file, without contacting a camera.

    Args:
        path: The farm file.
        config: Its content.
        device: The device of the models.

    Attributes:
        frame_available: The condition that all streams notify.
    """

    def __init__(self, path: Path, config: FarmConfig, device: str | None) -> None:
        self.frame_available = threading.Condition()
        self._path = path
        self._config = config
        self._device = device
        self._predictors: dict[Path, Predictor] = {}

    def load_cameras(self, accepted_positions: set[str]) -> list[CameraSetup]:
        """The models are loaded last, so that any other mistake is reported at once."""
        if unknown_names := sorted(accepted_positions - self._config.cameras.keys()):
            raise InputError(
                f"--accept_position {redact_source(unknown_names[0])} is not a camera of {self._path}. "
                f"The cameras are {format_truncated_list(list(self._config.cameras))}."
            )
        zones = {name: self._read_zones(name) for name in self._config.cameras}
        frame_rates = {
            name: camera.fps or (GATE_FPS if zones[name].gates else PEN_FPS)
            for name, camera in self._config.cameras.items()
        }
        streams = {name: self._create_stream(name, fps, bool(zones[name].gates)) for name, fps in frame_rates.items()}
        setups = []
        for name, camera in self._config.cameras.items():
            predictor = self._load_predictor(name)
            settings = CountSettings(
                zones[name],
                predictor.names,
                predictor.count_threshold if camera.threshold is None else camera.threshold,
                predictor.metadata.count_calibration,
                accept_position=name in accepted_positions,
                min_smoothing_frames=MIN_SMOOTHING_FRAMES,
                count_row_seconds=COUNT_ROW_SECONDS,
                instance_row_seconds=self._config.instance_seconds,
            )
            setups.append(CameraSetup(streams[name], frame_rates[name], predictor, settings, camera.expected_counts))
        return setups

    @contextmanager
    def _attribute_errors(self, *key_path: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise create_config_error(self._path, key_path, str(error)) from None

    def _read_zones(self, name: str) -> Zones:
        camera = self._config.cameras[name]
        with self._attribute_errors("cameras", name, "zones"):
            zones = read_zones(camera.zones) if camera.zones else Zones()
        for zone in camera.expected_counts:
            if zone not in zones.pen_names:
                reason = f"There is no such pen. The camera's pens are {format_truncated_list(zones.pen_names)}."
                raise create_config_error(self._path, ("cameras", name, "expected_counts", zone), reason)
        return zones

    def _create_stream(self, name: str, fps: float, has_gates: bool) -> CameraStream:
        camera = self._config.cameras[name]
        trust_store = None
        if certificate := camera.trust_certificate:
            certificate_path = self._path.parent / os.path.expanduser(certificate)
            with self._attribute_errors("cameras", name, "trust_certificate"):
                trust_store = TrustStore(certificate_path if os.path.exists(certificate_path) else certificate)
        with self._attribute_errors("cameras", name, "source"):
            if not is_camera(camera.source):
                raise InputError("Expected an RTSP or HTTP URL, or a webcam number. `livestock count` takes files.")
            return CameraStream(
                camera.source,
                1,
                self.frame_available,
                trust_store=trust_store,
                max_fps=fps,
                name=name,
                skips_replays=has_gates,
                retries_recordings=True,
            )

    def _load_predictor(self, name: str) -> Predictor:
        camera = self._config.cameras[name]
        ckpt_path = camera.ckpt_path or self._config.ckpt_path
        is_shared = camera.ckpt_path is None and ckpt_path is not None
        key_path = ("ckpt_path",) if is_shared else ("cameras", name, "ckpt_path")
        with self._attribute_errors(*key_path):
            if ckpt_path is None:
                raise InputError("This key is required, either here or at the top of the file.")
            model_path = find_checkpoint(ckpt_path).resolve()
            if model_path not in self._predictors:
                self._predictors[model_path] = resolve_predictor(ckpt_path, self._device).with_fine_masks(False)
        with self._attribute_errors("cameras", name, "tile"):
            return resolve_predictor(self._predictors[model_path], None, camera.tile, camera.view_checks)
