"""Config files: lookup of the bundled ones, reading, and layering."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from livestock_vision.checkpoints.config_migration import migrate_config_file
from livestock_vision.errors import InputError, format_truncated_list
from livestock_vision.utils.text import read_yaml

Config = dict[str, Any]
ConfigNames = str | Path | Sequence[str | Path]

DEFAULT_CONFIG = "deer.yaml"

# A wheel has the directory inside the package; a checkout has it next to the package.
_PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
_IS_WHEEL = (_PACKAGE_DIRECTORY / "configs").is_dir()
BUNDLED_CONFIG_DIRECTORY = (_PACKAGE_DIRECTORY if _IS_WHEEL else _PACKAGE_DIRECTORY.parent) / "configs"

# The top-level entries that a command reads and LightningCLI does not, with a description of their valid values.
_COMMAND_ENTRIES = {"refine": "true or false", "init_from": "the path of a run directory or a checkpoint"}


def list_config_names(config: ConfigNames) -> list[str | Path]:
    """Normalize a command's `config` parameter to a list."""
    return [config] if isinstance(config, str | Path) else list(config)


def list_bundled_configs() -> list[str]:
    """List the names of the bundled configs, except the rows of ablation tables."""
    paths = [*sorted(BUNDLED_CONFIG_DIRECTORY.glob("*.yaml")), *sorted(BUNDLED_CONFIG_DIRECTORY.glob("*/*.yaml"))]
    return [path.relative_to(BUNDLED_CONFIG_DIRECTORY).as_posix() for path in paths]


def list_bundled_tables() -> list[str]:
    return sorted(f"paper/{path.name}" for path in (BUNDLED_CONFIG_DIRECTORY / "paper").iterdir() if path.is_dir())


def get_bundled_path(name: str | Path) -> Path:
    """Return the path that a bundled name such as `paper/deer.yaml` denotes, whether or not it exists."""
    return BUNDLED_CONFIG_DIRECTORY / str(name).replace("\\", "/").removeprefix("configs/")


def is_bundled(path: Path) -> bool:
    return path.resolve().is_relative_to(BUNDLED_CONFIG_DIRECTORY.resolve())


def find_config(name: str | Path) -> Path:
    """Resolve `name` as a file path, or else as a bundled name with or without its suffix."""
    bundled_path = get_bundled_path(name)
    for path in (Path(name).expanduser(), bundled_path, Path(f"{bundled_path}.yaml")):
        if path.is_file():
            return path
    bundled_names = format_truncated_list(list_bundled_configs(), 12)
    raise InputError(f"The config {name} does not exist. Pass a file or a bundled config: {bundled_names}.")


def read_config(path: Path) -> Config:
    """Read the sections of a config file that LightningCLI parses."""
    content = read_yaml(path)
    if not isinstance(content, dict):
        raise InputError(f"The config {path} must be a mapping with sections such as `model:`, `data:` and `trainer:`.")
    config = migrate_config_file(content)
    return {key: value for key, value in config.items() if value is not None and key not in _COMMAND_ENTRIES}


def get_command_entry(names: Sequence[str | Path], key: str, value_type: type) -> Any:
    """Return the entry `refine` or `init_from` of the last config that has it, or None."""
    for name in reversed(names):
        content = read_yaml(find_config(name))
        if not isinstance(content, dict) or key not in content:
            continue
        value = content[key]
        if not isinstance(value, value_type | None):
            raise InputError(f"`{key}:` in the config {name} must be {_COMMAND_ENTRIES[key]}; got {value}.")
        return value
    return None


def load_new_run_configs(names: Sequence[str | Path], default_name: str = DEFAULT_CONFIG) -> list[Config]:
    """Read configs in order of increasing precedence, on top of the default config unless the first is complete."""
    configs = [read_config(find_config(name)) for name in names]
    is_complete = bool(configs) and has_class_selection(configs[0], "model") and has_class_selection(configs[0], "data")
    return configs if is_complete else [read_config(BUNDLED_CONFIG_DIRECTORY / default_name), *configs]


def has_class_selection(config: Config, section: str) -> bool:
    """Return whether a section names its class, as opposed to only setting options."""
    value = config.get(section)
    return isinstance(value, str) or (isinstance(value, dict) and "class_path" in value)
