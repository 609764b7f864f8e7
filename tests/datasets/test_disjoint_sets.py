import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from livestock_vision.datasets.disjoint_sets import DisjointSets


def test_sets_match_scipy():
    actual, expected = DisjointSets(200), DisjointSet(range(200))
    for first_index, second_index in np.random.default_rng(0).integers(200, size=(120, 2)).tolist():
        actual.merge_sets(first_index, second_index)
        expected.merge(first_index, second_index)
    assert actual.list_sets() == sorted(sorted(subset) for subset in expected.subsets())
