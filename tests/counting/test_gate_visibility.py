"""The frames that may have hidden a crossing."""

import numpy as np
import pytest

from livestock_vision.counting.gate_visibility import LaneView, VisibilityMonitor
from livestock_vision.inference.frames import FrameStatus
from tests.support.lane import render_lane_frame

FRAME_SECONDS = 0.1
NO_BOXES = np.zeros((0, 4))
EMPTY_LANE = LaneView(render_lane_frame(), NO_BOXES)
DETECTED_PIG = LaneView(render_lane_frame((30, 60)), np.array([[0.0, 30, 60, 90]]))
UNDETECTED_PIG = LaneView(render_lane_frame((120, 60)), NO_BOXES)
DIMMED_LANE = LaneView(EMPTY_LANE.image // 3, NO_BOXES)


def collect_causes(frames, is_resuming=False):
    monitor = VisibilityMonitor(is_resuming)
    return {cause for status, view in frames for cause in monitor.check_frame(FrameStatus(status), view, FRAME_SECONDS)}


@pytest.mark.parametrize(
    ("status", "view", "is_hidden"),
    [
        ("occluded", EMPTY_LANE, False),
        ("occluded", DETECTED_PIG, False),
        ("occluded", UNDETECTED_PIG, True),
        ("blurred", EMPTY_LANE, False),
        ("blurred", DETECTED_PIG, True),
        ("dark", EMPTY_LANE, False),
        ("dark", DIMMED_LANE, True),
        ("blank", EMPTY_LANE, False),
        ("blank", LaneView(np.full_like(EMPTY_LANE.image, 200), NO_BOXES), True),
        ("unfamiliar", DETECTED_PIG, True),
        ("corrupt", EMPTY_LANE, True),
    ],
)
def test_status_hides_gate_unless_background_is_unchanged(status, view, is_hidden):
    assert collect_causes([("ok", DETECTED_PIG), *[(status, view)] * 8]) == ({status} if is_hidden else set())


@pytest.mark.parametrize(("period", "expected"), [(30, set()), (4, {"dark"})])
def test_single_frames_hide_gate_only_if_frequent(period, expected):
    frames = [*[("ok", EMPTY_LANE)] * (period - 1), ("dark", DIMMED_LANE)] * 10
    assert collect_causes(frames) == expected


@pytest.mark.parametrize("status", ["offline", "frozen", "misfit", "unreadable"])
def test_persistent_status_hides_gate_immediately(status):
    assert collect_causes([("ok", EMPTY_LANE), (status, None)]) == {status}


def test_downtime_is_offline_whatever_the_first_status():
    assert FrameStatus.OFFLINE in VisibilityMonitor(is_resuming=True).check_frame(FrameStatus.DARK, DIMMED_LANE, 60)
