"""Downloads, against an in-process mock of the hub's HTTP API."""

import hashlib
from pathlib import PurePosixPath

import httpx2
import huggingface_hub
import pytest
from huggingface_hub.utils import _http

from livestock_vision.errors import InputError
from livestock_vision.pretrained import DEFAULT_TEACHER, PINNED_REVISIONS
from livestock_vision.pretrained.hub import find_cached_snapshot, get_file, get_snapshot

REVISION = PINNED_REVISIONS[DEFAULT_TEACHER]
FILES = {"config.json": b"{}", "model.safetensors": b"weights", "pytorch_model.bin": b"pickle"}


class FailingStream(httpx2.SyncByteStream):
    def __init__(self, error):
        self.error = error

    def __iter__(self):
        yield b"w"
        raise self.error


class MockHub:
    """Serves `FILES`. If `error` is set, the transfer of model.safetensors raises it after one byte."""

    def __init__(self):
        self.requests = []
        self.error = None

    def handle_request(self, request):
        self.requests.append(request)
        if "/tree/" in request.url.path:
            entries = [{"type": "file", "path": name, "size": len(FILES[name]), "oid": "0" * 40} for name in FILES]
            return httpx2.Response(200, json=entries)
        filename = PurePosixPath(request.url.path).name
        if filename not in FILES:
            return httpx2.Response(404, headers={"X-Error-Code": "EntryNotFound"})
        content = FILES[filename]
        headers = {
            "X-Repo-Commit": REVISION,
            "ETag": hashlib.sha256(content).hexdigest(),
            "Content-Length": str(len(content)),
        }
        if request.method == "GET" and self.error and filename == "model.safetensors":
            return httpx2.Response(200, headers=headers, stream=FailingStream(self.error))
        return httpx2.Response(200, headers=headers, content=content)


@pytest.fixture
def mock_hub(tmp_path, monkeypatch, block_sockets):
    block_sockets()
    hub = MockHub()
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr("time.sleep", lambda _seconds: None)  # between retries
    huggingface_hub.set_client_factory(lambda: httpx2.Client(transport=httpx2.MockTransport(hub.handle_request)))
    yield hub
    huggingface_hub.set_client_factory(_http.default_client_factory)


def test_download_is_pinned_and_sends_no_telemetry(mock_hub):
    directory = get_snapshot(DEFAULT_TEACHER)
    assert sorted(path.name for path in directory.iterdir()) == ["config.json", "model.safetensors"]
    assert all(REVISION in request.url.path for request in mock_hub.requests)
    assert not any("torch/" in request.headers["user-agent"] for request in mock_hub.requests)
    assert not huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY


def test_download_logs_one_line(mock_hub, caplog, capfd):
    with caplog.at_level("INFO", "livestock_vision"):
        get_snapshot(DEFAULT_TEACHER)
    output = "".join(capfd.readouterr()).splitlines()
    assert len({*caplog.messages, *output}) == 1
    assert DEFAULT_TEACHER in [*caplog.messages, *output][0]


def test_cached_files_cause_no_request(mock_hub):
    directory = get_snapshot(DEFAULT_TEACHER)
    mock_hub.requests.clear()
    assert get_snapshot(DEFAULT_TEACHER) == directory
    assert get_file(DEFAULT_TEACHER, ["missing.safetensors", "model.safetensors"]).read_bytes() == b"weights"
    assert mock_hub.requests == []


def test_get_file_downloads_first_existing_filename(mock_hub):
    assert get_file(DEFAULT_TEACHER, ["missing.safetensors", "pytorch_model.bin"]).read_bytes() == b"pickle"


@pytest.mark.parametrize(
    ("error", "expected_type"),
    [(httpx2.ReadError("connection reset"), InputError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_interrupted_download_raises_and_can_be_retried(mock_hub, error, expected_type, capfd):
    mock_hub.error = error
    with pytest.raises(expected_type):
        get_snapshot(DEFAULT_TEACHER)
    assert "Traceback" not in capfd.readouterr().err
    assert find_cached_snapshot(DEFAULT_TEACHER) is None

    mock_hub.error = None
    assert (get_snapshot(DEFAULT_TEACHER) / "model.safetensors").read_bytes() == b"weights"
