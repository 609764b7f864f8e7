import pytest
from pydantic import BaseModel

from livestock_vision import InputError
from livestock_vision.utils.stored_formats import NewerFormatError, parse_stored_data


class CounterState(BaseModel):
    format_version: int
    totals: dict[str, int]


def migrate_state(content):
    return {"format_version": 2, "totals": content["counts"]}


def parse_state(content):
    return parse_stored_data(
        content,
        CounterState,
        current_version=2,
        source="state.json",
        description="counter state",
        hint="Use a different --out.",
        migrate=migrate_state,
    )


def test_only_older_format_is_migrated():
    expected = CounterState(format_version=2, totals={"pig": 3})
    assert parse_state({"format_version": 1, "counts": {"pig": 3}}) == expected
    assert parse_state({"format_version": 2, "totals": {"pig": 3}}) == expected


def test_newer_format_is_rejected_before_validation():
    with pytest.raises(NewerFormatError, match=r"state\.json has format version 3.*Upgrade"):
        parse_state({"format_version": 3})


@pytest.mark.parametrize(
    ("content", "field"),
    [
        ([], "format_version"),
        ({}, "format_version"),
        ({"format_version": True}, "format_version"),
        ({"format_version": 2, "totals": {"pig": "many"}}, "totals.pig"),
    ],
)
def test_invalid_content_error_names_file_field_and_remedy(content, field):
    with pytest.raises(InputError, match=rf"^state\.json is not a valid counter state: {field}: .*different --out\.$"):
        parse_state(content)
