"""The rows of `activity.csv`: each zone's mean count and motion per minute."""

from collections.abc import Mapping

from livestock_vision.counting.counter import FrameDetections, ZoneCounts
from livestock_vision.counting.motion import SpeedEstimator
from livestock_vision.counting.records import Row
from livestock_vision.counting.state import ActivityMinute, ActivitySums
from livestock_vision.counting.store import CountStore
from livestock_vision.counting.zones import Zones
from livestock_vision.media.images import ImageArray

MIN_MOVING_SPEED = 0.1  # body lengths per second


class ActivityRecorder:
    """Accumulates the activity of one source. The unfinished minute is in `store`'s state, so it survives a crash."""

    def __init__(self, source_name: str, zones: Zones, store: CountStore) -> None:
        self._source_name = source_name
        self._zone_names = zones.pen_names
        self._store = store
        self._speed_estimator = SpeedEstimator()

    def advance_time(self, time_s: float) -> tuple[Row, ...]:
        """Enter the minute that contains `time_s`, and return the rows of the minute that this completes."""
        minutes = self._store.state.activity_minutes
        minute_index = int((self._get_time_origin() + time_s) // 60)
        rows: tuple[Row, ...] = ()
        if self._source_name not in minutes or minutes[self._source_name].index != minute_index:
            rows = self.finish_minute()
            minutes[self._source_name] = ActivityMinute(index=minute_index)
        sums = minutes[self._source_name].zones
        for zone in self._zone_names:
            if zone not in sums:
                sums[zone] = ActivitySums()
        return rows

    def add_frame(
        self,
        image: ImageArray,
        detections: FrameDetections,
        animal_ids: Mapping[int, int],
        counts: ZoneCounts,
        time_s: float,
    ) -> None:
        """Add an `ok` frame to the minute of the last `advance_time`."""
        speeds = self._speed_estimator.estimate_speeds(image, detections, animal_ids, time_s)
        for zone, is_in_zone in zip(self._zone_names, detections.membership, strict=False):
            zone_speeds = [speed for index, speed in speeds.items() if is_in_zone[index]]
            sums = self._store.state.activity_minutes[self._source_name].zones[zone]
            sums.frame_count += 1
            sums.count_sum += sum(counts[zone].values())
            sums.sample_count += len(zone_speeds)
            sums.moving_count += sum(speed > MIN_MOVING_SPEED for speed in zone_speeds)
            sums.speed_sum += sum(zone_speeds)

    def finish_minute(self) -> tuple[Row, ...]:
        """Write and return the rows of the current minute, if there is one."""
        minute = self._store.state.activity_minutes.pop(self._source_name, None)
        if minute is None:
            return ()
        start_s = 60 * minute.index - self._get_time_origin()
        minute_fields: Row = {"source": self._source_name, "time_s": round(max(start_s, 0.0), 3)}
        if self._store.is_live:
            minute_fields["time"] = self._store.format_time(start_s + 0.5, timespec="seconds")  # despite rounding
        rows = tuple(
            {
                **minute_fields,
                "zone": zone,
                "frames": sums.frame_count,
                "mean_count": _compute_mean(sums.count_sum, sums.frame_count),
                "moving_fraction": _compute_mean(sums.moving_count, sums.sample_count),
                "mean_speed": _compute_mean(sums.speed_sum, sums.sample_count),
            }
            for zone, sums in minute.zones.items()
        )
        self._store.append_activity(rows)
        return rows

    def _get_time_origin(self) -> float:
        """A camera's minutes are those of the clock."""
        return self._store.state.start_timestamp if self._store.is_live else 0.0


def _compute_mean(total: float, count: int) -> float | None:
    return round(total / count, 3) if count else None
