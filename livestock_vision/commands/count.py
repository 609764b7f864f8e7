"""The `count` command."""

import logging
from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Self, cast

from livestock_vision.counting.camera_migration import migrate_camera_names
from livestock_vision.counting.counter import CountSettings, Interval, PenCounts, ZoneCounts, ZoneIntervals
from livestock_vision.counting.diagnostics import describe_model_issue
from livestock_vision.counting.overlay import render_image_overlay
from livestock_vision.counting.records import FrameRecord, GateTotals, RecordSpool
from livestock_vision.counting.session import CountSession
from livestock_vision.counting.state import STATE_FILENAME, CounterState
from livestock_vision.counting.statistics import StreamSummary
from livestock_vision.counting.store import (
    ACTIVITY_FILENAME,
    CAMERA_INSTANCE_ROW_SECONDS,
    COUNTS_FILENAME,
    STILL_DIRECTORY,
    read_resumable_state,
)
from livestock_vision.counting.tracking import load_assignment_solver
from livestock_vision.counting.zones import Zones, read_zones
from livestock_vision.errors import InputError
from livestock_vision.inference.frame_source import FrameSource, FrameSourceArgument
from livestock_vision.inference.instance_rows import INSTANCES_FILENAME
from livestock_vision.inference.pipeline import resolve_predictor
from livestock_vision.inference.predictor import Predictor
from livestock_vision.utils.output_directory import OutputDirectory
from livestock_vision.visualization.overlay_writer import OVERLAY_DIRECTORY

logger = logging.getLogger(__name__)

_STREAM_OUTPUT_NAMES = (STILL_DIRECTORY, INSTANCES_FILENAME, ACTIVITY_FILENAME)


class CountResult:
    """The results of `count` so far. Iteration yields one `FrameRecord` per image or frame.

    Attributes:
        folder: The output directory.
        failed: The error of each source that could not be counted, entirely or in part.
    """

    def __init__(self, session: CountSession, records: Generator[FrameRecord] | RecordSpool) -> None:
        self.folder = session.directory
        self.failed = session.errors
        self._session = session
        self._records = records

    def __iter__(self) -> Iterator[FrameRecord]:
        return iter(self._records)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """End an unfinished lazy count: close the cameras, write the report and release the lock."""
        if isinstance(self._records, Generator):
            self._records.close()

    @property
    def zones(self) -> dict[str, ZoneCounts]:
        """Source -> zone -> class -> count. A video has the mode of its smoothed counts, and a camera its latest."""
        return {name: pen_counts.counts for name, pen_counts in self._collect_pen_counts().items()}

    @property
    def intervals(self) -> dict[str, ZoneIntervals]:
        """Source -> zone -> class -> the 90% interval of the count in `zones`. Empty without a calibration."""
        return {name: counts.intervals for name, counts in self._collect_pen_counts().items() if counts.intervals}

    @property
    def counts(self) -> dict[str, dict[str, int]]:
        """Source -> class -> count over all zones. An animal that is in several pens counts once."""
        return {name: pen_counts.totals for name, pen_counts in self._collect_pen_counts().items()}

    @property
    def totals(self) -> dict[str, int]:
        """Class -> count, summed over the sources that were counted."""
        return _sum_class_counts(self.counts.values())

    @property
    def total_intervals(self) -> dict[str, Interval]:
        """Class -> the sums of the sources' bounds, which contain `totals`. Empty without a calibration."""
        sums: dict[str, Interval] = {}
        for pen_counts in self._collect_pen_counts().values():
            for class_name, (low, high) in pen_counts.total_intervals.items():
                low_sum, high_sum = sums.get(class_name, (0, 0))
                sums[class_name] = (low_sum + low, high_sum + high)
        return sums

    @property
    def gates(self) -> dict[str, GateTotals]:
        """Source -> gate -> class -> `in`, `out` and `net`."""
        counters = self._session.stream_counters
        return {name: counter.gates.totals for name, counter in counters.items() if counter.gates.totals}

    @property
    def unreliable_gates(self) -> dict[str, dict[str, list[str]]]:
        """Source -> gate -> the reasons, for each total in `gates` that may be wrong."""
        return {
            source_name: {gate_name: list(periods) for gate_name, periods in counter.gates.issues.items()}
            for source_name, counter in self._session.stream_counters.items()
            if counter.gates.issues
        }

    @property
    def frames(self) -> dict[str, dict[str, int]]:
        """Video or camera -> status -> frame count. A camera also has the key `dropped`."""
        frame_counts = {}
        for source_name, counter in self._session.stream_counters.items():
            statistics = counter.statistics
            frame_counts[source_name] = {status.value: total for status, total in statistics.status_counts.items()}
            if self._session.frame_source.is_live:
                frame_counts[source_name]["dropped"] = statistics.dropped_count
        return frame_counts

    def _collect_pen_counts(self) -> dict[str, PenCounts]:
        counters = self._session.stream_counters
        stream_counts = {name: counter.statistics.representative_counts for name, counter in counters.items()}
        return self._session.image_counts | {name: counts for name, counts in stream_counts.items() if counts.counts}


def count(
    source: FrameSourceArgument,
    ckpt_path: str | Path | Predictor | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    threshold: float | None = None,
    overlays: bool = True,
    device: str | None = None,
    zones: str | Path | None = None,
    every: int = 1,
    duration: float | None = None,
    lazy: bool | None = None,
    trust_certificate: str | Path | None = None,
    accept_position: bool = False,
    tile: str | int | None = None,
    view_checks: bool | None = None,
) -> CountResult:
    """Count each class in images, videos or cameras, per pen and through gates.

    Args:
        source: Images, videos or directories of them; or cameras, as RTSP or HTTP URLs or webcam numbers.
        ckpt_path: A run directory, a checkpoint, an export or a loaded model. By default the newest run in `runs/`.
        out: The output directory. By default a new one in `runs/`. A count of cameras resumes in an existing one.
        overwrite: Replace the results in a non-empty output directory. A count of cameras restarts from zero.
        threshold: The minimum score of a counted instance. By default the model's `count_threshold`.
        overlays: Write annotated images and videos to `overlays/`.
        device: A device such as "cpu" or "cuda:1". By default a GPU if one is available.
        zones: A YAML file of pens and gates. By default the full frame is one zone.
        every: Process one frame in this many.
        duration: The seconds to read cameras for. By default until Ctrl-C or SIGTERM.
        lazy: Count each frame only when the result is iterated; records then include `image` and `instances`. By
            default true only for cameras with no `duration`.
        trust_certificate: The certificate of a self-signed HTTPS or RTSPS camera: a PEM or DER file, which may hold
            several, or SHA-256 fingerprints separated by commas.
        accept_position: Make the present view of each camera its reference, which ends the status `moved`. A video is
            not checked for movement.
        tile: `auto`, `off`, or the side of a tile in pixels. `auto`, the default, tiles an image whose animals are too
            small for one pass. A loaded model keeps its own value by default.
        view_checks: Give a status other than `ok` to a view that is dark, overexposed, blurred, occluded or
            unfamiliar. By default true, or the value of a loaded model.
    """
    frame_source = FrameSource(source, every, duration, trust_certificate=trust_certificate)
    zones_path = None if zones is None else Path(zones).expanduser()
    zone_layout = _load_zones(zones_path, frame_source) if zones_path else Zones()
    has_state = out is not None and (Path(out).expanduser() / STATE_FILENAME).exists()
    should_resume = frame_source.is_live and has_state and not overwrite
    output = OutputDirectory(
        out,
        "count",
        overwrite=overwrite,
        resume=should_resume,
        inputs=[*frame_source.input_paths, zones_path] if zones_path else frame_source.input_paths,
        output_names=[COUNTS_FILENAME, OVERLAY_DIRECTORY, *(_STREAM_OUTPUT_NAMES if frame_source.has_streams else ())],
    )

    with ExitStack() as resources:
        resources.enter_context(output)
        resources.callback(frame_source.close)
        predictor = resolve_predictor(ckpt_path, device, tile, view_checks).with_fine_masks(False)
        threshold = predictor.resolve_threshold(predictor.count_threshold if threshold is None else threshold)
        state = _load_state(output.create(), frame_source) if should_resume else None
        calibration = predictor.metadata.count_calibration
        settings = CountSettings(zone_layout, predictor.names, threshold, calibration, accept_position)
        if frame_source.is_live:
            settings = settings._replace(instance_row_seconds=CAMERA_INSTANCE_ROW_SECONDS)
            load_assignment_solver()  # at the first frame, the delay would drop frames
        results = frame_source.start_prediction(
            predictor,
            settings.compute_min_score(is_tracking=frame_source.has_streams),
            draw_overlay=partial(render_image_overlay, settings) if overlays else None,
            validate_size=zone_layout.validate_size,
            require_connection=not should_resume,
        )
        if model_issue := describe_model_issue(predictor.metadata):
            logger.warning("%s", model_issue)
        report_metadata = {"Model": predictor.metadata.describe_model(), "Threshold": threshold}
        write_report = partial(_write_report, report_metadata, model_issue)
        session = CountSession(output.create(), frame_source, settings, write_report, overlays, state)
        if frame_source.is_live:
            logger.info("%s in %s", "Resuming the count" if should_resume else "Counting", session.directory)
        records = _attach_resources(session.process_results(results), resources.pop_all())

    is_unbounded = frame_source.is_live and duration is None
    is_lazy = is_unbounded if lazy is None else lazy
    if is_lazy:
        return CountResult(session, records)
    spool = RecordSpool()
    with frame_source.stop_on_signal(), closing(records):
        for record in records:
            if not is_unbounded:
                spool.append(record)
    return CountResult(session, spool)


def _load_zones(path: Path, frame_source: FrameSource) -> Zones:
    zones = read_zones(path)
    if zones.gates and not frame_source.has_streams:
        if not zones.pens:
            raise InputError(f"--zones {path} defines only gates, which require a video or a camera. Add a pen.")
        logger.info("Gates require a video or a camera, so only the pens are counted.")
    return zones


def _load_state(directory: Path, frame_source: FrameSource) -> CounterState:
    state = read_resumable_state(directory)
    legacy_names = {stream.name: stream.legacy_name for stream in frame_source.cameras.streams}
    migrate_camera_names(directory, state, legacy_names)
    for stream in frame_source.cameras.streams:
        stream.playback_position = state.playback_positions.get(stream.name, stream.playback_position)
    return state


def _write_report(
    metadata: dict[str, object],
    model_issue: str,
    path: Path,
    summaries: Sequence[StreamSummary],
    start_timestamp: float | None,
) -> None:
    from livestock_vision.reports.count_report import write_count_report  # a count of images skips Matplotlib

    write_count_report(path, metadata, model_issue, summaries, start_timestamp)


def _attach_resources(records: Iterator[FrameRecord], resources: ExitStack) -> Generator[FrameRecord]:
    """Return a generator of `records` that releases `resources` when it is exhausted, closed or collected."""

    def generate_records() -> Generator[FrameRecord | None]:
        with resources:
            yield None  # closing a generator that has not started would skip the `with` block
            yield from records

    generator = generate_records()
    next(generator)
    return cast(Generator[FrameRecord], generator)


def _sum_class_counts(class_counts: Iterable[dict[str, int]]) -> dict[str, int]:
    totals: Counter[str] = Counter()
    for counts in class_counts:
        totals.update(counts)
    return dict(totals)
