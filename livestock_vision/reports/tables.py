"""Tables, and their rendering as CSV and plain text."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from livestock_vision.utils.files import open_csv_writer


class Table(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[object]]


def write_table(path: Path, table: Table) -> None:
    """Write `table` as a CSV file."""
    with open_csv_writer(path, table.columns) as write_row:
        for row in table.rows:
            write_row(dict(zip(table.columns, row, strict=True)))


def format_cell(value: object) -> str:
    """Format a value for display: a float with three decimals, and None as `n/a`."""
    if value is None:
        return "n/a"
    return f"{value:.3f}" if isinstance(value, float) else str(value)


def format_text_table(table: Table) -> str:
    """Format `table` as left-aligned plain-text columns."""
    rows = [[str(value) for value in row] for row in (table.columns, *table.rows)]
    column_widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, column_widths)).rstrip() for row in rows)
