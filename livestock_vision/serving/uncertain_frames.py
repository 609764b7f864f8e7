"""A bounded directory of the frames that are most worth labeling."""

import math
import re
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from livestock_vision.counting.records import FrameRecord
from livestock_vision.datasets.frame_directory import ANNOTATION_SUFFIXES, FRAME_JPEG_QUALITY, format_frame_filename
from livestock_vision.errors import InputError
from livestock_vision.evaluation.uncertainty import compute_uncertainty
from livestock_vision.inference.frames import FrameStatus
from livestock_vision.media.frame_filters import compute_changed_fraction, create_thumbnail
from livestock_vision.media.images import read_image, write_jpeg
from livestock_vision.utils.files import create_directory, write_json
from livestock_vision.utils.locking import lock_directory
from livestock_vision.utils.text import read_json

LABEL_DIRECTORY = "to_label"
CANDIDATE_INTERVAL_SECONDS = 5.0
MIN_CHANGED_FRACTION = 0.05  # about two pigs that have changed places
_SCAN_INTERVAL_SECONDS = 60.0
_REPLACEMENT_MARGIN = 0.02
_INDEX_FILENAME = "to_label.json"
_MAX_STEM_LENGTH = 40
_MAX_UNCERTAINTY = 1.0
_UNTRAINED_STATUSES = (FrameStatus.UNFAMILIAR, FrameStatus.DARK, FrameStatus.OVEREXPOSED)


class _Index(BaseModel):
    annotation_time_ns: int = 0  # the latest modification time of an annotation file
    uncertainties: dict[str, dict[str, float]] = {}  # camera -> filename; only these files may be deleted


def compute_frame_uncertainty(scores: NDArray[np.float64], threshold: float) -> float:
    """Unlike an image that was chosen for labeling, a frame without a detection usually shows an empty lane or pen."""
    if not len(scores):
        return 0.0
    max_score = float(scores.max())
    return compute_uncertainty(scores, threshold) if max_score >= threshold else max_score / threshold / 2


class UncertainFrames:
    """Keeps each camera's least certain frames that differ from each other.

    Nothing changes while `livestock label` has the directory open. Once an annotation file in it changes, the frames
    so far are the user's: they are never deleted, and a new set begins.

    Args:
        directory: The directory of the frames.
        state_directory: The directory of the index.
        camera_names: The cameras, which get equal parts of `max_count`.
        max_count: The most frames in a set.
    """

    def __init__(self, directory: Path, state_directory: Path, camera_names: Sequence[str], max_count: int) -> None:
        self._directory = directory
        self._index_path = state_directory / _INDEX_FILENAME
        quota, remainder = divmod(max_count, len(camera_names))
        self._quotas = {name: quota + (index < remainder) for index, name in enumerate(camera_names)}
        self._next_times_s = dict.fromkeys(camera_names, -math.inf)
        self._next_scan_s = -math.inf
        self._index = _Index()
        with suppress(ValueError):  # without an index, the existing frames are kept
            self._index = _Index.model_validate(read_json(self._index_path))
        self._thumbnails: dict[str, NDArray[np.float32]] = {}
        for uncertainties in self._index.uncertainties.values():
            for filename in list(uncertainties):
                try:
                    self._thumbnails[filename] = create_thumbnail(read_image(directory / filename))
                except InputError:
                    del uncertainties[filename]

    def offer_frame(self, record: FrameRecord, uncertainty: float) -> None:
        """Save the frame of `record` if there is space, or if it is less certain than the frames it would replace."""
        time_s = record.time_s or 0.0
        is_usable = record.status in (FrameStatus.OK, *_UNTRAINED_STATUSES) and self._quotas[record.source]
        if record.image is None or not is_usable or time_s < self._next_times_s[record.source]:
            return
        self._next_times_s[record.source] = time_s + CANDIDATE_INTERVAL_SECONDS
        if record.status in _UNTRAINED_STATUSES:
            untrained_count = list(self._index.uncertainties.get(record.source, {}).values()).count(_MAX_UNCERTAINTY)
            if untrained_count >= self._quotas[record.source] / 2:  # otherwise one dark night would fill the quota
                return
            uncertainty = _MAX_UNCERTAINTY
        thumbnail = create_thumbnail(record.image)
        is_scan_due = time_s >= self._next_scan_s
        if not is_scan_due and self._select_replaced_files(record.source, thumbnail, uncertainty) is None:
            return
        self._next_scan_s = time_s + _SCAN_INTERVAL_SECONDS
        create_directory(self._directory)
        with suppress(InputError), lock_directory(self._directory):  # raises while `livestock label` is running
            self._release_frames()
            replaced_files = self._select_replaced_files(record.source, thumbnail, uncertainty)
            filename = format_frame_filename(_make_stem(record.source), record.frame)
            if replaced_files is None or (self._directory / filename).exists():
                return
            uncertainties = self._index.uncertainties.setdefault(record.source, {})
            for replaced_file in replaced_files:
                (self._directory / replaced_file).unlink()
                del uncertainties[replaced_file], self._thumbnails[replaced_file]
            uncertainties[filename] = uncertainty
            self._thumbnails[filename] = thumbnail
            write_json(self._index_path, self._index.model_dump())  # first, so that a crash leaves no unlisted frame
            write_jpeg(self._directory / filename, record.image, FRAME_JPEG_QUALITY)

    def _select_replaced_files(
        self, camera_name: str, thumbnail: NDArray[np.float32], uncertainty: float
    ) -> list[str] | None:
        """Return the similar frames and those beyond the quota, or None if one of them is at least as uncertain."""
        uncertainties = self._index.uncertainties.get(camera_name, {})
        distinct_files = [
            filename
            for filename in sorted(uncertainties, key=uncertainties.__getitem__, reverse=True)
            if compute_changed_fraction(thumbnail, self._thumbnails[filename]) > MIN_CHANGED_FRACTION
        ]
        replaced_files = sorted(uncertainties.keys() - distinct_files[: self._quotas[camera_name] - 1])
        is_better = all(uncertainty > uncertainties[filename] + _REPLACEMENT_MARGIN for filename in replaced_files)
        return replaced_files if is_better else None

    def _release_frames(self) -> None:
        """Remove from the index the frames that the user has deleted, or all if an annotation has changed."""
        paths = [path for path in self._directory.rglob("*") if path.suffix.lower() in ANNOTATION_SUFFIXES]
        annotation_time_ns = max((path.lstat().st_mtime_ns for path in paths), default=0)
        if annotation_time_ns != self._index.annotation_time_ns:
            self._index = _Index(annotation_time_ns=annotation_time_ns)
            self._thumbnails.clear()
        existing_files = {path.name for path in self._directory.iterdir()}
        for uncertainties in self._index.uncertainties.values():
            for filename in uncertainties.keys() - existing_files:
                del uncertainties[filename], self._thumbnails[filename]


def _make_stem(camera_name: str) -> str:
    """Return a part of a filename that is valid on every platform, and distinct for each camera."""
    stem = re.sub(r"[^\w-]", "_", camera_name)[:_MAX_STEM_LENGTH]
    return stem if stem == camera_name else f"{stem}-{zlib.crc32(camera_name.encode()):08x}"
