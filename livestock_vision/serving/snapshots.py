"""The state that the API, the metrics and MQTT all publish."""

from typing import Literal

from pydantic import BaseModel

from livestock_vision.counting.records import GateTotals
from livestock_vision.serving.disk import DiskStatus

STALE_STATUS = "stale"  # the camera's last result is too old, or the service has stopped


class ZoneActivity(BaseModel):
    """The last complete minute."""

    moving_fraction: float | None = None
    mean_speed: float | None = None


class CameraSnapshot(BaseModel):
    """One camera in `/api/cameras`. A count that is not reliable is None."""

    status: str
    message: str  # the cause or the remedy, if there is one
    time: str | None
    fps: float
    frames: int
    dropped: int
    counts: dict[str, dict[str, int | None]]  # zone -> class
    intervals: dict[str, dict[str, tuple[int, int] | None]]
    expected_counts: dict[str, int]
    alerts: list[str]  # zones
    activity: dict[str, ZoneActivity]
    gates: GateTotals
    unreliable_gates: dict[str, dict[str, str]]  # gate -> reason -> the last time that it applied
    gate_alerts: list[str]  # the gates that were unreliable in the last 24 hours


class ServiceSnapshot(BaseModel):
    """The content of `/healthz`."""

    status: Literal["ok", "stalled", "not_saving"]
    disk: DiskStatus
    disk_message: str
    disk_free_bytes: int
    mqtt: Literal["connected", "disconnected"] | None
