import pytest

from livestock_vision.utils.sampling import select_evenly_spaced


@pytest.mark.parametrize(
    ("items", "max_count", "expected"), [("abcdefg", 3, "adg"), ("abc", 10**12, "abc"), ("abc", 1, "a"), ("", 3, "")]
)
def test_select_evenly_spaced(items, max_count, expected):
    assert select_evenly_spaced(items, max_count) == list(expected)
