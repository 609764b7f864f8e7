"""One run of `count`: dispatches prediction results to per-source counters, and schedules the report."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from functools import partial
from pathlib import Path

from livestock_vision.counting.counter import NO_COUNTS, CountSettings, FrameDetections, PenCounts
from livestock_vision.counting.diagnostics import describe_image_error, describe_stream_error
from livestock_vision.counting.overlay import draw_caption
from livestock_vision.counting.records import COUNT_COLUMNS, FrameRecord
from livestock_vision.counting.state import CounterState
from livestock_vision.counting.statistics import StreamSummary
from livestock_vision.counting.store import COUNTS_FILENAME, CountStore
from livestock_vision.counting.stream_counter import StreamCounter
from livestock_vision.inference.frame_source import FrameSource
from livestock_vision.inference.frames import FrameResult, FrameStatus, LiveFrame, VideoFrame
from livestock_vision.utils.files import DeferredWrites, open_csv_writer
from livestock_vision.utils.output_directory import REPORT_FILENAME
from livestock_vision.visualization.overlay_writer import OverlayWriter

logger = logging.getLogger(__name__)

# (path, summaries, the Unix time at which a camera's `time_s` was 0 or None for videos)
ReportWriter = Callable[[Path, Sequence[StreamSummary], float | None], None]

FIRST_REPORT_SECONDS = 10.0
REPORT_INTERVAL_SECONDS = 300.0
SAVE_INTERVAL_SECONDS = 20.0  # for timelines, and for retrying deferred writes


class CountSession:
    """Counts every source of one command into `directory`.

    Args:
        directory: The output directory, which the caller has locked.
        frame_source: The source of the results that `process_results` receives.
        settings: The zones, classes, threshold and calibration.
        write_report: Writes the report of videos or cameras. It is called on a background thread.
        overlays: Whether to write the overlays of videos and cameras.
        state: The state of a live count to resume.
    """

    def __init__(
        self,
        directory: Path,
        frame_source: FrameSource,
        settings: CountSettings,
        write_report: ReportWriter,
        overlays: bool = True,
        state: CounterState | None = None,
    ) -> None:
        self.directory = directory
        self.frame_source = frame_source
        self.settings = settings
        self.image_counts: dict[str, PenCounts] = {}
        self.stream_counters: dict[str, StreamCounter] = {}
        self.errors: dict[str, str] = {}  # by source name
        self._write_report = write_report
        self._initial_state = state
        self._overlay_writer = OverlayWriter(directory)
        self._writes_frame_overlays = overlays
        self._report_executor = ThreadPoolExecutor(1)  # plotting on the main thread would drop camera frames
        self._deferred_reports = DeferredWrites()  # accessed only on the report thread

    def process_results(self, results: Iterable[FrameResult]) -> Iterator[FrameRecord]:
        """Yield one record per result. The output files are finalized when the generator ends or is closed."""
        with closing(self._overlay_writer), self._report_executor:
            if self.frame_source.has_streams:
                yield from self._process_streams(results)
            else:
                yield from self._process_images(results)

    def _process_images(self, results: Iterable[FrameResult]) -> Iterator[FrameRecord]:
        with open_csv_writer(self.directory / COUNTS_FILENAME, COUNT_COLUMNS) as write_row:
            for result in results:
                record = self._count_image(result)
                for row in record.to_rows(self.settings):
                    write_row(row)
                yield record

    def _process_streams(self, results: Iterable[FrameResult]) -> Iterator[FrameRecord]:
        store = CountStore(
            self.directory,
            is_live=self.frame_source.is_live,
            has_gates=bool(self.settings.zones.gates),
            state=self._initial_state,
            elapsed_seconds=self.frame_source.elapsed_seconds,
        )
        with closing(store):
            try:
                if store.is_live:
                    yield from self._process_cameras(results, store)
                else:
                    yield from self._process_files(results, store)
            finally:
                for counter in self.stream_counters.values():
                    counter.activity.finish_minute()
                self._submit_report(store).result()
        for source_name, counter in self.stream_counters.items():
            error = describe_stream_error(
                counter.statistics.status_counts,
                counter.gates.recent_issues,
                is_live=store.is_live,
                has_gates=bool(self.settings.zones.gates),
            )
            if error and source_name not in self.errors:
                self._add_error(source_name, error)

    def _add_error(self, source_name: str, error: str) -> None:
        self.errors[source_name] = error
        logger.warning("%s %s", source_name, error)

    def _process_files(self, results: Iterable[FrameResult], store: CountStore) -> Iterator[FrameRecord]:
        """Video records are delayed by one frame, since the last one includes the crossings resolved at the end."""
        delayed_record: FrameRecord | None = None
        for result in results:
            if delayed_record:
                is_same_video = delayed_record.source == result.source.name
                yield delayed_record if is_same_video else self._finish_video(delayed_record)
                delayed_record = None
            if isinstance(result.frame, VideoFrame):
                delayed_record = self._count_frame(result, store)
                if result.error:
                    self.errors[result.source.name] = result.error
            else:
                record = self._count_image(result)
                store.append_counts(record.to_rows(self.settings))
                yield record
        if delayed_record:
            yield self._finish_video(delayed_record)

    def _process_cameras(self, results: Iterable[FrameResult], store: CountStore) -> Iterator[FrameRecord]:
        for stream in self.frame_source.cameras.streams:  # each reader updates its position in place
            store.state.playback_positions[stream.name] = stream.playback_position
        next_report_s = FIRST_REPORT_SECONDS
        next_save_s = FIRST_REPORT_SECONDS
        for result in results:
            assert isinstance(result.frame, LiveFrame)
            record = self._count_frame(result, store)
            time_s = result.frame.time_s
            if time_s >= next_report_s:
                next_report_s = time_s + REPORT_INTERVAL_SECONDS
                self._submit_report(store)  # a failure must not stop the count; the final report raises it
            elif time_s >= next_save_s:
                next_save_s = time_s + SAVE_INTERVAL_SECONDS
                self._save_timelines(store)
                store.save_progress()
                store.retry_deferred_writes()
                self._report_executor.submit(self._deferred_reports.retry_writes)
            yield record

    def _count_image(self, result: FrameResult) -> FrameRecord:
        source_name = result.source.name
        # A blank image is counted, since it may show an empty floor.
        status = FrameStatus.OK if result.status is FrameStatus.BLANK else result.status
        record = FrameRecord(source_name, 0, None, status, raw_counts={}, **NO_COUNTS._asdict())
        if result.error:  # already logged
            self.errors[source_name] = result.error
        elif status is not FrameStatus.OK:
            self._add_error(source_name, describe_image_error(status))
        if result.predictions is None or status is FrameStatus.BLACK:
            return record

        detections = FrameDetections(self.settings, result.predictions)
        record = record._replace(raw_counts=detections.raw_counts, instances=detections.counted_instances)
        if status is FrameStatus.OK:
            self.image_counts[source_name] = detections.estimate_counts()
            record = record._replace(**self.image_counts[source_name]._asdict())
        if result.overlay is not None:
            draw_caption(result.overlay, record)
            self._overlay_writer.write_image(result.source, result.overlay)
        return record

    def _count_frame(self, result: FrameResult, store: CountStore) -> FrameRecord:
        source_name = result.source.name
        if source_name not in self.stream_counters:
            self.stream_counters[source_name] = StreamCounter(
                source_name,
                self.settings,
                store,
                self._overlay_writer if self._writes_frame_overlays else None,
                self.frame_source.elapsed_seconds,
            )
        return self.stream_counters[source_name].process_frame(result)

    def _finish_video(self, last_record: FrameRecord) -> FrameRecord:
        return self.stream_counters[last_record.source].finish_video(last_record)

    def _save_timelines(self, store: CountStore) -> None:
        counters = self.stream_counters
        store.save_timelines({name: counter.statistics.timeline.to_state() for name, counter in counters.items()})

    def _submit_report(self, store: CountStore) -> Future[object]:
        """Write the gate totals and timelines, and queue the report."""
        path = self.directory / REPORT_FILENAME
        summaries = [counter.create_summary() for counter in self.stream_counters.values()]
        if not store.is_live:
            store.write_gate_totals()
            return self._report_executor.submit(self._write_report, path, summaries, None)
        store.save_progress()
        self._save_timelines(store)
        write_report = partial(self._write_report, path, summaries, store.state.start_timestamp)
        return self._report_executor.submit(self._deferred_reports.write, path, write_report)
