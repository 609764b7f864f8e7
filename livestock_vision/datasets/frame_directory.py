"""Write extracted video frames to a directory without replacing annotated frames or those of another video."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from livestock_vision.datasets.file_index import MASK_DIRECTORY_PATTERN, STORE_DIRECTORY, normalize_path
from livestock_vision.media.discovery import list_files
from livestock_vision.media.images import encode_jpeg
from livestock_vision.media.video import Frame, UnreadableVideoError, VideoReader
from livestock_vision.utils.files import write_bytes
from livestock_vision.utils.output_directory import OutputDirectory

_FRAME_PATH_PATTERN = re.compile(r"(?P<stem>.+)_frame_(?P<index>\d{6,})\.jpg")
ANNOTATION_SUFFIXES = (".json", ".txt", ".png", ".xml")
FRAME_JPEG_QUALITY = 95


def format_frame_filename(stem: str, frame_index: int) -> str:
    """Return a name that keeps the frames of one video or camera in one split."""
    return f"{stem}_frame_{frame_index:06}.jpg"


class FrameDirectory:
    """A directory of `<stem>_frame_<index>.jpg` files, in which each video has a distinct stem.

    Args:
        output: The open output directory. It is created when the first frame is written.
    """

    def __init__(self, output: OutputDirectory) -> None:
        self._output = output
        self._is_protected = False
        # These two hold normalized stems, because the file system may be case-insensitive.
        self._existing_frames: dict[str, dict[int, Path]] = defaultdict(dict)
        self._reserved_stems: set[str] = set()
        self._recorded_stems_by_video: dict[Path, list[str]] = {}
        if output.path is not None:
            self._scan_directory(output.path)

    def write_frames(self, video_path: Path, preferred_stem: str, frames: Iterable[Frame]) -> Iterator[Path]:
        """Write the frames of a video, and yield the path of each.

        The frames that an earlier run recorded for this video are deleted, unless they may have been annotated.

        Args:
            video_path: The video, which must not be passed twice.
            preferred_stem: The relative path prefix of the frame files. If another video uses it, the name of the
                video's directory is prepended.
            frames: The frames to write.

        Raises:
            UnreadableVideoError: A frame would replace a different image.
        """
        stem = self._assign_stem(video_path, preferred_stem)
        for position, frame in enumerate(frames):
            directory = self._output.create()
            # Delete only after a frame is decoded, so that a video that became unreadable keeps its frames.
            if position == 0:
                self._output.set_owner(_get_owner(video_path))
                if not self._is_protected:
                    self._output.remove_recorded_files()
            image_path = directory / format_frame_filename(stem, frame.frame_index)
            encoded_frame = encode_jpeg(frame.image, FRAME_JPEG_QUALITY)
            if not image_path.exists():
                write_bytes(image_path, encoded_frame)
            elif image_path.read_bytes() != encoded_frame:
                reason = f"would replace {image_path}, a different image that may be annotated. Rename the video."
                raise UnreadableVideoError(video_path, reason)
            yield image_path

    def _scan_directory(self, directory: Path) -> None:
        files = list_files(directory)
        self._is_protected = bool(files) and _may_have_annotations(directory.resolve(), files)
        stems_by_path = {}
        for path in files:
            if match := _FRAME_PATH_PATTERN.fullmatch(path.relative_to(directory).as_posix()):
                stems_by_path[path] = match["stem"]
                self._existing_frames[normalize_path(match["stem"])][int(match["index"])] = path

        for owner in self._output.list_owners():
            video_path = Path(owner.split(":", maxsplit=2)[-1])
            # The frames of a video that has been moved or replaced are identified by content instead.
            if os.path.exists(video_path) and owner == _get_owner(video_path):
                recorded_paths = self._output.list_recorded_files(owner)
                stems = sorted({stems_by_path[path] for path in recorded_paths if path in stems_by_path})
                self._recorded_stems_by_video[video_path] = stems
                self._reserved_stems.update(normalize_path(stem) for stem in stems)

    def _assign_stem(self, video_path: Path, preferred_stem: str) -> str:
        """Return the stem of the video's recorded frames, or else reserve one that no other video uses."""
        stem = PurePosixPath(preferred_stem)
        for recorded_stem in self._recorded_stems_by_video.get(video_path.resolve(), []):
            if PurePosixPath(recorded_stem).parent == stem.parent:
                return recorded_stem
        while not self._is_stem_available(normalize_path(stem), video_path):
            stem = stem.with_name(f"{video_path.parent.name}_{stem.name}")
        self._reserved_stems.add(normalize_path(stem))
        return stem.as_posix()

    def _is_stem_available(self, normalized_stem: str, video_path: Path) -> bool:
        if normalized_stem in self._reserved_stems:
            return False
        existing_frames = self._existing_frames.get(normalized_stem)
        return not existing_frames or _is_source_of_frames(video_path, existing_frames)


def _get_owner(video_path: Path) -> str:
    """Return the record key of a video's frames. The size distinguishes recordings that reuse a path."""
    return f"frames:{video_path.stat().st_size}:{video_path.resolve()}"


def _is_source_of_frames(video_path: Path, paths_by_frame_index: dict[int, Path]) -> bool:
    """Return whether extracting these frame indices from the video reproduces every file byte for byte."""
    last_index = max(paths_by_frame_index)
    try:
        for frame in VideoReader(video_path).read_frames(lambda frame_index, _: frame_index in paths_by_frame_index):
            if paths_by_frame_index[frame.frame_index].read_bytes() != encode_jpeg(frame.image, FRAME_JPEG_QUALITY):
                return False
            if frame.frame_index == last_index:
                return True
    except UnreadableVideoError:  # Reported when the frames are extracted.
        return False
    return False


def _may_have_annotations(directory: Path, files: list[Path]) -> bool:
    """Return whether annotations may refer to the images among `files`, the contents of `directory`.

    They can be in the directory, next to it or to an `images` ancestor, or in the annotation store of any ancestor.
    """
    if any(path.suffix.lower() in ANNOTATION_SUFFIXES for path in files):
        return True
    image_directories = [directory, *(ancestor for ancestor in directory.parents if ancestor.name.lower() == "images")]
    for image_directory in image_directories:
        for sibling in image_directory.parent.glob("*"):
            if sibling.suffix.lower() == ".json" or MASK_DIRECTORY_PATTERN.fullmatch(sibling.name):
                return True
    return any(os.path.isdir(ancestor / STORE_DIRECTORY) for ancestor in directory.parents)
