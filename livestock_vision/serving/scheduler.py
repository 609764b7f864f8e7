"""Shares a pool of inference threads among the cameras."""

import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from threading import Condition
from typing import NamedTuple

from livestock_vision.inference.backends.base import InferenceBackend
from livestock_vision.inference.frame_source import create_camera_input, predict_camera_frame
from livestock_vision.inference.frames import FrameResult, FrameStatus, LiveFrame
from livestock_vision.inference.sources import InputSource
from livestock_vision.inference.tiling import StreamTiling
from livestock_vision.media.streams import CameraFrame, run_reader_threads
from livestock_vision.serving.camera_setup import CameraSetup

MAX_CONSECUTIVE_GATE_FRAMES = 4  # so that pens keep a fifth of an overloaded machine
_POLL_INTERVAL_SECONDS = 0.2


class _Job(NamedTuple):
    camera: CameraSetup
    future: Future[FrameResult]
    is_connecting: bool


class FrameScheduler:
    """Predicts the frames of cameras with gates first, and otherwise takes the cameras in turn.

    Args:
        cameras: The cameras.
        frame_available: The condition that their streams notify.
        worker_count: The number of frames in inference at once.
    """

    def __init__(self, cameras: Sequence[CameraSetup], frame_available: Condition, worker_count: int) -> None:
        self._start_time = 0.0
        self._cameras = list(cameras)  # least recently served first
        self._frame_available = frame_available
        self._worker_count = worker_count
        # With a slow pen model on every worker, a gate would wait.
        self._max_pen_jobs = max(worker_count - any(map(_has_gates, cameras)), 1)
        self._executor = ThreadPoolExecutor(worker_count, "inference")
        self._jobs: list[_Job] = []
        self._tilings: dict[str, StreamTiling] = {}
        self._warm_times_s: dict[str, float] = {}  # when each camera's first frame was predicted
        self._consecutive_gate_count = 0

    @contextmanager
    def connect(self, start_time: float) -> Iterator[None]:
        """Read the cameras, online or not, during the block. `time_s` is 0 at the monotonic `start_time`."""
        self._start_time = start_time
        with ExitStack() as resources:
            worker_backends: dict[InferenceBackend, InferenceBackend] = {}
            for index, camera in enumerate(self._cameras):
                backend = camera.predictor.backend
                if backend not in worker_backends:
                    worker_backends[backend] = resources.enter_context(backend.configure_workers(self._worker_count))
                predictor = camera.predictor.with_backend(worker_backends[backend])
                self._cameras[index] = camera._replace(predictor=predictor)
                self._tilings[camera.stream.name] = StreamTiling(predictor)
            resources.enter_context(run_reader_threads([camera.stream for camera in self._cameras]))
            resources.enter_context(self._executor)
            yield

    def poll_results(self) -> list[FrameResult]:
        """Wait briefly for results, and return them. Those of one camera are in the order of their frames."""
        with self._frame_available:
            finished_jobs = self._pop_finished_jobs()
            selection = self._select_frame()
            if not finished_jobs and not selection:
                self._frame_available.wait(_POLL_INTERVAL_SECONDS)
        while selection:
            self._submit_frame(*selection)
            with self._frame_available:
                selection = self._select_frame()
        return [job.future.result() for job in finished_jobs if not self._is_startup_result(job)]

    def _is_startup_result(self, job: _Job) -> bool:
        """Skip the results that would make a healthy gate unreliable at its start.

        Those are an outage during the first connection, and the frames around the gap in which the model compiles.
        """
        frame = job.future.result().frame
        assert isinstance(frame, LiveFrame)
        if frame.image is None:
            return job.is_connecting
        warm_time_s = self._warm_times_s.setdefault(job.camera.stream.name, time.monotonic() - self._start_time)
        return _has_gates(job.camera) and frame.time_s <= warm_time_s

    def _pop_finished_jobs(self) -> list[_Job]:
        finished_jobs: list[_Job] = []
        remaining_jobs: list[_Job] = []
        for job in self._jobs:
            is_next = all(job.camera is not earlier_job.camera for earlier_job in remaining_jobs)
            (finished_jobs if is_next and job.future.done() else remaining_jobs).append(job)
        self._jobs = remaining_jobs
        return finished_jobs

    def _select_frame(self) -> tuple[CameraSetup, CameraFrame] | None:
        if len(self._jobs) >= self._worker_count:
            return None
        can_start_pen = sum(not _has_gates(job.camera) for job in self._jobs) < self._max_pen_jobs
        prefers_gates = self._consecutive_gate_count < MAX_CONSECUTIVE_GATE_FRAMES
        for index, camera in sorted(enumerate(self._cameras), key=lambda entry: _has_gates(entry[1]) != prefers_gates):
            if (can_start_pen or _has_gates(camera)) and (frame := camera.stream.poll_frame()):
                self._cameras.append(self._cameras.pop(index))
                self._consecutive_gate_count = self._consecutive_gate_count + 1 if _has_gates(camera) else 0
                return camera, frame
        return None

    def _submit_frame(self, camera: CameraSetup, frame: CameraFrame) -> None:
        future = self._executor.submit(self._predict_frame, camera, frame)
        self._jobs.append(_Job(camera, future, not camera.stream.first_attempt_done.is_set()))
        future.add_done_callback(self._notify_completion)

    def _predict_frame(self, camera: CameraSetup, frame: CameraFrame) -> FrameResult:
        """Run on a worker, since selecting the tile size may take several passes."""
        name = camera.stream.name
        settings = camera.settings
        frame_input = create_camera_input(InputSource(Path(), name), frame, self._start_time)
        min_score = settings.compute_min_score(is_tracking=True)
        try:
            return predict_camera_frame(
                camera.predictor, frame_input, self._tilings[name], min_score, settings.zones.validate_size
            )
        except Exception as error:  # such as a lack of memory for one camera's model, which must not stop the others
            return replace(frame_input, status=FrameStatus.UNREADABLE, error=f"cannot be counted: {error!r}.")

    def _notify_completion(self, _: Future[FrameResult]) -> None:
        with self._frame_available:
            self._frame_available.notify()


def _has_gates(camera: CameraSetup) -> bool:
    return bool(camera.settings.zones.gates)
