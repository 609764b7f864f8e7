"""Parse the lines of YOLO annotation files, which do not state what their values are.

After the class index comes a box, a polygon, or a box and keypoints. A prediction may append a score and a track id,
and its polygon may be empty.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from livestock_vision.datasets.formats.yolo_poses import MIN_CONCLUSIVE_LINE_COUNT, are_poses
from livestock_vision.utils.text import UnreadableFileError, read_text

_BOX_VALUE_COUNT = 4
_MIN_POLYGON_VALUE_COUNT = 6
_MAX_SAMPLED_LINES = 200  # per line length
_MAX_SHORT_OUTLINE_SIZE = 0.05  # as a fraction of the image size

Values = NDArray[np.float64]


class _LineEnding(NamedTuple):
    token_count: int
    last_values: list[float]
    has_possible_track_id: bool
    has_certain_track_id: bool


@dataclass
class LineLayout:
    """What the values of a dataset's lines are.

    Attributes:
        is_pose_dataset: Whether the dataset declares that keypoints follow each box.
        pose_lengths: The token counts of the lines in which keypoints follow a box.
        tracked_directories: The directories whose lines may end in a track id.
        polygon_directories: The directories that have polygons.
        scored_files: The files in which every line has a score.
    """

    is_pose_dataset: bool
    pose_lengths: set[int] = field(default_factory=set)
    tracked_directories: set[Path] = field(default_factory=set)
    polygon_directories: set[Path] = field(default_factory=set)
    scored_files: set[Path] = field(default_factory=set)

    def parse_line(self, tokens: list[str], path: Path) -> tuple[int, Values]:
        """Return a line's class index and its (N, 2) points: a polygon, a box's center and size, or none.

        Raises:
            ValueError: With a message that follows the line number.
        """
        numbers = _parse_numbers(tokens)
        class_index, values = numbers[0], numbers[1:]
        if self.is_pose_dataset or len(tokens) in self.pose_lengths:
            values = values[:_BOX_VALUE_COUNT]
        elif path.parent in self.tracked_directories and _ends_in_integer(tokens):
            values = values[:-1]
        has_score = len(values) % 2 == 1
        points = values[: len(values) - has_score].reshape(-1, 2)

        # A segmentation model predicts an outline of under three points for a mask of a few pixels.
        is_prediction = path in self.scored_files if has_score else not len(points)
        is_short = len(points) < 2 or (len(points) == 2 and np.ptp(points, axis=0).max() < _MAX_SHORT_OUTLINE_SIZE)
        if is_short and is_prediction and path.parent in self.polygon_directories:
            points = points[:0]
        elif len(points) < 2:
            raise ValueError("is not a class index followed by a box or a polygon")
        if not class_index.is_integer() or class_index < 0:
            raise ValueError("does not start with a class index")
        # Coordinates may lie up to half the image size outside the image. NaN fails the comparison.
        if not (np.abs(points - 0.5) <= 1).all():
            raise ValueError("has coordinates that are not fractions of the image size")
        return int(class_index), points


def read_tokens(path: Path) -> dict[int, list[str]]:
    """Return the tokens of each line that is not blank or a comment, by line number."""
    lines = enumerate(read_text(path).splitlines(), 1)
    return {line_number: tokens for line_number, line in lines if (tokens := line.partition("#")[0].split())}


def infer_layout(paths: Iterable[Path], is_pose_dataset: bool) -> LineLayout:
    """Infer the layout from all the annotation files, because a single line is often ambiguous."""
    layout = LineLayout(is_pose_dataset)
    if is_pose_dataset:
        return layout
    lines_by_length: dict[int, list[Values]] = defaultdict(list)
    endings_by_directory: dict[Path, dict[Path, list[_LineEnding]]] = defaultdict(dict)
    for path in paths:
        # The reader reports an invalid file.
        with suppress(UnreadableFileError, ValueError):
            lines = list(read_tokens(path).values())
            endings_by_directory[path.parent][path] = [_parse_ending(tokens) for tokens in lines]
            for tokens in lines:
                length = len(tokens)
                if length > _MIN_POLYGON_VALUE_COUNT and len(lines_by_length.get(length, ())) < _MAX_SAMPLED_LINES:
                    values = _parse_numbers(tokens[1:])
                    lines_by_length[length].append(values)
    for length, sampled_lines in lines_by_length.items():
        if are_poses(np.array(sampled_lines), is_only_length=len(lines_by_length) == 1):
            layout.pose_lengths.add(length)
    for directory, endings_by_file in endings_by_directory.items():
        _add_directory(layout, directory, endings_by_file)
    return layout


def _add_directory(layout: LineLayout, directory: Path, endings_by_file: dict[Path, list[_LineEnding]]) -> None:
    """Record whether the directory's lines other than poses have track ids, polygons and scores."""
    endings_by_file = {
        path: [ending for ending in endings if ending.token_count not in layout.pose_lengths]
        for path, endings in endings_by_file.items()
    }
    all_endings = [ending for endings in endings_by_file.values() for ending in endings]
    is_tracked = any(ending.has_certain_track_id for ending in all_endings) or (
        len(all_endings) >= MIN_CONCLUSIVE_LINE_COUNT and all(ending.has_possible_track_id for ending in all_endings)
    )
    if is_tracked:
        layout.tracked_directories.add(directory)
    for path, endings in endings_by_file.items():
        scores = []
        for ending in endings:
            track_id_count = int(is_tracked and ending.has_possible_track_id)
            value_count = ending.token_count - 1 - track_id_count
            if value_count >= _MIN_POLYGON_VALUE_COUNT:
                layout.polygon_directories.add(directory)
            if value_count % 2 == 1:
                scores.append(ending.last_values[-1 - track_id_count])
        # Some tools give manual annotations a score of exactly 0 or 1.
        if len(scores) == len(endings) and any(0 < score < 1 for score in scores):
            layout.scored_files.add(path)


def _parse_ending(tokens: list[str]) -> _LineEnding:
    last_values = _parse_numbers(tokens[-2:]).tolist()
    return _LineEnding(len(tokens), last_values, _ends_in_integer(tokens), _has_certain_track_id(tokens))


def _parse_numbers(tokens: list[str]) -> Values:
    """Parse numbers with decimal points or decimal commas."""
    try:
        return np.array([token.replace(",", ".") for token in tokens], np.float64)
    except ValueError:
        raise ValueError("is not a list of space-separated numbers") from None


def _ends_in_integer(tokens: list[str]) -> bool:
    """Return whether the last value may be a track id, which counts from 1 and has no decimal point."""
    is_box = len(tokens) == 1 + _BOX_VALUE_COUNT and tokens[-1] == "1"
    return len(tokens) > 1 and not is_box and tokens[-1].isdecimal() and float(tokens[-1]) > 0


def _has_certain_track_id(tokens: list[str]) -> bool:
    """Return whether the last value is a track id, and not the y of a vertex on the image's bottom edge."""
    if len(tokens) <= 1 + _BOX_VALUE_COUNT or not _ends_in_integer(tokens):
        return False
    values = _parse_numbers(tokens[1:])
    if values[-1] > 1 or len(values) % 2 == 1:
        return True
    points = values.reshape(-1, 2)
    outline = points[:-1]
    if len(outline) == 2:
        center, box_size = outline
        return bool((np.abs(center - 0.5) + box_size / 2 <= 0.501).all())
    # As a vertex, the score and the track id would be the tip of a spike.
    longest_edge = np.linalg.norm(outline - np.roll(outline, 1, axis=0), axis=1).max()
    return bool(np.linalg.norm(outline[[0, -1]] - points[-1], axis=1).min() > 1.5 * longest_edge)
