"""Selection of the images and video frames for `distill`, and their labeling by the teacher."""

import logging
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from livestock_vision.datasets.dataset import (
    MODEL_LABELLED_FIELD,
    AnnotatedDataset,
    Sample,
    infer_split_from_path,
    remap_sample_classes,
)
from livestock_vision.datasets.file_index import FileIndex
from livestock_vision.datasets.frame_directory import FrameDirectory
from livestock_vision.datasets.held_out import HeldOutIndex
from livestock_vision.datasets.readers import NoAnnotationsError, read_annotations
from livestock_vision.datasets.similarity import compute_thumbnail
from livestock_vision.datasets.validation import log_issues, validate_image
from livestock_vision.errors import InputError, format_truncated_list
from livestock_vision.inference.frames import FrameStatus
from livestock_vision.inference.pipeline import predict_sources
from livestock_vision.inference.predictor import Predictor
from livestock_vision.inference.sources import InputSource
from livestock_vision.labeling.proposals import MIN_SCORE_FRACTION, compute_uncertainty, select_detections
from livestock_vision.media.discovery import PSEUDO_LABEL_MARKER
from livestock_vision.media.file_types import is_image, is_video
from livestock_vision.media.frame_filters import drop_blurred_frames, drop_similar_frames
from livestock_vision.media.frame_sampler import FrameSampler, IntervalSelector
from livestock_vision.media.images import UnreadableImageError, read_image_size
from livestock_vision.media.video import Frame, UnreadableVideoError, VideoReader
from livestock_vision.structures.instances import Instances
from livestock_vision.utils.output_directory import OutputDirectory
from livestock_vision.utils.progress import map_in_threads
from livestock_vision.utils.sampling import select_evenly_spaced

logger = logging.getLogger(__name__)

# The number of evenly spaced frames, over all videos, that are compared with the held-out images.
MAX_PROBED_FRAMES = 10_000
_HELD_OUT_SPLITS = ("val", "test")


class ExclusionReason(StrEnum):
    """Why an image or a sampled frame is not added to the training images."""

    HELD_OUT = "held_out"
    UNKNOWN_GROUP = "unknown_group"
    IN_TRAIN_SPLIT = "in_train_split"
    DUPLICATE = "duplicate"
    BLURRED_OR_SIMILAR = "blurred_or_similar"
    OVER_LIMIT = "over_limit"
    BLANK = "blank"
    UNCERTAIN = "uncertain"


_REASON_DESCRIPTIONS = {
    ExclusionReason.HELD_OUT: "related to validation or test images",
    ExclusionReason.UNKNOWN_GROUP: "in no group of --data.group_by (rename them, or pass --data.group_by null)",
    ExclusionReason.IN_TRAIN_SPLIT: "already in the train split",
    ExclusionReason.DUPLICATE: "identical to another file",
    ExclusionReason.BLURRED_OR_SIMILAR: "blurred or nearly identical to the previous frame",
    ExclusionReason.OVER_LIMIT: "beyond --max_frames",
    ExclusionReason.BLANK: "blank",
    ExclusionReason.UNCERTAIN: "above --max_uncertainty",
}


@dataclass
class SourceSelection:
    """The outcome for the images and sampled frames of the sources.

    Attributes:
        annotated_samples: The images that keep their existing annotations.
        unlabeled_samples: The images that await the teacher's labels.
        pseudo_labeled_samples: The images that the teacher has labeled.
        excluded_counts: The number of other images and sampled frames, by reason.
        failed: The error message of each file that could not be read completely, by path.
    """

    annotated_samples: list[Sample] = field(default_factory=list)
    unlabeled_samples: list[Sample] = field(default_factory=list)
    pseudo_labeled_samples: list[Sample] = field(default_factory=list)
    excluded_counts: Counter[ExclusionReason] = field(default_factory=Counter)
    failed: dict[str, str] = field(default_factory=dict)

    @property
    def added_samples(self) -> list[Sample]:
        """The images that extend the train split."""
        return [*self.annotated_samples, *self.pseudo_labeled_samples]

    def format_exclusions(self) -> str:
        """Return a summary such as `3 blank; 2 above --max_uncertainty`, which is empty if nothing is excluded."""
        counts = {description: self.excluded_counts[reason] for reason, description in _REASON_DESCRIPTIONS.items()}
        return "; ".join(f"{count} {description}" for description, count in counts.items() if count)

    def format_failures(self) -> list[str]:
        return [f"{path} {reason}" for path, reason in self.failed.items()]


class _Video(NamedTuple):
    """A video with the length in its header, which is 0 if unknown."""

    source: InputSource
    frame_count: int
    duration_s: float


class SourceSelector:
    """Selects the images and frames that may extend the train split of a dataset.

    Args:
        dataset: The teacher's dataset, with resolved splits.
        unsplit_samples: The annotated images of that dataset that are in none of its splits.
        group_by: The dataset's `--data.group_by`.
        staging_directory: Where to write the extracted frames.

    Attributes:
        selection: The result so far.
    """

    def __init__(
        self,
        dataset: AnnotatedDataset,
        unsplit_samples: Sequence[Sample],
        group_by: str | None,
        staging_directory: Path,
    ) -> None:
        self.selection = SourceSelection()
        self._dataset = dataset
        self._held_out = HeldOutIndex(dataset, group_by)
        self._staging_directory = staging_directory
        self._annotated_by_digest = {sample.digest: sample for sample in unsplit_samples}
        # An image that is in two splits counts as held out.
        train_first_samples = sorted(dataset.samples, key=lambda sample: sample.split != "train")
        self._splits_by_digest = {sample.digest: sample.split for sample in train_first_samples}

    def select_samples(
        self, sources: Sequence[InputSource], directories: Sequence[Path], interval_seconds: float, max_frames: int
    ) -> SourceSelection:
        """Sort the images and the sampled frames of `sources` into `selection`.

        Args:
            sources: The image and video files.
            directories: The directories in which they were found, which may have annotations.
            interval_seconds: The minimum interval between the frames of a video.
            max_frames: The maximum number of frames from all videos.
        """
        mask_paths = {path for directory in directories for path in self._read_annotations(directory)}
        image_sources = [source for source in sources if not is_video(source.path) and source.path not in mask_paths]
        video_sources = [source for source in sources if is_video(source.path)]
        images = self._filter_images(self._read_images(image_sources))
        frames = self._read_images(self._extract_videos(video_sources, interval_seconds, max_frames))

        candidates = self._drop_known_samples([*images, *frames])
        unrelated_samples = self._held_out.exclude_relatives(candidates)
        self._count_excluded(ExclusionReason.HELD_OUT, len(candidates) - len(unrelated_samples))
        frame_samples = set(frames)
        unrelated_frames = [sample for sample in unrelated_samples if sample in frame_samples]
        excess_frames = set(unrelated_frames).difference(select_evenly_spaced(unrelated_frames, max_frames))
        self._count_excluded(ExclusionReason.OVER_LIMIT, len(excess_frames))

        for sample in unrelated_samples:
            if sample in excess_frames:
                continue
            if annotated_sample := self._annotated_by_digest.get(sample.digest):
                sample.instances = annotated_sample.instances
                self.selection.annotated_samples.append(sample)
            else:
                self.selection.unlabeled_samples.append(sample)
        return self.selection

    def _count_excluded(self, reason: ExclusionReason, count: int = 1) -> None:
        self.selection.excluded_counts[reason] += count

    def _read_annotations(self, directory: Path) -> list[Path]:
        """Register the annotations of `directory`, if it is a dataset, and return its images that are masks."""
        # Its labels would count as annotations, without the record of their teacher's training images.
        if (directory / PSEUDO_LABEL_MARKER).exists():
            raise InputError(
                f"SOURCE {directory} holds the pseudo-labels of an earlier `livestock distill`. Pass the original "
                "images or videos to label them again, or pass this directory to `fit` as --data.pseudo_labels."
            )
        if directory.resolve().is_relative_to(self._dataset.root):
            return list(FileIndex(directory).mask_images)
        try:
            source_dataset = read_annotations(directory)
        except NoAnnotationsError:
            return []
        except InputError as error:  # The file may be unrelated to the images, such as a camera's log.
            logger.warning("%s", error)
            return []
        log_issues(source_dataset.blocking_issues)
        samples = [sample for sample in source_dataset.samples if not sample.box_only_count]
        remap_sample_classes(samples, tuple(self._dataset.classes), directory)
        for sample, _ in zip(samples, map_in_threads(validate_image, samples, "Validating images"), strict=True):
            self._annotated_by_digest.setdefault(sample.digest, sample)
            if sample.split in _HELD_OUT_SPLITS:
                self._splits_by_digest.setdefault(sample.digest, sample.split)
        return list(FileIndex(directory).mask_images)

    def _read_images(self, sources: Sequence[InputSource]) -> list[Sample]:
        samples = []
        for source, result in zip(sources, map_in_threads(self._read_image, sources, "Reading images"), strict=True):
            if isinstance(result, str):
                self.selection.failed[str(source.path)] = result
                continue
            if annotated_sample := self._annotated_by_digest.get(result.digest):
                result.fields = annotated_sample.fields
            samples.append(result)
        return samples

    def _read_image(self, source: InputSource) -> Sample | str:
        """Return a sample with no instances, or the reason that the file is unusable."""
        try:
            instances = Instances(read_image_size(source.path), [], [], tuple(self._dataset.classes))
        except UnreadableImageError as error:
            return error.reason
        if not is_image(source.path):
            return "does not have the suffix of an image or a video. Rename it."
        sample = Sample(self._get_name_in_dataset(source.path) or source.name, source.path, instances)
        issue = validate_image(sample)
        return issue.message if issue else sample

    def _get_name_in_dataset(self, path: Path) -> str | None:
        path = path.parent.resolve() / path.name
        return path.relative_to(self._dataset.root).as_posix() if path.is_relative_to(self._dataset.root) else None

    def _filter_images(self, samples: Sequence[Sample]) -> list[Sample]:
        """Drop the new images whose path may put them with held-out images."""
        kept_samples = []
        for sample in samples:
            is_new = sample.digest not in self._splits_by_digest
            if is_new and (reason := self._check_path(sample.path, sample.fields)):
                self._count_excluded(reason)
            else:
                kept_samples.append(sample)
        return kept_samples

    def _check_path(self, path: Path, fields: dict[str, str]) -> ExclusionReason | None:
        name_in_dataset = self._get_name_in_dataset(path)
        if name_in_dataset and infer_split_from_path(name_in_dataset) in _HELD_OUT_SPLITS:
            return ExclusionReason.HELD_OUT
        if is_video(path) and self._held_out.has_video(path.as_posix()):
            return ExclusionReason.HELD_OUT
        is_in_held_out_group = self._held_out.has_group(name_in_dataset or path.as_posix(), fields)
        if is_in_held_out_group is None:
            return ExclusionReason.UNKNOWN_GROUP
        return ExclusionReason.HELD_OUT if is_in_held_out_group else None

    def _drop_known_samples(self, samples: Sequence[Sample]) -> list[Sample]:
        """Drop the images that are in a split already, and repeated ones."""
        samples_by_digest: dict[str, Sample] = {}
        for sample in samples:
            if split := self._splits_by_digest.get(sample.digest):
                self._count_excluded(ExclusionReason.IN_TRAIN_SPLIT if split == "train" else ExclusionReason.HELD_OUT)
            elif samples_by_digest.setdefault(sample.digest, sample) is not sample:
                self._count_excluded(ExclusionReason.DUPLICATE)
        return list(samples_by_digest.values())

    def _extract_videos(
        self, sources: Sequence[InputSource], interval_seconds: float, max_frames: int
    ) -> list[InputSource]:
        """Write the usable frames of the videos to the staging directory, and return them."""
        videos = []
        for video in self._read_video_headers(sources):
            if reason := self._check_path(video.source.path, fields={}):
                self._exclude_video(video, reason, max(math.ceil(video.duration_s / interval_seconds), 1))
            else:
                videos.append(video)

        # A multiple of the interval selects frames that `frames` extracts too, so `test` recognizes their digests.
        total_duration_s = sum(video.duration_s for video in videos)
        interval_seconds *= max(math.ceil(total_duration_s / interval_seconds / max_frames), 1)
        probe_stride = max(math.ceil(sum(video.frame_count for video in videos) / MAX_PROBED_FRAMES), 1)
        if videos:
            logger.info("Sampling a frame every %g s from %d videos", interval_seconds, len(videos))
        frame_sources = []
        for index, video in enumerate(videos):
            directory = self._staging_directory / str(index)
            frame_sources += self._extract_video(video, directory, interval_seconds, probe_stride)
        return frame_sources

    def _read_video_headers(self, sources: Sequence[InputSource]) -> Iterator[_Video]:
        for source in sources:
            try:
                reader = VideoReader(source.path)
            except UnreadableVideoError as error:
                self.selection.failed[str(source.path)] = error.reason
                continue
            frame_count = reader.frame_count or 0
            yield _Video(source, frame_count, frame_count / reader.fps if reader.fps else 0)

    def _extract_video(
        self, video: _Video, directory: Path, interval_seconds: float, probe_stride: int
    ) -> list[InputSource]:
        """Extract one video, and in the same pass compare a denser sample of its frames with the held-out images."""
        is_new_interval = IntervalSelector(None, interval_seconds)
        sampled_indices = set()
        thumbnails: list[NDArray[np.float16]] = []

        def should_retrieve(frame_index: int, time_s: float) -> bool:
            if is_new_interval(frame_index, time_s):
                sampled_indices.add(frame_index)
                return True
            is_on_stride = frame_index % probe_stride == 0 and len(thumbnails) < 2 * MAX_PROBED_FRAMES
            return is_on_stride or frame_index in self._held_out.frame_indices

        def read_sampled_frames() -> Iterator[Frame]:
            for frame in sampler.read_frames():
                thumbnails.append(compute_thumbnail(frame.image))
                if frame.frame_index in sampled_indices:
                    yield frame

        path = video.source.path
        sampler = FrameSampler(path, should_retrieve)
        with OutputDirectory(directory, "frames") as output:
            frames = drop_similar_frames(drop_blurred_frames(read_sampled_frames()))
            frame_paths = list(FrameDirectory(output).write_frames(path, path.stem, frames))
        if sampler.error:
            self.selection.failed[str(path)] = sampler.error.reason
        if self._held_out.has_near_duplicate(thumbnails):
            self._held_out.add_video(path.as_posix())
            self._exclude_video(video, ExclusionReason.HELD_OUT, len(sampled_indices))
            return []
        self._count_excluded(ExclusionReason.BLURRED_OR_SIMILAR, len(sampled_indices) - len(frame_paths))
        video_name = Path(self._get_name_in_dataset(path) or video.source.name)
        return [InputSource(path, video_name.with_name(path.name).as_posix()) for path in frame_paths]

    def _exclude_video(self, video: _Video, reason: ExclusionReason, sampled_count: int) -> None:
        logger.info("%s is excluded: its frames are %s.", video.source.name, _REASON_DESCRIPTIONS[reason])
        self._count_excluded(reason, sampled_count)


def label_samples(selection: SourceSelection, teacher: Predictor, teacher_name: str, max_uncertainty: float) -> None:
    """Move each of `selection.unlabeled_samples` to `pseudo_labeled_samples`, or count it as excluded.

    Args:
        selection: The selected images.
        teacher: The model. Its detections at its own `threshold` become the labels.
        teacher_name: The value of the images' `model_labelled` field.
        max_uncertainty: The maximum `compute_uncertainty` of an image. An image with no score near the threshold is
            a negative example.
    """
    samples, selection.unlabeled_samples = selection.unlabeled_samples, []
    if not samples:
        return
    logger.info("Labeling %d images with the teacher, at its threshold of %.2f", len(samples), teacher.threshold)
    sources = [InputSource(sample.path, sample.name) for sample in samples]
    results = predict_sources(teacher.with_view_checks(False), sources, MIN_SCORE_FRACTION * teacher.threshold)
    for sample, result in zip(samples, results, strict=True):
        predictions = result.predictions
        if predictions is None:
            selection.failed[str(sample.path)] = result.error
        elif result.status is not FrameStatus.OK:
            selection.excluded_counts[ExclusionReason.BLANK] += 1
        elif len(predictions) and compute_uncertainty(predictions.scores, teacher.threshold) > max_uncertainty:
            selection.excluded_counts[ExclusionReason.UNCERTAIN] += 1
        else:
            detections = select_detections(predictions, teacher.threshold)
            # As in annotations, a box is that of its mask.
            sample.instances = Instances(detections.size, detections.masks, detections.classes, detections.names)
            sample.fields = {MODEL_LABELLED_FIELD: teacher_name}
            selection.pseudo_labeled_samples.append(sample)


def require_instances(selection: SourceSelection) -> None:
    """Raise `InputError` with the causes unless the selection adds an instance to the training data."""
    samples = selection.added_samples
    if any(len(sample.instances) for sample in samples):
        return
    causes = [
        f"{len(samples)} with no detection" if samples else "",
        selection.format_exclusions(),
        format_truncated_list([message.removesuffix(".") for message in selection.format_failures()], separator="; "),
    ]
    raise InputError(
        f"SOURCE has no usable image or frame: {'; '.join(filter(None, causes)) or 'it has only masks'}. "
        "Pass unlabeled images or videos of the teacher's classes that are unrelated to its validation and test images."
    )
