"""The Prometheus metrics. A value that is not reliable has no sample."""

from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Metric, ProcessCollector
from prometheus_client.registry import Collector

from livestock_vision.serving.service import FarmService
from livestock_vision.serving.snapshots import CameraSnapshot, ServiceSnapshot

_PREFIX = "livestock_"
_DESCRIPTIONS = {
    "camera_status": "1 for the camera's present status.",
    "camera_fps": "Frames counted per second.",
    "frames_total": "Frames counted since the service started.",
    "dropped_frames_total": "Frames that were due but not counted, since the service started.",
    "count": "Animals in a zone.",
    "count_low": "The lower bound of the count's 90% interval.",
    "count_high": "The upper bound of the count's 90% interval.",
    "expected_count": "The expected count of a zone.",
    "count_alert": "1 while the expected count is outside the interval.",
    "moving_fraction": "The fraction of the animals that moved in the last minute.",
    "mean_speed": "The mean speed in the last minute, in body lengths per second.",
    "gate_crossings_total": "The recorded crossings of a gate.",
    "gate_alert": "1 if the gate may have missed or added crossings in the last 24 hours.",
    "disk_status": "1 for the present status of the output directory's disk.",
    "disk_free_bytes": "The free space on that disk.",
    "mqtt_connected": "1 while the MQTT broker is connected.",
}

Sample = tuple[str, Mapping[str, str], float | None]  # name, labels, value


class _FarmCollector(Collector):
    def __init__(self, service: FarmService) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        metrics = {
            name: Metric(_PREFIX + name.removesuffix("_total"), text, "counter" if name.endswith("_total") else "gauge")
            for name, text in _DESCRIPTIONS.items()
        }
        samples = list(_generate_service_samples(self._service.get_service_snapshot()))
        for camera_name, snapshot in self._service.get_camera_snapshots().items():
            samples += _generate_camera_samples({"camera": camera_name}, snapshot)
        for name, labels, value in samples:
            if value is not None:
                metrics[name].add_sample(_PREFIX + name, dict(labels), value)
        yield from metrics.values()


def create_registry(service: FarmService) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(_FarmCollector(service))
    ProcessCollector(registry=registry)
    return registry


def _generate_service_samples(snapshot: ServiceSnapshot) -> Iterator[Sample]:
    yield "disk_status", {"status": snapshot.disk.value}, 1
    yield "disk_free_bytes", {}, snapshot.disk_free_bytes
    yield "mqtt_connected", {}, None if snapshot.mqtt is None else snapshot.mqtt == "connected"


def _generate_camera_samples(labels: dict[str, str], snapshot: CameraSnapshot) -> Iterator[Sample]:
    yield "camera_status", labels | {"status": snapshot.status}, 1
    yield "camera_fps", labels, snapshot.fps
    yield "frames_total", labels, snapshot.frames
    yield "dropped_frames_total", labels, snapshot.dropped
    for zone, class_counts in snapshot.counts.items():
        zone_labels = labels | {"zone": zone}
        yield "moving_fraction", zone_labels, snapshot.activity[zone].moving_fraction
        yield "mean_speed", zone_labels, snapshot.activity[zone].mean_speed
        if zone in snapshot.expected_counts:
            yield "expected_count", zone_labels, snapshot.expected_counts[zone]
            yield "count_alert", zone_labels, zone in snapshot.alerts
        for class_name, count in class_counts.items():
            low, high = snapshot.intervals[zone][class_name] or (None, None)
            for name, value in (("count", count), ("count_low", low), ("count_high", high)):
                yield name, zone_labels | {"class": class_name}, value
    for gate, class_totals in snapshot.gates.items():
        yield "gate_alert", labels | {"gate": gate}, gate in snapshot.gate_alerts
        for class_name, totals in class_totals.items():
            for direction in ("in", "out"):
                gate_labels = labels | {"gate": gate, "class": class_name, "direction": direction}
                yield "gate_crossings_total", gate_labels, totals[direction]
