"""Detection of a pen whose count contradicts the expected one."""

from collections.abc import Mapping

from livestock_vision.counting.records import FrameRecord

_RECOVERY_RATE = 3.0  # the seconds of mismatch that one second of agreement cancels
_CLEAR_FRACTION = 0.5
_MIN_GAP_SECONDS = 30.0


class CountAlerts:
    """Flags each pen whose expected count has been outside its interval for `alert_seconds` of `ok` frames.

    The time is a leaky sum, so a single frame neither raises nor clears an alert.

    Args:
        expected_counts: By zone, summed over the classes.
        alert_seconds: The time of mismatch that raises an alert.
        mismatch_seconds: The sums from before a restart. They are updated in place.
        fps: The camera's target frame rate.

    Attributes:
        flagged_zones: The zones with an alert.
    """

    def __init__(
        self, expected_counts: Mapping[str, int], alert_seconds: float, mismatch_seconds: dict[str, float], fps: float
    ) -> None:
        self._expected_counts = expected_counts
        self._alert_seconds = alert_seconds
        self._mismatch_seconds = mismatch_seconds
        self._max_frame_seconds = max(_MIN_GAP_SECONDS, 2 / fps)
        self._previous_time_s: float | None = None
        self._keys = {zone: f"{zone}={count}" for zone, count in expected_counts.items()}
        for key in mismatch_seconds.keys() - self._keys.values():  # the expected count has been corrected
            del mismatch_seconds[key]
        self.flagged_zones = {zone for zone, key in self._keys.items() if mismatch_seconds.get(key, 0) >= alert_seconds}

    def add_record(self, record: FrameRecord, time_s: float) -> None:
        elapsed_s = 0.0 if self._previous_time_s is None else time_s - self._previous_time_s
        self._previous_time_s = time_s
        if not record.counts or elapsed_s > self._max_frame_seconds:
            return
        for zone, expected_count in self._expected_counts.items():
            # Without a calibration, the interval is the count itself.
            intervals = record.intervals[zone].values() if record.intervals else []
            bounds = intervals or [(count, count) for count in record.counts[zone].values()]
            is_mismatch = not sum(low for low, _ in bounds) <= expected_count <= sum(high for _, high in bounds)
            key = self._keys[zone]
            seconds = self._mismatch_seconds.get(key, 0.0) + elapsed_s * (1 if is_mismatch else -_RECOVERY_RATE)
            self._mismatch_seconds[key] = min(max(seconds, 0.0), self._alert_seconds)
            if seconds >= self._alert_seconds:
                self.flagged_zones.add(zone)
            elif seconds <= _CLEAR_FRACTION * self._alert_seconds:
                self.flagged_zones.discard(zone)
