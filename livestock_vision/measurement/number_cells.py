"""Parsing a table cell as a number, with either decimal separator and with digit grouping."""

import math
import re
import unicodedata
from typing import NamedTuple

_CELL_PATTERN = re.compile(
    r"(?P<number>[+-]?[\d.,](?:[\d.,' ]{0,40}[\d.,])?(?:e[+-]?\d{1,3})?) *(?P<unit>cm|px|kg|°|deg|degrees)?\.?"
)
_NUMBER_PATTERNS = {
    decimal_separator: re.compile(
        rf"""
        [+-]?
        (?: \d* | [1-9]\d{{0,2}} (?:[{group_separator}'\ ]\d{{3}})+ )
        (?: [{decimal_separator}]\d* )?
        (?: e[+-]?\d+ )?
        """,
        re.VERBOSE,
    )
    for decimal_separator, group_separator in (".,", ",.")
}
_TYPOGRAPHIC_CHARACTERS = str.maketrans({"\N{MINUS SIGN}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"})


class NumberCell(NamedTuple):
    """The possible values of a cell, by the decimal separator that each assumes: `1,300` is 1300 or 1.3."""

    values: dict[str, float]
    unit: str | None


def parse_number_cell(text: str) -> NumberCell:
    """Parse `text`. If it is not a number, the result has no values."""
    # A leading apostrophe marks a spreadsheet cell as text. NFKC replaces no-break spaces and full-width digits.
    text = unicodedata.normalize("NFKC", text).translate(_TYPOGRAPHIC_CHARACTERS).casefold().removeprefix("'")
    match = _CELL_PATTERN.fullmatch(text)
    if match is None or not re.match(r"\W*\d", match["number"]):
        return NumberCell({}, None)
    values = {}
    for decimal_separator, pattern in _NUMBER_PATTERNS.items():
        if pattern.fullmatch(match["number"]):
            value = float(re.sub(rf"[^\de+\-{decimal_separator}]", "", match["number"]).replace(",", "."))
            if math.isfinite(value):
                values[decimal_separator] = value
    return NumberCell(values, match["unit"])
