import os
from pathlib import Path

import pytest

from livestock_vision import InputError
from livestock_vision.utils.locking import lock_directory


def test_lock_is_exclusive_and_leaves_no_file():
    directory = Path("dataset")
    directory.mkdir()
    Path("alias").symlink_to(directory)
    with lock_directory(directory):
        for path in (directory, Path("alias")):
            with pytest.raises(InputError, match=r"in use.*Stop it\."), lock_directory(path, hint="Stop it."):
                pass
    assert os.listdir(directory) == []
    with lock_directory(directory):
        pass
