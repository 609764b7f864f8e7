"""The reader of CSV files, as spreadsheet applications export them and as people type them."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from livestock_vision.utils.text import UnreadableFileError, read_text

_DELIMITERS = ",;\t|"
_NUMERIC_CELL_PATTERN = re.compile(r'[\s"]*\d[\d.,]*\s*\w{0,2}[\s"]*')
_UNCLOSED_QUOTE_REASON = 'has an unclosed quote (") in line {}, which hides the rows below it. Close or remove it.'


class NumberedRow(NamedTuple):
    line_number: int  # of its first line, from 1
    cells: list[str]


class CSVTable(NamedTuple):
    """A header and the rows below it, without blank rows and repeated headers. Cells are stripped of whitespace."""

    titles: list[str]
    rows: list[NumberedRow]
    delimiter: str


def read_csv_table(path: Path, header_pattern: re.Pattern[str]) -> CSVTable:
    """Read the table whose header is the first line that matches `header_pattern`. It is empty if none does."""
    lines = io.StringIO(read_text(path), newline="").readlines()
    header_index = next((index for index, line in enumerate(lines) if header_pattern.search(line)), None)
    if header_index is None:
        return CSVTable([], [], ",")
    delimiter = max(_DELIMITERS, key=lines[header_index].count)
    header, *rows = _parse_rows(lines, header_index, delimiter, path)
    return CSVTable(header.cells, [row for row in rows if any(row.cells) and row.cells != header.cells], delimiter)


def to_snake_case(title: str) -> str:
    return re.sub(r"\W+", "_", title.casefold()).strip("_")


def _parse_rows(lines: Sequence[str], start_index: int, delimiter: str, path: Path) -> Iterator[NumberedRow]:
    # Only an unclosed quote continues a row into the extra line. `strict` would also reject `"Bay" is lame`.
    reader = csv.reader(itertools.chain(lines[start_index:], ["\n"]), delimiter=delimiter, skipinitialspace=True)
    line_number = start_index + 1
    try:
        for cells in reader:
            last_line_number = start_index + reader.line_num
            if last_line_number > line_number and (last_line_number > len(lines) or _contains_row(cells, delimiter)):
                raise UnreadableFileError(path, _UNCLOSED_QUOTE_REASON.format(line_number))
            yield NumberedRow(line_number, [cell.strip() for cell in cells])
            line_number = last_line_number + 1
    except csv.Error as error:
        reason = f"is not valid CSV in line {line_number} ({error}). Check its quotes, or export it again."
        raise UnreadableFileError(path, reason) from None


def _contains_row(cells: Sequence[str], delimiter: str) -> bool:
    """Return whether a multiline cell contains a row: a line with a number in one of the row's numeric columns.

    That happens when a later quote, such as an inch mark, ends an unclosed one.
    """
    inner_rows = [line.split(delimiter) for cell in cells for line in cell.splitlines()[1:] if delimiter in line]
    first_row = delimiter.join(cells).splitlines()[0].split(delimiter)
    return any(
        _NUMERIC_CELL_PATTERN.fullmatch(inner_cell) and _NUMERIC_CELL_PATTERN.fullmatch(cell)
        for inner_row in inner_rows
        for outer_row in (cells, first_row)
        for inner_cell, cell in zip(inner_row, outer_row, strict=False)
    )
