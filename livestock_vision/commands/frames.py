"""The `frames` command: extract the frames of videos or of a camera for annotation."""

import logging
import math
import os
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from livestock_vision.datasets.frame_directory import FRAME_JPEG_QUALITY, FrameDirectory, format_frame_filename
from livestock_vision.errors import InputError, format_truncated_list
from livestock_vision.media.camera_sampler import CameraSampler
from livestock_vision.media.discovery import list_files, log_skipped_files
from livestock_vision.media.file_types import is_still_image, is_unsupported_image, is_video
from livestock_vision.media.frame_filters import drop_blurred_frames, drop_similar_frames
from livestock_vision.media.frame_sampler import (
    DEFAULT_INTERVAL_SECONDS,
    FrameSampler,
    IntervalSelector,
    validate_interval_seconds,
)
from livestock_vision.media.images import describe_unsupported_image, write_jpeg
from livestock_vision.media.streams import CameraGroup, validate_camera_options
from livestock_vision.media.urls import is_camera, reject_cameras
from livestock_vision.media.video import Frame, UnreadableVideoError
from livestock_vision.utils.output_directory import OutputDirectory
from livestock_vision.utils.signals import handle_stop_signals

logger = logging.getLogger(__name__)


@dataclass
class FramesResult:
    """The result of `frames`.

    Attributes:
        folder: The output directory.
        images: The paths of the extracted frames.
        looked_at: The number of sampled frames, including those dropped as blurred or similar.
        failed: The error message of each file that could not be processed completely, by path.
    """

    folder: Path
    images: list[Path]
    looked_at: int
    failed: dict[str, str]


def frames(
    video: int | str | Path | Sequence[int | str | Path],
    out: str | Path | None = None,
    overwrite: bool = False,
    every: int | None = None,
    seconds: float | None = None,
    skip_blurred: bool = False,
    skip_similar: bool = False,
    duration: float | None = None,
    trust_certificate: str | Path | None = None,
) -> FramesResult:
    """Extract frames as `<video>_frame_<number>.jpg`, a name that keeps the frames of a video in one split.

    Args:
        video: Video files, or directories of them; or one camera, as an RTSP or HTTP URL or a webcam number.
        out: The output directory. Defaults to a new directory under `runs/`.
        overwrite: Allow a non-empty output directory, and replace the earlier frames of the same videos. If there are
            annotations in or near the directory, frames are only added.
        every: Extract every Nth frame. Defaults to sampling by time.
        seconds: Extract a frame at this interval. Defaults to 1, unless `every` is given.
        skip_blurred: Drop frames that are much less sharp than their neighbors.
        skip_similar: Drop frames with no motion since the last extracted frame.
        duration: The seconds to read a camera for. Defaults to until Ctrl-C or SIGTERM.
        trust_certificate: The certificate of a self-signed HTTPS or RTSPS camera, as for `count`.
    """
    _validate_interval(every, seconds)
    sources = [video] if isinstance(video, int | str | Path) else list(video)
    is_live = bool(sources) and all(map(is_camera, sources))
    validate_camera_options(is_live, duration, trust_certificate)

    def filter_frames(selected_frames: Iterator[Frame]) -> Iterator[Frame]:
        if skip_blurred:
            selected_frames = drop_blurred_frames(selected_frames)
        return drop_similar_frames(selected_frames) if skip_similar else selected_frames

    if is_live:
        if len(sources) > 1:
            raise InputError(f"`frames` reads one camera; got {len(sources)}. Run it once for each.")
        max_fps = math.inf if every else 1 / (seconds or DEFAULT_INTERVAL_SECONDS)
        cameras = CameraGroup(sources, every or 1, trust_certificate=trust_certificate, max_fps=max_fps)
        with OutputDirectory(out, "frames", overwrite=overwrite) as output:
            return _extract_camera_frames(cameras, duration, filter_frames, output)

    stems_by_video, still_paths = _find_videos([str(source) for source in sources])
    image_paths = []
    sampled_count = 0
    failures = {str(path): describe_unsupported_image(path) for path in still_paths if is_unsupported_image(path)}
    with OutputDirectory(out, "frames", overwrite=overwrite) as output:
        frame_directory = FrameDirectory(output)
        for video_path, preferred_stem in stems_by_video.items():
            sampler = FrameSampler(video_path, IntervalSelector(every, seconds or DEFAULT_INTERVAL_SECONDS))
            selected_frames = filter_frames(sampler.read_frames())
            try:
                for image_path in frame_directory.write_frames(video_path, preferred_stem, selected_frames):
                    image_paths.append(image_path)
            except UnreadableVideoError as error:
                failures[str(video_path)] = error.reason
            if sampler.error:
                failures.setdefault(str(video_path), sampler.error.reason)
            sampled_count += sampler.sampled_count

        failure_messages = [f"{path} {reason}" for path, reason in failures.items()]
        if not image_paths:
            raise InputError(format_truncated_list(failure_messages, max_items=10, separator="\n"))
        output_directory = output.create()
    log_skipped_files(sorted(set(still_paths) - {*map(Path, failures), *map(Path.absolute, image_paths)}), "images")
    for message in failure_messages:
        logger.warning("%s", message)
    return FramesResult(output_directory, image_paths, sampled_count, failures)


def _extract_camera_frames(
    cameras: CameraGroup,
    duration: float | None,
    filter_frames: Callable[[Iterator[Frame]], Iterator[Frame]],
    output: OutputDirectory,
) -> FramesResult:
    """A camera's frames cannot be extracted again, so each run has its own stem and owner, and deletes nothing."""
    [stream] = cameras.streams
    stem = f"camera-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    output.set_owner(f"frames:{stem}")
    sampler = CameraSampler(cameras, duration)
    image_paths = []
    with handle_stop_signals(sampler.request_stop), closing(sampler.read_frames()) as sampled_frames:
        for frame in filter_frames(sampled_frames):
            image_paths.append(output.create() / format_frame_filename(stem, frame.frame_index))
            write_jpeg(image_paths[-1], frame.image, FRAME_JPEG_QUALITY)
            if len(image_paths) == 1 and duration is None:
                logger.info("Saving the frames of %s in %s (press Ctrl-C to stop)", stream.name, output.path)
    if not image_paths:
        raise InputError(f"{stream.name} sent no intact frame. Check its network, or raise --duration.")
    return FramesResult(output.create(), image_paths, sampler.sampled_count, {})


def _validate_interval(every: int | None, seconds: float | None) -> None:
    if every is not None and seconds is not None:
        raise InputError(f"Specify --every or --seconds, not both; got --every {every} and --seconds {seconds}.")
    if every is not None and every < 1:
        raise InputError(f"--every must be a frame count of at least 1; got {every}.")
    if seconds is not None:
        validate_interval_seconds(seconds)


def _find_videos(sources: Sequence[str | Path]) -> tuple[dict[Path, str], list[Path]]:
    """Find the videos in `sources`.

    Returns:
        Each video's path relative to its source, without the suffix; subdirectories stay, as they may be splits. Then
        the still images in the directories.
    """
    reject_cameras(sources)
    stems_by_video = {}
    still_paths: list[Path] = []
    resolved_paths = set()
    for source in sources:
        source_path = Path(os.path.abspath(os.path.expanduser(source)))
        if source_path.is_dir():
            base_directory = source_path
            paths = list_files(source_path)
            video_paths = [path for path in paths if is_video(path)]
            still_paths += filter(is_still_image, paths)
        else:
            base_directory = source_path.parent
            video_paths = [source_path]
        for video_path in video_paths:
            if video_path.resolve() not in resolved_paths:
                resolved_paths.add(video_path.resolve())
                stems_by_video[video_path] = video_path.relative_to(base_directory).with_suffix("").as_posix()
    if not stems_by_video:
        source_names = format_truncated_list(sources) or "The source"
        raise InputError(f"{source_names} contains no videos. Specify video files, or directories of them.")
    return stems_by_video, still_paths
