import json
from contextlib import contextmanager
from pathlib import Path

import jinja2
import pytest

from livestock_vision.serving import mqtt
from livestock_vision.serving.config import MqttConfig, read_farm_config
from livestock_vision.serving.mqtt_messages import build_discovery_messages, build_state_messages
from tests.support.environment import wait_until
from tests.support.farm import INWARD_WALK, feed_frames, find_free_port, open_service, run_broker, subscribe

LANE = {"zones": "lane.yaml", "expected_counts": {"left": 1}}
GATE_TOPIC = "livestock/cameras/lane/gates/door/pig"


def evaluate_entities(service):
    """Return each entity's state by its device and name, evaluating the templates as Home Assistant does."""
    snapshots = MqttConfig(host="localhost"), service.get_service_snapshot(), service.get_camera_snapshots()
    payloads = build_state_messages(*snapshots)
    assert not any(character in topic for topic in payloads for character in "+#")

    def render(template, topic):
        return jinja2.Template(template, undefined=jinja2.StrictUndefined).render(
            value_json=json.loads(payloads[topic])
        )

    states = {}
    for entity in map(json.loads, build_discovery_messages(*snapshots).values()):
        service_availability, availability = entity["availability"]
        assert service_availability == {"topic": "livestock/status"}
        is_available = render(availability["value_template"], availability["topic"]) == "online"
        state = render(entity["value_template"], entity["state_topic"]) if is_available else "unavailable"
        states[entity["device"]["name"], entity["name"]] = state
    return states


def test_discovered_entities_show_the_state():
    name = "a/+#'}}{{ 1 }}"
    with open_service({name: LANE}) as service:
        feed_frames(service, name, INWARD_WALK)
        states = evaluate_entities(service)
        assert [states[name, key] for key in ("left pig count", "door pig in", "door unreliable")] == ["1", "1", "OFF"]
        feed_frames(service, name, [None], start_s=5)
        states = evaluate_entities(service)
    assert [states[name, key] for key in ("left pig count", "door pig in", "door unreliable")] == [
        "unavailable",
        "1",
        "ON",
    ]
    assert (states[name, "Status"], states["livestock", "Disk"]) == ("offline", "ok")


@contextmanager
def open_publisher(cameras, port, monkeypatch):
    monkeypatch.setattr(mqtt, "PUBLISH_INTERVAL_SECONDS", 0.02)
    with open_service(cameras, mqtt={"host": "127.0.0.1", "port": port}) as service:
        config = read_farm_config(Path("farm.yaml")).mqtt
        client = mqtt.create_client(config)
        client.reconnect_delay_set(0.05, 0.05)
        with mqtt.MqttPublisher(config, client, service).publish_in_thread():
            yield service


@pytest.mark.slow
def test_broker_outage_loses_no_gate_total(monkeypatch):
    port = find_free_port()
    with open_publisher({"lane": LANE}, port, monkeypatch) as service:
        for round_index in range(2):
            feed_frames(service, "lane", INWARD_WALK, start_s=10 * round_index)
            wait_until(lambda: service.get_service_snapshot().mqtt == "disconnected")
            with run_broker(port) as payloads:
                wait_until(lambda: payloads.get("livestock/status") == "online" and GATE_TOPIC in payloads)
                assert json.loads(payloads[GATE_TOPIC])["in"] == round_index + 1
                assert any(topic.startswith("homeassistant/sensor/") for topic in list(payloads))


@pytest.mark.slow
def test_removed_camera_leaves_no_retained_message(monkeypatch):
    port = find_free_port()
    with run_broker(port) as payloads:
        for cameras in ({"lane": LANE, "old": {}}, {"lane": LANE}):
            with open_publisher(cameras, port, monkeypatch):
                wait_until(lambda: payloads.get("livestock/status") == "online")
            wait_until(lambda: payloads["livestock/status"] == "offline")
        expected = {topic: payload for topic, payload in payloads.items() if payload}
        assert payloads["livestock/cameras/old"] == "" and not any('"old"' in payload for payload in expected.values())
        with subscribe(port) as retained_payloads:
            wait_until(lambda: retained_payloads == expected)
