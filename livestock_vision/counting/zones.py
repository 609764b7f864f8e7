"""Pen and gate geometry, and the YAML file that defines it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml
from numpy.typing import NDArray

from livestock_vision.errors import InputError
from livestock_vision.utils.text import read_yaml

Points = NDArray[np.float64]

FULL_FRAME_ZONE = "all"  # the zone name when no pen is defined
MAX_ZONES = 200
MAX_VERTICES = 1000
_MAX_COORDINATE = 10**6
_MIN_GATE_LENGTH = 1.5  # pixels; rejects normalized coordinates
_SECTIONS = ("pens", "gates", "size")


class Gate(NamedTuple):
    """A directed line segment."""

    line: Points  # (2, 2): the endpoints
    inside: Points  # (2,): any point in the half-plane that counts as "in"

    def compute_signed_distance(self, point: Points) -> float:
        """Return the distance from `point` to the infinite line, positive in the inside half-plane."""
        direction = self.line[1] - self.line[0]
        inside_sign = np.sign(_compute_cross_product(direction, self.inside - self.line[0]))
        return float(inside_sign * _compute_cross_product(direction, point - self.line[0]) / np.hypot(*direction))

    def find_nearest_point(self, point: Points) -> Points:
        """Return the point of the segment that is nearest to `point`."""
        direction = self.line[1] - self.line[0]
        fraction = (point - self.line[0]) @ direction / (direction @ direction)
        return np.asarray(self.line[0] + min(max(fraction, 0), 1) * direction)

    def classify_movement(self, start: Points, end: Points) -> int:
        """Return 1 if the movement from `start` to `end` crosses the segment inward, -1 if outward, and otherwise 0."""
        ends_inside = self.compute_signed_distance(end) > 0
        starts_inside = self.compute_signed_distance(start) > 0
        first_orientation = _compute_cross_product(end - start, self.line[0] - start)
        second_orientation = _compute_cross_product(end - start, self.line[1] - start)
        passes_between_endpoints = first_orientation * second_orientation <= 0
        return ends_inside - starts_inside if passes_between_endpoints else 0


def _compute_cross_product(first: Points, second: Points) -> float:
    return float(first[0] * second[1] - first[1] * second[0])


def is_inside_polygon(polygon: Points, points: Points) -> NDArray[np.bool_]:
    """Test points against a polygon by ray casting. A point on an edge between two polygons is inside exactly one.

    Args:
        polygon: (V, 2) vertices.
        points: (N, 2) points.

    Returns:
        An (N,) boolean array.
    """
    x1, y1 = polygon.T
    x2, y2 = np.roll(polygon, 1, axis=0).T
    x = points[:, :1]
    y = points[:, 1:]
    orientation = (x2 - x1) * (y - y1) - (y2 - y1) * (x - x1)
    spans_ray = (y1 > y) != (y2 > y)
    intersects_ray = spans_ray & (orientation * (y2 - y1) > 0)
    return np.asarray(intersects_ray.sum(axis=1) % 2 == 1)


@dataclass
class Zones:
    """Pens and gates, in the pixels of a reference frame of `size` (width, height)."""

    pens: dict[str, Points] = field(default_factory=dict)
    gates: dict[str, Gate] = field(default_factory=dict)
    size: tuple[float, float] | None = None

    @property
    def pen_names(self) -> list[str]:
        """The values of the `zone` column of `counts.csv`."""
        return list(self.pens) or [FULL_FRAME_ZONE]

    def compute_scale(self, image_size: tuple[int, int]) -> Points:
        """Return the (x, y) factors from an image of `image_size` (height, width) to zone coordinates.

        The axes scale independently, since a camera's substream shows the same view at another aspect ratio.
        """
        return np.divide(self.size, image_size[::-1]) if self.size else np.ones(2)

    def validate_size(self, image_size: tuple[int, int]) -> str:
        """Return why the zones cannot apply to an image of `image_size` (height, width), or "" if they can."""
        height, width = image_size
        reference_width, reference_height = self.size or (width, height)
        if (reference_width - reference_height) * (width - height) < 0:
            return (
                f"is {width}x{height}, but the zones' `size` is {reference_width:g} wide and {reference_height:g} "
                "high. Use zones with the source's orientation."
            )
        bounds = np.array([reference_width, reference_height])
        gate_lines = [(name, gate.line) for name, gate in self.gates.items()]
        for name, points in [*self.pens.items(), *gate_lines]:
            is_outside = (points.min(axis=0) > bounds).any() or (points.max(axis=0) < 0).any()
            # Vertices slightly outside the frame are normal. Without `size`, a center outside implies a larger frame.
            is_center_outside = not self.size and (points.mean(axis=0) > bounds).any()
            if is_outside or is_center_outside:
                return (
                    f"is {width}x{height}, and zone '{name}' lies outside it. "
                    "Set `size` in the zones file to the size of the frame that the zones were drawn on."
                )
        return ""

    def compute_pen_membership(self, centroids: Points, image_size: tuple[int, int]) -> NDArray[np.bool_]:
        """Return a (len(pens), N) matrix of which pens contain each of the (N, 2) `centroids`."""
        points = centroids * self.compute_scale(image_size)
        return np.array([is_inside_polygon(polygon, points) for polygon in self.pens.values()])

    def to_dict(self) -> dict[str, Any]:
        content: dict[str, Any] = {"size": _serialize_coordinates(self.size)} if self.size else {}
        content["pens"] = {name: _serialize_coordinates(polygon) for name, polygon in self.pens.items()}
        content["gates"] = {
            name: {"line": _serialize_coordinates(gate.line), "inside": _serialize_coordinates(gate.inside)}
            for name, gate in self.gates.items()
        }
        return content

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.to_dict(), allow_unicode=True, sort_keys=False, default_flow_style=None)


def _serialize_coordinates(coordinates: Any) -> Any:
    """Convert an array to nested lists, with integral values as `int`."""
    if np.ndim(coordinates):
        return [_serialize_coordinates(element) for element in coordinates]
    return int(coordinates) if coordinates % 1 == 0 else float(coordinates)


def read_zones(path: Path) -> Zones:
    """Read and validate a zones file."""
    # The typed parse rejects duplicate keys and identifies null sections. The string parse keeps names such as `no`.
    typed_content = read_yaml(path)
    content = read_yaml(path, scalars_as_strings=True)
    if isinstance(typed_content, dict):
        content = {key: value for key, value in content.items() if typed_content.get(key, value) is not None}
    try:
        return parse_zones(content)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def parse_zones(content: object) -> Zones:
    """Validate the parsed `content` of a zones file."""
    if not isinstance(content, dict):
        raise InputError("A zones file must be a mapping with `pens:`, `gates:` or both.")
    for key in content:
        if key not in _SECTIONS:
            raise InputError(f"Unknown section `{key}`. The valid sections are `pens:`, `gates:` and `size:`.")
    pens = _parse_section(content, "pens", _parse_pen)
    gates = _parse_section(content, "gates", _parse_gate)
    if not pens and not gates:
        raise InputError("The file defines no pens and no gates. Add one, or omit --zones.")
    size = _parse_size(content["size"]) if content.get("size") else None
    return Zones(pens, gates, size)


def _parse_section[T](content: dict[str, Any], section: str, parse_entry: Callable[[str, Any], T]) -> dict[str, T]:
    entries = content.get(section) or {}
    if not isinstance(entries, dict) or not all(str(name).strip() for name in entries):
        raise InputError(f"`{section}:` must map non-empty names to zones, as in `north: ...`.")
    if len(entries) > MAX_ZONES:
        raise InputError(f"`{section}:` has {len(entries)} entries; the limit is {MAX_ZONES}.")
    return {str(name): parse_entry(str(name), entry) for name, entry in entries.items()}


def _parse_points(value: Any, error_message: str) -> Points:
    """Convert a list of [x, y] pairs to an (N, 2) array, or raise `InputError(error_message)`."""
    if not isinstance(value, list | tuple) or len(value) > MAX_VERTICES or any(isinstance(pair, str) for pair in value):
        raise InputError(error_message)
    try:
        points = np.array([(float(x), float(y)) for x, y in value]).reshape(-1, 2)
    except (TypeError, ValueError, OverflowError):
        raise InputError(error_message) from None
    if not (np.abs(points) < _MAX_COORDINATE).all():
        raise InputError(error_message)
    return points


def _parse_size(value: Any) -> tuple[float, float]:
    error_message = "`size` must be [width, height] in pixels, each at least 1."
    if isinstance(value, dict):
        value = [value.get("width"), value.get("height")]
    width, height = _parse_points([value], error_message)[0].tolist()
    if min(width, height) < 1:
        raise InputError(error_message)
    return width, height


def _parse_pen(name: str, value: Any) -> Points:
    error_message = f"Pen '{name}' requires 3 to {MAX_VERTICES} vertices in pixels, as in [[0, 0], [90, 0], [90, 60]]."
    vertices = _parse_points(value, error_message)
    if len(vertices) < 3:
        raise InputError(error_message)
    is_collinear = np.linalg.matrix_rank(vertices - vertices[0]) < 2
    is_normalized = np.ptp(vertices) <= 1
    if is_collinear or is_normalized:
        raise InputError(error_message)
    if _is_self_intersecting(vertices):
        raise InputError(f"The edges of pen '{name}' intersect. List its vertices in order around the perimeter.")
    return vertices


def _is_self_intersecting(vertices: Points) -> bool:
    edges = np.roll(vertices, -1, axis=0) - vertices

    def compute_orientations(points: Points) -> Points:
        """Return the (V, V) cross products of each edge with the vector from its start to each point."""
        offsets = points - vertices[:, None]
        return edges[:, None, 0] * offsets[..., 1] - edges[:, None, 1] * offsets[..., 0]

    straddles = compute_orientations(vertices) * compute_orientations(vertices + edges) < -1e-6
    return bool((straddles & straddles.T).any())


def _parse_gate(name: str, value: Any) -> Gate:
    error_message = f"Gate '{name}' requires `line: [[x1, y1], [x2, y2]]` and `inside: [x, y]`, in pixels."
    if not isinstance(value, dict) or value.keys() != {"line", "inside"}:
        raise InputError(error_message)
    line = _parse_points(value["line"], error_message)
    inside = _parse_points([value["inside"]], error_message)[0]
    if len(line) != 2 or np.hypot(*(line[1] - line[0])) <= _MIN_GATE_LENGTH:
        raise InputError(error_message)
    gate = Gate(line, inside)
    if gate.compute_signed_distance(inside) < 1:
        raise InputError(
            f"The `inside` point of gate '{name}' lies on its line. Move it into the half-plane that counts as in."
        )
    return gate
