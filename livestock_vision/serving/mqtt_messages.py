"""The retained MQTT messages of a farm: its state, and Home Assistant's discovery of that state.

Names appear only in topics and JSON strings. Home Assistant's templates are constant, so no name is evaluated.
"""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import quote

from livestock_vision import __version__
from livestock_vision.serving.config import MqttConfig
from livestock_vision.serving.snapshots import CameraSnapshot, ServiceSnapshot

_MEASUREMENT = {"state_class": "measurement"}
_PROBLEM = {"device_class": "problem"}


class _Entity(NamedTuple):
    """A Home Assistant entity that shows one key of a state message."""

    key: str
    name: str
    options: Mapping[str, str] = {}


class _State(NamedTuple):
    topic: str
    content: dict[str, Any]
    entities: list[_Entity]


def get_status_topic(config: MqttConfig) -> str:
    """Return the topic whose payload is `online`, or `offline` as the last will."""
    return f"{config.prefix}/status"


def build_state_messages(
    config: MqttConfig, service: ServiceSnapshot, cameras: Mapping[str, CameraSnapshot]
) -> dict[str, str]:
    """Return the payloads by topic."""
    return {state.topic: json.dumps(state.content) for _, state in _generate_states(config, service, cameras)}


def build_discovery_messages(
    config: MqttConfig, service: ServiceSnapshot, cameras: Mapping[str, CameraSnapshot]
) -> dict[str, str]:
    """Return the payloads by topic. They depend only on the farm's structure. Each camera is a device."""
    messages = {}
    for camera_name, state in _generate_states(config, service, cameras):
        device = {
            "identifiers": [_make_identifier(config.prefix, camera_name)],
            "name": camera_name or config.prefix,
            "model": "livestock-vision",
            "sw_version": __version__,
        }
        for entity in state.entities:
            identifier = _make_identifier(state.topic, entity.key)
            value = f"value_json['{entity.key}']"
            is_binary = entity.options is _PROBLEM
            discovery = {
                "name": entity.name,
                "unique_id": identifier,
                "device": device,
                "state_topic": state.topic,
                "value_template": f"{{{{ 'ON' if {value} else 'OFF' }}}}" if is_binary else f"{{{{ {value} }}}}",
                "availability_mode": "all",
                "availability": [
                    {"topic": get_status_topic(config)},
                    {"topic": state.topic, "value_template": f"{{{{ 'offline' if {value} is none else 'online' }}}}"},
                ],
                **entity.options,
            }
            component = "binary_sensor" if is_binary else "sensor"
            messages[f"{config.discovery_prefix}/{component}/{identifier}/config"] = json.dumps(discovery)
    return messages


def _generate_states(
    config: MqttConfig, service: ServiceSnapshot, cameras: Mapping[str, CameraSnapshot]
) -> Iterator[tuple[str, _State]]:
    """Yield each state with its camera's name, which is empty for the service."""
    content = {"status": service.status, "disk": service.disk}
    yield "", _State(f"{config.prefix}/service", content, [_Entity("status", "Status"), _Entity("disk", "Disk")])
    for name, camera in cameras.items():
        topic = f"{config.prefix}/cameras/{_escape_level(name)}"
        states = [_State(topic, {"status": camera.status}, [_Entity("status", "Status")])]
        states += [*_generate_zone_states(topic, camera), *_generate_gate_states(topic, camera)]
        yield from ((name, state) for state in states)


def _generate_zone_states(camera_topic: str, camera: CameraSnapshot) -> Iterator[_State]:
    for zone, class_counts in camera.counts.items():
        topic = f"{camera_topic}/zones/{_escape_level(zone)}"
        content = camera.activity[zone].model_dump()
        entities = [
            _Entity("moving_fraction", f"{zone} moving fraction", _MEASUREMENT),
            _Entity("mean_speed", f"{zone} speed", _MEASUREMENT | {"unit_of_measurement": "lengths/s"}),
        ]
        if zone in camera.expected_counts:
            content |= {"expected_count": camera.expected_counts[zone], "alert": zone in camera.alerts}
            entities.append(_Entity("alert", f"{zone} unexpected count", _PROBLEM))
        yield _State(topic, content, entities)
        for class_name, count in class_counts.items():
            low, high = camera.intervals[zone][class_name] or (None, None)
            content = {"count": count, "count_low": low, "count_high": high, "status": camera.status}
            class_topic = f"{topic}/{_escape_level(class_name)}"
            options = _MEASUREMENT | {"json_attributes_topic": class_topic}
            yield _State(class_topic, content, [_Entity("count", f"{zone} {class_name} count", options)])


def _generate_gate_states(camera_topic: str, camera: CameraSnapshot) -> Iterator[_State]:
    for gate, class_totals in camera.gates.items():
        topic = f"{camera_topic}/gates/{_escape_level(gate)}"
        has_alert = gate in camera.gate_alerts
        content = {"alert": has_alert, "reasons": list(camera.unreliable_gates[gate]) if has_alert else []}
        yield _State(topic, content, [_Entity("alert", f"{gate} unreliable", _PROBLEM)])
        for class_name, totals in class_totals.items():
            entities = [
                _Entity(
                    key, f"{gate} {class_name} {key}", {"state_class": "total" if key == "net" else "total_increasing"}
                )
                for key in totals
            ]
            yield _State(f"{topic}/{_escape_level(class_name)}", dict(totals), entities)


def _escape_level(name: str) -> str:
    """Percent-encode separators, wildcards and other punctuation, so that a name is exactly one topic level."""
    return re.sub(r"[^\w.-]", lambda match: quote(match[0], safe="", errors="backslashreplace"), name)


def _make_identifier(*parts: str) -> str:
    return f"livestock_{hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]}"
