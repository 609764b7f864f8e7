"""Grouping the sources of one animal, which the `animal` column of a table identifies."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from livestock_vision.measurement.measures import SPECIES
from livestock_vision.measurement.source_names import match_source_names
from livestock_vision.measurement.tables import SourceTable, read_source_table

MeasurementTable = Mapping[str, Mapping[str, float]]  # values by source name and measure

MAX_HEIGHT_DEVIATION = 0.06  # of most of an animal's sources from their median, as a fraction of it


def read_animals(path: Path, source_paths: Mapping[str, Path]) -> dict[str, str]:
    """Return the animal name, by source name, of the sources that have one in an `--animals` table."""
    table = read_source_table(path, {})
    return match_animals(table, match_source_names(table.animals, source_paths, path))


def match_animals(table: SourceTable, keys_by_source: Mapping[str, str]) -> dict[str, str]:
    """Return the animal names of `table` by source name. Names that differ only in case get the first spelling."""
    spellings: dict[str, str] = {}
    names_by_key = {key: spellings.setdefault(name.casefold(), name) for key, name in table.animals.items()}
    if spellings.keys() <= {*SPECIES}:  # The column holds the species, and identifies no animal.
        return {}
    return {source_name: names_by_key[key] for source_name, key in keys_by_source.items() if key in names_by_key}


def group_sources(source_names: Iterable[str], animals: Mapping[str, str]) -> list[list[str]]:
    """Return the source names of each animal. A source without an animal name is an animal of its own."""
    groups: dict[tuple[bool, str], list[str]] = {}
    for source_name in source_names:
        groups.setdefault((source_name in animals, animals.get(source_name, source_name)), []).append(source_name)
    return list(groups.values())


def compute_medians(rows: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Return the median of each column over the rows that have it."""
    columns = dict.fromkeys(column for row in rows for column in row)
    return {column: statistics.median(row[column] for row in rows if column in row) for column in columns}


def describe_conflict(rows: Sequence[Mapping[str, float]]) -> str:
    """Return a rejection reason if the sources of one animal disagree about its height, or else an empty string."""
    heights = collect_heights(rows)
    if is_median_supported(heights, MAX_HEIGHT_DEVIATION):
        return ""
    return (
        f"Its sources give heights from {min(heights):.1f} to {max(heights):.1f}. "
        "Check the `animal` column and the scale of each source."
    )


def collect_heights(rows: Sequence[Mapping[str, float]]) -> list[float]:
    """Return the withers heights in `rows`, or the croup heights if there are none."""
    withers_heights = [row["withers_height"] for row in rows if "withers_height" in row]
    return withers_heights or [row["croup_height"] for row in rows if "croup_height" in row]


def is_median_supported(values: Sequence[float], max_deviation: float) -> bool:
    """Return whether most `values`, if any, are within the fraction `max_deviation` of their median."""
    if not values:
        return True
    median = statistics.median(values)
    return 2 * sum(abs(value / median - 1) <= max_deviation for value in values) > len(values)
