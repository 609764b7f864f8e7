"""The files that name the values of PNG masks: CVAT's `labelmap.txt`, CSV tables and class lists."""

import re
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, takewhile
from pathlib import Path

from livestock_vision.datasets.annotation_files import read_csv_records, read_prefix
from livestock_vision.datasets.class_names import is_background_name, is_ignore_name
from livestock_vision.datasets.file_index import FileIndex
from livestock_vision.datasets.formats.value_maps import ValueMap, pack_color
from livestock_vision.datasets.formats.yolo import CLASS_LIST_FILENAMES
from livestock_vision.datasets.geometry import parse_number
from livestock_vision.utils.text import UnreadableFileError, read_lines

_LABELMAP_FILENAME = "labelmap.txt"
_TABLE_FILENAMES = ("_classes.csv", "class_dict.csv")
# In order of precedence within one directory.
_FILENAMES = (_LABELMAP_FILENAME, *_TABLE_FILENAMES, *CLASS_LIST_FILENAMES)
_LABELMAP_LINE_PATTERN = re.compile(r"([^:]+?)\s*:\s*(?:(\d+)\s*,\s*(\d+)\s*,\s*(\d+))?\s*(?::.*)?")
_INDEXED_LINE_PATTERNS = (
    re.compile(r"(?P<index>\d{1,5})[\s:,=]+(?P<name>[^\W\d][^:]*)"),
    re.compile(r"(?P<name>[^:,=]+?)\s*[:,=]\s*(?P<index>\d{1,5})"),
)
_TABLE_HEADER_PATTERN = re.compile(r"pixel.?value|\br\W+g\W+b\b", re.IGNORECASE)


@dataclass
class ClassMap:
    """The names of mask values, including those of the background and of ignored regions.

    Attributes:
        names_by_color: The name of each packed color.
        names_by_index: The name of each gray level or palette index.
        listed_names: The lines of a plain list, whose values depend on the background's.
    """

    names_by_color: dict[int, str] = field(default_factory=dict)
    names_by_index: dict[int, str] = field(default_factory=dict)
    listed_names: list[str] = field(default_factory=list)

    @cached_property
    def class_names(self) -> list[str]:
        names = [*self.names_by_color.values(), *self.names_by_index.values(), *self.listed_names]
        return list(dict.fromkeys(name for name in names if _is_class_name(name)))

    def get_name(self, value_map: ValueMap, value: int) -> str | None:
        color = value_map.get_color(value)
        if color in self.names_by_color:
            return self.names_by_color[color]
        return None if value_map.is_color else self.names_by_index.get(value)

    def number_listed_names(self, used_values: set[int], background_value: int) -> None:
        """Assign consecutive values to the names of a plain list, given the values that the masks contain."""
        names = self.listed_names
        first_value = 0 if background_value and 0 in used_values else 1
        # A list that begins with the background has a line for every value. LabelMe's has `__ignore__` before it.
        header = list(takewhile(lambda name: not _is_class_name(name), names))
        if not background_value and any(map(is_background_name, header)):
            names = names[max(index for index, name in enumerate(header) if is_background_name(name)) + 1 :]
        elif not background_value or used_values != set(range(first_value, first_value + len(names))):
            names = list(filter(_is_class_name, names))
        else:  # The list has the background too, under a name such as `floor`.
            names = [name for value, name in enumerate(names, first_value) if value != background_value]
        values = (value for value in count(first_value) if value != background_value)
        self.names_by_index.update(zip(values, names, strict=False))


def list_class_map_files(file_index: FileIndex) -> list[Path]:
    paths = [path for path in file_index.files if path.name.lower() in _FILENAMES]
    return sorted(paths, key=lambda path: _FILENAMES.index(path.name.lower()))


def select_class_map_file(paths: list[Path], mask_directory: Path) -> Path | None:
    """Return the file that is nearest to `mask_directory`, because each split or export may have its own."""
    for directory in (mask_directory, *mask_directory.parents):
        if path := next((path for path in paths if path.parent == directory), None):
            return path
    return paths[0] if paths else None


def read_class_map(path: Path) -> ClassMap:
    if path.name.lower() in _TABLE_FILENAMES:
        return _read_table(path)
    lines = [line for line in read_lines(path) if not line.startswith("#")]
    if names_by_index := _parse_indexed_names(lines):
        return ClassMap(names_by_index=names_by_index)
    if path.name.lower() == _LABELMAP_FILENAME and any(":" in line for line in lines):
        # TensorFlow's label map has the same file name, but says nothing about masks.
        if any("{" in line for line in lines):
            return ClassMap()
        return _parse_labelmap(path, [line for line in lines if ":" in line])
    return ClassMap(listed_names=lines)


def _parse_indexed_names(lines: list[str]) -> dict[int, str]:
    """Parse lines such as `0 background`, `1: cow` or `cow: 1`. The result is empty for any other list."""
    for pattern in _INDEXED_LINE_PATTERNS:
        names_by_index = {int(match["index"]): match["name"] for line in lines if (match := pattern.fullmatch(line))}
        # Without index 0, the numbers may be part of the names, as in `1 week`.
        if len(names_by_index) == len(lines) and 0 in names_by_index:
            return names_by_index
    return {}


def _is_class_name(name: str) -> bool:
    return not is_background_name(name) and not is_ignore_name(name)


def _parse_labelmap(path: Path, lines: list[str]) -> ClassMap:
    """Parse lines of `name:R,G,B::`. In an indexed mask the background is 0, and the rest follow in order."""
    class_map = ClassMap()
    indices = count(1)
    for line in lines:
        match = _LABELMAP_LINE_PATTERN.fullmatch(line)
        if match is None:
            raise UnreadableFileError(path, f"has the line {line!r:.60}, which is not of the form name:R,G,B::")
        name = match[1]
        color = pack_color(*map(int, match.groups()[1:])) if match[2] else None
        if color is not None:
            class_map.names_by_color[color] = name
        if not is_background_name(name) and color != 0:
            class_map.names_by_index[next(indices)] = name
    # CVAT's background is black by default, whatever its name.
    if 0 in class_map.names_by_color and not any(map(is_background_name, class_map.names_by_color.values())):
        class_map.names_by_color[0] = "background"
    return class_map


def _read_table(path: Path) -> ClassMap:
    """Read Roboflow's `Pixel Value, Class` table, or a `name, r, g, b` table."""
    class_map = ClassMap()
    for record in read_csv_records(path, _TABLE_HEADER_PATTERN):
        name = record.get("class") or record.get("name")
        index = record.get("pixel_value", record.get("pixelvalue"))
        try:
            numbers = [
                int(parse_number(cell)) for cell in ([record[key] for key in "rgb"] if index is None else [index])
            ]
        except (KeyError, ValueError):
            name = None
        if not name:
            row = ", ".join(record.values())
            raise UnreadableFileError(path, f"has the row {row!r:.60}, which is not a pixel value and a class name.")
        if index is None:
            class_map.names_by_color[pack_color(*numbers)] = name
        else:
            class_map.names_by_index[numbers[0]] = name
    if not class_map.class_names and not read_prefix(path).lower().startswith("filename"):  # Or a table of image tags.
        raise UnreadableFileError(path, "has no header `Pixel Value, Class` with a row for each class below it.")
    return class_map
