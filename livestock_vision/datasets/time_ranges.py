"""Divide one video into time ranges, for a dataset that has too few videos to hold out entire ones."""

from bisect import bisect_left
from collections.abc import Mapping

from livestock_vision.datasets.dataset import GAP_SPLIT, SPLITS

# Adjacent frames are the most alike, so this fraction of a video is unused between two ranges.
_GAP_FRACTION = 0.05


def divide_into_ranges(frame_count: int, fractions: Mapping[str, float]) -> list[str]:
    """Return the split of each frame: consecutive ranges in the order of `fractions`, separated by `GAP_SPLIT`.

    The gaps are taken from the train split, and are omitted if it would lose more than half of its frames.
    """
    fraction_sum = sum(fractions.values())
    held_out_splits = list(fractions)[1:frame_count]
    sizes = {split: max(round(frame_count * fractions[split] / fraction_sum), 1) for split in held_out_splits}
    while sum(sizes.values()) >= frame_count:
        sizes[max(sizes, key=sizes.__getitem__)] -= 1
    spare_count = (frame_count - sum(sizes.values())) // 2

    held_out_frames = []
    for split, size in sizes.items():
        gap_size = min(max(round(frame_count * _GAP_FRACTION), 1), spare_count)
        spare_count -= gap_size
        held_out_frames += [GAP_SPLIT] * gap_size + [split] * size
    return ["train"] * (frame_count - len(held_out_frames)) + held_out_frames


def extend_ranges(frame_count: int, known_splits: Mapping[int, str]) -> list[str] | None:
    """Return the split of each frame, given an earlier run's splits by frame index. None if those are not ranges.

    A frame between two ranges is in the gap, and any other is in the range that contains or adjoins it.
    """
    indices = sorted(known_splits)
    splits = [known_splits[index] for index in indices]
    if len(set(splits)) < 2 or splits != sorted(splits, key=SPLITS.index):
        return None
    frame_splits = []
    for index in range(frame_count):
        position = bisect_left(indices, index)
        previous_split, next_split = splits[max(position - 1, 0)], splits[min(position, len(splits) - 1)]
        frame_splits.append(known_splits.get(index, next_split if previous_split == next_split else GAP_SPLIT))
    return frame_splits
