"""The farm file. No message quotes a value that may be a secret."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, ValidationInfo
from pydantic_core import ErrorDetails

from livestock_vision.errors import InputError
from livestock_vision.media.urls import redact_source
from livestock_vision.utils.text import parse_yaml, read_text

MAX_CAMERAS = 256
MAX_NAME_LENGTH = 100
MIN_TOKEN_LENGTH = 16
_MAX_DEPTH = 4  # cameras, a camera, expected_counts, a zone
_NULL_SCALARS = ("", "~", "null", "Null", "NULL")
_VARIABLE_PATTERN = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_BARE_VARIABLE_PATTERN = re.compile(r"\$([A-Z][A-Z0-9_]+)")
_VARIABLE_MARK = "\ue000"  # a private-use character

KeyPath = tuple[str | int, ...]


def _resolve_path(path: Path, info: ValidationInfo) -> Path:
    """Paths are relative to the farm file, since a service has no meaningful working directory."""
    if redact_source(path) != str(path):
        raise ValueError("expected a path, not a URL")
    return Path(info.context or "") / os.path.expanduser(path)


def _validate_camera_name(name: str) -> str:
    if redact_source(name) != name and "/" in name:
        raise ValueError("a camera's key is its name; put the URL under `source:`")
    if not name.strip() or not name.isprintable() or len(name) > MAX_NAME_LENGTH:
        raise ValueError(f"a name must be one line of 1 to {MAX_NAME_LENGTH} characters")
    return name


def _validate_topic_prefix(prefix: str) -> str:
    if not re.fullmatch(r"[\w.-]+(/[\w.-]+)*", prefix):
        raise ValueError("expected a topic without wildcards or spaces, such as farm/barn-1")
    return prefix


def _validate_host(host: str) -> str:
    if not re.fullmatch(r"[\w-]{1,63}(\.[\w-]{1,63})*\.?|[\da-fA-F]*:[\da-fA-F]*:[\da-fA-F:.]*", host):
        raise ValueError("expected a host name or an IP address; `port`, `username` and `password` are separate keys")
    return host


FarmPath = Annotated[Path, AfterValidator(_resolve_path)]
TopicPrefix = Annotated[str, AfterValidator(_validate_topic_prefix), Field(max_length=MAX_NAME_LENGTH)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class CameraConfig(_Section):
    source: str = Field(repr=False)
    zones: FarmPath | None = None
    expected_counts: dict[str, Annotated[int, Field(ge=0)]] = {}
    ckpt_path: FarmPath | None = None
    threshold: float | None = Field(None, ge=0, le=1)
    fps: float | None = Field(None, ge=0.01, le=120)
    tile: Literal["auto", "off"] | int = "auto"
    view_checks: bool = True
    trust_certificate: str | None = None


class MqttConfig(_Section):
    host: Annotated[str, AfterValidator(_validate_host)]
    port: int | None = Field(None, ge=1, le=65535)
    username: str | None = None
    password: str | None = Field(None, min_length=1, repr=False)
    tls: bool = False
    ca_file: FarmPath | None = None
    prefix: TopicPrefix = "livestock"
    discovery_prefix: TopicPrefix = "homeassistant"


class FarmConfig(_Section):
    cameras: dict[Annotated[str, AfterValidator(_validate_camera_name)], CameraConfig] = Field(
        min_length=1, max_length=MAX_CAMERAS
    )
    ckpt_path: FarmPath | None = None
    mqtt: MqttConfig | None = None
    token: str | None = Field(None, min_length=MIN_TOKEN_LENGTH, repr=False)
    alert_minutes: float = Field(5, gt=0)
    retention_days: int | None = Field(None, ge=1, le=36500)
    min_free_gb: float = Field(1, ge=0)
    instance_seconds: float = Field(15, ge=0)
    max_frames_to_label: int = Field(200, ge=0, le=10000)


def read_farm_config(path: Path) -> FarmConfig:
    """Read a farm file, and replace each `${NAME}` in a value by that environment variable."""
    # YAML would reject the braces of a variable inside a flow mapping.
    text = _VARIABLE_PATTERN.sub(rf"{_VARIABLE_MARK}\1{_VARIABLE_MARK}", read_text(path))
    parse_yaml(text, path)  # rejects duplicate keys
    content = parse_yaml(text, path, scalars_as_strings=True)  # keeps a name such as `01`, or the password `0123`
    if not isinstance(content, dict):
        raise InputError(f"{path} must be a mapping with `ckpt_path:` and `cameras:`.")
    try:
        return FarmConfig.model_validate(_expand_values(path, content, ()), context=path.parent)
    except ValidationError as error:
        # A misspelled key is also reported as missing, which is the less useful message.
        details = min(error.errors(), key=lambda details: details["type"] != "extra_forbidden")
        if details["loc"][0] == "mqtt" and details["type"] == "extra_forbidden" and details["input"] == "":
            reason = "A key has no value. Put a space after each colon, and a password with a comma in quotes."
            raise create_config_error(path, ("mqtt",), reason) from None  # the key may be a part of the password
        raise create_config_error(path, details["loc"], _describe_validation_error(details)) from None


def create_config_error(path: Path, key_path: KeyPath, reason: str) -> InputError:
    """Return an error that names the camera and the key at `key_path`."""
    keys = [redact_source(key) for key in key_path if key != "[key]"]
    locations = [str(path)]
    if keys[0] == "cameras" and len(keys) > 1:
        locations.append(f"camera '{keys[1][:MAX_NAME_LENGTH]}'")
        keys = keys[2:3] if keys[2:3] == ["tile"] else keys[2:]  # pydantic appends the member of a union
    if keys:
        locations.append(f"key `{'.'.join(keys)}`")
    return InputError(f"{', '.join(locations)}: {reason}")


def _expand_values(path: Path, value: Any, key_path: KeyPath) -> Any:
    """Expand variables and YAML merge keys, and drop the options that are null."""
    if isinstance(value, str):
        return _expand_variables(path, value, key_path)
    if not isinstance(value, dict) or len(key_path) >= _MAX_DEPTH:
        return value
    bases = value.get("<<", [])
    entries: dict[str, Any] = {}
    for mapping in [*reversed(bases if isinstance(bases, list) else [bases]), value]:
        if not isinstance(mapping, dict):
            raise create_config_error(path, (*key_path, "<<"), "Expected an alias of `key: value` pairs.")
        entries |= mapping
    entries.pop("<<", None)
    return {
        _expand_variables(path, key, key_path or (key,)): _expand_values(path, entry, (*key_path, key))
        for key, entry in entries.items()
        if not _is_omitted(key_path, key, entry)
    }


def _is_omitted(key_path: KeyPath, key: str, value: Any) -> bool:
    """An empty secret or an unknown key is kept for validation, since YAML may have split a value at a # or a comma."""
    if not key_path and key.startswith("x-"):  # holds anchors, as in Compose files
        return True
    schema = _find_schema(key_path)
    is_empty_secret = key in ("password", "token") and value == ""
    return schema is not None and key in schema.model_fields and value in _NULL_SCALARS and not is_empty_secret


def _find_schema(key_path: KeyPath) -> type[_Section] | None:
    match key_path:
        case ():
            return FarmConfig
        case ("mqtt",):
            return MqttConfig
        case ("cameras", _):
            return CameraConfig
    return None


def _expand_variables(path: Path, text: str, key_path: KeyPath) -> str:
    """Reject any other syntax for a variable, which would silently become a wrong password or a guessable token."""
    bare_names = [match[1] for match in _BARE_VARIABLE_PATTERN.finditer(text)]
    if "${" in text or _BARE_VARIABLE_PATTERN.fullmatch(text) or any(name in os.environ for name in bare_names):
        raise create_config_error(path, key_path, "Write an environment variable as ${NAME}.")
    parts = text.split(_VARIABLE_MARK)
    for name in parts[1::2]:
        if not os.environ.get(name):
            raise create_config_error(path, key_path, f"Set the environment variable {name}.")
    return "".join(os.environ[part] if index % 2 else part for index, part in enumerate(parts))


def _describe_validation_error(details: ErrorDetails) -> str:
    key_path = details["loc"]
    match details["type"]:
        case "extra_forbidden":
            schema = _find_schema(key_path[:-1])
            assert schema is not None
            return f"Unknown key. The valid keys are {', '.join(schema.model_fields)}."
        case "missing":
            return "This key is required."
        case "model_type" | "dict_type":
            examples = {"cameras": "north: {source: URL}", "mqtt": "host: 127.0.0.1", "expected_counts": "all: 7"}
            return f"Expected `key: value` pairs, such as `{examples.get(str(key_path[-1]), 'source: URL')}`."
        case "path_type":
            return "Expected the path of a file."
        case "string_too_short" if details["input"] == "":
            return "The value is empty. Put one that starts with # or & in quotes."
    if "tile" in details["loc"][2:3]:
        return "Expected auto, off or a number of pixels."
    message = details["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
    return f"{message[0].upper()}{message[1:]}."
