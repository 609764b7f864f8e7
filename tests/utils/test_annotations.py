from collections.abc import Sequence
from types import NoneType

from livestock_vision.utils.annotations import get_union_members

type Name = str | None


def test_get_union_members_expands_aliases():
    assert get_union_members(Name | Sequence[int]) == [str, NoneType, Sequence[int]]
    assert get_union_members(int) == [int]
