from pathlib import Path

import pytest

from livestock_vision.errors import InputError
from livestock_vision.measurement.source_names import match_source_names

SOURCE_PATHS = {"left.jpg": Path("/farm/bay/left.jpg")}
TABLE_PATH = Path("tape.csv")


@pytest.mark.parametrize(
    "key", ["left", "bay/left.jpg", "./farm/Bay/LEFT", "/farm/bay/left.jpg", "C:\\old\\bay\\left.jpg"]
)
def test_key_matches_trailing_path_components(key):
    assert match_source_names(["gray/left.jpg", key], SOURCE_PATHS, TABLE_PATH) == {"left.jpg": key}


@pytest.mark.parametrize("key", ["gray/left.jpg", "2026/bay/left.jpg", "C:\\gray\\left.jpg", ""])
def test_key_does_not_match_same_filename_in_other_directory(key):
    with pytest.raises(InputError, match="none of the sources"):
        match_source_names([key], SOURCE_PATHS, TABLE_PATH)
