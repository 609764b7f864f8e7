"""The check of a GPU code path against the host's, on its first use."""

import logging
from collections.abc import Callable, Hashable

logger = logging.getLogger(__name__)


class RuntimeCheck:
    """Records, for each kind of input, whether an operation gives the same result on the device as on the host."""

    def __init__(self, operation: str) -> None:
        self._operation = operation
        self._has_passed: dict[Hashable, bool] = {}

    def is_enabled(self, kind: Hashable) -> bool:
        return self._has_passed.get(kind, True)

    def verify_once(self, kind: Hashable, matches_host: Callable[[], bool]) -> bool:
        """Call `matches_host` unless `kind` is already checked, and return whether the device's result may be used."""
        if kind not in self._has_passed:
            if matches_host():
                self._has_passed.setdefault(kind, True)
            else:
                self.disable(kind, "the results differ")
        return self._has_passed[kind]

    def disable(self, kind: Hashable, cause: object) -> None:
        if self.is_enabled(kind):
            reason = str(cause).partition("\n")[0]
            logger.warning("%s failed on the GPU, so it runs more slowly, on the CPU: %s", self._operation, reason)
        self._has_passed[kind] = False
