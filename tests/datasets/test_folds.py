from collections import Counter

import pytest

import livestock_vision as lv
from livestock_vision.datasets.dataset import SPLITS, Fold
from livestock_vision.datasets.folds import assign_fold_splits, move_groups_to_known_splits
from tests.datasets.test_splits import make_dataset, make_image


def make_pen_images(pen_sizes):
    names = [f"pen{pen}/{index}x.jpg" for pen, size in enumerate(pen_sizes) for index in range(size)]
    return {name: make_image(seed) for seed, name in enumerate(names)}


def compute_fold_splits(images_by_name, num_folds, seed=0, group_by=None):
    """Return, for each fold, the split of each image name."""
    splits_by_fold = []
    for fold_index in range(num_folds):
        dataset = make_dataset(images_by_name)
        assign_fold_splits(dataset, Fold(fold_index, num_folds), (7, 1, 2), seed, group_by)
        splits_by_fold.append({sample.name: sample.split for sample in dataset.samples})
    return splits_by_fold


def test_folds_are_balanced_and_partition_dataset():
    images = make_pen_images([20])
    splits_by_fold = compute_fold_splits(images, 5)
    assert all(Counter(splits.values()) == {"train": 14, "val": 2, "test": 4} for splits in splits_by_fold)
    test_names = [name for splits in splits_by_fold for name, split in splits.items() if split == "test"]
    assert sorted(test_names) == sorted(images)


def test_folds_depend_on_seed_but_not_on_sample_order():
    images = make_pen_images([12])
    expected = compute_fold_splits(images, 3)
    assert compute_fold_splits(dict(reversed(images.items())), 3) == expected
    assert compute_fold_splits(images, 3, seed=1) != expected


def test_folds_keep_groups_in_one_split():
    for splits in compute_fold_splits(make_pen_images([6, 5, 4, 3, 2, 2, 1, 1]), 3, group_by="folder"):
        assert set(splits.values()) == set(SPLITS) and Counter(splits.values())["test"] == 8
        assert len({(name.partition("/")[0], split) for name, split in splits.items()}) == 8


def test_folds_keep_videos_and_duplicates_together_across_predefined_splits():
    images = {f"{SPLITS[index % 3]}/{index}x.jpg": make_image(index) for index in range(9)}
    images |= {f"train/lane_frame_{index}.jpg": make_image(20 + index) for index in range(3)}
    images["test/mirrored.jpg"] = images["train/0x.jpg"][:, ::-1].copy()
    for splits in compute_fold_splits(images, 4):
        assert splits["test/mirrored.jpg"] == splits["train/0x.jpg"]
        assert len({split for name, split in splits.items() if "lane" in name}) == 1


@pytest.mark.parametrize(
    ("pen_sizes", "num_folds", "expected_message"),
    [
        ([2, 2, 2], 4, "is 4, but the number of groups of related images is 3"),
        ([4, 1, 1, 1], 2, "one of the 4 groups of related images for both training and validation"),
        ([20, 1, 1], 3, "20 of its 22 images are one group"),
    ],
)
def test_too_few_groups_are_rejected_at_first_fold(pen_sizes, num_folds, expected_message):
    with pytest.raises(lv.InputError, match=expected_message):
        assign_fold_splits(make_dataset(make_pen_images(pen_sizes)), Fold(0, num_folds), (7, 1), group_by="folder")


def test_unbalanced_folds_are_reported():
    dataset = make_dataset(make_pen_images([8, 2, 2]))
    assign_fold_splits(dataset, Fold(0, 3), (7, 1), group_by="folder")
    [issue] = dataset.problems
    assert "2 to 8 images" in issue.message


def test_fold_of_few_videos_validates_on_time_ranges():
    images = {f"{name}_frame{index}.jpg": make_image(100 * ord(name) + index) for name in "abc" for index in range(10)}
    dataset = make_dataset(images)
    assign_fold_splits(dataset, Fold(0, 3), (7, 1, 2))
    splits = {sample: sample.split for sample in dataset.samples}
    video_splits = sorted([split for sample, split in splits.items() if sample.name[0] == name] for name in "abc")
    time_ranges = [*["train"] * 8, "gap", "val"]
    assert video_splits == [["test"] * 10, time_ranges, time_ranges]
    assert dataset.time_range_splits == ["val"]

    move_groups_to_known_splits(dataset.samples, splits, None)
    assert {sample: sample.split for sample in dataset.samples} == splits
