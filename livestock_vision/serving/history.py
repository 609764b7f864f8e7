"""The last day of one camera, per minute, for the dashboard's plots."""

import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any

from livestock_vision.counting.zones import Zones
from livestock_vision.utils.files import escape_csv_formula

HISTORY_MINUTES = 24 * 60
ACTIVITY_KEYS = ("mean_count", "moving_fraction", "mean_speed")

Series = dict[int, list[Any]]  # by minute since the Unix epoch


class CameraHistory:
    """Collects rows of `activity.csv` and `crossings.csv`, as they are written or as they are read back."""

    def __init__(self, zones: Zones) -> None:
        self._zones: dict[str, Series] = {name: {} for name in zones.pen_names}
        self._gates: dict[str, Series] = {name: {} for name in zones.gates}
        self._lock = threading.Lock()

    def add_activity(self, rows: Iterable[Mapping[str, Any]]) -> None:
        for row in rows:
            with self._lock, suppress(KeyError, ValueError):  # a zone that was removed, or a file that was edited
                values = [None if row[key] in (None, "") else float(row[key]) for key in ACTIVITY_KEYS]
                _insert_minute(_find_series(self._zones, row["zone"]), row["time"], values)

    def add_crossings(self, rows: Iterable[Mapping[str, Any]]) -> None:
        for row in rows:
            with self._lock, suppress(KeyError, ValueError):
                totals = _insert_minute(_find_series(self._gates, row["gate"]), row["time"], [0, 0])
                totals[row["direction"] == "out"] += 1

    def to_dict(self, timestamp: float) -> dict[str, Any]:
        """Return the day up to the Unix time `timestamp`: [minute, *values] points by zone and by gate."""
        end_minute = int(timestamp // 60)
        start_minute = end_minute - HISTORY_MINUTES

        def list_points(series: Series) -> list[list[Any]]:
            return [[minute, *series[minute]] for minute in sorted(series) if start_minute <= minute <= end_minute]

        with self._lock:
            return {
                "start_minute": start_minute,
                "end_minute": end_minute,
                "zones": {name: list_points(series) for name, series in self._zones.items()},
                "gates": {name: list_points(series) for name, series in self._gates.items()},
            }


def _find_series(series_by_name: Mapping[str, Series], name: str) -> Series:
    """Return the series of `name`, which has a formula escape if it was read from a file."""
    if name in series_by_name:
        return series_by_name[name]
    return {escape_csv_formula(key): series for key, series in series_by_name.items()}[name]


def _insert_minute(series: Series, iso_time: str, values: list[Any]) -> list[Any]:
    """Return the values of the minute of `iso_time`, which are `values` unless it has some."""
    values = series.setdefault(int(datetime.fromisoformat(iso_time).timestamp() // 60), values)
    if len(series) > HISTORY_MINUTES + 1:
        del series[next(iter(series))]
    return values
