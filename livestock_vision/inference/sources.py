"""Discovery of the input files of a command."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from livestock_vision.errors import InputError, format_truncated_list
from livestock_vision.media.discovery import list_files, log_skipped_files
from livestock_vision.media.file_types import is_media, is_video
from livestock_vision.media.urls import reject_cameras

Sources = str | Path | Sequence[str | Path]


class InputSource(NamedTuple):
    """An image, a video or a camera."""

    path: Path  # absolute for a file; `camera-<number>` for a camera
    name: str  # the path relative to the common parent of all sources, or the camera's redacted name


def find_sources(sources: Sources, include_videos: bool = False) -> list[InputSource]:
    """Expand files and directories to a list of distinct input files.

    A file that is missing or in an unsupported format stays in the list, to be reported as unreadable, unless no file
    exists at all.
    """
    arguments = [sources] if isinstance(sources, str | Path) else sources
    reject_cameras(arguments)
    roots = [Path(os.path.abspath(os.path.expanduser(argument))) for argument in arguments]
    paths: list[Path] = []
    for root in roots:
        if root.is_dir():
            media_paths = [path for path in list_files(root) if is_media(path)]
            paths += [path for path in media_paths if include_videos or not is_video(path)]
            if not include_videos:
                log_skipped_files([path for path in media_paths if is_video(path)], "videos")
        else:
            paths.append(root)
    if not any(path.exists() for path in paths):
        media_types = "images or videos" if include_videos else "images"
        reason = "does not exist" if paths else f"contains no {media_types}"
        subject = format_truncated_list(roots) or "The source"
        raise InputError(f"{subject} {reason}. Pass {media_types}, or directories that contain them.")
    common_parent = os.path.commonpath([root if root.is_dir() else root.parent for root in roots])
    return [InputSource(path, path.relative_to(common_parent).as_posix()) for path in dict.fromkeys(paths)]
