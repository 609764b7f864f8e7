"""The tape measurements of a `--truth` table."""

import statistics
from collections.abc import Mapping
from pathlib import Path

from livestock_vision.errors import InputError
from livestock_vision.measurement.animals import MeasurementTable, group_sources, match_animals
from livestock_vision.measurement.measures import LENGTHS, MEASURES, Species
from livestock_vision.measurement.quantities import INDIRECT_MEASURES, WEIGHT, LengthUnit, get_quantity
from livestock_vision.measurement.source_names import match_source_names
from livestock_vision.measurement.tables import read_source_table

# Between the largest and smallest tape value of one animal. A larger ratio means that two animals share a name.
MAX_LENGTH_RATIO = 1.1
MAX_WEIGHT_RATIO = 1.25


def read_ground_truth(
    path: Path,
    source_paths: Mapping[str, Path],
    species: Species,
    unit: LengthUnit,
    measures: tuple[str, ...] = MEASURES + INDIRECT_MEASURES,
) -> tuple[MeasurementTable, dict[str, str]]:
    """Read `measures` from a table whose lengths are in `unit`.

    Returns:
        The tape values and the animal name of each source, by source name. The rows of one animal share their values.
    """
    quantities = {measure: get_quantity(measure, species, unit) for measure in measures}
    table = read_source_table(path, quantities, requires_unit=LENGTHS if unit == "px" else ())
    keys_by_source = match_source_names([*(table.values | table.animals)], source_paths, path)
    animals = match_animals(table, keys_by_source)

    ground_truth: dict[str, dict[str, float]] = {}
    for source_names in group_sources(keys_by_source, animals):
        rows = [table.values.get(keys_by_source[source_name], {}) for source_name in source_names]
        shared_values = {}
        for measure in measures:
            values = [row[measure] for row in rows if measure in row]
            if not values:
                continue
            if max(values) > (MAX_WEIGHT_RATIO if measure == WEIGHT else MAX_LENGTH_RATIO) * min(values):
                raise InputError(
                    f"{path}: the animal {animals[source_names[0]]} has a {measure} of both {min(values):g} and "
                    f"{max(values):g}. Correct one, or use different names in the `animal` column."
                )
            shared_values[measure] = statistics.median(values)
        ground_truth |= {name: shared_values | row for name, row in zip(source_names, rows, strict=True)}
    return ground_truth, animals
