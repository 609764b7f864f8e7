"""The counting loop of the service, and its periodic tasks."""

import math
import time
from collections.abc import Callable, Sequence
from datetime import date
from functools import partial

from livestock_vision.counting.store import ACTIVITY_FILENAME, CROSSINGS_FILENAME
from livestock_vision.inference.frames import FrameResult
from livestock_vision.serving.camera import STALE_AFTER_SECONDS, ServedCamera
from livestock_vision.serving.camera_setup import CameraSetup
from livestock_vision.serving.config import FarmConfig
from livestock_vision.serving.daily_files import delete_expired_days, read_recent_rows
from livestock_vision.serving.disk import DiskStatus
from livestock_vision.serving.scheduler import FrameScheduler
from livestock_vision.serving.snapshots import CameraSnapshot, ServiceSnapshot
from livestock_vision.serving.store import DailyCountStore
from livestock_vision.serving.uncertain_frames import LABEL_DIRECTORY, UncertainFrames, compute_frame_uncertainty
from livestock_vision.utils.files import escape_csv_formula

SAVE_INTERVAL_SECONDS = 5.0
_RETENTION_INTERVAL_SECONDS = 600.0


class FarmService:
    """Counts the cameras of a farm on the thread that calls `run`. Any thread may call the `get_` methods.

    Args:
        config: The farm file.
        setups: Its cameras.
        store: The output directory.

    Attributes:
        cameras: By name.
        is_mqtt_connected: Set by the publisher. None without one.
    """

    def __init__(self, config: FarmConfig, setups: Sequence[CameraSetup], store: DailyCountStore) -> None:
        self.store = store
        self.cameras = {setup.stream.name: ServedCamera(setup, store, 60 * config.alert_minutes) for setup in setups}
        self.is_mqtt_connected: bool | None = None
        self._start_time = time.monotonic()
        self._time_offset_s = store.compute_offset("", elapsed_seconds=0.0).time_s
        self._retention_days = config.retention_days
        self._uncertain_frames = UncertainFrames(
            store.directory / LABEL_DIRECTORY, store.state_directory, list(self.cameras), config.max_frames_to_label
        )
        self._last_save_time = self._start_time
        self._next_retention_time = -math.inf
        self._is_stopped = False
        self._load_history()

    def run(self, scheduler: FrameScheduler, should_stop: Callable[[], bool]) -> None:
        """Count until `should_stop` returns true."""
        self._run_periodic_tasks()
        with scheduler.connect(self._start_time):
            try:
                while not should_stop():
                    for result in scheduler.poll_results():
                        self.process_result(result)
                    if time.monotonic() >= self._last_save_time + SAVE_INTERVAL_SECONDS:
                        self._run_periodic_tasks()
            finally:
                self._is_stopped = True
                for camera in self.cameras.values():
                    camera.counter.activity.finish_minute()
                self.store.save_progress()

    def get_camera_snapshots(self) -> dict[str, CameraSnapshot]:
        return {name: camera.get_snapshot(self._is_stopped) for name, camera in self.cameras.items()}

    def get_service_snapshot(self) -> ServiceSnapshot:
        disk = self.store.disk
        is_stalled = time.monotonic() > self._last_save_time + STALE_AFTER_SECONDS
        is_saving = disk.status in (DiskStatus.OK, DiskStatus.LOW)
        return ServiceSnapshot(
            status="stalled" if is_stalled else "ok" if is_saving else "not_saving",
            disk=disk.status,
            disk_message=disk.message,
            disk_free_bytes=disk.free_bytes,
            mqtt=None if self.is_mqtt_connected is None else "connected" if self.is_mqtt_connected else "disconnected",
        )

    def _load_history(self) -> None:
        histories = {escape_csv_formula(name): camera.history for name, camera in self.cameras.items()}
        for row in read_recent_rows(self.store.directory, ACTIVITY_FILENAME):
            if history := histories.get(row.get("source")):
                history.add_activity([row])
        for row in read_recent_rows(self.store.directory, CROSSINGS_FILENAME):
            if history := histories.get(row.get("source")):
                history.add_crossings([row])

    def process_result(self, result: FrameResult) -> None:
        camera = self.cameras[result.source.name]
        record = camera.process_result(result)
        if result.predictions is not None and self.store.disk.status is DiskStatus.OK:
            uncertainty = compute_frame_uncertainty(result.predictions.scores, camera.setup.settings.threshold)
            self.store.write_guarded(partial(self._uncertain_frames.offer_frame, record, uncertainty))

    def _run_periodic_tasks(self) -> None:
        now = self._last_save_time = time.monotonic()
        self.store.synchronize_clock(now - self._start_time + self._time_offset_s)
        if self._retention_days and now >= self._next_retention_time:
            self._next_retention_time = now + _RETENTION_INTERVAL_SECONDS
            self.store.write_guarded(
                partial(delete_expired_days, self.store.directory, self._retention_days, date.today())
            )
        self.store.save_progress()
        self.store.retry_deferred_writes()
        self.store.disk.update_status()
