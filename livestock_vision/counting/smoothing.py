"""Temporal smoothing of counts."""

import statistics
from collections import deque

import numpy as np
from numpy.typing import NDArray

CountArray = NDArray[np.int64]

WINDOW_SECONDS = 2.5
MAX_WINDOW_SECONDS = 60.0
SWITCH_FRACTION = 0.68  # of the window, so a step change has a latency of 1.7 s
_MAX_WEIGHT_TO_MEDIAN_RATIO = 3


class CountSmoother:
    """Median filter with hysteresis.

    A count switches to the median of the window only when `SWITCH_FRACTION` of the window is above it, or below it.

    Args:
        min_frame_count: The window is long enough for this many frames at the recent frame rate.
    """

    def __init__(self, min_frame_count: int = 0) -> None:
        self._min_frame_count = min_frame_count
        self._frame_intervals: deque[float] = deque(maxlen=min_frame_count)
        self._timestamps: deque[float] = deque()
        self._raw_counts: deque[CountArray] = deque()
        self._smoothed_counts: CountArray | None = None

    def smooth_counts(self, time_s: float, raw_counts: CountArray) -> CountArray:
        """Add a frame's `raw_counts`, which must have the same shape on every call, and return the smoothed counts."""
        if self._timestamps:
            self._frame_intervals.append(time_s - self._timestamps[-1])
        # The median ignores an outage, which therefore empties the window.
        frame_seconds = statistics.median_low(self._frame_intervals) if len(self._frame_intervals) > 1 else 0.0
        window_seconds = min(max(WINDOW_SECONDS, self._min_frame_count * frame_seconds), MAX_WINDOW_SECONDS)
        self._timestamps.append(time_s)
        self._raw_counts.append(raw_counts)
        while self._timestamps[0] <= time_s - window_seconds:
            self._timestamps.popleft()
            self._raw_counts.popleft()
        if self._smoothed_counts is None or len(self._timestamps) == 1:
            self._smoothed_counts = raw_counts
        elif (raw_counts != self._smoothed_counts).any():
            self._smoothed_counts = self._apply_hysteresis(self._smoothed_counts)
        return self._smoothed_counts

    def _apply_hysteresis(self, current_counts: CountArray) -> CountArray:
        window = np.array(self._raw_counts)
        weights = self._compute_frame_weights()
        fraction_above = np.average(window > current_counts, axis=0, weights=weights)
        fraction_below = np.average(window < current_counts, axis=0, weights=weights)
        should_switch = np.maximum(fraction_above, fraction_below) >= SWITCH_FRACTION
        if not should_switch.any():
            return current_counts
        median = np.quantile(window, 0.5, axis=0, method="inverted_cdf", weights=weights)
        return np.where(should_switch, median, current_counts).astype(np.int64)

    def _compute_frame_weights(self) -> NDArray[np.float64]:
        """Weight frames by duration, since the frame rate may vary. The cap stops a stall from dominating."""
        intervals = np.diff(self._timestamps)
        median_interval = np.sort(intervals)[(len(intervals) - 1) // 2]
        intervals = intervals.clip(max=_MAX_WEIGHT_TO_MEDIAN_RATIO * median_interval)
        return np.concatenate([intervals[:1], intervals]) + 1e-9
