"""Progress bars and an order-preserving thread pool map."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from tqdm import tqdm

_MAX_WORKER_COUNT = 8


def count_usable_cores() -> int:
    """Return the number of CPU cores that this process may run on."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def get_worker_count() -> int:
    """Return the default size of a thread pool."""
    return min(count_usable_cores(), _MAX_WORKER_COUNT)


def show_progress[Item](items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    """Yield `items`, with a progress bar after the first second if standard error is a terminal."""
    yield from tqdm(items, description, total, delay=1, leave=False, disable=None)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], description: str, total: int | None = None
) -> Iterator[Result]:
    """Yield `function(item)` in order, with a progress bar. Prefetching is bounded, to keep memory use constant."""
    worker_count = get_worker_count()
    futures: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(worker_count) as executor:
        for item in show_progress(items, description, total):
            futures.append(executor.submit(function, item))
            if len(futures) > worker_count:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
