"""Time series of counts with bounded memory."""

from collections.abc import Mapping

from pydantic import BaseModel

MAX_POINTS = 1500  # per series after downsampling; a series is downsampled at twice this length

SeriesKey = tuple[str, ...]  # ("count", "raw", "low" or "high", zone, class) or ("in", "out" or "net", gate, class)
TimelinePoint = tuple[float, int | None]  # time_s, and the value from then on (None if unknown)


class TimelineState(BaseModel):
    """One camera's entry in `timelines.json`."""

    end_s: float = 0.0
    step_s: float = 0.01
    series: list[tuple[SeriesKey, list[TimelinePoint]]] = []


class Timeline:
    """Step functions of time, stored as change points.

    Args:
        state: The state saved before a restart. Its series get a gap from `state.end_s` to the next value.
    """

    def __init__(self, state: TimelineState | None = None) -> None:
        state = state or TimelineState()
        self.end_s = state.end_s
        self.step_s = state.step_s
        self.series = {key: [*points, (state.end_s, None)] for key, points in state.series}

    def to_state(self) -> TimelineState:
        return TimelineState(end_s=self.end_s, step_s=self.step_s, series=list(self.series.items()))

    def add_values(self, time_s: float, values: Mapping[SeriesKey, int | None]) -> None:
        self.end_s = time_s
        for key, value in values.items():
            points = self.series.setdefault(key, [])
            if not points or points[-1][1] != value:
                points.append((time_s, value))
            if len(points) > 2 * MAX_POINTS:
                self.series[key] = self._downsample_points(points)

    def _downsample_points(self, points: list[TimelinePoint]) -> list[TimelinePoint]:
        """Keep the last point of each interval of `step_s` seconds."""
        duration_s = self.end_s - points[0][0]
        self.step_s = max(self.step_s, duration_s / MAX_POINTS)
        last_point_by_interval = {time_s // self.step_s: (time_s, value) for time_s, value in points}
        return list(last_point_by_interval.values())
