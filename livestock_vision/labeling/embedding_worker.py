"""A background thread that computes SAM embeddings, and yields the CPU to interactive requests."""

import logging
import math
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from livestock_vision.errors import InputError
from livestock_vision.labeling.embedding_cache import EmbeddingCache, estimate_file_size
from livestock_vision.labeling.project import ImageEntry
from livestock_vision.pretrained.sam import ImageEmbedding, Sam

logger = logging.getLogger(__name__)

_MEMORY_CACHE_CAPACITY = 4
# The page repeats a request that times out, for as long as it needs the embedding.
_REQUEST_TIMEOUT_SECONDS = 0.5
_REQUEST_EXPIRY_SECONDS = 2 * _REQUEST_TIMEOUT_SECONDS
# The browser needs the CPU for this long to render a response.
_RESUME_DELAY_SECONDS = 0.05


class _CancelledError(Exception):
    """Aborts the image encoder between two layers."""


class EmbeddingWorker:
    """Embed the requested images first, and then the prefetch queue.

    Attributes:
        active_image: The image being embedded, or None if the thread is idle.
    """

    def __init__(self, sam: Sam, disk_cache: EmbeddingCache) -> None:
        self.sam = sam
        self.active_image: ImageEntry | None = None
        self._disk_cache = disk_cache
        self._memory_cache: OrderedDict[str, ImageEmbedding] = OrderedDict()
        self._condition = threading.Condition()
        self._request_deadlines: dict[ImageEntry, float] = {}
        self._prefetch_queue: list[ImageEntry] = []
        self._prefetch_index = 0
        self._error_messages: dict[ImageEntry, str] = {}
        self._bytes_per_embedding = math.inf  # Unknown until the first embedding.
        self._pause_count = 0
        self._resume_time = 0.0
        self._is_closing = False
        self._thread = threading.Thread(target=self._process_images, name="embedding-worker")
        self._thread.start()

    def close(self) -> None:
        with self._condition:
            self._is_closing = True
            self._condition.notify_all()
        self._thread.join()

    def set_prefetch_queue(self, images: Sequence[ImageEntry]) -> None:
        """Replace the images to embed in advance, in order of priority."""
        with self._condition:
            self._prefetch_queue = list(images)
            self._prefetch_index = 0
            self._condition.notify_all()

    def get_cached_embedding(self, image: ImageEntry) -> ImageEmbedding | None:
        key = self._disk_cache.compute_key(image.path)
        embedding = self._memory_cache.get(key) or self._disk_cache.load_embedding(key)
        if embedding is not None:
            self._cache_in_memory(key, embedding)
        return embedding

    def request_embedding(self, image: ImageEntry) -> ImageEmbedding | None:
        """Give `image` the highest priority and return its embedding, or None after `_REQUEST_TIMEOUT_SECONDS`.

        Raises:
            InputError: If the image could not be embedded.
        """
        embedding = self.get_cached_embedding(image)
        if embedding is not None:
            return embedding
        with self._condition:
            if image not in self._error_messages:
                self._request_deadlines[image] = time.monotonic() + _REQUEST_EXPIRY_SECONDS
                self._condition.notify_all()
                self._condition.wait_for(lambda: image not in self._request_deadlines, _REQUEST_TIMEOUT_SECONDS)
            if image in self._error_messages:
                raise InputError(self._error_messages.pop(image))
        return self.get_cached_embedding(image)

    @contextmanager
    def pause(self) -> Iterator[None]:
        """Suspend the image encoder before its next layer, so that the `with` block has all CPU cores."""
        with self._condition:
            self._pause_count += 1
        try:
            yield
        finally:
            with self._condition:
                self._pause_count -= 1
                self._resume_time = time.monotonic() + _RESUME_DELAY_SECONDS
                self._condition.notify_all()

    def _cache_in_memory(self, key: str, embedding: ImageEmbedding) -> None:
        with self._condition:
            self._bytes_per_embedding = estimate_file_size(embedding)
            self._condition.notify_all()
            self._memory_cache[key] = embedding
            self._memory_cache.move_to_end(key)
            if len(self._memory_cache) > _MEMORY_CACHE_CAPACITY:
                self._memory_cache.popitem(last=False)

    def _list_requested_images(self) -> list[ImageEntry]:
        now = time.monotonic()
        return [image for image, deadline in self._request_deadlines.items() if deadline > now]

    def _wait_until_resumed(self) -> None:
        """Block while paused. Raise `_CancelledError` if the worker is closing or a different image is requested."""
        with self._condition:
            while self._pause_count or time.monotonic() < self._resume_time:
                self._condition.wait(_RESUME_DELAY_SECONDS / 2)
            requested_images = self._list_requested_images()
            is_preempted = bool(requested_images) and self.active_image not in requested_images
            if self._is_closing or is_preempted:
                raise _CancelledError

    def _select_next_image(self) -> ImageEntry | None:
        requested_images = self._list_requested_images()
        if requested_images:
            return requested_images[-1]
        # Prefetching beyond the cache's capacity would evict the embeddings that are needed first.
        cache_capacity = max(int(self._disk_cache.max_bytes // self._bytes_per_embedding), 1)
        if self._prefetch_index < min(len(self._prefetch_queue), cache_capacity):
            return self._prefetch_queue[self._prefetch_index]
        return None

    def _wait_for_next_image(self) -> ImageEntry | None:
        """Block until there is an image to embed, and make it the active one. Return None if the worker is closing."""
        with self._condition:
            self.active_image = None
            while not self._is_closing:
                self.active_image = self._select_next_image()
                if self.active_image is not None:
                    break
                self._condition.wait()
            return self.active_image

    def _process_images(self) -> None:
        while image := self._wait_for_next_image():
            try:
                self._embed_image(image)
            except _CancelledError:
                continue
            except Exception as error:  # If the thread ended, the page would poll forever.
                self._error_messages[image] = f"SAM could not embed this image. The brush still works. {error}"
            with self._condition:
                self._request_deadlines.pop(image, None)
                if image in self._prefetch_queue[self._prefetch_index : self._prefetch_index + 1]:
                    self._prefetch_index += 1
                self._condition.notify_all()

    def _embed_image(self, image: ImageEntry) -> None:
        key = self._disk_cache.compute_key(image.path)
        if self._disk_cache.touch_entry(key) or key in self._memory_cache:
            return
        self._wait_until_resumed()
        embedding = self.sam.embed_image(image.read_pixels(), before_layer=self._wait_until_resumed)
        self._error_messages.pop(image, None)
        self._bytes_per_embedding = estimate_file_size(embedding)
        if image in self._request_deadlines or image in self._prefetch_queue[:1]:
            self._cache_in_memory(key, embedding)
        try:
            self._disk_cache.save_embedding(key, embedding)
        except OSError as error:
            message = "Embeddings cannot be cached in %s (%s), so prefetching is disabled."
            logger.warning(message, self._disk_cache.directory, error.strerror)
            self._disk_cache.max_bytes = 0
