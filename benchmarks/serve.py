"""`livestock serve` on loopback: the capacity for pen cameras, and a soak test with outages.

`--data` contains `clips` and `pig-pens`. It requires Linux, with `ffmpeg`, `mediamtx` and `mosquitto` on the PATH.
"""

import argparse
import csv
import json
import signal
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, build_opener

import numpy as np
import yaml
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion
from prometheus_client.parser import text_string_to_metric_families
from support.cached_runs import export_cached_run, train_pig_run
from support.common import print_report
from support.lanes import LANE_ZONES, extract_sprites, write_lane_video
from support.loopback import (
    PASSWORD,
    Process,
    RtspServer,
    find_free_port,
    read_resident_megabytes,
    start_broker,
    start_livestock,
)

NEAR_PEN = {"size": [704, 576], "pens": {"near": [[0, 220], [704, 220], [704, 576], [0, 576]]}}
WARM_UP_SECONDS = 30
CAPACITY_SECONDS = 90
OUTAGE_SECONDS = 20
MAX_COMPARISON_ATTEMPTS = 10

Readings = dict[tuple[str, ...], float | None]  # (camera, zone) -> count, and (camera, gate, direction) -> total


class Farm:
    """The service, its cameras and its broker, in `directory`."""

    def __init__(self, directory: Path, cleanup: ExitStack, clip_directory: Path, pen_count: int) -> None:
        self.directory = directory
        self.output_directory = directory / "out"
        self.server = RtspServer(directory, cleanup)
        self._cleanup = cleanup
        self._port = find_free_port()
        self._broker_port = find_free_port()
        self.broker = self.start_broker()
        (directory / "near.yaml").write_text(yaml.safe_dump(NEAR_PEN))
        day_url, night_url = (
            self.server.add_stream(name, clip_directory / f"pen-{name}.mp4") for name in ("day", "night")
        )
        day_camera = {"source": day_url, "zones": "near.yaml", "expected_counts": {"near": 7}}
        night_camera = {"source": night_url, "expected_counts": {"all": 8}}
        self.cameras: dict[str, dict[str, Any]] = {
            f"pen-{index + 1}": night_camera if index % 2 else day_camera for index in range(pen_count)
        }

    def start_broker(self) -> Process:
        return start_broker(self._broker_port, self.directory, self._cleanup)

    def start_service(self, ckpt_path: Path) -> Process:
        mqtt = {"host": "127.0.0.1", "port": self._broker_port}
        farm_path = self.directory / "farm.yaml"
        farm = {"ckpt_path": str(ckpt_path.resolve()), "mqtt": mqtt, "cameras": self.cameras}
        farm_path.write_text(yaml.safe_dump(farm, sort_keys=False))
        arguments = ["serve", farm_path, "--port", self._port, "--out", self.output_directory]
        return start_livestock(arguments, self._cleanup, self.directory / "service.log", WARM_UP_SECONDS)

    def fetch_text(self, path: str) -> str:
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{self._port}{path}", timeout=30) as response:
            return str(response.read().decode())

    def subscribe(self) -> dict[str, str]:
        """Return the latest payloads by topic, which a background thread updates."""
        payloads: dict[str, str] = {}
        client = Client(CallbackAPIVersion.VERSION2)
        client.reconnect_delay_set(max_delay=2)

        def subscribe_to_all(*_: object) -> None:
            client.subscribe("#")

        client.on_connect = subscribe_to_all
        client.on_disconnect = lambda *_: payloads.clear()
        client.on_message = lambda _, __, message: payloads.update({message.topic: message.payload.decode()})
        client.connect("127.0.0.1", self._broker_port)
        client.loop_start()
        self._cleanup.callback(client.disconnect)
        return payloads

    def read_rows(self, filename: str) -> list[dict[str, str]]:
        paths = sorted(self.output_directory.glob(f"*/{filename}"))
        return [row for path in paths for row in csv.DictReader(path.read_text().splitlines()) if row["time"]]


def read_api(farm: Farm) -> Readings:
    readings: Readings = {}
    for name, camera in json.loads(farm.fetch_text("/api/cameras")).items():
        readings |= {(name, zone): counts["pig"] for zone, counts in camera["counts"].items()}
        for gate, totals in camera["gates"].items():
            readings |= {(name, gate, direction): totals["pig"][direction] for direction in ("in", "out")}
    return readings


def read_metrics(farm: Farm) -> dict[tuple[str, ...], float]:
    """Return the readings, and each sample without labels under its name."""
    label_names = {
        "livestock_count": ["camera", "zone"],
        "livestock_gate_crossings_total": ["camera", "gate", "direction"],
    }
    return {
        tuple(sample.labels[label] for label in label_names.get(sample.name, [])) or (sample.name,): sample.value
        for family in text_string_to_metric_families(farm.fetch_text("/metrics"))
        for sample in family.samples
    }


def read_mqtt(payloads: dict[str, str]) -> Readings:
    readings: Readings = {}
    for topic, payload in payloads.copy().items():
        match topic.split("/"):
            case ["livestock", "cameras", camera, "zones", zone, "pig"]:
                readings[camera, zone] = json.loads(payload)["count"]
            case ["livestock", "cameras", camera, "gates", gate, "pig"]:
                readings |= {(camera, gate, direction): json.loads(payload)[direction] for direction in ("in", "out")}
    return readings


def read_tables(farm: Farm) -> Readings:
    counts = {(row["source"], row["zone"]): row["count"] for row in farm.read_rows("counts.csv")}
    readings: Readings = defaultdict(int, {key: int(count) if count else None for key, count in counts.items()})
    crossings = Counter((row["source"], row["gate"], row["direction"]) for row in farm.read_rows("crossings.csv"))
    readings.update(crossings.items())
    return readings


def find_disagreements(farm: Farm, payloads: dict[str, str]) -> list[str]:
    """Return the readings on which the four outputs never agreed. They cannot be read at one instant."""
    remaining_keys = set(read_api(farm))
    for _ in range(MAX_COMPARISON_ATTEMPTS):
        tables = read_tables(farm)
        api, metrics, mqtt = read_api(farm), read_metrics(farm), read_mqtt(payloads)
        remaining_keys = {
            key for key in remaining_keys if not api[key] == metrics.get(key) == mqtt.get(key, -1) == tables[key]
        }
        if not remaining_keys:
            break
        time.sleep(1)
    return sorted("/".join(key) for key in remaining_keys)


def measure_capacity(farm: Farm, ckpt_path: Path) -> dict[str, Any]:
    service = farm.start_service(ckpt_path)
    cpu_key = ("process_cpu_seconds_total",)
    start_cpu_seconds = read_metrics(farm)[cpu_key]
    start_s = float(farm.read_rows("counts.csv")[-1]["time_s"])
    resident_megabytes = []
    for _ in range(CAPACITY_SECONDS):
        time.sleep(1)
        resident_megabytes.append(read_resident_megabytes(service))
    cpu_seconds = read_metrics(farm)[cpu_key] - start_cpu_seconds
    rows = [row for row in farm.read_rows("counts.csv") if 0 < float(row["time_s"]) - start_s <= CAPACITY_SECONDS]
    counted_rows = [row for row in rows if row["raw_count"]]
    times = [[float(row["time_s"]) for row in counted_rows if row["source"] == name] for name in farm.cameras]
    return {
        "cameras": len(farm.cameras),
        "min_fps": min(map(len, times)) / CAPACITY_SECONDS,
        "max_gap_s": max(float(np.diff([start_s, *camera_times]).max(initial=0)) for camera_times in times),
        "statuses": Counter(row["status"] for row in rows),
        "busy_cores": cpu_seconds / CAPACITY_SECONDS,
        "peak_megabytes": max(resident_megabytes),
    }


def run_soak_test(farm: Farm, ckpt_path: Path, data_directory: Path, minutes: int) -> dict[str, Any]:
    """Kill the service first, so that one process has the outages and the remaining time."""
    lane_path = farm.directory / "lane.mp4"
    write_lane_video(lane_path, extract_sprites(data_directory / "pig-pens", "val"), crossing_count=30, seed=0)
    (farm.directory / "lane.yaml").write_text(yaml.safe_dump(LANE_ZONES))
    # The pen model does not know the synthetic floor, and these totals are compared only with each other.
    lane_url = farm.server.add_stream("lane", lane_path)
    farm.cameras["lane"] = {"source": lane_url, "zones": "lane.yaml", "view_checks": False}
    farm.cameras["absent"] = {"source": farm.server.get_url("absent")}
    payloads = farm.subscribe()
    end_time = time.monotonic() + 60 * minutes
    service = farm.start_service(ckpt_path)
    disagreements = {"start": find_disagreements(farm, payloads)}

    time.sleep(OUTAGE_SECONDS)
    service.kill()
    time.sleep(2)
    last_will = payloads["livestock/status"]
    service = farm.start_service(ckpt_path)
    disagreements["after the kill"] = find_disagreements(farm, payloads)

    farm.server.stop_stream("night")
    time.sleep(OUTAGE_SECONDS)
    is_cut_camera_unavailable = read_mqtt(payloads)["pen-2", "all"] is None
    disagreements["while a camera is cut"] = find_disagreements(farm, payloads)
    farm.server.start_stream("night")
    farm.broker.kill()
    time.sleep(OUTAGE_SECONDS)
    farm.start_broker()
    time.sleep(OUTAGE_SECONDS)
    disagreements["after the broker's restart"] = find_disagreements(farm, payloads)

    resident_megabytes = []
    while time.monotonic() < end_time:
        resident_megabytes.append(read_resident_megabytes(service))
        time.sleep(60)
    disagreements["end"] = find_disagreements(farm, payloads)
    published_text = "".join([farm.fetch_text("/api/cameras"), farm.fetch_text("/metrics"), *payloads.copy().values()])
    service.send_signal(signal.SIGTERM)
    exit_status = service.wait(60)

    crossing_rows = farm.read_rows("crossings.csv")
    [totals] = csv.DictReader((farm.output_directory / "gates.csv").read_text().splitlines())
    minute_keys = [(row["source"], row["zone"], row["time"]) for row in farm.read_rows("activity.csv")]
    written_paths = [farm.directory / "service.log", *farm.output_directory.rglob("*.*")]
    return {
        "exit_status": exit_status,
        "disagreements": disagreements,
        "last_will": last_will,
        "cut_camera_unavailable": is_cut_camera_unavailable,
        "cut_camera_statuses": Counter(
            row["status"] for row in farm.read_rows("counts.csv") if row["source"] == "pen-2"
        ),
        "crossings": len(crossing_rows),
        "distinct_crossings": len({row["still"] for row in crossing_rows}),
        "gate_totals": int(totals["in"]) + int(totals["out"]),
        "repeated_activity_rows": len(minute_keys) - len(set(minute_keys)),
        "frames_to_label": len(list(farm.output_directory.glob("to_label/*.jpg"))),
        "password_leaked": PASSWORD in published_text
        or any(PASSWORD.encode() in path.read_bytes() for path in written_paths),
        "resident_megabytes": resident_megabytes,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=["capacity", "soak"], default=["capacity", "soak"])
    parser.add_argument("--cameras", type=int, default=16, help="the number of pen cameras")
    parser.add_argument("--minutes", type=int, default=30, help="the duration of the soak test")
    parser.add_argument("--ckpt_path", type=Path, help="by default a cached export of edge.yaml")
    arguments = parser.parse_args()
    ckpt_path = arguments.ckpt_path or export_cached_run(
        train_pig_run("edge.yaml", arguments.data / "pig-pens").directory
    )
    result: dict[str, Any] = {}
    for part in arguments.parts:
        with tempfile.TemporaryDirectory() as directory, ExitStack() as cleanup:
            farm = Farm(Path(directory), cleanup, arguments.data / "clips", arguments.cameras)
            if part == "capacity":
                result |= measure_capacity(farm, ckpt_path)
            else:
                result |= run_soak_test(farm, ckpt_path, arguments.data, arguments.minutes)
    print_report(["Metric", "Value"], list(result.items()), result)


if __name__ == "__main__":
    main()
