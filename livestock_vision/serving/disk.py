"""The free space and the write errors of the output directory."""

import logging
import math
import shutil
import time
from enum import StrEnum
from pathlib import Path

logger = logging.getLogger(__name__)

RESERVED_BYTES = 100 * 10**6  # for the state and the crossings
_ERROR_DURATION_SECONDS = 15.0  # longer than the interval between two saves of the state


class DiskStatus(StrEnum):
    OK = "ok"
    LOW = "low"
    FULL = "full"
    ERROR = "error"


class DiskMonitor:
    """Derives a `DiskStatus`, and logs each change of it.

    Args:
        directory: The output directory.
        min_free_bytes: The free space below which the status is `LOW`.
    """

    def __init__(self, directory: Path, min_free_bytes: float) -> None:
        self.status = DiskStatus.OK
        self.message = ""
        self.free_bytes = 0
        self._directory = directory
        self._min_free_bytes = min_free_bytes
        self._error = ""
        self._error_time = -math.inf
        self.update_status()

    def report_error(self, error: OSError) -> None:
        self._error = f"{error.filename or self._directory}: {error.strerror}."
        self._error_time = time.monotonic()

    def update_status(self) -> None:
        try:
            self.free_bytes = shutil.disk_usage(self._directory).free
        except OSError as error:
            self.report_error(error)
        status, self.message = self._classify_disk()
        if status is not self.status:
            level = logging.INFO if status is DiskStatus.OK else logging.WARNING
            logger.log(level, "%s", self.message or "The disk has recovered.")
        self.status = status

    def _classify_disk(self) -> tuple[DiskStatus, str]:
        free_space = f"{self.free_bytes / 10**9:.2f} GB free"
        remedy = "Free some space, or lower `retention_days`."
        if self.free_bytes < RESERVED_BYTES:
            return DiskStatus.FULL, f"The disk is full ({free_space}), so only gate crossings are saved. {remedy}"
        if time.monotonic() < self._error_time + _ERROR_DURATION_SECONDS:
            return DiskStatus.ERROR, f"Results cannot be saved. {self._error} Counting continues."
        if self.free_bytes < self._min_free_bytes:
            return DiskStatus.LOW, f"Disk space is low ({free_space}). {remedy}"
        return DiskStatus.OK, ""
