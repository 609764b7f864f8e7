"""Publishing to an MQTT broker, on threads of its own so that counting never waits for it.

Every message is retained state, and all of it is sent again on each connection. Nothing is queued during an outage,
and nothing is lost, since gate totals are cumulative.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter

from livestock_vision.errors import InputError
from livestock_vision.serving.config import MqttConfig
from livestock_vision.serving.mqtt_messages import build_discovery_messages, build_state_messages, get_status_topic
from livestock_vision.serving.service import FarmService
from livestock_vision.utils.files import write_json
from livestock_vision.utils.text import read_json

if TYPE_CHECKING:
    from paho.mqtt.client import Client
    from paho.mqtt.reasoncodes import ReasonCode

logger = logging.getLogger(__name__)

PUBLISH_INTERVAL_SECONDS = 0.5
_KEEPALIVE_SECONDS = 20
_MAX_RECONNECT_DELAY_SECONDS = 8
_SHUTDOWN_TIMEOUT_SECONDS = 2.0
_TOPICS_FILENAME = "mqtt_topics.json"


def create_client(config: MqttConfig) -> "Client":
    """Configure a client, without connecting it."""
    try:
        from paho.mqtt.client import Client
        from paho.mqtt.enums import CallbackAPIVersion
    except ImportError:
        raise InputError("MQTT requires paho-mqtt. In the repository, run: pip install '.[mqtt]'") from None
    if config.password and not config.username:
        raise InputError("`password` requires `username`.")
    # With a constant ID, the broker ends the session of a crashed service before its last will can follow `online`.
    client = Client(CallbackAPIVersion.VERSION2, client_id=f"livestock-vision-{config.prefix}")
    client.username_pw_set(config.username, config.password)
    client.will_set(get_status_topic(config), "offline", qos=1, retain=True)
    client.reconnect_delay_set(max_delay=_MAX_RECONNECT_DELAY_SECONDS)
    uses_tls = config.tls or config.ca_file is not None
    if uses_tls:
        try:
            client.tls_set(None if config.ca_file is None else str(config.ca_file))
        except OSError:
            raise InputError(f"`ca_file` {config.ca_file} is not a readable PEM file.") from None
    client.connect_async(config.host, config.port or (8883 if uses_tls else 1883), _KEEPALIVE_SECONDS)
    return client


class MqttPublisher:
    """Publishes each change of the snapshots of `service` through `client`, which `create_client` returned."""

    def __init__(self, config: MqttConfig, client: "Client", service: FarmService) -> None:
        self._config = config
        self._client = client
        self._service = service
        self._topics_path = service.store.state_directory / _TOPICS_FILENAME
        self._discovery = build_discovery_messages(
            config, service.get_service_snapshot(), service.get_camera_snapshots()
        )
        self._payloads: dict[str, str] = {}  # those sent on the present connection
        self._has_connected = threading.Event()
        self._stop_requested = threading.Event()
        self._logged_error = ""
        service.is_mqtt_connected = False
        client.on_connect = self._handle_connection
        client.on_connect_fail = lambda *_: self._report_error("cannot be reached, or its certificate is not trusted")
        client.on_disconnect = lambda *_: self._report_error("has disconnected")

    @contextmanager
    def publish_in_thread(self) -> Iterator[None]:
        thread = threading.Thread(target=self._publish_until_stopped, name="mqtt-publisher")
        self._client.loop_start()
        thread.start()
        try:
            yield
        finally:
            self._stop_requested.set()
            thread.join()
            if self._client.is_connected():
                self._publish_changes()
                with suppress(RuntimeError):  # the connection has just been lost, so the last will applies
                    message = self._client.publish(get_status_topic(self._config), "offline", qos=1, retain=True)
                    message.wait_for_publish(_SHUTDOWN_TIMEOUT_SECONDS)
            self._client.disconnect()
            self._client.loop_stop()

    def _handle_connection(self, client: "Client", userdata: Any, flags: Any, reason: "ReasonCode", _: Any) -> None:
        if reason.is_failure:
            self._report_error(f"refused the connection ({reason}). Check `username` and `password`")
            return
        logger.info("Publishing to the MQTT broker %s", self._config.host)
        self._logged_error = ""
        self._service.is_mqtt_connected = True
        self._has_connected.set()

    def _report_error(self, error: str) -> None:
        """Log only the first error of an outage."""
        self._service.is_mqtt_connected = False
        if not self._logged_error and not self._stop_requested.is_set():
            self._logged_error = error
            logger.warning("The MQTT broker %s %s. Counting continues.", self._config.host, error)

    def _publish_until_stopped(self) -> None:
        while not self._stop_requested.wait(PUBLISH_INTERVAL_SECONDS):
            if self._client.is_connected():
                self._publish_changes()

    def _publish_changes(self) -> None:
        """QoS 0 suffices, since a message is lost only with its connection. QoS 1 could resend an outdated one."""
        service = self._service
        messages = build_state_messages(self._config, service.get_service_snapshot(), service.get_camera_snapshots())
        if self._has_connected.is_set():
            self._has_connected.clear()
            self._payloads.clear()
            self._clear_unused_topics([*self._discovery, *messages])
            messages = self._discovery | messages | {get_status_topic(self._config): "online"}
        for topic, payload in messages.items():
            if self._payloads.get(topic) != payload:
                self._client.publish(topic, payload, retain=True)
                self._payloads[topic] = payload

    def _clear_unused_topics(self, topics: list[str]) -> None:
        """Otherwise the broker would keep the last count of a camera or zone that was removed from the farm file."""
        with suppress(ValueError):  # the first start
            for topic in set(TypeAdapter(list[str]).validate_python(read_json(self._topics_path))).difference(topics):
                self._client.publish(topic, "", qos=1, retain=True)
        self._service.store.write_guarded(partial(write_json, self._topics_path, topics))
