"""Generate splits that keep related images together, and detect leakage between predefined splits."""

from collections import Counter
from collections.abc import Mapping, Sequence

from livestock_vision.datasets.dataset import (
    DATASET_WIDE,
    GAP_SPLIT,
    SPLITS,
    AnnotatedDataset,
    Sample,
    ValidationIssue,
)
from livestock_vision.datasets.groups import (
    MAX_GROUP_FRACTION,
    find_connected_groups,
    find_earliest_split,
    find_links,
    has_few_groups,
    split_by_group,
)
from livestock_vision.datasets.similarity import (
    find_copy_links,
    infer_video_keys,
    link_equal_keys,
)
from livestock_vision.datasets.time_ranges import divide_into_ranges, extend_ranges
from livestock_vision.errors import InputError
from livestock_vision.media.discovery import get_natural_sort_key

LEAKAGE_WARNING = "Unless it is excluded as a copy of a training image, it biases the metrics upward."

# The minimum number of images for time ranges: of a video, and of a fixed view whose file names identify no video.
MIN_VIDEO_LENGTH = 3
_MIN_VIEW_LENGTH = 10


def resolve_splits(
    dataset: AnnotatedDataset,
    fractions: Sequence[float],
    seed: int = 0,
    group_by: str | None = None,
    known_splits: Mapping[Sample, str] | None = None,
) -> None:
    """Assign a split to every sample in place: the predefined split if there is one, or else a seeded one.

    Args:
        dataset: A validated dataset. The issues of the split are appended to its `problems`.
        fractions: The relative sizes of train, validation and, optionally, test.
        seed: The seed of the split only, so that runs with different training seeds have the same test set.
        group_by: `folder`, a field of the COCO images, or a regular expression on the image paths.
        known_splits: The splits that samples had in an earlier run. In a generated split, their groups keep them.
    """
    predefined_splits = dataset.get_split_names()
    unassigned_samples = [sample for sample in dataset.samples if sample.split is None]
    # Unassigned samples count as the training split.
    implied_splits = {*predefined_splits, "train"} if unassigned_samples else set(predefined_splits)
    if len(implied_splits) < 2:
        split_fractions = dict(zip(SPLITS, fractions, strict=False))
        generate_splits(dataset, dataset.samples, split_fractions, seed, group_by, known_splits or {})
        return

    if "train" not in implied_splits:
        raise InputError(f"{dataset.root} has validation and test images but no training images. Add a train split.")
    for sample in unassigned_samples:
        sample.split = "train"
        if "train" in predefined_splits:
            message = "the image is in no split, so it is used for training."
            dataset.problems.append(ValidationIssue(sample.name, "no_split", message))
    dataset.problems += find_leaks(dataset, group_by)
    if "val" not in predefined_splits:
        train_val_fractions = dict(zip(("train", "val"), fractions, strict=False))
        generate_splits(dataset, dataset.get_samples("train"), train_val_fractions, seed, group_by, known_splits or {})


def find_leaks(dataset: AnnotatedDataset, group_by: str | None = None) -> list[ValidationIssue]:
    """Return an issue for each held-out image that is related to an image of an earlier split."""
    splits = {sample: str(sample.split) for sample in dataset.samples if sample.split in SPLITS}
    issues = []
    for sample, (source, reason) in find_leak_sources(splits, group_by).items():
        message = f"the image is in {sample.split} and {source.name} is in {source.split}, but they are {reason}."
        issues.append(ValidationIssue(sample.name, "leak", f"{message} {LEAKAGE_WARNING}"))
    return issues


def find_leak_sources(splits: Mapping[Sample, str], group_by: str | None) -> dict[Sample, tuple[Sample, str]]:
    """Map each sample that is related to one of an earlier split to that sample and a `SimilarityLink.reason`."""
    if len(set(splits.values())) < 2:
        return {}
    samples = list(splits)
    split_ranks = [SPLITS.index(split) for split in splits.values()]
    links = find_links(samples, group_by)

    direct_leaks: dict[int, tuple[int, str]] = {}
    for first_index, second_index, reason in links:
        if split_ranks[first_index] != split_ranks[second_index]:
            source_index, index = sorted((first_index, second_index), key=split_ranks.__getitem__)
            direct_leaks.setdefault(index, (source_index, reason))

    sources = {}
    for group in find_connected_groups(len(samples), links):
        earliest_index = min(group, key=split_ranks.__getitem__)
        for index in group:
            if split_ranks[index] == split_ranks[earliest_index]:
                continue
            source_index, reason = direct_leaks.get(index, (earliest_index, "related through other images"))
            sources[samples[index]] = samples[source_index], reason
    return sources


def exclude_held_out_relatives(
    candidates: Sequence[Sample], dataset: AnnotatedDataset, group_by: str | None
) -> list[Sample]:
    """Return the `candidates` that are unrelated to all validation and test samples of `dataset`."""
    if not candidates:
        return []
    held_out_samples = [sample for sample in dataset.samples if sample.split != "train"]
    samples = [*held_out_samples, *candidates]
    try:
        links = find_links(samples, group_by)
    except InputError:  # `group_by` does not apply to the candidates, so any of them may leak.
        return []
    unrelated_samples = []
    for group in find_connected_groups(len(samples), links):
        if min(group) >= len(held_out_samples):
            unrelated_samples += [samples[index] for index in group]
    return unrelated_samples


def format_split_sizes(dataset: AnnotatedDataset) -> str:
    """Return a summary such as `70 train, 10 val, 20 test`."""
    counts = Counter(sample.split for sample in dataset.samples)
    return ", ".join(f"{counts[split]} {split}" for split in (*SPLITS, GAP_SPLIT) if counts[split])


def generate_splits(
    dataset: AnnotatedDataset,
    samples: list[Sample],
    fractions: dict[str, float],
    seed: int,
    group_by: str | None,
    known_splits: Mapping[Sample, str],
) -> None:
    """Divide `samples` by groups or, if those are few, by time ranges. The arguments are as for `resolve_splits`."""
    if len(samples) < 2:
        raise InputError(f"{dataset.root} has only one image for training and validation. Annotate more images.")
    groups = find_connected_groups(len(samples), find_links(samples, group_by))
    if group_by and len(groups) == 1:
        raise InputError(
            f"group_by {group_by!r} puts all images in one group, so none can be held out. Use a finer grouping."
        )
    videos: list[list[list[int]]] = []
    if not group_by and has_few_groups(groups):
        view_count = len(groups)
        groups, videos = _find_videos(samples, groups)
        if len(groups) > view_count and not videos:
            message = "the videos have too few views to hold one out, so held-out videos repeat the training views."
            dataset.problems.append(ValidationIssue(DATASET_WIDE, "leak", message))

    # The known splits are relaxed until there are images for both training and validation.
    for kept_splits in (list(fractions), ["train"], []):
        fixed_splits = {sample: split for sample, split in known_splits.items() if split in kept_splits}
        for sample in samples:
            sample.split = None
        range_splits = {split for video in videos for split in _split_video(samples, video, fractions, fixed_splits)}
        _split_remaining_groups(samples, groups, fractions, seed, fixed_splits)
        if {"train", "val"} <= {sample.split for sample in samples}:
            break

    dataset.time_range_splits = [split for split in SPLITS[1:] if split in range_splits]
    if dataset.time_range_splits:
        message = (
            "there are too few videos or views to hold out entire ones, so a later time range of each is held out "
            f"for {' and '.join(dataset.time_range_splits)}. Metrics on those images do not estimate the accuracy on "
            "other videos. To hold out entire groups, set --data.group_by."
        )
        dataset.problems.append(ValidationIssue(DATASET_WIDE, "leak", message))


def _find_videos(samples: list[Sample], groups: list[list[int]]) -> tuple[list[list[int]], list[list[list[int]]]]:
    """Separate the videos that share a view, and select those to divide into time ranges if they are still few.

    Returns:
        The finer groups, and the selected videos. A video is a list of frames, and a frame the indices of its copies.
    """
    video_keys = infer_video_keys(samples)
    view_keys = {index: f"view {group[0]}" for group in groups for index in group}
    copy_links = list(find_copy_links(samples))
    video_links = link_equal_keys([key or view_keys[index] for index, key in enumerate(video_keys)], "one sequence")
    groups = find_connected_groups(len(samples), [*copy_links, *video_links])
    if not has_few_groups(groups):
        return groups, []

    copies_by_index = {copies[0]: copies for copies in find_connected_groups(len(samples), copy_links)}
    videos = []
    for group in groups:
        frames = [copies_by_index[index] for index in group if index in copies_by_index]
        if len(group) > MAX_GROUP_FRACTION * len(samples):
            videos.append(frames if len(frames) > 1 else [[index] for index in group])
        elif len(frames) >= (MIN_VIDEO_LENGTH if video_keys[group[0]] else _MIN_VIEW_LENGTH):
            videos.append(frames)
    for frames in videos:
        frames.sort(key=lambda copies: get_natural_sort_key(samples[copies[0]].name))
    return groups, videos


def _split_video(
    samples: list[Sample], frames: list[list[int]], fractions: dict[str, float], fixed_splits: Mapping[Sample, str]
) -> set[str]:
    """Assign `frames` to time ranges and return their splits, unless an earlier run trained on the video undivided."""
    known_splits = {
        position: split
        for position, copies in enumerate(frames)
        if (split := find_earliest_split((samples[index] for index in copies), fixed_splits))
    }
    if "train" in known_splits.values():
        frame_splits = extend_ranges(len(frames), known_splits)
    else:
        frame_splits = divide_into_ranges(len(frames), fractions)
    if frame_splits is None:
        return set()
    for copies, split in zip(frames, frame_splits, strict=True):
        for index in copies:
            samples[index].split = split
    return set(frame_splits)


def _split_remaining_groups(
    samples: list[Sample],
    groups: list[list[int]],
    fractions: dict[str, float],
    seed: int,
    fixed_splits: Mapping[Sample, str],
) -> None:
    """Assign each group that has no split to the earliest fixed split of its members, or else to a random one."""
    free_groups = []
    for group in groups:
        members = [samples[index] for index in group if samples[index].split is None]
        if split := find_earliest_split(members, fixed_splits):
            for sample in members:
                sample.split = split
        elif members:
            free_groups.append(group)
    assigned_splits = [sample.split for sample in samples if sample.split in fractions]
    split_by_group(samples, free_groups, fractions, seed, assigned_splits)
