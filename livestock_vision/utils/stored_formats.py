"""The version check and schema validation of stored files: checkpoints, exports, annotations and counter state."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from livestock_vision.errors import InputError, format_truncated_list

if TYPE_CHECKING:
    from pydantic import BaseModel

_MAX_REPORTED_ERRORS = 3


class NewerFormatError(InputError):
    """A file was written by a newer release, in a format that this one cannot read."""


def parse_stored_data[Model: "BaseModel"](
    content: Any,
    schema: type[Model],
    *,
    current_version: int,
    source: object,
    description: str,
    hint: str = "",
    migrate: Callable[[dict[str, Any]], dict[str, Any]] | None = None,
) -> Model:
    """Check the format version of `content`, migrate it if it is older, and validate it.

    Args:
        content: The deserialized file.
        schema: The pydantic model of the current format.
        current_version: The newest format version that this release reads.
        source: The file, for error messages.
        description: The kind of file, such as "checkpoint", for error messages.
        hint: The remedy for an invalid file.
        migrate: Converts the content of an older format to the current one.

    Raises:
        NewerFormatError: If the format version exceeds `current_version`.
        InputError: If `content` is invalid.
    """
    version = check_format_version(
        content, current_version=current_version, source=source, description=description, hint=hint
    )
    if migrate is not None and version < current_version:
        content = migrate(content)
    return validate_schema(content, schema, source=source, description=description, hint=hint)


def check_format_version(
    content: object, *, current_version: int, source: object, description: str, hint: str = ""
) -> int:
    """Return `content["format_version"]`. Raise `InputError` if it is invalid or exceeds `current_version`."""
    version = content.get("format_version") if isinstance(content, dict) else None
    if type(version) is not int:
        raise _make_invalid_file_error(source, description, "format_version: Missing or not an integer", hint)
    if version > current_version:
        raise NewerFormatError(
            f"{source} has format version {version}, newer than the supported version {current_version}. "
            "Upgrade livestock-vision."
        )
    return version


def validate_schema[Model: "BaseModel"](
    content: object, schema: type[Model], *, source: object, description: str, hint: str = ""
) -> Model:
    """Return `content` as an instance of `schema`. Raise an `InputError` that names the invalid fields."""
    from pydantic import ValidationError

    try:
        return schema.model_validate(content)
    except ValidationError as error:
        messages = []
        for details in error.errors():
            field_path = ".".join(map(str, details["loc"]))
            messages.append(f"{field_path}: {details['msg']}" if field_path else details["msg"])
        reason = format_truncated_list(messages, _MAX_REPORTED_ERRORS, "; ")
        raise _make_invalid_file_error(source, description, reason, hint) from None


def _make_invalid_file_error(source: object, description: str, reason: str, hint: str) -> InputError:
    return InputError(f"{source} is not a valid {description}: {reason.rstrip('.')}. {hint}".rstrip())
