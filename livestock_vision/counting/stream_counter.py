"""The count of one video or camera."""

import logging
import math
from copy import deepcopy
from functools import partial

import numpy as np

from livestock_vision.counting.activity import ActivityRecorder
from livestock_vision.counting.counter import NO_COUNTS, CountSettings, FrameDetections, PenCountSmoother
from livestock_vision.counting.gate_recorder import GateRecorder
from livestock_vision.counting.overlay import render_frame_overlay
from livestock_vision.counting.records import BLANK_STATUSES, FrameRecord
from livestock_vision.counting.row_writer import FrameRowWriter
from livestock_vision.counting.statistics import StreamStatistics, StreamSummary
from livestock_vision.counting.store import CountStore
from livestock_vision.counting.stream_checks import StreamChecks
from livestock_vision.counting.timeline import Timeline
from livestock_vision.inference.frames import FrameResult, FrameStatus, LiveFrame, VideoFrame
from livestock_vision.structures.instances import Instances
from livestock_vision.visualization.overlay_writer import OverlayWriter

logger = logging.getLogger(__name__)

_LOG_INTERVAL_SECONDS = 60.0  # per status, since a view at the limit of a check changes its status at every frame


class StreamCounter:
    """Counts the frames of one source and writes the results. It resumes from the source's state in `store`.

    Args:
        source_name: The value of the `source` column.
        settings: The zones, classes, threshold and calibration.
        store: Receives the rows, stills and state.
        overlay_writer: Receives the overlays. None disables them.
        elapsed_seconds: For a camera, the current time on the scale of its `LiveFrame.time_s`.
    """

    def __init__(
        self,
        source_name: str,
        settings: CountSettings,
        store: CountStore,
        overlay_writer: OverlayWriter | None = None,
        elapsed_seconds: float = 0.0,
    ) -> None:
        self.source_name = source_name
        self.settings = settings
        self.gates = GateRecorder(source_name, settings, store)
        self.activity = ActivityRecorder(source_name, settings.zones, store)
        self.statistics = StreamStatistics(settings, Timeline(store.timelines.get(source_name)), store.is_live)
        self._store = store
        self._overlay_writer = overlay_writer
        self._offset = store.compute_offset(source_name, elapsed_seconds)
        self._smoother = PenCountSmoother(settings.min_smoothing_frames)
        self._row_writer = FrameRowWriter(settings, store)
        self._checks = StreamChecks(source_name, settings, store)
        self._logged_status = FrameStatus.OK
        self._warning_times: dict[FrameStatus, float] = {}

    def process_frame(self, result: FrameResult) -> FrameRecord:
        """Count the next frame, and write its rows, stills and overlay."""
        frame = result.frame
        assert isinstance(frame, VideoFrame | LiveFrame)
        time_s = round(frame.time_s + self._offset.time_s, 3)
        status = result.status
        detections = None
        if result.predictions is not None and frame.image is not None and status not in BLANK_STATUSES:
            detections = FrameDetections(self.settings, result.predictions)
            if status is FrameStatus.OK:
                status = self._checks.check_frame(frame.image, result.predictions, time_s)

        tracked_frame = self.gates.process_frame(detections, status, time_s, frame)
        activity_rows = self.activity.advance_time(time_s)
        pen_counts = NO_COUNTS
        if detections and status is FrameStatus.OK:
            assert frame.image is not None and tracked_frame.animal_ids is not None
            pen_counts = self._smoother.smooth_counts(detections, time_s)
            self.activity.add_frame(frame.image, detections, tracked_frame.animal_ids, pen_counts.counts, time_s)
        instances, tracks = self._select_instances(detections, tracked_frame.animal_ids)
        record = FrameRecord(
            source=self.source_name,
            frame=frame.index + self._offset.frame_index,
            time_s=time_s,
            status=status,
            raw_counts=detections.raw_counts if detections and status is not FrameStatus.FROZEN else {},
            crossings=tracked_frame.crossing_rows,
            gates=self.gates.copy_totals(),
            unreliable_gates={name: list(periods) for name, periods in self.gates.issues.items()},
            time=self._store.format_time(time_s) if isinstance(frame, LiveFrame) else None,
            dropped=frame.dropped_count if isinstance(frame, LiveFrame) else None,
            instances=instances,
            image=frame.image,
            tracks=tracks,
            activity=activity_rows,
            **pen_counts._asdict(),
        )

        self._row_writer.write_record(record, time_s)
        if result.error and self._store.is_live and not self.statistics.status_counts[status]:
            logger.warning("%s %s", self.source_name, result.error)
        self._log_status_change(record, time_s)
        self.statistics.add_record(record, time_s)
        if self._overlay_writer and (frame.image is not None or isinstance(frame, LiveFrame)):
            render_overlay = partial(render_frame_overlay, record, self.settings.zones)
            self._overlay_writer.submit_frame(result.source, frame, render_overlay)
        return record

    def finish_video(self, last_record: FrameRecord) -> FrameRecord:
        """Resolve the pending crossings and the last minute of a video, and add them to `last_record`."""
        time_s = last_record.time_s or 0.0
        crossing_rows = self.gates.finish_video(time_s)
        self.statistics.add_gate_totals(self.gates.totals, time_s)
        return last_record._replace(
            crossings=last_record.crossings + crossing_rows,
            gates=self.gates.copy_totals(),
            activity=last_record.activity + self.activity.finish_minute(),
        )

    def create_summary(self) -> StreamSummary:
        return StreamSummary(
            self.source_name,
            deepcopy(self.statistics.timeline),
            self.statistics.representative_counts,
            self.gates.copy_totals(),
            deepcopy(self.gates.issues),
            dict(self.statistics.status_counts),
            self.statistics.dropped_count,
        )

    def _select_instances(
        self, detections: FrameDetections | None, animal_ids: dict[int, int] | None
    ) -> tuple[Instances | None, list[int] | None]:
        """Return the counted instances or, if there are gates, the tracked ones, and their track IDs."""
        if detections is None:
            return None, None
        if animal_ids is None:
            return detections.counted_instances, None
        indices = list(animal_ids) if self.settings.zones.gates else detections.counted_indices
        return detections.predictions[np.array(indices, np.intp)], [animal_ids[index] for index in indices]

    def _log_status_change(self, record: FrameRecord, time_s: float) -> None:
        status = record.status
        if status is self._logged_status or time_s < self._warning_times.get(status, -math.inf) + _LOG_INTERVAL_SECONDS:
            return
        self._logged_status = status
        if status is not FrameStatus.OK:
            self._warning_times[status] = time_s
        level = logging.INFO if status is FrameStatus.OK else logging.WARNING
        logger.log(level, "%s is %s at %s", self.source_name, status, record.time or f"{time_s:.1f} s")
