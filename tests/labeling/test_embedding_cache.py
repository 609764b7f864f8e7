import os
from pathlib import Path

import pytest

from livestock_vision.labeling.embedding_cache import EmbeddingCache

pytestmark = pytest.mark.slow


def test_corrupt_entry_is_a_cache_miss(small_sam):
    cache = EmbeddingCache(small_sam, max_bytes=1e9)
    cache.directory.mkdir(parents=True)
    entry_path = cache.directory / "key"
    entry_path.write_bytes(b"corrupt")
    assert cache.load_embedding("key") is None
    assert not entry_path.exists()


def test_key_changes_when_image_is_modified(small_sam):
    cache = EmbeddingCache(small_sam, max_bytes=1e9)
    image_path = Path("image.jpg")
    image_path.touch()
    original_key = cache.compute_key(image_path)
    os.utime(image_path, (1, 1))
    assert cache.compute_key(image_path) != original_key
