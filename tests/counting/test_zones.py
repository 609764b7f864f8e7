from pathlib import Path

import matplotlib.path
import numpy as np
import pytest

from livestock_vision.counting.zones import is_inside_polygon, read_zones
from livestock_vision.errors import InputError

ZONES_PATH = Path("zones.yaml")


def test_is_inside_polygon_matches_matplotlib():
    rng = np.random.default_rng(0)
    for _ in range(50):
        angles = np.sort(rng.uniform(0, 2 * np.pi, 9))
        polygon = np.column_stack([np.cos(angles), np.sin(angles)]) * rng.uniform(10, 50, (9, 1))
        points = rng.uniform(-50, 50, (200, 2))
        expected = matplotlib.path.Path(polygon).contains_points(points)
        assert (is_inside_polygon(polygon, points) == expected).all()


def test_point_on_common_edge_is_inside_exactly_one_polygon():
    points = np.array([(5.0, 5), (3, 3)])
    lower_triangle = np.array([(0.0, 0), (10, 10), (0, 10)])
    upper_triangle = np.array([(0.0, 0), (10, 0), (10, 10)])
    assert (is_inside_polygon(lower_triangle, points) != is_inside_polygon(upper_triangle, points)).all()


def test_zone_names_remain_strings_through_round_trip():
    ZONES_PATH.write_text("pens:\n  no: &a [[0, 0], [9, 0], [9, 9]]\n  01: *a\ngates:\n", "utf-16")
    zones = read_zones(ZONES_PATH)
    assert list(zones.pens) == ["no", "01"]
    ZONES_PATH.write_text(zones.to_yaml())
    assert read_zones(ZONES_PATH).to_dict() == zones.to_dict()


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "must be a mapping with `pens:`"),
        ("pen: {}", "Unknown section `pen`"),
        ("pens: {}", "no pens and no gates"),
        ("pens: {a: [[0, 0], [9, 9]]}", "Pen 'a' requires 3"),
        ("pens: {a: [[0, 0], [0.5, 0], [0.5, 1]]}", "in pixels"),
        ("pens: {a: [[0, 0], [9, 0], [9, .nan]]}", "Pen 'a' requires"),
        ("pens: {a: [[0, 0], [9, 0], [0, 9], [9, 9]]}", "edges of pen 'a' intersect"),
        ("pens: {a: [[0, 0], [9, 0], [9, 9]], a: [[0, 0], [5, 0], [5, 5]]}", "duplicate key a"),
        ("gates: {g: {line: [[0, 0], [9, 9]]}}", "`inside: "),
        ("gates: {g: {line: [[0, 0], [9, 9]], inside: [4, 4]}}", "lies on its line"),
        ("size: 704x576\npens: {a: [[0, 0], [9, 0], [9, 9]]}", "width, height"),
    ],
)
def test_read_zones_rejects_invalid_file(text, expected_message):
    ZONES_PATH.write_text(text)
    with pytest.raises(InputError, match=f"zones.yaml.*{expected_message}"):
        read_zones(ZONES_PATH)
