import math
from pathlib import Path

import numpy as np
import pytest

from livestock_vision.errors import InputError
from livestock_vision.measurement.landmark_files import read_landmarks, to_named_landmarks, write_landmarks
from tests.support.measurement import REFERENCE_LANDMARKS

LANDMARKS_PATH = Path("landmarks.json")
SOURCE_PATHS = {"bay.png": Path("bay.png")}


def test_landmarks_round_trip_with_one_line_per_point():
    write_landmarks(LANDMARKS_PATH, {"bay.png": to_named_landmarks(REFERENCE_LANDMARKS)})
    assert '"withers": [100.0, 50.0],\n' in LANDMARKS_PATH.read_text()
    np.testing.assert_array_equal(read_landmarks(LANDMARKS_PATH, SOURCE_PATHS)["bay.png"], REFERENCE_LANDMARKS)


@pytest.mark.parametrize("point", [None, [1], [1, 2, 3], ["1", 2], [True, 2], [math.nan, 2], [1e9, 2], [100, 50]])
def test_read_landmarks_rejects_invalid_or_duplicate_point(point):
    write_landmarks(LANDMARKS_PATH, {"bay.png": to_named_landmarks(REFERENCE_LANDMARKS) | {"elbow": point}})
    with pytest.raises(InputError, match=r"bay\.png .*elbow"):
        read_landmarks(LANDMARKS_PATH, SOURCE_PATHS)
