"""One interface to the inputs of `count` and `predict`: files or live cameras."""

import itertools
import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path

from livestock_vision.errors import InputError
from livestock_vision.inference.frames import FrameResult, FrameStatus, LiveFrame, VideoFrame
from livestock_vision.inference.pipeline import OverlayRenderer, SizeValidator, predict_frames, predict_sources
from livestock_vision.inference.predictor import Predictor
from livestock_vision.inference.sources import InputSource, find_sources
from livestock_vision.inference.tiling import StreamTiling
from livestock_vision.media.file_types import is_video
from livestock_vision.media.streams import CameraFrame, CameraGroup, validate_camera_options
from livestock_vision.media.urls import is_camera
from livestock_vision.utils.signals import handle_stop_signals

FrameSourceArgument = int | str | Path | Sequence[int | str | Path]


class FrameSource:
    """A set of files, or a set of cameras. Cameras are not contacted before `start_prediction`.

    Args:
        sources: Images, videos and directories; or camera URLs and webcam numbers.
        frame_stride: Process one frame in this many.
        duration: The seconds to read cameras for. None reads them until a stop signal.
        clock: A monotonic clock, in seconds.
        trust_certificate: A certificate file or SHA-256 fingerprints, to trust for HTTPS and RTSPS cameras.
    """

    def __init__(
        self,
        sources: FrameSourceArgument,
        frame_stride: int = 1,
        duration: float | None = None,
        clock: Callable[[], float] = time.monotonic,
        trust_certificate: str | Path | None = None,
    ) -> None:
        arguments = [sources] if isinstance(sources, int | str | Path) else list(sources)
        self.is_live = bool(arguments) and all(map(is_camera, arguments))
        if frame_stride < 1:
            raise InputError(f"--every must be at least 1; got {frame_stride}.")
        validate_camera_options(self.is_live, duration, trust_certificate)
        self.frame_stride = frame_stride
        self.duration = duration
        self._clock = clock
        self._start_time = 0.0
        self._is_stop_requested = False
        self._camera_results: Generator[FrameResult] | None = None
        self.cameras = CameraGroup(arguments if self.is_live else [], frame_stride, clock, trust_certificate)
        if self.is_live:
            self.sources = [
                InputSource(Path(f"camera-{number}"), stream.name)
                for number, stream in enumerate(self.cameras.streams, start=1)
            ]
        else:
            self.sources = find_sources([str(argument) for argument in arguments], include_videos=True)
        self.has_streams = self.is_live or any(is_video(source.path) for source in self.sources)

    @property
    def input_paths(self) -> list[Path]:
        return [] if self.is_live else [source.path for source in self.sources]

    @property
    def elapsed_seconds(self) -> float:
        """The current time on the scale of `LiveFrame.time_s`."""
        return self._clock() - self._start_time

    def start_prediction(
        self,
        predictor: Predictor,
        threshold: float,
        draw_overlay: OverlayRenderer | None = None,
        validate_size: SizeValidator | None = None,
        require_connection: bool = True,
    ) -> Iterator[FrameResult]:
        """Process the first image or frame, and return an iterator of all results.

        Args:
            predictor: The model.
            threshold: The minimum score of a prediction.
            draw_overlay: Renders the overlay of a still image.
            validate_size: Rejects a source by its size.
            require_connection: If false, wait indefinitely for cameras, as for ones that worked before a restart.

        Raises:
            InputError: If every file fails, or if `require_connection` is true and no camera sends a valid frame.
        """
        if not self.is_live:
            results = predict_sources(
                predictor, self.sources, threshold, draw_overlay, self.frame_stride, validate_size
            )
            return map(_mark_corrupt_frame, results)
        threshold = predictor.resolve_threshold(threshold)
        self._camera_results = self._predict_cameras(predictor, threshold, validate_size, require_connection)
        first_result = next(self._camera_results, None)
        if first_result is None:  # only playbacks that were read to their end before a restart
            return iter(())
        if first_result.error and require_connection:
            self.close()
            raise InputError(f"{first_result.source.name} {first_result.error}")
        return itertools.chain([first_result], self._camera_results)

    def _predict_cameras(
        self, predictor: Predictor, threshold: float, validate_size: SizeValidator | None, require_connection: bool
    ) -> Generator[FrameResult]:
        """Process one frame at a time: batching or prefetching would delay each result until later frames arrive."""
        source_by_stream = dict(zip(self.cameras.streams, self.sources, strict=True))
        tilings = {stream: StreamTiling(predictor) for stream in self.cameras.streams}
        self._start_time = self._clock()
        with self.cameras.connect(required=require_connection):
            deadline = self._clock() + (self.duration or math.inf)
            # The count ends only after each camera has a result, so that one without any frame is reported.
            unreported_streams = set(self.cameras.streams)
            is_ending = False
            for camera_frame in self.cameras.read_frames():
                stream = camera_frame.stream
                if is_ending and stream not in unreported_streams:
                    if all(unreported.is_exhausted for unreported in unreported_streams):
                        return
                    continue
                unreported_streams.discard(stream)
                frame_input = create_camera_input(source_by_stream[stream], camera_frame, self._start_time)
                yield predict_camera_frame(predictor, frame_input, tilings[stream], threshold, validate_size)
                is_ending = self._is_stop_requested or self._clock() >= deadline
                if is_ending and not unreported_streams:
                    return

    def stop_on_signal(self) -> AbstractContextManager[None]:
        """Return a context in which a stop signal ends a camera's results normally, between two frames."""
        return handle_stop_signals(self._request_stop) if self.is_live else nullcontext()

    def _request_stop(self, *_: object) -> None:
        self._is_stop_requested = True

    def close(self) -> None:
        if self._camera_results:
            self._camera_results.close()


def create_camera_input(source: InputSource, camera_frame: CameraFrame, start_time: float) -> FrameResult:
    """Return the input of `predict_camera_frame`, whose `time_s` is 0 at `start_time`."""
    _, frame_index, arrival_time, image, dropped_count, is_corrupt = camera_frame
    frame = LiveFrame(frame_index, arrival_time - start_time, image, dropped_count, is_corrupt)
    return FrameResult(source, frame, FrameStatus.OFFLINE if image is None else FrameStatus.OK)


def predict_camera_frame(
    predictor: Predictor,
    frame_input: FrameResult,
    tiling: StreamTiling,
    threshold: float,
    validate_size: SizeValidator | None,
) -> FrameResult:
    if isinstance(frame_input.frame, LiveFrame) and frame_input.frame.image is not None:
        frame_input = replace(frame_input, tile=tiling.select_tile(frame_input.frame.image))
    [result] = predict_frames(predictor, [frame_input], threshold, validate_size=validate_size)
    return _mark_corrupt_frame(result)


def _mark_corrupt_frame(result: FrameResult) -> FrameResult:
    """Corruption replaces the statuses of the view, since it is their cause."""
    is_corrupt = isinstance(result.frame, VideoFrame | LiveFrame) and result.frame.is_corrupt
    if is_corrupt and result.predictions is not None and result.status is not FrameStatus.BLACK:
        return replace(result, status=FrameStatus.CORRUPT)
    return result
