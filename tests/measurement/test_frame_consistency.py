import numpy as np
import pytest

from livestock_vision.measurement.frame_consistency import compute_coat_color, describe_animal_change
from livestock_vision.measurement.results import FrameMeasurement
from livestock_vision.structures.masks import Mask

BAY = (110, 60, 30)


def describe_change(values, measure="withers_height", coat_colors=None):
    frames = [
        FrameMeasurement(values={measure: value}, frame_index=index, time_s=index) for index, value in enumerate(values)
    ]
    mask = Mask.from_array(np.eye(4, dtype=bool))
    images = [np.full((4, 4, 3), color, np.uint8) for color in coat_colors or [BAY] * len(values)]
    return describe_animal_change(
        frames, {index: compute_coat_color(image, mask) for index, image in enumerate(images)}
    )


@pytest.mark.parametrize(
    ("heights", "expected_time"),
    [
        ([148, 148, 129, 129], "2.0 s"),
        ([148] * 15 + [129] * 5, "15.0 s"),
        ([148] * 5 + [129] * 5 + [148] * 5, "5.0 s"),
        ([148, 148.5, 147.5, 142, 141.5, 142.5], "3.0 s"),
    ],
)
def test_step_in_height_is_a_second_animal(heights, expected_time):
    assert f"at {expected_time}, so the video shows more than one animal" in describe_change(heights)


def test_step_in_body_length_or_coat_color_is_a_second_animal():
    assert "body_length" in describe_change([150, 151, 170, 171], "body_length")
    assert "coat color" in describe_change([148] * 4, coat_colors=[BAY, BAY, (190, 190, 185), (180, 180, 180)])


def test_noise_drift_outliers_and_shade_are_one_animal():
    rng = np.random.default_rng(0)
    assert [describe_change(rng.normal(148, 2.5, 16)) for _ in range(50)] == [""] * 50
    assert describe_change(np.linspace(130, 166, 16) + rng.normal(0, 2, 16)) == ""
    assert describe_change([148, 148, 148, 129, 148, 148]) == ""
    assert describe_change([148] * 4, coat_colors=[BAY, BAY, (60, 35, 20), (60, 35, 20)]) == ""
