"""Group related images, and assign entire groups to splits."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from livestock_vision.datasets.dataset import SPLITS, Sample, list_non_split_directories
from livestock_vision.datasets.disjoint_sets import DisjointSets
from livestock_vision.datasets.similarity import SimilarityLink, find_similarity_links, link_equal_keys
from livestock_vision.errors import InputError

# If one group has more than this fraction of the samples, the dataset cannot be divided into folds. If
# `_FEW_GROUP_COUNT` groups have, each is too large a part of the data to withhold from training.
MAX_GROUP_FRACTION = 0.9
_FEW_GROUP_COUNT = 4


def find_links(samples: Sequence[Sample], group_by: str | None) -> list[SimilarityLink]:
    """Return the links between samples that are similar, or have the same `group_by` key."""
    links = list(find_similarity_links(samples))
    if group_by:
        group_keys = [get_group_key(sample, str(group_by)) for sample in samples]
        for link in link_equal_keys(group_keys, "in the same group"):
            links.append(link._replace(reason=f"{link.reason}, {group_keys[link.first_index]}"))
    return links


def get_group_key(sample: Sample, group_by: str) -> str:
    """Return the group of `sample`, or raise `InputError` if `group_by` does not apply to it."""
    if group_by == "folder":
        return "/".join(list_non_split_directories(sample.name))
    if group_by in sample.fields:
        return sample.fields[group_by]
    try:
        match = re.search(group_by, sample.name)
    except re.error as error:
        raise InputError(f"group_by {group_by!r} is not a valid regular expression ({error}).") from None
    if match is None:
        raise InputError(
            f"group_by {group_by!r} does not match {sample.name}. "
            "Use `folder`, a field of the COCO images, or a pattern that matches every path, such as 'pen\\d+'."
        )
    return "/".join(match.groups(default="")) or match[0]


def find_connected_groups(sample_count: int, links: Sequence[SimilarityLink]) -> list[list[int]]:
    """Return the connected components of the link graph as sorted lists of sample indices, in sorted order."""
    groups = DisjointSets(sample_count)
    for link in links:
        groups.merge_sets(link.first_index, link.second_index)
    return groups.list_sets()


def has_few_groups(groups: list[list[int]]) -> bool:
    """Return whether a few of `groups` contain nearly all samples."""
    sizes = sorted(map(len, groups), reverse=True)
    return sum(sizes[:_FEW_GROUP_COUNT]) > MAX_GROUP_FRACTION * sum(sizes)


def find_earliest_split(samples: Iterable[Sample], splits: Mapping[Sample, str]) -> str | None:
    """Return the first of `SPLITS` that `splits` assigns to any of `samples`."""
    return min((splits[sample] for sample in samples if sample in splits), key=SPLITS.index, default=None)


def split_by_group(
    samples: list[Sample],
    groups: list[list[int]],
    fractions: dict[str, float],
    seed: int,
    assigned_splits: Sequence[str | None] = (),
) -> None:
    """Assign each group to a random split, with a probability proportional to the split's remaining capacity.

    `assigned_splits` has the split of each sample that already takes up capacity.
    """
    assigned_counts = Counter(assigned_splits)
    # With fewer groups than empty splits, the last splits stay empty.
    empty_splits = [split for split in fractions if not assigned_counts[split]][: len(groups)]
    splits = [split for split in fractions if assigned_counts[split] or split in empty_splits]
    fraction_sum = sum(fractions[split] for split in splits)
    capacities = {split: fractions[split] / fraction_sum * len(samples) - assigned_counts[split] for split in splits}

    # Large groups go first, so that small ones can fill the remaining capacity. The random choice of split gives
    # every split groups of both sizes.
    shuffled_groups = [groups[index] for index in np.random.default_rng(seed).permutation(len(groups))]
    rng = np.random.default_rng([seed, 1])
    for position, group in enumerate(sorted(shuffled_groups, key=len, reverse=True)):
        remaining_group_count = len(groups) - position
        candidates = empty_splits if len(empty_splits) >= remaining_group_count else splits
        splits_with_capacity = [split for split in candidates if capacities[split] >= len(group)]
        if splits_with_capacity:
            weights = np.array([capacities[split] for split in splits_with_capacity])
            split = splits_with_capacity[rng.choice(len(splits_with_capacity), p=weights / weights.sum())]
        else:
            split = max(candidates, key=capacities.__getitem__)

        capacities[split] -= len(group)
        if split in empty_splits:
            empty_splits.remove(split)
        for index in group:
            samples[index].split = split
