import pytest

from livestock_vision.counting.records import FrameRecord
from livestock_vision.inference.frames import FrameStatus
from livestock_vision.serving.alerts import CountAlerts


def list_flags(counts, radius=1, mismatch_seconds=None):
    """Return whether a pen of 7 is flagged after each count, at one per second. None is a frame without a count."""
    alerts = CountAlerts({"pen": 7}, 60, {} if mismatch_seconds is None else mismatch_seconds, fps=1)
    flags = []
    for time_s, count in enumerate(counts):
        zone_counts = {} if count is None else {"pen": {"pig": count}}
        intervals = {"pen": {"pig": (count - radius, count + radius)}} if zone_counts and radius else {}
        alerts.add_record(FrameRecord("a", 0, time_s, FrameStatus.OK, zone_counts, {}, intervals, {}, {}), time_s)
        flags.append("pen" in alerts.flagged_zones)
    return flags


def test_alert_is_raised_after_its_duration_and_cleared_by_agreement():
    flags = list_flags([5] * 100 + [7] * 20)
    assert flags.index(True) == 60
    assert flags.index(False, 60) == 109


@pytest.mark.parametrize("counts", [[6] * 300, [5, 7] * 150, [5] * 30 + [None] * 300 + [5] * 20])
def test_no_alert_without_lasting_mismatch(counts):
    assert not any(list_flags(counts))


def test_single_frames_neither_prevent_nor_clear_an_alert():
    assert all(list_flags(([5] * 19 + [7]) * 10)[80:])


def test_uncalibrated_count_must_equal_the_expected_one():
    assert list_flags([6] * 61, radius=0)[-1]


def test_mismatch_continues_after_restart():
    mismatch_seconds = {}
    list_flags([5] * 41, mismatch_seconds=mismatch_seconds)
    assert list_flags([5] * 30, mismatch_seconds=mismatch_seconds).index(True) == 20


def test_corrected_expected_count_clears_the_alert():
    mismatch_seconds = {}
    list_flags([5] * 100, mismatch_seconds=mismatch_seconds)
    assert CountAlerts({"pen": 7}, 60, mismatch_seconds, fps=1).flagged_zones == {"pen"}
    assert CountAlerts({"pen": 5}, 60, mismatch_seconds, fps=1).flagged_zones == set()
