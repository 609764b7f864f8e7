import base64
import json
import time
from pathlib import Path
from urllib.parse import quote

import pytest
from prometheus_client.parser import text_string_to_metric_families

import livestock_vision as lv
from livestock_vision.serving import camera as camera_module
from livestock_vision.serving import service as service_module
from tests.support.count_outputs import read_rows
from tests.support.farm import INWARD_WALK, feed_frames, fetch, open_service, serve_app
from tests.support.lane import HEIGHT, WIDTH

NAME = '=north/"1" <b>'
CAMERAS = {NAME: {"zones": "lane.yaml", "expected_counts": {"left": 5}}, "pen": {}}
TOKEN = "correct-horse-battery"


def fetch_json(port, path):
    return json.loads(fetch(port, path)[1])


def fetch_samples(port, metric_name):
    families = text_string_to_metric_families(fetch(port, "/metrics")[1].decode())
    samples = [sample for family in families for sample in family.samples if sample.name == metric_name]
    return {tuple(value for _, value in sorted(sample.labels.items())): sample.value for sample in samples}


def test_api_metrics_and_tables_agree():
    with open_service(CAMERAS, alert_minutes=0.02) as service, serve_app(service) as port:
        feed_frames(service, NAME, [*INWARD_WALK, *[110] * 40])
        cameras = fetch_json(port, "/api/cameras")
        camera = cameras[NAME]
        assert (camera["status"], camera["counts"]) == ("ok", {"left": {"pig": 0}, "=right": {"pig": 1}})
        assert camera["gates"] == {"door": {"pig": {"in": 1, "out": 0, "net": 1}}}
        assert (camera["alerts"], camera["fps"], camera["intervals"]["=right"]) == (["left"], 12.5, {"pig": [0, 2]})
        assert (cameras["pen"]["status"], cameras["pen"]["counts"]) == ("offline", {"all": {"pig": None}})
        assert fetch_samples(port, "livestock_count") == {(NAME, "pig", "left"): 0, (NAME, "pig", "=right"): 1}
        assert fetch_samples(port, "livestock_gate_crossings_total")[NAME, "pig", "in", "door"] == 1
        assert fetch_samples(port, "livestock_count_alert") == {(NAME, "left"): 1}
        overlay = lv.read_image(fetch(port, f"/api/overlay?camera={quote(NAME)}")[1])
        assert overlay.shape == (HEIGHT, WIDTH, 3)
        assert [fetch(port, f"/api/overlay?camera={name}")[0] for name in ("pen", "other")] == [204, 404]
    rows = [row for path in sorted(Path("out").glob("*/counts.csv")) for row in read_rows(path)]
    assert [(row["source"], row["count"]) for row in rows[-2:]] == [(f"'{NAME}", "0"), (f"'{NAME}", "1")]
    assert len(rows) < 2 * 12  # of 53 frames


def test_unreliable_count_is_never_a_number(monkeypatch):
    with open_service(CAMERAS) as service, serve_app(service) as port:
        feed_frames(service, NAME, [50, None])
        feed_frames(service, "pen", [50])
        assert fetch_samples(port, "livestock_count") == {("pen", "pig", "all"): 1}
        assert fetch_json(port, "/api/cameras")[NAME]["gate_alerts"] == ["door"]
        assert fetch(port, "/healthz")[0] == 200

        for module in (camera_module, service_module):
            monkeypatch.setattr(module, "STALE_AFTER_SECONDS", -10)
        camera = fetch_json(port, "/api/cameras")["pen"]
        assert (camera["status"], camera["counts"]) == ("stale", {"all": {"pig": None}})
        assert fetch_samples(port, "livestock_count") == {}
        assert fetch(port, "/healthz")[0] == 503


def test_history_survives_restart():
    with open_service(CAMERAS) as service:
        service.store.state.start_timestamp = 60 * (time.time() // 60 - 10)
        feed_frames(service, NAME, INWARD_WALK)
        feed_frames(service, NAME, [110], start_s=61)
        expected = service.cameras[NAME].history.to_dict(time.time())
    [[minute, in_count, out_count]] = expected["gates"]["door"]
    assert (in_count, out_count, [point[0] for point in expected["zones"]["=right"]]) == (1, 0, [minute])
    with open_service(CAMERAS) as service, serve_app(service) as port:
        actual = fetch_json(port, f"/api/history?camera={quote(NAME)}")
    assert (actual["zones"], actual["gates"]) == (expected["zones"], expected["gates"])


@pytest.mark.parametrize("path", ["/", "/api/cameras", "/metrics", "/healthz"])
def test_token_is_required(path):
    basic_credentials = base64.b64encode(f"anyone:{TOKEN}".encode()).decode()
    authorizations = ["", "Bearer wrong", "Basic ?", "Bearer é", f"Bearer {TOKEN}", f"Basic {basic_credentials}"]
    with open_service(CAMERAS) as service, serve_app(service, TOKEN) as port:
        statuses = [fetch(port, path, {"Authorization": value, "Host": "barn"})[0] for value in authorizations]
    assert statuses == [401, 401, 401, 401, 200, 200]


def test_other_host_name_is_rejected_without_token():
    with open_service(CAMERAS) as service, serve_app(service) as port:
        assert fetch(port, "/api/cameras", {"Host": "barn"})[0] == 403
