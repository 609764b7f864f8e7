from livestock_vision.counting.timeline import MAX_POINTS, Timeline

KEY = ("count", "all", "pig")


def test_long_series_is_downsampled_and_keeps_its_range():
    timeline = Timeline()
    for time_s in range(50_000):
        timeline.add_values(time_s, {KEY: time_s % 7})
    points = timeline.series[KEY]
    assert len(points) <= 2 * MAX_POINTS
    assert points[0][0] < 100
    assert points[-1] == (49_999, 49_999 % 7)


def test_restored_series_ends_with_gap():
    timeline = Timeline()
    timeline.add_values(1, {KEY: 3})
    timeline.add_values(2, {KEY: 3})
    assert Timeline(timeline.to_state()).series[KEY] == [(1, 3), (2, None)]
