"""A union-find structure. SciPy has one, but importing it takes as long as reading a small dataset."""

from collections import defaultdict


class DisjointSets:
    """A partition of `range(item_count)`, in which each index starts in its own set."""

    def __init__(self, item_count: int) -> None:
        self._parents = list(range(item_count))

    def find_root(self, index: int) -> int:
        """Return the index that represents the set of `index`."""
        parents = self._parents
        while parents[index] != index:
            parents[index] = parents[parents[index]]  # path halving keeps the amortized cost logarithmic
            index = parents[index]
        return index

    def merge_sets(self, first_index: int, second_index: int) -> None:
        self._parents[self.find_root(second_index)] = self.find_root(first_index)

    def list_sets(self) -> list[list[int]]:
        """Return the sets as sorted lists, in sorted order."""
        indices_by_root = defaultdict(list)
        for index in range(len(self._parents)):
            indices_by_root[self.find_root(index)].append(index)
        return list(indices_by_root.values())
