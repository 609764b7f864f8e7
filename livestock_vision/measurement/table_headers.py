"""Matching the titles of a user's table to column names and units."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from livestock_vision.errors import InputError
from livestock_vision.utils.csv_tables import to_snake_case

_TITLE_WITH_UNIT_PATTERN = re.compile(
    r"""
    (?P<name>.{1,100}?)
    (?:
        \s*[(\[]\s*(?:in\s)?(?P<bracketed_unit>.*?)\s*[)\]]
        | [\s_,/]+(?:in[\s_])?(?P<trailing_unit>cm|px|pixels|°|deg|degrees|m|mm|in|inches|hands|hh|kg|lbs?)
    )
    """,
    re.VERBOSE,
)
_UNIT_ALIASES = {"°": "degrees", "deg": "degrees", "pixels": "px", "centimeters": "cm", "centimetres": "cm"}
# The names that the livestock literature uses for the same measures.
_COLUMN_ALIASES = {
    "withers_height": ("wither_height", "height_at_withers", "height_at_the_withers", "withers"),
    "croup_height": ("hip_height", "rump_height", "height_at_croup", "height_at_hip", "height_at_hips"),
    "chest_depth": ("depth_of_chest", "thoracic_depth"),
    "body_length": ("oblique_body_length", "body_oblique_length", "diagonal_body_length"),
    "heart_girth": ("chest_girth", "chest_circumference", "thoracic_circumference", "girth"),
    "weight_kg": ("weight", "live_weight", "liveweight", "body_weight", "bodyweight", "body_mass"),
    "animal": ("animal_id",),
}
_COLUMNS_BY_ALIAS = {alias: column for column, aliases in _COLUMN_ALIASES.items() for alias in aliases}


class HeaderCell(NamedTuple):
    column_index: int
    title: str
    unit: str | None  # the one that the title states


def normalize_unit(unit: str) -> str:
    return _UNIT_ALIASES.get(unit, unit)


def match_columns(titles: Sequence[str], columns: Collection[str], path: Path) -> dict[str, HeaderCell]:
    """Return the header cell of each of `columns` that has one. A column's own name takes precedence over an alias."""
    cells_by_name: dict[str, list[HeaderCell]] = {}
    for index, title in enumerate(titles):
        name, unit = _parse_title(title, columns)
        cells_by_name.setdefault(name, []).append(HeaderCell(index, title, unit))

    header = {}
    for column in columns:
        alias_cells = [cell for alias in _COLUMN_ALIASES.get(column, ()) for cell in cells_by_name.get(alias, [])]
        cells = cells_by_name.get(column, alias_cells)
        if len(cells) > 1:
            raise InputError(f"{path} has duplicate {column} columns: {cells[0].title}, {cells[1].title}. Remove one.")
        if cells:
            header[column] = cells[0]
    return header


def _parse_title(title: str, columns: Collection[str]) -> tuple[str, str | None]:
    """Return the name and the unit. A unit can be part of a column name: `Rod (cm)` gives `rod_cm`."""
    title = " ".join(unicodedata.normalize("NFKC", title).casefold().split())
    match = _TITLE_WITH_UNIT_PATTERN.fullmatch(title)
    if match is None or (to_snake_case(title) in columns and to_snake_case(match["name"]) not in columns):
        return to_snake_case(title), None
    name = to_snake_case(match["name"])
    if name not in columns and name not in _COLUMNS_BY_ALIAS:
        return to_snake_case(title), None
    return name, normalize_unit(match["bracketed_unit"] or match["trailing_unit"] or "") or None
