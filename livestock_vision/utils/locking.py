"""An exclusive, OS-level lock on a directory."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from livestock_vision.errors import InputError
from livestock_vision.utils.files import LOCK_FILENAME


@contextmanager
def lock_directory(directory: Path, hint: str = "Wait for it to finish, or use a different --out.") -> Iterator[None]:
    """Lock an existing directory. The operating system releases the lock if the process is killed.

    Args:
        directory: The directory to lock.
        hint: The remedy that the error message offers.

    Raises:
        InputError: If any process, including this one, holds the lock.
    """
    from filelock import FileLock, Timeout  # Takes 0.1 s, which `--help` should not spend.

    lock_path = directory.resolve() / LOCK_FILENAME
    lock = FileLock(lock_path, timeout=0, thread_local=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"{directory} is in use by another livestock command. {hint}") from None
    try:
        yield
    finally:
        # Unlinking while the lock is held is safe: filelock does not accept a lock on an unlinked file. Windows denies
        # the unlink, and there filelock removes the file on release.
        with suppress(OSError):
            lock_path.unlink()
        lock.release()
