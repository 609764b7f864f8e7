"""A `measure` result that is open in the landmark editor."""

import json
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from livestock_vision.datasets.dataset import compute_digest
from livestock_vision.datasets.store import StaleRevisionError
from livestock_vision.errors import InputError
from livestock_vision.measurement.landmark_files import (
    LANDMARKS_FILENAME,
    NamedLandmarks,
    parse_landmarks,
    read_landmark_entries,
    select_valid_points,
    write_landmarks,
)
from livestock_vision.measurement.measures import LANDMARKS
from livestock_vision.measurement.source_index import MEASUREMENTS_FILENAME, SourceEntry, read_source_index
from livestock_vision.media.file_types import is_image, is_video
from livestock_vision.media.images import ImageArray, read_image, read_image_size
from livestock_vision.media.video import VideoReader

LandmarkState = Literal["measured", "partial", "refused", "corrected"]


def find_result_directory(path: Path) -> Path | None:
    """Return the `measure` result that `path` or its `landmarks.json` denotes, or None for a dataset."""
    if path.name == LANDMARKS_FILENAME and path.is_file():
        return path.resolve().parent
    has_results = (path / MEASUREMENTS_FILENAME).is_file() and (path / LANDMARKS_FILENAME).is_file()
    return path.resolve() if has_results and not any(map(is_image, path.iterdir())) else None


@dataclass(frozen=True)
class ResultSource:
    """An image, or the key frame of a video."""

    name: str
    entry: SourceEntry

    def read_size(self) -> tuple[int, int]:
        """Return the upright height and width."""
        path = self._require_path()
        return VideoReader(path).size if is_video(path) else read_image_size(path)

    def read_pixels(self, min_longest_side: int) -> ImageArray:
        path = self._require_path()
        if not is_video(path):
            return read_image(path, min_longest_side)
        for frame in VideoReader(path).read_frames(lambda index, _time_s: index == self.entry.frame_index):
            return frame.image
        raise InputError(f"{path} has no frame {self.entry.frame_index}. Run `livestock measure` again.")

    @property
    def unconfirmed_landmarks(self) -> NamedLandmarks:
        """The estimate for a `partial` source. In `landmarks.json` it would bypass the checks that it failed."""
        return self.entry.landmarks if self.entry.reason else {}

    def get_state(self, landmarks: NamedLandmarks) -> LandmarkState:
        if len(landmarks) == len(LANDMARKS) and landmarks != self.entry.landmarks:
            return "corrected"
        if not self.entry.reason:
            return "measured"
        return "partial" if self.entry.landmarks else "refused"

    def _require_path(self) -> Path:
        path = Path(self.entry.path)
        if not path.is_file():
            raise InputError(f"{path} does not exist. Move it back, or run `livestock measure` on its new location.")
        if is_video(path) and self.entry.frame_index is None:
            raise InputError("A refused video cannot be corrected. Save one of its frames, and measure that image.")
        return path


class LandmarkProject:
    """The sources of a result and its `landmarks.json`, which is reread on each access so that no edit is lost.

    Attributes:
        sources: The sources, by an id that is safe in a URL.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.landmarks_path = directory / LANDMARKS_FILENAME
        self.sources = {
            _compute_json_digest(name): ResultSource(name, entry)
            for name, entry in read_source_index(directory).items()
        }
        self._save_lock = threading.Lock()
        read_landmark_entries(self.landmarks_path)  # Report an invalid file before the page opens.

    def read_states(self) -> dict[str, LandmarkState]:
        """Return the state of each source, by id."""
        entries = read_landmark_entries(self.landmarks_path)
        return {
            source_id: source.get_state(select_valid_points(entries.get(source.name)))
            for source_id, source in self.sources.items()
        }

    def load_landmarks(self, source: ResultSource) -> tuple[NamedLandmarks, str]:
        """Return the saved landmarks of `source`, or else its unconfirmed ones, and the revision of its entry."""
        landmarks = select_valid_points(read_landmark_entries(self.landmarks_path).get(source.name))
        return landmarks or source.unconfirmed_landmarks, _compute_json_digest(landmarks)

    def save_landmarks(self, source: ResultSource, landmarks: NamedLandmarks, revision: str) -> str:
        """Replace the entry of `source`, and return the new revision. Empty or unconfirmed `landmarks` remove it.

        Raises:
            StaleRevisionError: If the entry has changed since `revision`.
        """
        if landmarks:
            parse_landmarks(landmarks, source.name)
        landmarks = select_valid_points(landmarks)
        if landmarks == source.unconfirmed_landmarks:
            landmarks = {}
        with self._save_lock:
            entries = read_landmark_entries(self.landmarks_path)
            saved_landmarks = select_valid_points(entries.get(source.name))
            # Saving is idempotent, because the client retries a request whose response was lost.
            if saved_landmarks != landmarks and _compute_json_digest(saved_landmarks) != revision:
                raise StaleRevisionError
            entries[source.name] = landmarks
            write_landmarks(self.landmarks_path, {name: entry for name, entry in entries.items() if entry})
        return _compute_json_digest(landmarks)


def _compute_json_digest(content: Any) -> str:
    return compute_digest(json.dumps(content).encode())
