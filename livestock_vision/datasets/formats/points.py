"""Point labels: a CSV file with the columns `source`, `x` and `y`, and one row per animal.

A point is read as an instance with no mask, whose box is one pixel wide and high.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from livestock_vision.datasets.annotation_files import read_prefix
from livestock_vision.datasets.builder import DatasetBuilder, Shape, check_instance_count
from livestock_vision.datasets.class_names import infer_missing_class
from livestock_vision.datasets.geometry import parse_number
from livestock_vision.utils.csv_tables import NumberedRow, read_csv_table, to_snake_case

_SOURCE_TITLES = ("source", "image", "image_name", "image_path", "file", "filename", "file_name", "photo")
_CLASS_TITLES = ("class", "class_name", "label", "category", "species")
# With one of these columns, `x` and `y` are the corner of a box or a keypoint, and not an animal.
_OTHER_FORMAT_TITLES = ("w", "h", "width", "height", "keypoint", "landmark", "bodypart", "body_part")
_AMBIGUOUS_PATTERN = re.compile(r"[1-9]\d?([.,])\d{3}")
_DECIMAL_PATTERN = re.compile(r"-?\d+([.,])\d+")
_GROUPED_PATTERN = re.compile(r"[1-9]\d?(,\d{3}\.\d+|\.\d{3},\d+|[\s']\d{3}([.,]\d+)?)")
_BORDER_TOLERANCE = 1  # pixels


def _match_cell(*titles: str) -> str:
    """Return a lookahead for a line with a cell that is one of `titles`, with or without the unit."""
    names = "|".join(title.replace("_", "[ _-]?") for title in titles)
    return rf"""(?=(?:.*[,;\t|])?[\s"\ufeff]*(?:{names})(?:[ _(]+(?:px|pixels)\)?)?[ \xa0"]*(?:[,;\t|]|\r?$))"""


_HEADER_PATTERN = re.compile("^" + _match_cell(*_SOURCE_TITLES) + _match_cell("x") + _match_cell("y"), re.IGNORECASE)
_OTHER_HEADER_PATTERN = re.compile(_match_cell(*_OTHER_FORMAT_TITLES), re.IGNORECASE)


class _Point(NamedTuple):
    line_number: int
    class_name: str
    x: float
    y: float


def is_point_table(path: Path) -> bool:
    lines = read_prefix(path).splitlines()
    return any(_HEADER_PATTERN.match(line) and not _OTHER_HEADER_PATTERN.match(line) for line in lines)


def read_point_table(builder: DatasetBuilder, path: Path) -> None:
    """Add the CSV file at `path` to `builder`. A row with no `x` and no `y` marks an image with no animal."""
    points_by_source = _parse_table(builder, path)
    all_points = [point for points in points_by_source.values() for point in points]
    if all_points and max(max(point.x, point.y) for point in all_points) <= 1:
        raise ValueError("x and y are at most 1, so they are fractions of the image. Convert them to pixels")
    class_names = {point.class_name for point in all_points if point.class_name}

    # One image may be spelled in several ways, and its points must not be taken for conflicting annotations.
    sources_by_images = defaultdict(list)
    for source in points_by_source:
        images = tuple(builder.file_index.resolve_image_reference(source, path))
        sources_by_images[images, "" if images else source].append(source)
    for (images, _), sources in sources_by_images.items():
        points = [point for source in sources for point in points_by_source[source]]
        if repeated_count := len(points) - len({point[1:] for point in points}):
            message = f"the image has repeated points ({repeated_count}), which count as animals. Keep one of each."
            builder.add_issue(sources[0], "repeated_label", message)
        builder.add_sample(path, sources[0], list(images), partial(_create_shapes, points, class_names))


def _parse_table(builder: DatasetBuilder, path: Path) -> dict[str, list[_Point]]:
    table = read_csv_table(path, _HEADER_PATTERN)
    titles = [re.sub(r"_(px|pixels)$", "", to_snake_case(title)) for title in table.titles]
    source_index, x_index, y_index, class_index = (
        _find_column(titles, names) for names in (_SOURCE_TITLES, ["x"], ["y"], _CLASS_TITLES)
    )
    used_indices = source_index, x_index, y_index, class_index
    builder.ignored_fields.update(title for index, title in enumerate(titles) if title and index not in used_indices)

    cells = (_get_cell(row, index) for row in table.rows for index in (x_index, y_index))
    decimals = (_DECIMAL_PATTERN.fullmatch(cell) for cell in cells if not _AMBIGUOUS_PATTERN.fullmatch(cell))
    parse_coordinate = partial(_parse_coordinate, decimal_marks={match[1] for match in decimals if match})

    points_by_source: dict[str, list[_Point]] = {}
    for row in table.rows:
        source, x, y, class_name = (_get_cell(row, index) for index in used_indices)
        try:
            if any(row.cells[len(titles) :]):
                raise ValueError("the row has more cells than the header. Write decimals with a point, not a comma")
            if not source:
                raise ValueError("the source is empty. Name the image in every row")
            points = points_by_source.setdefault(source, [])
            if x or y:
                points.append(_Point(row.line_number, class_name, parse_coordinate(x), parse_coordinate(y)))
        except ValueError as error:
            raise ValueError(f"in line {row.line_number}, {error}") from None
    return points_by_source


def _find_column(titles: Sequence[str], names: Sequence[str]) -> int | None:
    """Return the index of the column with the first of `names` that occurs."""
    compact_titles = [title.replace("_", "") for title in titles]
    for name in names:
        compact_name = name.replace("_", "")
        if compact_titles.count(compact_name) > 1:
            raise ValueError(f"the header has several columns named {name}. Keep one of them")
        if compact_name in compact_titles:
            return compact_titles.index(compact_name)
    return None


def _get_cell(row: NumberedRow, index: int | None) -> str:
    return row.cells[index] if index is not None and index < len(row.cells) else ""


def _parse_coordinate(text: str, decimal_marks: set[str]) -> float:
    """`decimal_marks` are those of the file's unambiguous coordinates."""
    if (match := _AMBIGUOUS_PATTERN.fullmatch(text)) and decimal_marks != {match[1]}:
        raise ValueError(f"the coordinate {text} is ambiguous. Write it as {text.replace(match[1], '')} or {text}0")
    return parse_number(re.sub(r"[,.\s']", "", text, count=1) if _GROUPED_PATTERN.fullmatch(text) else text)


def _create_shapes(points: Sequence[_Point], class_names: set[str], height: int, width: int) -> Iterator[Shape]:
    check_instance_count(len(points))
    for line_number, class_name, x, y in points:
        if max(-x, -y, x - width, y - height) > _BORDER_TOLERANCE:
            raise ValueError(
                f"the point ({x:g}, {y:g}) in line {line_number} is outside the {width}x{height} image. "
                "Give x and y in pixels of the upright original image"
            )
        left, top = min(max(int(x), 0), width - 1), min(max(int(y), 0), height - 1)
        yield Shape(class_name or infer_missing_class(class_names), None, (left, top, left + 1, top + 1))
