"""All model downloads. A cached model causes no request, and a download sends no telemetry."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

import huggingface_hub
from huggingface_hub import constants
from huggingface_hub.errors import RemoteEntryNotFoundError
from huggingface_hub.utils import are_progress_bars_disabled, disable_progress_bars, enable_progress_bars

from livestock_vision.errors import InputError
from livestock_vision.pretrained import PINNED_REVISIONS

logger = logging.getLogger(__name__)

_SNAPSHOT_PATTERNS = ["*.json", "*.safetensors"]  # neither format can contain code


def get_snapshot(repo_id: str, hint: str = "") -> Path:
    """Return the directory of a transformers model, downloading it unless it is cached.

    Raises:
        InputError: If the download fails. `hint` is appended to the message.
    """
    directory = find_cached_snapshot(repo_id)
    if directory is not None:
        return directory
    with _guard_download(repo_id, hint):
        # One worker downloads in the calling thread. A thread pool would ignore Ctrl-C until its files are complete.
        snapshot_path = huggingface_hub.snapshot_download(
            repo_id, revision=PINNED_REVISIONS.get(repo_id), allow_patterns=_SNAPSHOT_PATTERNS, max_workers=1
        )
    return Path(snapshot_path)


def find_cached_snapshot(repo_id: str) -> Path | None:
    """Return the directory of a completely cached transformers model, or None. This makes no request."""
    try:
        directory = huggingface_hub.snapshot_download(
            repo_id, revision=PINNED_REVISIONS.get(repo_id), allow_patterns=_SNAPSHOT_PATTERNS, local_files_only=True
        )
    except (OSError, ValueError):
        return None
    # An interrupted download leaves an incomplete snapshot.
    return Path(directory) if has_model_files(Path(directory)) else None


def has_model_files(directory: Path) -> bool:
    return (directory / "config.json").is_file() and any(directory.glob("*.safetensors"))


def get_file(repo_id: str, filenames: Sequence[str], hint: str = "") -> Path:
    """Return the first of `filenames` that is cached, or else download the first that the repository contains.

    Raises:
        InputError: If the download fails. `hint` is appended to the message.
    """
    revision = PINNED_REVISIONS.get(repo_id)
    for filename in filenames:
        cached_path = huggingface_hub.try_to_load_from_cache(repo_id, filename, revision=revision)
        if isinstance(cached_path, str):
            return Path(cached_path)
    with _guard_download(repo_id, hint):
        for filename in filenames[:-1]:
            with suppress(RemoteEntryNotFoundError):
                return Path(huggingface_hub.hf_hub_download(repo_id, filename, revision=revision))
        return Path(huggingface_hub.hf_hub_download(repo_id, filenames[-1], revision=revision))


def get_url_file(url: str, hint: str = "") -> Path:
    """Return a file in the `torch.hub` cache, downloading it unless it is cached. A few timm models require this.

    Raises:
        InputError: If the download fails. `hint` is appended to the message.
    """
    import torch.hub

    url_parts = urlsplit(url)
    path = Path(torch.hub.get_dir()) / "checkpoints" / PurePosixPath(url_parts.path).name
    if not path.exists():
        with _guard_download(path.name, hint, host=url_parts.netloc):
            path.parent.mkdir(parents=True, exist_ok=True)
            torch.hub.download_url_to_file(url, str(path), progress=False)
    return path


def summarize_exception(error: Exception) -> str:
    """Return the first sentence of an exception's message, or its type if the message is empty."""
    first_line = str(error).strip().partition("\n")[0]
    return first_line.partition(". ")[0].rstrip(".") or type(error).__name__


@contextmanager
def suppress_logger(name: str) -> Iterator[None]:
    """Silence a library's logger, and restore its level on exit."""
    library_logger = logging.getLogger(name)
    previous_level = library_logger.level
    library_logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        library_logger.setLevel(previous_level)


@contextmanager
def _guard_download(name: str, hint: str, host: str = "huggingface.co") -> Iterator[None]:
    """Log a download, disable the client's telemetry and output, and convert its failure to an `InputError`."""
    logger.info("Downloading %s from %s. This happens once.", name, host)
    try:
        with _disable_telemetry(), _hide_progress_bars(), suppress_logger("huggingface_hub"), warnings.catch_warnings():
            # For example, on Windows the client warns that its cache cannot use symbolic links.
            warnings.filterwarnings("ignore", category=UserWarning, module="huggingface_hub")
            yield
    except Exception as error:  # the client does not wrap the exceptions of its HTTP library
        message = f"{name} could not be downloaded ({summarize_exception(error)}). {hint}"
        raise InputError(message.rstrip()) from None


@contextmanager
def _disable_telemetry() -> Iterator[None]:
    # The client reads the environment variable of the same name only at import time.
    was_disabled = constants.HF_HUB_DISABLE_TELEMETRY
    constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        yield
    finally:
        constants.HF_HUB_DISABLE_TELEMETRY = was_disabled


@contextmanager
def _hide_progress_bars() -> Iterator[None]:
    if are_progress_bars_disabled():
        yield
        return
    disable_progress_bars()
    try:
        yield
    finally:
        enable_progress_bars()
