"""Detect images and videos from outside a dataset that are related to its validation and test images."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np
from numpy.typing import NDArray

from livestock_vision.datasets.dataset import AnnotatedDataset, Sample
from livestock_vision.datasets.file_index import list_subpaths, normalize_path
from livestock_vision.datasets.groups import get_group_key
from livestock_vision.datasets.similarity import has_near_duplicate, parse_video_name
from livestock_vision.datasets.splits import exclude_held_out_relatives
from livestock_vision.errors import InputError
from livestock_vision.media.file_types import VIDEO_SUFFIXES

# Roboflow names a frame of `pen.mp4` as `pen_mp4-12`.
_VIDEO_SUFFIX_PATTERN = re.compile(f"[_.](?:{'|'.join(suffix[1:] for suffix in sorted(VIDEO_SUFFIXES))})$")
_FRAME_INDEX_PATTERN = re.compile(r"frame[-_ ]?(\d{1,18})", re.IGNORECASE)


class HeldOutIndex:
    """The videos, groups and thumbnails of the validation and test images of a dataset.

    Unlike within a dataset, directories do not distinguish videos, because the other files have another root.

    Args:
        dataset: A dataset with resolved splits.
        group_by: The dataset's `--data.group_by`.

    Attributes:
        frame_indices: The frame indices in the file names of the held-out images.
    """

    def __init__(self, dataset: AnnotatedDataset, group_by: str | None) -> None:
        self._dataset = dataset
        self._group_by = str(group_by) if group_by else None
        self._samples = [sample for sample in dataset.samples if sample.split != "train"]
        self._video_keys = {key for sample in self._samples if (key := _parse_video_key(sample.name))}
        self._group_keys = {get_group_key(sample, str(group_by)) for sample in self._samples} if group_by else set()
        self.frame_indices = {
            int(digits) for sample in self._samples for digits in _FRAME_INDEX_PATTERN.findall(sample.name)
        }

    def has_video(self, path: str) -> bool:
        """Return whether a held-out image is named as a frame of the video at `path`."""
        return _normalize_video_name(PurePosixPath(path).stem) in self._video_keys

    def add_video(self, path: str) -> None:
        """Treat all frames of the video at `path` as held out."""
        self._video_keys.add(_normalize_video_name(PurePosixPath(path).stem))

    def has_near_duplicate(self, thumbnails: Sequence[NDArray[np.float16]]) -> bool:
        """Return whether a held-out image is a near-duplicate of one of `thumbnails`."""
        return has_near_duplicate([np.asarray(sample.thumbnail) for sample in self._samples], thumbnails)

    def has_group(self, path: str, fields: dict[str, str] | None = None) -> bool | None:
        """Return whether the file at `path` is in a held-out group, or None if `group_by` does not apply to it.

        Any trailing subpath of `path` may correspond to a name in the dataset, so each is tried.
        """
        if self._group_by is None:
            return False
        fields = fields or {}
        if self._group_by in self._samples[0].fields and self._group_by not in fields:
            return None
        keys = set()
        for subpath in list_subpaths(path):
            with suppress(InputError):  # The pattern does not match.
                keys.add(get_group_key(replace(self._samples[0], name=subpath, fields=fields), self._group_by))
        if any(keys):
            keys.discard("")  # With `folder`, the key of every bare file name.
        return not keys.isdisjoint(self._group_keys) if keys else None

    def exclude_relatives(self, candidates: Sequence[Sample]) -> list[Sample]:
        """Return the `candidates` that are unrelated to all held-out images. One with an unknown group is kept."""
        unrelated_samples = set(exclude_held_out_relatives(candidates, self._dataset, group_by=None))
        return [
            sample
            for sample in candidates
            if sample in unrelated_samples
            and _parse_video_key(sample.name) not in self._video_keys
            and not self.has_group(sample.name, sample.fields)
        ]


def _parse_video_key(image_name: str) -> str | None:
    video_name = parse_video_name(PurePosixPath(image_name).stem)
    return _normalize_video_name(video_name) if video_name else None


def _normalize_video_name(name: str) -> str:
    """Remove a video suffix, and unify the case and the punctuation that annotation tools change."""
    return re.sub(r"[\W_]+", "_", _VIDEO_SUFFIX_PATTERN.sub("", normalize_path(name)))
