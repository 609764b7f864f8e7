"""Reading numeric CSV tables with one row per source."""

import logging
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from livestock_vision.errors import InputError, format_truncated_list
from livestock_vision.measurement.number_cells import parse_number_cell
from livestock_vision.measurement.quantities import Quantity
from livestock_vision.measurement.table_headers import HeaderCell, match_columns, normalize_unit
from livestock_vision.utils.csv_tables import CSVTable, NumberedRow, read_csv_table

logger = logging.getLogger(__name__)

_MISSING_VALUES = ("", "-", "\N{EN DASH}", "\N{EM DASH}", "na", "n/a", "#n/a", "nan", "null", "none")
_SUMMARY_LABELS = ("total", "totals", "sum", "mean", "average")
_WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")
_HEADER_PATTERN = re.compile(r'(?:^|[,;\t|])["\s]{0,50}source["\s]{0,50}(?:[,;\t|]|$)', re.IGNORECASE)
_NOTE_TITLE_PATTERN = re.compile(r"note|comment|remark|description|observation", re.IGNORECASE)
_UNIT_CELL_PATTERN = re.compile(r"[(\[]?([^\W\d]{1,10}|°)[)\]]?")
_FORMULA_ESCAPE_PATTERN = re.compile(r"^'(?=[=+@-])")
_NO_SCALE_HINT = (
    "There is no scale, so the results are in pixels. Pass --rod, --marker_cm or --calibration; "
    "or, for lengths that are in pixels, add (px) to the header."
)


class SourceTable(NamedTuple):
    """The content of a table, by the source as it is written there.

    Attributes:
        values: The numbers of each source, by column. Empty cells, and rows without a number, are omitted.
        animals: The `animal` cell of each source that has one.
    """

    values: dict[str, dict[str, float]]
    animals: dict[str, str]


class _Cell(NamedTuple):
    source: str
    column: str
    text: str
    location: str
    values: dict[str, float]  # by decimal separator; only those in the column's range


def read_source_table(
    path: Path, quantities: Mapping[str, Quantity], requires_unit: Collection[str] = ()
) -> SourceTable:
    """Read a table that has a `source` column, and log the titles of its unused columns.

    Args:
        path: The CSV file.
        quantities: The numeric columns to read. The table must have one of them, or an `animal` column.
        requires_unit: The columns whose unit must be stated, in the header or in each cell.
    """
    if path.suffix.lower() in _WORKBOOK_SUFFIXES:
        raise InputError(f"{path} is a workbook. Export it as UTF-8 CSV.")
    table = read_csv_table(path, _HEADER_PATTERN)
    columns = [*quantities, "animal"]
    header = match_columns(table.titles, ["source", *columns], path)
    if "source" not in header or len(header) < 2:
        raise InputError(f"{path} requires a header row with `source` and at least one of {', '.join(columns)}.")
    table, header = _remove_annotation_rows(table, header)
    numeric_header = {column: cell for column, cell in header.items() if column in quantities}
    used_indices = {cell.column_index for cell in header.values()}
    unused_indices = [index for index in range(len(table.titles)) if index not in used_indices]
    _check_split_numbers(table, numeric_header, unused_indices, path)

    cells = []
    animals = {}
    line_numbers: dict[str, int] = {}
    for row in table.rows:
        texts = {column: _get_text(row, cell.column_index) for column, cell in header.items()}
        texts = {column: text for column, text in texts.items() if text.casefold() not in _MISSING_VALUES}
        source = texts.pop("source", "")
        animal = texts.pop("animal", "")
        if not texts and not (source and animal):
            continue
        location = f"{path}, line {row.line_number}"
        if not source:
            raise InputError(f"{location} has an empty `source`. Enter the source or remove the row.")
        if source in line_numbers:
            raise InputError(
                f"{path} has two rows for {source}, in lines {line_numbers[source]} and {row.line_number}. Remove one."
            )
        line_numbers[source] = row.line_number
        if animal:
            animals[source] = animal
        for column, text in texts.items():
            cell_location = f"{location}: the {header[column].title} of {source}"
            values = _parse_cell(text, quantities[column], header[column].unit, column in requires_unit, cell_location)
            cells.append(_Cell(source, column, text, cell_location, values))

    source_table = SourceTable(_resolve_decimal_separator(cells), animals)
    if unused_titles := [table.titles[index] for index in unused_indices if table.titles[index]]:
        logger.warning("%s: these columns are not used: %s.", path, format_truncated_list(unused_titles, max_items=30))
    return source_table


def _get_text(row: NumberedRow, index: int) -> str:
    return _FORMULA_ESCAPE_PATTERN.sub("", row.cells[index]) if index < len(row.cells) else ""


def _remove_annotation_rows(table: CSVTable, header: dict[str, HeaderCell]) -> tuple[CSVTable, dict[str, HeaderCell]]:
    """Remove the rows of totals and means, and move a row of units below the header into `header`."""
    source_index = header["source"].column_index
    rows = [row for row in table.rows if _get_text(row, source_index).casefold().rstrip(":") not in _SUMMARY_LABELS]
    if rows and not _get_text(rows[0], source_index) and not re.search(r"\d", "".join(rows[0].cells)):
        unit_row = rows.pop(0)
        for column, cell in header.items():
            match = _UNIT_CELL_PATTERN.fullmatch(_get_text(unit_row, cell.column_index).casefold())
            if match and not cell.unit:
                header = header | {column: cell._replace(unit=match[1])}
    return table._replace(rows=rows), header


def _check_split_numbers(
    table: CSVTable, numeric_header: Mapping[str, HeaderCell], unused_indices: Collection[int], path: Path
) -> None:
    """Reject a row in which an unquoted comma may have split a number, which shifts the later cells to the right."""
    text_indices = [index for index in unused_indices if _is_text_column(table, index)]
    min_cell_count = min((len(row.cells) for row in table.rows), default=0)
    for row in table.rows:
        location = f"{path}, line {row.line_number}"
        if any(row.cells[len(table.titles) :]):
            raise InputError(f"{location} has more cells than the header. Write 1.5, not 1,5, and 1300, not 1,300.")
        if table.delimiter != ",":
            continue
        has_extra_cell = len(row.cells) > max(len(table.titles), min_cell_count)
        number_indices = [index for index in text_indices if parse_number_cell(_get_text(row, index)).values]
        for column, (index, title, _) in numeric_header.items():
            integer, fraction = _get_text(row, index), _get_text(row, index + 1)
            if not integer.isdecimal() or not re.fullmatch(r"\d+\s*(cm|px|kg)?", fraction):
                continue
            # A scale is rarely a whole number, so the digits after it are suspect in any column.
            if column == "cm_per_px" or has_extra_cell or index < max(number_indices, default=0):
                raise InputError(
                    f"{location}: from the {title} on, a comma may have split a number, as in {integer},{fraction}. "
                    f"Write each number without a comma, or write {integer}.0 if these are separate cells."
                )


def _is_text_column(table: CSVTable, index: int) -> bool:
    texts = [_get_text(row, index) for row in table.rows]
    has_digits = [bool(re.search(r"\d", text)) for text in texts if text.casefold() not in _MISSING_VALUES]
    title = table.titles[index]
    return not title or bool(_NOTE_TITLE_PATTERN.search(title)) or 2 * sum(has_digits) <= len(has_digits)


def _parse_cell(
    text: str, quantity: Quantity, header_unit: str | None, requires_unit: bool, location: str
) -> dict[str, float]:
    """Return the values of a cell that are in range, by decimal separator."""
    values, cell_unit = parse_number_cell(text)
    if not values:
        raise InputError(f"{location} is {text[:40]}, which is not a number in {quantity.unit}.")
    stated_units = [normalize_unit(unit) for unit in (header_unit, cell_unit) if unit]
    if requires_unit and not stated_units:
        raise InputError(f"{location} has no unit. {_NO_SCALE_HINT}")
    for unit in stated_units:
        if unit != quantity.unit:
            hint = _NO_SCALE_HINT if requires_unit else f"Enter it in {quantity.unit}."
            raise InputError(f"{location} is in {unit}. {hint}")
    valid_values = {separator: value for separator, value in values.items() if quantity.contains(value)}
    if not valid_values:
        raise InputError(
            f"{location} is {text}; expected {quantity.format_range()}. Check its unit. Leave a missing value empty."
        )
    return valid_values


def _resolve_decimal_separator(cells: Collection[_Cell]) -> dict[str, dict[str, float]]:
    """Select each cell's value. One such as `1,300` follows the separator of the unambiguous cells, if they agree."""
    separators = {separator for cell in cells if len(cell.values) == 1 for separator in cell.values}
    values: dict[str, dict[str, float]] = {}
    for cell in cells:
        candidates = set(cell.values.values())
        if len(candidates) > 1 and len(separators) == 1:
            candidates = {cell.values[separator] for separator in separators}
        if len(candidates) > 1:
            decimal, integer = sorted(candidates)
            raise InputError(f"{cell.location} is {cell.text}, which is ambiguous. Write {integer:g} or {decimal:.4f}.")
        [values.setdefault(cell.source, {})[cell.column]] = candidates
    return values
