"""Importing the optional runtimes with their telemetry disabled."""

import os
import sys
from importlib import import_module
from typing import Any

from livestock_vision.errors import InputError


def import_optional(module_name: str, extra: str) -> Any:
    """Import a module that the package extra `extra` installs, or raise `InputError` with the install command."""
    # Otherwise both runtimes send telemetry on import and write a client ID to the home directory.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
    try:
        return import_module(module_name)
    except ImportError as error:
        raise InputError(
            f"The {extra} format requires {module_name} ({error}). In the repository, run: pip install '.[{extra}]'"
        ) from None
