"""Loading of a transformers model from a local directory or the hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import transformers
from safetensors import SafetensorError

from livestock_vision.errors import InputError, format_truncated_list
from livestock_vision.pretrained.hub import get_snapshot, has_model_files, summarize_exception, suppress_logger
from livestock_vision.utils.text import read_json


class TransformersModel:
    """The files of a transformers model. They are downloaded on construction unless they are cached.

    Args:
        name: A repository id on the Hugging Face hub, or a directory that `save_pretrained` wrote.
        option: The command-line option that set `name`, for error messages.

    Attributes:
        directory: The directory that contains the files.
        model_type: The `model_type` in `config.json`, or None.
    """

    def __init__(self, name: str | Path, option: str) -> None:
        self.name = str(name)
        self.option = option
        self.directory = self._resolve_directory()
        if not has_model_files(self.directory):
            raise InputError(
                f"{option} {name} lacks config.json or .safetensors weights. Specify a transformers model."
            )
        config = read_json(self.directory / "config.json")
        self.model_type = config.get("model_type") if isinstance(config, dict) else None

    def load_model(self, model_class: Any, **options: Any) -> Any:
        """Load a frozen fp32 model on the CPU, in evaluation mode. `options` are passed to `from_pretrained`."""
        options = {"dtype": "float32"} | options
        model, loading_info = self._load_component(
            model_class, use_safetensors=True, output_loading_info=True, **options
        )
        missing_keys = sorted(loading_info["missing_keys"])
        if missing_keys:  # transformers initializes missing weights randomly
            raise InputError(
                f"{self.option} {self.name} lacks the weights {format_truncated_list(missing_keys, 3)}. "
                "Specify a different model."
            )
        return model.eval().requires_grad_(False)

    def load_processor(self, processor_class: Any, **options: Any) -> Any:
        return self._load_component(processor_class, **options)

    def _resolve_directory(self) -> Path:
        path = Path(self.name).expanduser()
        if path.is_dir():
            return path
        if path.is_absolute() or self.name.startswith((".", "~")):
            raise InputError(
                f"{self.option} {self.name} is not a directory. Specify a model directory or a hub repository id."
            )
        hint = f"Check the name and the network connection and retry, or pass a local model directory as {self.option}."
        return get_snapshot(self.name, hint)

    def _load_component(self, loader_class: Any, **options: Any) -> Any:
        try:
            # transformers logs every unused weight.
            with suppress_logger("transformers"), _hide_progress_bar():
                return loader_class.from_pretrained(
                    self.directory, local_files_only=True, trust_remote_code=False, **options
                )
        except (OSError, ValueError, RuntimeError, SafetensorError) as error:
            raise InputError(
                f"{self.option} {self.name} cannot be loaded ({summarize_exception(error)}). "
                f"Replace {self.directory} with a new download."
            ) from None


@contextmanager
def _hide_progress_bar() -> Iterator[None]:
    settings: Any = transformers.utils.logging
    was_enabled = settings.is_progress_bar_enabled()
    settings.disable_progress_bar()
    try:
        yield
    finally:
        if was_enabled:
            settings.enable_progress_bar()
