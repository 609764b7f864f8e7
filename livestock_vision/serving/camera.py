"""One camera of the service: its counter, and the latest result for other threads to read."""

import logging
import threading
import time
from collections import deque
from typing import NamedTuple

from livestock_vision.counting.diagnostics import STATUS_REMEDIES, describe_model_issue
from livestock_vision.counting.overlay import render_frame_overlay
from livestock_vision.counting.records import FrameRecord
from livestock_vision.counting.store import CountStore
from livestock_vision.counting.stream_counter import StreamCounter
from livestock_vision.inference.frames import FrameResult, FrameStatus
from livestock_vision.media.images import encode_jpeg
from livestock_vision.media.playback import PlaybackPosition
from livestock_vision.serving.alerts import CountAlerts
from livestock_vision.serving.camera_setup import CameraSetup
from livestock_vision.serving.history import CameraHistory
from livestock_vision.serving.snapshots import STALE_STATUS, CameraSnapshot, ZoneActivity
from livestock_vision.visualization.overlay_writer import compute_overlay_size

logger = logging.getLogger(__name__)

STALE_AFTER_SECONDS = 60.0
GATE_ALERT_SECONDS = 24 * 3600.0
_RATE_SAMPLE_COUNT = 25
_MIN_RATE_SAMPLE_COUNT = 5
_MAX_ACTIVITY_AGE_SECONDS = 180.0
_OVERLAY_JPEG_QUALITY = 75
_REMEDIES = STATUS_REMEDIES | {
    FrameStatus.OFFLINE: "Check the camera's power, network, URL and password.",
    FrameStatus.MOVED: "Turn the camera back, redraw its zones, or restart once with --accept_position CAMERA.",
    FrameStatus.CORRUPT: "Check the camera's network.",
    FrameStatus.UNFAMILIAR: "Check `ckpt_path`, or fine-tune the model on such images.",
}
_overlay_lock = threading.Lock()  # viewers together take at most one core


class _Latest(NamedTuple):
    snapshot: CameraSnapshot
    record: FrameRecord | None
    update_time: float  # monotonic


class ServedCamera:
    """Counts a camera's results on one thread. Any thread may call `get_snapshot` and `render_overlay`.

    Args:
        setup: The camera.
        store: Receives its results, and holds its state from before a restart.
        alert_seconds: As for `CountAlerts`.
    """

    def __init__(self, setup: CameraSetup, store: CountStore, alert_seconds: float) -> None:
        self.name = setup.stream.name
        self.setup = setup
        self.counter = StreamCounter(self.name, setup.settings, store)
        self.history = CameraHistory(setup.settings.zones)
        self._store = store
        # The reader updates the position in place.
        setup.stream.playback_position = store.state.playback_positions.setdefault(self.name, PlaybackPosition())
        mismatch_seconds = store.state.mismatch_seconds.setdefault(self.name, {})
        self._alerts = CountAlerts(setup.expected_counts, alert_seconds, mismatch_seconds, setup.fps)
        self._activity: dict[str, ZoneActivity] = {}
        self._frame_times_s: deque[float] = deque(maxlen=_RATE_SAMPLE_COUNT)
        self._frame_count = 0
        self._model_issue = describe_model_issue(setup.predictor.metadata)
        self._latest = _Latest(self._create_snapshot(None, ""), None, time.monotonic())
        self._overlay: tuple[float, bytes] | None = None  # with the update time that it shows

    def process_result(self, result: FrameResult) -> FrameRecord:
        record = self.counter.process_frame(result)
        assert record.time_s is not None
        self.history.add_activity(record.activity)
        self.history.add_crossings(record.crossings)
        for row in record.activity:
            if record.time_s - row["time_s"] < _MAX_ACTIVITY_AGE_SECONDS:  # not a minute from before a long downtime
                self._activity[row["zone"]] = ZoneActivity.model_validate(row)
        if record.image is None:
            self._frame_times_s.clear()
        else:
            self._frame_times_s.append(record.time_s)
            self._frame_count += 1
        flagged_zones = set(self._alerts.flagged_zones)
        self._alerts.add_record(record, record.time_s)
        for zone in self._alerts.flagged_zones - flagged_zones:
            logger.warning(
                "%s: pen '%s' does not have the expected %d animals.", self.name, zone, self.setup.expected_counts[zone]
            )
        error = f"{self.name} {result.error}" if result.error else self.setup.stream.connection_error
        self._latest = _Latest(self._create_snapshot(record, error), record, time.monotonic())
        return record

    def get_snapshot(self, is_stopped: bool = False) -> CameraSnapshot:
        snapshot, _, update_time = self._latest
        if not is_stopped and time.monotonic() - update_time < STALE_AFTER_SECONDS + 1 / self.setup.fps:
            return snapshot
        no_counts = {zone: dict.fromkeys(class_counts) for zone, class_counts in snapshot.counts.items()}
        activity = dict.fromkeys(snapshot.activity, ZoneActivity())
        update = {"status": STALE_STATUS, "counts": no_counts, "intervals": no_counts, "activity": activity, "fps": 0.0}
        return snapshot.model_copy(update=update)

    def render_overlay(self) -> bytes | None:
        """Return the latest overlay as a JPEG, or None if there is no frame. It is rendered only on request."""
        with _overlay_lock:
            _, record, update_time = self._latest
            if record is None or record.image is None:
                return None
            if self._overlay is None or self._overlay[0] != update_time:
                overlay = render_frame_overlay(record, self.setup.settings.zones, compute_overlay_size(record.image))
                self._overlay = update_time, encode_jpeg(overlay, _OVERLAY_JPEG_QUALITY)
            return self._overlay[1]

    def _compute_fps(self) -> float:
        times_s = self._frame_times_s
        return round((len(times_s) - 1) / max(times_s[-1] - times_s[0], 1e-3), 2) if times_s else 0.0

    def _describe_low_rate(self) -> str:
        fps = self._compute_fps()
        if len(self._frame_times_s) < _MIN_RATE_SAMPLE_COUNT or fps >= self.setup.fps / 2:
            return ""
        return (
            f"Only {fps:g} of {self.setup.fps:g} frames per second are counted. The machine or the camera is too slow."
        )

    def _create_snapshot(self, record: FrameRecord | None, error: str) -> CameraSnapshot:
        settings = self.setup.settings
        zones = settings.zones
        status = record.status if record else FrameStatus.OFFLINE
        counts, intervals = (record.counts, record.intervals) if record else ({}, {})
        no_counts = dict.fromkeys(settings.class_names)
        issues = {name: periods for name, periods in self.counter.gates.issues.items() if name in zones.gates}
        alert_start_s = time.time() - self._store.state.start_timestamp - GATE_ALERT_SECONDS
        return CameraSnapshot.model_validate(
            {
                "status": status.value,
                "message": (error or _REMEDIES.get(status) or self._describe_low_rate() or self._model_issue)
                if record
                else "Connecting.",
                "time": record.time if record else None,
                "fps": self._compute_fps(),
                "frames": self._frame_count,
                "dropped": self.counter.statistics.dropped_count,
                "counts": {zone: counts.get(zone, no_counts) for zone in zones.pen_names},
                "intervals": {zone: intervals.get(zone, no_counts) for zone in zones.pen_names},
                "expected_counts": self.setup.expected_counts,
                "alerts": sorted(self._alerts.flagged_zones),
                "activity": {zone: self._activity.get(zone, ZoneActivity()) for zone in zones.pen_names},
                "gates": {name: self.counter.gates.totals[name] for name in zones.gates},  # validation copies them
                "unreliable_gates": {
                    name: {
                        reason: self._store.format_time(period.end_s, "seconds") for reason, period in periods.items()
                    }
                    for name, periods in issues.items()
                },
                "gate_alerts": [
                    name
                    for name, periods in issues.items()
                    if any(period.end_s > alert_start_s for period in periods.values())
                ],
            }
        )
