from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest

import livestock_vision as lv
from livestock_vision.datasets.dataset import SPLITS
from livestock_vision.datasets.splits import find_leaks, resolve_splits
from tests.support.images import make_dataset, make_fixed_camera_frame, make_image


def compute_splits(images_by_name, seed=0, fractions=(7, 1, 2), group_by=None, known_splits=None):
    """Return the split of each image name. `known_splits` is keyed by name too."""
    dataset = make_dataset(images_by_name)
    known = {sample: known_splits[sample.name] for sample in dataset.samples if sample.name in (known_splits or {})}
    resolve_splits(dataset, fractions, seed, group_by, known)
    return {sample.name: sample.split for sample in dataset.samples}


def make_videos(names, frame_indices=range(10)):
    return {
        f"{name}_frame{index}.jpg": make_image(1000 * ord(name) + index) for name in names for index in frame_indices
    }


def list_video_splits(splits, video_name):
    return [split for name, split in splits.items() if name.startswith(f"{video_name}_")]


TIME_RANGES = [*["train"] * 5, "gap", "val", "gap", "test", "test"]
UNRELATED_IMAGES = {f"IMG_{index:04}.jpg": make_image(index) for index in range(100)}


def test_split_sizes_follow_fractions():
    assert Counter(compute_splits(UNRELATED_IMAGES).values()) == {"train": 70, "val": 10, "test": 20}
    assert Counter(compute_splits(UNRELATED_IMAGES, fractions=(8, 2)).values()) == {"train": 80, "val": 20}


def test_split_is_determined_by_seed():
    splits = compute_splits(UNRELATED_IMAGES)
    assert splits == compute_splits(UNRELATED_IMAGES)
    assert splits != compute_splits(UNRELATED_IMAGES, seed=1)


@pytest.mark.parametrize("image_count", [2, 3, 4, 7])
def test_small_dataset_has_no_avoidable_empty_split(image_count):
    splits = compute_splits(dict(list(UNRELATED_IMAGES.items())[:image_count]))
    assert set(splits.values()) == set(SPLITS[:image_count])


@pytest.mark.parametrize("seed", range(5))
def test_related_images_are_in_one_split(seed):
    original = make_image(500)
    groups = [
        {
            "x.jpg": original,
            "small.jpg": cv2.resize(original, (80, 60)),
            "bright.jpg": original + 25,
            "mirror.jpg": original[:, ::-1].copy(),
        },
        {f"sow_jpg.rf.{index}abc.jpg": make_image(200 + index) for index in range(4)},
        {f"pen-day_frame_{index:06}.jpg": make_image(300 + index) for index in range(5)},
        {f"gate_mp4-{index}_jpg.rf.f{index}.jpg": make_image(350 + index) for index in range(5)},
        {f"cam3_{index:05}.jpg": make_fixed_camera_frame(400 + index) for index in range(6)},
    ]
    images = dict(UNRELATED_IMAGES)
    for group in groups:
        images |= group
    splits = compute_splits(images, seed, fractions=(4, 3, 3))
    for group in groups:
        assert len({splits[name] for name in group}) == 1, list(group)


def test_fixed_camera_segment_of_numbered_sequence_is_in_one_split():
    segment = {f"IMG_{index:04}.jpg": make_fixed_camera_frame(index) for index in range(40, 52)}
    splits = compute_splits(UNRELATED_IMAGES | segment, fractions=(4, 3, 3))
    assert len({splits[name] for name in segment}) == 1


@pytest.mark.parametrize("group_by", ["folder", r"farm(\d+)"])
def test_group_by_keeps_each_group_in_one_split(group_by):
    images = {f"farm{index % 10}/{name}": image for index, (name, image) in enumerate(UNRELATED_IMAGES.items())}
    splits = compute_splits(images, group_by=group_by)
    assert len({(Path(name).parent, split) for name, split in splits.items()}) == 10
    assert Counter(splits.values()) == {"train": 70, "val": 10, "test": 20}


@pytest.mark.parametrize(
    ("group_by", "expected_message"), [("pen(", "regular expression"), ("pen", "does not match"), ("IMG", "one group")]
)
def test_invalid_group_by_is_rejected(group_by, expected_message):
    with pytest.raises(lv.InputError, match=expected_message):
        compute_splits(UNRELATED_IMAGES, group_by=group_by)


@pytest.mark.parametrize("video_names", ["a", "ab", "abcd"])
def test_few_videos_are_each_divided_into_separated_time_ranges(video_names):
    dataset = make_dataset(dict(reversed(make_videos(video_names, range(5, 15)).items())))
    resolve_splits(dataset, (7, 1, 2))
    assert [sample.split for sample in reversed(dataset.samples)] == TIME_RANGES * len(video_names)
    assert dataset.time_range_splits == ["val", "test"]
    assert [issue.kind for issue in dataset.problems] == ["leak"]


def test_time_ranges_keep_copies_of_frame_together():
    images = {
        f"a_mp4-{index}_jpg.rf.{copy}.jpg": make_image(2 * index + copy) for index in range(10) for copy in (0, 1)
    }
    splits = list(compute_splits(images | make_videos("b")).values())
    assert splits[0:20:2] == splits[1:20:2] == TIME_RANGES


@pytest.mark.parametrize(("video_names", "group_by"), [("ab", r"^\w"), ("abcde", None)])
def test_videos_stay_undivided_with_group_by_or_if_there_are_enough(video_names, group_by):
    splits = compute_splits(make_videos(video_names), group_by=group_by)
    assert len({(name[0], split) for name, split in splits.items()}) == len(video_names)


def test_many_videos_of_one_view_stay_undivided():
    images = {name: make_image(0) // 10 * 9 + image // 10 for name, image in make_videos("abcdef", range(4)).items()}
    dataset = make_dataset(images)
    resolve_splits(dataset, (7, 1, 2))
    assert len({(sample.name[0], sample.split) for sample in dataset.samples}) == 6
    assert dataset.get_split_names() == list(SPLITS) and "training views" in dataset.problems[0].message


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("group_by", [None, r"^\w"])
def test_known_image_moves_its_entire_group(seed, group_by):
    images = make_videos("abcdefgh", range(3))
    if group_by:
        images = {name.replace("frame", "") + "x.jpg": image for name, image in images.items()}
    a0, a1, _, b0, _, _, c0, *_ = images
    splits = compute_splits(
        images, seed, group_by=group_by, known_splits={a0: "test", a1: "train", b0: "test", c0: "val"}
    )
    assert [list_video_splits(splits, name) for name in "abc"] == [["train"] * 3, ["test"] * 3, ["val"] * 3]
    assert len({(name[0], split) for name, split in splits.items()}) == 8


def test_new_frames_join_known_time_ranges():
    known_splits = compute_splits(make_videos("ab", range(0, 20, 2)))
    splits = compute_splits(make_videos("ab", range(21)), known_splits=known_splits)
    assert list_video_splits(splits, "a") == ["train"] * 9 + ["gap"] * 3 + ["val"] + ["gap"] * 3 + ["test"] * 5


def test_trained_video_is_not_divided_while_another_can_be():
    splits = compute_splits(make_videos("ab"), known_splits={"a_frame9.jpg": "train", "b_frame0.jpg": "val"})
    assert list(splits.values()) == ["train"] * 10 + TIME_RANGES


def test_validation_split_exists_if_all_images_were_trained_on():
    splits = compute_splits(UNRELATED_IMAGES, known_splits=dict.fromkeys(UNRELATED_IMAGES, "train"))
    assert splits == compute_splits(UNRELATED_IMAGES)


def test_predefined_splits_are_kept_and_leaks_reported():
    images = {
        "train/a.jpg": make_image(1),
        "train/v_frame1.jpg": make_image(2),
        "valid/b.jpg": make_image(3),
        "valid/v_frame2.jpg": make_image(4),
        "test/c.jpg": make_image(1) + 9,
    }
    dataset = make_dataset(images)
    resolve_splits(dataset, (7, 1, 2))
    assert [sample.split for sample in dataset.samples] == ["train", "train", "val", "val", "test"]
    messages = {issue.file: issue.message for issue in dataset.problems}
    assert messages.keys() == {"test/c.jpg", "valid/v_frame2.jpg"}
    assert "train/a.jpg" in messages["test/c.jpg"]
    assert "train/v_frame1.jpg" in messages["valid/v_frame2.jpg"]


@pytest.mark.parametrize(
    "transform",
    [
        pytest.param(lambda image: image[4:-4, 6:-6], id="crop"),
        pytest.param(lambda image: image[5:, :-8][:, ::-1].copy(), id="mirrored crop"),
        pytest.param(lambda image: np.pad(image, ((20, 20), (0, 0), (0, 0))), id="padding"),
    ],
)
def test_find_leaks_reports_only_transformed_duplicate(transform):
    images = {
        "train/a.jpg": make_image(1),
        "train/b.jpg": transform(make_image(2)),
        "val/c.jpg": transform(make_image(3)),
        "val/copy.jpg": transform(make_image(1)),
    }
    assert [issue.file for issue in find_leaks(make_dataset(images))] == ["val/copy.jpg"]


@pytest.mark.slow
@pytest.mark.parametrize("dataset_name", ["pig-pens", "ant-parts", "horses"])
def test_find_leaks_has_no_false_positives_on_real_data(real_data_directory, dataset_name):
    assert find_leaks(lv.read_dataset(real_data_directory / dataset_name)) == []
