"""The tracks of one source, and the crossings, totals and reliability of its gates, as written to a `CountStore`."""

import itertools
import logging
import math
from typing import NamedTuple

import numpy as np

from livestock_vision.counting.counter import CountSettings, FrameDetections
from livestock_vision.counting.gate_reliability import GateIssues, TrackingIssue, add_gate_issue, remove_gate_issue
from livestock_vision.counting.gate_visibility import EMPTY_LANE_STATUSES, LaneView, VisibilityMonitor
from livestock_vision.counting.gates import Crossing, GateCounter, GateCounterState
from livestock_vision.counting.overlay import render_crossing_still
from livestock_vision.counting.records import UNTRACKED_STATUSES, GateTotals, Row
from livestock_vision.counting.store import CountStore
from livestock_vision.inference.frames import FrameStatus, LiveFrame, VideoFrame
from livestock_vision.media.images import ImageArray

logger = logging.getLogger(__name__)

STATE_SAVE_INTERVAL_SECONDS = 1.0


class TrackedFrame(NamedTuple):
    crossing_rows: tuple[Row, ...] = ()
    animal_ids: dict[int, int] | None = None  # by index in the predictions; None if the frame was not tracked


class GateRecorder:
    """Tracks the animals of one source, and resumes from its state in `store`.

    Attributes:
        totals: The gate totals, which `store` updates in place.
        issues: Why those totals are unreliable, for the gates where they are.
        recent_issues: The part of `issues` since the last start.
    """

    def __init__(self, source_name: str, settings: CountSettings, store: CountStore) -> None:
        self._source_name = source_name
        self._zones = settings.zones
        self._store = store
        self.totals = store.register_gates(source_name, list(settings.zones.gates), settings.class_names)
        self.issues = store.state.gate_issues.setdefault(source_name, {})
        self.recent_issues: GateIssues = {}
        self._earlier_reasons = {(name, reason) for name, periods in self.issues.items() for reason in periods}
        self._threshold = settings.threshold
        state = store.state.gate_states.get(source_name)
        self._gate_counter = GateCounter(settings.zones, settings.threshold, state)
        self._gate_counter.last_animal_id = store.find_last_track_id(source_name)
        self._previous_time_s = state.time_s if state else None
        self._visibility_monitor = VisibilityMonitor(is_resuming=state is not None)
        self._last_save_time_s = -math.inf
        self._saved_pending_crossings: list[tuple[int, str, int]] = []

    def process_frame(
        self, detections: FrameDetections | None, status: FrameStatus, time_s: float, frame: VideoFrame | LiveFrame
    ) -> TrackedFrame:
        """Track the next frame, and store its crossings. `detections` is None if the frame shows nothing."""
        update = None
        if detections is None or status in UNTRACKED_STATUSES:
            self._gate_counter.skip_frame()
        else:
            dropped_count = frame.dropped_count if isinstance(frame, LiveFrame) else 0
            update = self._gate_counter.process_frame(
                detections.predictions, detections.centroids, time_s, frame.image, dropped_count
            )
            self._store.state.last_track_ids[self._source_name] = self._gate_counter.last_animal_id
        animal_ids = update.animal_ids if update else None
        if not self._zones.gates:
            return TrackedFrame((), animal_ids)
        self._record_issues(status, self._create_view(detections, frame.image), update.issues if update else [], time_s)
        return TrackedFrame(self._store_crossings(update.crossings if update else [], time_s), animal_ids)

    def finish_video(self, time_s: float) -> tuple[Row, ...]:
        """Resolve and store the crossings that are pending at the end of a video."""
        if self._zones.gates and not self._visibility_monitor.has_visible_frame:
            reason = self._visibility_monitor.hiding_status.value
            self._add_issues([(name, reason) for name in self._zones.gates], time_s, time_s)
        return self._store_crossings(self._gate_counter.expire_animals(), time_s)

    def copy_totals(self) -> GateTotals:
        return {
            gate_name: {class_name: dict(totals) for class_name, totals in class_totals.items()}
            for gate_name, class_totals in self.totals.items()
        }

    def _create_view(self, detections: FrameDetections | None, image: ImageArray | None) -> LaneView | None:
        if image is None:
            return None
        if detections is None:
            return LaneView(image, np.zeros((0, 4)))
        return LaneView(image, detections.predictions.boxes[detections.predictions.scores >= self._threshold])

    def _record_issues(
        self, status: FrameStatus, view: LaneView | None, tracking_issues: list[tuple[str, str]], time_s: float
    ) -> None:
        start_s = time_s if self._previous_time_s is None else min(self._previous_time_s, time_s)
        self._previous_time_s = time_s
        causes = self._visibility_monitor.check_frame(status, view, time_s - start_s)
        if self._visibility_monitor.started_with_empty_lane:
            self._retract_empty_lane_issues()
        if self._visibility_monitor.hiding_status is not FrameStatus.OK:  # the sizes of its detections are unreliable
            tracking_issues = [(name, reason) for name, reason in tracking_issues if reason != TrackingIssue.NEAR_EDGE]
        status_issues = [(name, cause.value) for name in self._zones.gates for cause in causes]
        self._add_issues([*status_issues, *tracking_issues], start_s, time_s)

    def _retract_empty_lane_issues(self) -> None:
        """An empty lane at the start is recognized only by the first `ok` frame."""
        for gate_name, reason in itertools.product(self._zones.gates, EMPTY_LANE_STATUSES):
            remove_gate_issue(self.recent_issues, gate_name, reason)
            if (gate_name, reason) not in self._earlier_reasons:
                remove_gate_issue(self.issues, gate_name, reason)

    def _add_issues(self, issues: list[tuple[str, str]], start_s: float, end_s: float) -> None:
        new_issues = [(name, reason) for name, reason in issues if reason not in self.recent_issues.get(name, {})]
        for gate_name, reason in issues:
            add_gate_issue(self.issues, gate_name, reason, start_s, end_s)
            add_gate_issue(self.recent_issues, gate_name, reason, start_s, end_s)
        if new_issues and self._store.is_live:
            self._store.save_progress()
            for gate_name, reason in new_issues:
                logger.warning("%s has an unreliable total at gate '%s': %s", self._source_name, gate_name, reason)

    def _store_crossings(self, crossings: list[Crossing], time_s: float) -> tuple[Row, ...]:
        rows = tuple(self._write_crossing_still(crossing) for crossing in crossings)
        gate_state = self._snapshot_gate_state(time_s, force=bool(rows))
        if rows or gate_state:
            self._store.add_crossings(self._source_name, rows, gate_state)
        return rows

    def _snapshot_gate_state(self, time_s: float, force: bool) -> GateCounterState | None:
        """Return a camera's gate state if a save is due: periodically, and whenever a pending crossing changes."""
        if not self._store.is_live:
            return None
        pending_crossings = self._gate_counter.pending_crossings
        is_interval_elapsed = time_s >= self._last_save_time_s + STATE_SAVE_INTERVAL_SECONDS
        if not (force or is_interval_elapsed or pending_crossings != self._saved_pending_crossings):
            return None
        self._last_save_time_s = time_s
        self._saved_pending_crossings = pending_crossings
        return self._gate_counter.to_state()

    def _write_crossing_still(self, crossing: Crossing) -> Row:
        """Write the still of `crossing`, and return the row of `crossings.csv` that refers to it."""
        time_s = crossing.observation.time_s
        time_label = self._store.format_time(time_s) if self._store.is_live else f"{time_s:.2f} s"
        row: Row = {
            "source": self._source_name,
            "time_s": time_s,
            "gate": crossing.gate,
            "class": crossing.class_name,
            "track": crossing.animal_id,
            "direction": crossing.direction.value,
            "still": self._store.write_still(render_crossing_still(crossing, self._zones, time_label), time_s),
        }
        if self._store.is_live:
            row["time"] = time_label
        return row
