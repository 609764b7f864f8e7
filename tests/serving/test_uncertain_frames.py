from pathlib import Path

import numpy as np

from livestock_vision.counting.counter import NO_COUNTS
from livestock_vision.counting.records import FrameRecord
from livestock_vision.inference.frames import FrameStatus
from livestock_vision.labeling.project import LabelingProject
from livestock_vision.serving.uncertain_frames import UncertainFrames, compute_frame_uncertainty
from livestock_vision.utils.locking import lock_directory
from tests.support.labeling import make_rectangle_mask
from tests.support.labeling_page import write_record

DIRECTORY = Path("to_label")


def open_frames(camera_names=("pen",), max_count=2):
    return UncertainFrames(DIRECTORY, Path("state"), camera_names, max_count)


def offer_frame(frames, index, scene, uncertainty, source="pen", status=FrameStatus.OK):
    """Each `scene` from 0 to 9 has a bright stripe at another position."""
    image = np.full((90, 120, 3), 60, np.uint8)
    image[:, 12 * scene : 12 * (scene + 1)] = 200
    record = FrameRecord(source, index, 10.0 * index, status, raw_counts={}, image=image, **NO_COUNTS._asdict())
    frames.offer_frame(record, uncertainty)


def list_frame_indices():
    return sorted(int(path.stem[-6:]) for path in DIRECTORY.glob("*.jpg"))


def test_least_certain_frames_are_kept_across_restart():
    for index, uncertainty in enumerate([0.2, 0.6, 0.1, 0.4, 0.3]):
        offer_frame(open_frames(), index, index, uncertainty)
    assert list_frame_indices() == [1, 3]


def test_similar_frames_replace_each_other():
    frames = open_frames(max_count=5)
    for index, uncertainty in enumerate([0.2, 0.6, 0.4]):
        offer_frame(frames, index, 0, uncertainty)
    assert list_frame_indices() == [1]


def test_unfamiliar_frame_is_preferred_and_corrupt_one_is_skipped():
    frames = open_frames(max_count=1)
    offer_frame(frames, 0, 0, 0.5)
    offer_frame(frames, 1, 1, 0.9, status=FrameStatus.CORRUPT)
    assert list_frame_indices() == [0]
    offer_frame(frames, 2, 2, 0.1, status=FrameStatus.UNFAMILIAR)
    assert list_frame_indices() == [2]


def test_each_camera_has_its_quota_and_a_safe_filename():
    frames = open_frames(["../a", "..\\a"])
    for index in range(6):
        offer_frame(frames, index, index, index / 10, source="../a" if index else "..\\a")
    assert list_frame_indices() == [0, 5]


def test_frames_are_never_deleted_during_or_after_labeling():
    frames = open_frames()
    offer_frame(frames, 0, 0, 0.1)
    offer_frame(frames, 1, 1, 0.1)
    with lock_directory(DIRECTORY):
        offer_frame(frames, 2, 2, 0.9)
        assert len(LabelingProject(DIRECTORY).images) == 2
        write_record(DIRECTORY, "pen_frame_000000.jpg", "done", [make_rectangle_mask(5, 20, 35, 60)])
    for index in range(3, 7):
        offer_frame(frames, index, index, index / 10)
    assert list_frame_indices() == [0, 1, 5, 6]


def test_deleted_frame_frees_its_slot():
    frames = open_frames(max_count=1)
    offer_frame(frames, 0, 0, 0.9)
    (DIRECTORY / "pen_frame_000000.jpg").unlink()
    offer_frame(frames, 7, 1, 0.1)
    assert list_frame_indices() == [7]


def test_empty_and_dark_frames_leave_space_for_animals():
    empty, confident, borderline = (compute_frame_uncertainty(np.array(scores), 0.4) for scores in ([], [0.9], [0.35]))
    assert empty < confident < borderline
    frames = open_frames(max_count=4)
    for index in range(8):
        offer_frame(frames, index, index, 0.1, status=FrameStatus.DARK if index < 5 else FrameStatus.OK)
    assert list_frame_indices() == [0, 1, 5, 6]
