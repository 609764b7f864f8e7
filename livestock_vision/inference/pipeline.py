"""Batched, multithreaded prediction over image and video files."""

import itertools
import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from livestock_vision.checkpoints.lookup import find_newest_run
from livestock_vision.errors import InputError, format_truncated_list
from livestock_vision.inference.frames import FrameResult, FrameStatus, SkippedVideo, StillImage, VideoFrame
from livestock_vision.inference.predictor import TOO_MANY_INSTANCES_MESSAGE, Predictor, load, read_original_image
from livestock_vision.inference.sources import InputSource
from livestock_vision.inference.tiling import StreamTiling, TileOption
from livestock_vision.inference.view_checks import ViewInput, predict_and_check
from livestock_vision.limits import MAX_INSTANCES
from livestock_vision.media.file_types import is_video
from livestock_vision.media.images import ImageArray, UnreadableImageError, read_reduced_image
from livestock_vision.media.resize import resize_longest_side
from livestock_vision.media.video import UnreadableVideoError, VideoReader
from livestock_vision.structures.instances import Instances
from livestock_vision.utils.progress import get_worker_count, map_in_threads

logger = logging.getLogger(__name__)

SizeValidator = Callable[[tuple[int, int]], str]  # (height, width) -> the error, or "" if the size is valid
OverlayRenderer = Callable[[ImageArray, Instances], ImageArray]

# The range of the long side of a large image's overlay. Its masks keep the original resolution.
MIN_OVERLAY_SIZE = 1280
MAX_OVERLAY_SIZE = 2560
# For a video whose container omits the value.
_DEFAULT_FPS = 25
_DEFAULT_FRAME_COUNT = 1000


def resolve_predictor(
    ckpt_path: str | Path | Predictor | None,
    device: str | None,
    tile: TileOption | None = None,
    view_checks: bool | None = None,
) -> Predictor:
    """Return `ckpt_path` if it is a predictor, and otherwise load it. None selects the newest run.

    A `tile` or `view_checks` other than None replaces the predictor's.
    """
    if ckpt_path is None:
        ckpt_path = find_newest_run()
        logger.info("Model: %s, the newest run", ckpt_path)
    predictor = ckpt_path if isinstance(ckpt_path, Predictor) else load(ckpt_path, device)
    if view_checks is not None:
        predictor = predictor.with_view_checks(view_checks)
    return predictor if tile is None else predictor.with_tile(tile)


def predict_sources(
    predictor: Predictor,
    sources: Sequence[InputSource],
    threshold: float,
    draw_overlay: OverlayRenderer | None = None,
    frame_stride: int = 1,
    validate_size: SizeValidator | None = None,
) -> Iterator[FrameResult]:
    """Return an iterator of one result per image or video frame, in input order. Failures are logged.

    Args:
        predictor: The model.
        sources: Image and video files.
        threshold: The minimum score of a prediction.
        draw_overlay: Renders the overlay of a still image, on a worker thread.
        frame_stride: Process one video frame in this many.
        validate_size: Rejects a source by its size, with the status `MISFIT`.

    Raises:
        InputError: If every source fails. It is raised by this call, so before the caller replaces any output.
    """
    threshold = predictor.resolve_threshold(threshold)
    results = _predict_in_threads(predictor, sources, threshold, draw_overlay, frame_stride, validate_size)
    failures: list[FrameResult] = []
    for result in results:
        if not result.error:
            return map(_log_failure, itertools.chain(failures, [result], results))
        failures.append(result)
    messages = [f"{failure.source.path} {failure.error}" for failure in failures]
    raise InputError(format_truncated_list(messages, max_items=10, separator="\n"))


def _log_failure(result: FrameResult) -> FrameResult:
    if result.error:
        logger.warning("%s %s", result.source.path, result.error)
    return result


def _predict_in_threads(
    predictor: Predictor,
    sources: Sequence[InputSource],
    threshold: float,
    draw_overlay: OverlayRenderer | None,
    frame_stride: int,
    validate_size: SizeValidator | None,
) -> Iterator[FrameResult]:
    """Each worker runs all stages of a batch, from decoding to overlays, so that no stage blocks on another."""
    batch_size = predictor.backend.preferred_batch_size
    frame_count = sum(_estimate_frame_count(source, frame_stride) for source in sources)
    batch_count = math.ceil(frame_count / batch_size)
    description = "Images" if batch_size == 1 else f"Batches of {batch_size} images"
    with predictor.backend.configure_workers(min(get_worker_count(), batch_count)) as worker_backend:
        worker_predictor = predictor.with_backend(worker_backend)
        inputs = _generate_inputs(worker_predictor, sources, frame_stride, validate_size)
        batches = itertools.batched(inputs, batch_size)
        predict_batch = partial(
            predict_frames,
            worker_predictor,
            threshold=threshold,
            draw_overlay=draw_overlay,
            validate_size=validate_size,
        )
        for results in map_in_threads(predict_batch, batches, description, batch_count):
            yield from results


def _estimate_frame_count(source: InputSource, frame_stride: int) -> int:
    if not is_video(source.path):
        return 1
    try:
        frame_count = VideoReader(source.path).frame_count or _DEFAULT_FRAME_COUNT
    except UnreadableVideoError:
        return 1
    return math.ceil(frame_count / frame_stride)


def _generate_inputs(
    predictor: Predictor, sources: Sequence[InputSource], frame_stride: int, validate_size: SizeValidator | None
) -> Iterator[FrameResult]:
    for source in sources:
        if is_video(source.path):
            yield from _decode_video(source, StreamTiling(predictor), frame_stride, validate_size)
        else:
            yield FrameResult(source, StillImage())


def _decode_video(
    source: InputSource, tiling: StreamTiling, frame_stride: int, validate_size: SizeValidator | None
) -> Iterator[FrameResult]:
    last_frame = None
    try:
        video = VideoReader(source.path)
        size_error = validate_size(video.size) if validate_size else ""
        if size_error:
            yield FrameResult(source, SkippedVideo(), FrameStatus.MISFIT, size_error)
            return
        fps = (video.fps or _DEFAULT_FPS) / frame_stride
        for frame in video.read_frames(lambda index, _: index % frame_stride == 0, detect_corruption=True):
            last_frame = VideoFrame(frame.frame_index, frame.time_s, frame.image, fps, frame.is_corrupt)
            yield FrameResult(source, last_frame, tile=tiling.select_tile(frame.image))
    except UnreadableVideoError as error:
        failed_frame = replace(last_frame, index=last_frame.index + 1, image=None) if last_frame else SkippedVideo()
        yield FrameResult(source, failed_frame, FrameStatus.UNREADABLE, error.reason)


def predict_frames(
    predictor: Predictor,
    inputs: Sequence[FrameResult],
    threshold: float,
    draw_overlay: OverlayRenderer | None = None,
    validate_size: SizeValidator | None = None,
) -> list[FrameResult]:
    """Run one batch. An element of `inputs` whose status is not `OK` is returned unchanged."""
    results = list(inputs)
    image_size = predictor.metadata.image_size
    views: dict[int, ViewInput] = {}
    canvases: dict[int, ImageArray] = {}
    sources = {
        index: _get_image_source(result) for index, result in enumerate(inputs) if result.status is FrameStatus.OK
    }
    device_images = predictor.resize_on_device(list(sources.values()))
    for (index, source), device_image in zip(sources.items(), device_images, strict=True):
        result = inputs[index]
        try:
            image, original_size = device_image or _load_image(source, image_size)
            if draw_overlay and isinstance(result.frame, StillImage):
                canvases[index] = _load_overlay_canvas(result.source.path, image, original_size)
        except UnreadableImageError as error:
            results[index] = replace(result, status=FrameStatus.UNREADABLE, error=error.reason)
            continue
        size_error = validate_size(original_size) if validate_size else ""
        if size_error:
            results[index] = replace(result, status=FrameStatus.MISFIT, error=size_error)
        else:
            resized_image = device_image or resize_longest_side(image, image_size, original_size)
            is_still = isinstance(result.frame, StillImage)
            views[index] = ViewInput(resized_image, partial(read_original_image, source), result.tile, is_still)

    checked_predictions = predict_and_check(predictor, list(views.values()), threshold)
    for index, (predictions, status) in zip(views, checked_predictions, strict=True):
        if len(predictions) > MAX_INSTANCES:
            error_message = f"was rejected. {TOO_MANY_INSTANCES_MESSAGE}"
            results[index] = replace(inputs[index], status=FrameStatus.UNREADABLE, error=error_message)
            continue
        overlay = draw_overlay(canvases[index], predictions) if draw_overlay and index in canvases else None
        results[index] = replace(inputs[index], status=status, predictions=predictions, overlay=overlay)
    return results


def _get_image_source(result: FrameResult) -> Path | ImageArray:
    if isinstance(result.frame, StillImage | SkippedVideo):
        return result.source.path
    assert result.frame.image is not None
    return result.frame.image


def _load_image(source: Path | ImageArray, min_longest_side: int) -> tuple[ImageArray, tuple[int, int]]:
    """Return the pixels, which for a file may be at reduced resolution, and the original (height, width)."""
    if isinstance(source, Path):
        return read_reduced_image(source, min_longest_side)
    return source, (source.shape[0], source.shape[1])


def _load_overlay_canvas(path: Path, image: ImageArray, original_size: tuple[int, int]) -> ImageArray:
    """Decode `path` again if `image` is too small, so that overlays do not affect the network's input."""
    if max(image.shape) < min(max(original_size), MIN_OVERLAY_SIZE):
        image, _ = read_reduced_image(path, MIN_OVERLAY_SIZE)
    if max(image.shape) > MAX_OVERLAY_SIZE:
        return resize_longest_side(image, MAX_OVERLAY_SIZE).pixels
    return image
