import pytest

from livestock_vision.datasets.time_ranges import divide_into_ranges, extend_ranges


@pytest.mark.parametrize(
    ("frame_count", "fractions", "expected_splits"),
    [
        (2, (7, 1, 2), "train val"),
        (3, (7, 1, 2), "train val test"),
        (4, (1, 9, 9), "train val test test"),
        (5, (8, 2), "train train train gap val"),
    ],
)
def test_short_video_has_frames_in_each_split(frame_count, fractions, expected_splits):
    named_fractions = dict(zip(("train", "val", "test"), fractions, strict=False))
    assert divide_into_ranges(frame_count, named_fractions) == expected_splits.split()


def test_gap_grows_with_video():
    assert divide_into_ranges(100, {"train": 8, "val": 2}) == ["train"] * 75 + ["gap"] * 5 + ["val"] * 20


def test_interleaved_splits_are_not_ranges():
    assert extend_ranges(4, {0: "train", 1: "val", 2: "train"}) is None
