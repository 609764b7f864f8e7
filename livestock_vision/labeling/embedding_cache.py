"""A disk cache of SAM embeddings. Any entry can be recomputed, so it is safe to delete."""

import hashlib
import os
import pickle
from contextlib import suppress
from pathlib import Path

import platformdirs
import torch

from livestock_vision.pretrained.sam import ImageEmbedding, Sam
from livestock_vision.utils.files import atomic_write

_FILE_HEADER_BYTES = 4096


class EmbeddingCache:
    """An LRU cache of at most `max_bytes`, with one file per entry. A file's modification time is its last use."""

    def __init__(self, sam: Sam, max_bytes: float) -> None:
        cache_root = os.environ.get("LIVESTOCK_CACHE") or platformdirs.user_cache_path("livestock-vision")
        self.directory = Path(cache_root).expanduser() / "embeddings"
        self.max_bytes = max_bytes
        self._device = sam.device
        weight_signatures = [_get_file_signature(path) for path in sorted(sam.directory.glob("*.safetensors"))]
        self._model_signature = (sam.precision, weight_signatures)

    def compute_key(self, image_path: Path) -> str:
        """Return a key that changes if the image file or the model changes."""
        signature = (self._model_signature, _get_file_signature(image_path))
        return hashlib.sha256(ascii(signature).encode()).hexdigest()[:32]

    def touch_entry(self, key: str) -> bool:
        """Mark an entry as the most recently used, and return whether it exists."""
        try:
            os.utime(self.directory / key)
        except OSError:
            return False
        return True

    def load_embedding(self, key: str) -> ImageEmbedding | None:
        """Return the cached embedding, or None on a cache miss. A corrupt entry is deleted."""
        if not self.touch_entry(key):
            return None
        path = self.directory / key
        try:
            return ImageEmbedding(*torch.load(path, self._device, weights_only=True))
        except (OSError, RuntimeError, EOFError, pickle.UnpicklingError):
            with suppress(OSError):
                path.unlink()
            return None

    def save_embedding(self, key: str, embedding: ImageEmbedding) -> None:
        """Add an entry, unless it alone exceeds `max_bytes`."""
        remaining_bytes = self.max_bytes - estimate_file_size(embedding)
        if remaining_bytes < 0:
            return
        self._evict_entries(remaining_bytes)
        with atomic_write(self.directory / key, "wb") as file:
            torch.save(tuple(embedding), file)

    def _evict_entries(self, max_total_bytes: float) -> None:
        """Delete the least recently used entries until the rest fit in `max_total_bytes`."""
        # The directory may not exist yet, and the server of another dataset may delete entries concurrently.
        with suppress(FileNotFoundError):
            stats_by_path = {path: path.stat() for path in self.directory.iterdir()}
            total_bytes = 0
            for path in sorted(stats_by_path, key=lambda path: stats_by_path[path].st_mtime_ns, reverse=True):
                total_bytes += stats_by_path[path].st_size
                if total_bytes > max_total_bytes:
                    path.unlink(missing_ok=True)


def estimate_file_size(embedding: ImageEmbedding) -> int:
    """Return an upper bound on the size of the embedding's cache file, in bytes."""
    return sum(feature_map.nbytes for feature_map in embedding.features) + _FILE_HEADER_BYTES


def _get_file_signature(path: Path) -> tuple[str, int, int]:
    stat_result = path.stat()
    return str(path.resolve()), stat_result.st_size, stat_result.st_mtime_ns
