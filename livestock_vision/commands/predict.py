"""The `predict` command."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from livestock_vision.counting.counter import compute_centroids
from livestock_vision.counting.gates import GateCounter
from livestock_vision.counting.records import BLANK_STATUSES, UNTRACKED_STATUSES
from livestock_vision.counting.zones import Zones
from livestock_vision.datasets.formats.coco import CocoWriter, open_coco_writer
from livestock_vision.datasets.frame_directory import format_frame_filename
from livestock_vision.inference.frame_source import FrameSource, FrameSourceArgument
from livestock_vision.inference.frames import FrameResult, FrameStatus, LiveFrame, StillImage, VideoFrame
from livestock_vision.inference.instance_rows import (
    IMAGE_INSTANCE_COLUMNS,
    INSTANCES_FILENAME,
    STREAM_INSTANCE_COLUMNS,
    generate_instance_rows,
)
from livestock_vision.inference.pipeline import resolve_predictor
from livestock_vision.inference.predictor import Predictor
from livestock_vision.structures.instances import Instances
from livestock_vision.utils.files import CSVAppender
from livestock_vision.utils.output_directory import OutputDirectory
from livestock_vision.visualization.overlay_writer import OVERLAY_DIRECTORY, OverlayWriter
from livestock_vision.visualization.overlays import draw

logger = logging.getLogger(__name__)

PREDICTIONS_FILENAME = "predictions.json"


@dataclass
class PredictResult:
    """The results of `predict`.

    Attributes:
        folder: The output directory.
        images: The number of images and frames processed.
        instances: The number of instances predicted.
        failed: The error of each source that failed.
        dropped: The number of camera frames dropped.
        unreliable: Source -> status -> the number of its images or frames that have a status other than `ok`.
    """

    folder: Path
    images: int = 0
    instances: int = 0
    failed: dict[str, str] = field(default_factory=dict)
    dropped: int = 0
    unreliable: dict[str, dict[str, int]] = field(default_factory=dict)


def predict(
    source: FrameSourceArgument,
    ckpt_path: str | Path | Predictor | None = None,
    out: str | Path | None = None,
    overwrite: bool = False,
    threshold: float | None = None,
    overlays: bool = True,
    device: str | None = None,
    every: int = 1,
    duration: float | None = None,
    trust_certificate: str | Path | None = None,
    tile: str | int | None = None,
    view_checks: bool | None = None,
) -> PredictResult:
    """Segment images, videos or cameras, and write `predictions.json`, `instances.csv` and `overlays/`.

    Args:
        source: Images, videos or directories of them; or cameras, as RTSP or HTTP URLs or webcam numbers.
        ckpt_path: A run directory, a checkpoint, an export or a loaded model. By default the newest run in `runs/`.
        out: The output directory. By default a new one in `runs/`.
        overwrite: Replace the results in a non-empty output directory.
        threshold: The minimum score of a prediction. By default the model's `threshold`.
        overlays: Write annotated images and videos to `overlays/`.
        device: A device such as "cpu" or "cuda:1". By default a GPU if one is available.
        every: Process one frame in this many.
        duration: The seconds to read cameras for. By default until Ctrl-C or SIGTERM.
        trust_certificate: The certificate of a self-signed HTTPS or RTSPS camera: a PEM or DER file, which may hold
            several, or SHA-256 fingerprints separated by commas.
        tile: `auto`, `off`, or the side of a tile in pixels. `auto`, the default, tiles an image whose animals are too
            small for one pass. A loaded model keeps its own value by default.
        view_checks: Give a status other than `ok` to a view that is dark, overexposed, blurred, occluded or
            unfamiliar. By default true, or the value of a loaded model.
    """
    frame_source = FrameSource(source, every, duration, trust_certificate=trust_certificate)
    output = OutputDirectory(
        out,
        "predict",
        overwrite=overwrite,
        inputs=frame_source.input_paths,
        output_names=[PREDICTIONS_FILENAME, INSTANCES_FILENAME, OVERLAY_DIRECTORY],
    )
    with output, closing(frame_source), ExitStack() as resources:
        predictor = resolve_predictor(ckpt_path, device, tile, view_checks)
        threshold = predictor.resolve_threshold(threshold)
        results = frame_source.start_prediction(predictor, threshold, draw if overlays else None)

        directory = output.create()
        summary = PredictResult(directory)
        columns = STREAM_INSTANCE_COLUMNS if frame_source.has_streams else IMAGE_INSTANCE_COLUMNS
        trackers: dict[str, GateCounter] = defaultdict(partial(GateCounter, Zones(), threshold=0.0))
        resources.enter_context(frame_source.stop_on_signal())
        overlay_writer = resources.enter_context(closing(OverlayWriter(directory)))
        coco_writer = resources.enter_context(
            open_coco_writer(directory / PREDICTIONS_FILENAME, predictor.metadata.classes)
        )
        coco_writer.info = {"threshold": threshold, "failed": summary.failed}
        instance_table = resources.enter_context(CSVAppender(directory / INSTANCES_FILENAME, columns))

        for result in results:
            if isinstance(result.frame, LiveFrame):
                summary.dropped += result.frame.dropped_count
            if result.predictions is None:
                summary.failed[result.source.name] = result.error or f"was temporarily {result.status}."
                continue
            if _get_status(result) is not FrameStatus.OK:
                _record_unreliable_result(summary, result)
            summary.images += 1
            summary.instances += len(result.predictions)
            _add_coco_image(coco_writer, result, result.predictions)
            instance_table.write_rows(_generate_instance_rows(result, result.predictions, trackers))
            if overlays:
                _write_overlay(overlay_writer, result, result.predictions)
    return summary


def _get_status(result: FrameResult) -> FrameStatus:
    """As in `count`, a blank still image is `ok`."""
    is_blank_image = result.status is FrameStatus.BLANK and isinstance(result.frame, StillImage)
    return FrameStatus.OK if is_blank_image else result.status


def _record_unreliable_result(summary: PredictResult, result: FrameResult) -> None:
    status_counts = summary.unreliable.setdefault(result.source.name, {})
    status = result.status.value
    if status not in status_counts:
        position = f" at {result.frame.time_s:.1f} s" if isinstance(result.frame, VideoFrame | LiveFrame) else ""
        logger.warning("%s is %s%s, so its instances are unreliable.", result.source.name, status, position)
    status_counts[status] = status_counts.get(status, 0) + 1


def _add_coco_image(coco_writer: CocoWriter, result: FrameResult, predictions: Instances) -> None:
    """Add an image and its predictions. A video frame has the file name that the `frames` command gives it."""
    source = result.source
    frame = result.frame
    fields: dict[str, object]
    if isinstance(frame, VideoFrame | LiveFrame):
        stem = source.path if isinstance(frame, LiveFrame) else Path(source.name).with_suffix("")
        filename = format_frame_filename(stem.as_posix(), frame.index)
        fields = {"source": source.name, "frame": frame.index, "time_s": round(frame.time_s, 3)}
    else:
        filename = source.name
        fields = {"path": str(source.path)}
    coco_writer.add_image(filename, predictions.size, fields=fields | {"status": _get_status(result).value})
    coco_writer.add_instances(predictions, include_scores=True)


def _generate_instance_rows(
    result: FrameResult, predictions: Instances, trackers: Mapping[str, GateCounter]
) -> Iterator[dict[str, object]]:
    """Advance the tracker of the result's source, and return the result's rows."""
    frame_fields: dict[str, object] = {"source": result.source.name, "frame": 0, "status": _get_status(result).value}
    tracks = None
    if isinstance(result.frame, VideoFrame | LiveFrame):
        frame_fields |= {"frame": result.frame.index, "time_s": round(result.frame.time_s, 3)}
        tracker = trackers[result.source.name]
        if result.status in (*BLANK_STATUSES, *UNTRACKED_STATUSES):
            tracker.skip_frame()
        else:
            update = tracker.process_frame(predictions, compute_centroids(predictions), result.frame.time_s)
            tracks = [update.animal_ids[index] for index in range(len(predictions))]
    return generate_instance_rows(frame_fields, predictions, tracks)


def _write_overlay(overlay_writer: OverlayWriter, result: FrameResult, predictions: Instances) -> None:
    if result.overlay is not None:
        overlay_writer.write_image(result.source, result.overlay)
    elif isinstance(result.frame, VideoFrame | LiveFrame) and result.frame.image is not None:
        overlay_writer.submit_frame(result.source, result.frame, partial(draw, result.frame.image, predictions, None))
