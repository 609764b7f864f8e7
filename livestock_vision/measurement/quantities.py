"""The unit and the plausible range of each measure."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from livestock_vision.measurement.measures import ANGLES, LENGTHS, Species

LengthUnit = Literal["cm", "px"]

HEART_GIRTH = "heart_girth"
WEIGHT = "weight_kg"
# A side view does not show these. Only a camera calibration estimates them.
INDIRECT_MEASURES = (HEART_GIRTH, WEIGHT)
MAX_PIXEL_LENGTH = 50_000

# From the newborn of a miniature breed to above the largest adult on record.
_WITHERS_HEIGHT_RANGES_CM: dict[Species, tuple[float, float]] = {
    "horse": (30, 240),
    "cow": (30, 230),
    "sheep": (15, 140),
}
_WEIGHT_RANGES_KG: dict[Species, tuple[float, float]] = {"horse": (2, 1700), "cow": (5, 2500), "sheep": (0.5, 300)}
# The factors from the limits of the withers height to those of each length.
_LENGTH_FACTORS = {
    "withers_height": (1, 1),
    "shoulder_height": (0.4, 0.9),
    "chest_depth": (0.25, 0.65),
    "body_length": (0.6, 1.3),
    "croup_height": (0.9, 1.05),
    HEART_GIRTH: (0.8, 1.6),
}


class Quantity(NamedTuple):
    """The unit of a value, and its inclusive range."""

    unit: str
    minimum: float
    maximum: float

    def contains(self, value: float) -> bool:
        return self.minimum <= value <= self.maximum

    def format_range(self) -> str:
        return f"{self.minimum:g} to {self.maximum:g} {self.unit}"


def get_unit(measure: str, length_unit: str = "cm") -> str:
    if measure in ANGLES:
        return "degrees"
    return "kg" if measure == WEIGHT else length_unit


def get_quantity(measure: str, species: Species, length_unit: LengthUnit = "cm") -> Quantity:
    unit = get_unit(measure, length_unit)
    if unit == "degrees":
        return Quantity(unit, 1, 180)
    if unit == "kg":
        return Quantity(unit, *_WEIGHT_RANGES_KG[species])
    if unit == "px":
        return Quantity(unit, 10, MAX_PIXEL_LENGTH)
    min_height, max_height = _WITHERS_HEIGHT_RANGES_CM[species]
    min_factor, max_factor = _LENGTH_FACTORS[measure]
    return Quantity(unit, min_factor * min_height, max_factor * max_height)


def describe_implausible_size(values_cm: Mapping[str, float], species: Species) -> str:
    """Return a rejection reason if no animal of `species` has these lengths, or else an empty string."""
    for measure in LENGTHS:
        quantity = get_quantity(measure, species)
        if measure in values_cm and not quantity.contains(values_cm[measure]):
            return (
                f"Its {measure} would be {values_cm[measure]:.1f} cm, but that of a {species} is "
                f"{quantity.format_range()}. Check the scale and its unit, and --species."
            )
    return ""
