import hashlib
import shutil
import ssl
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

import livestock_vision as lv
from livestock_vision.media.certificates import TrustStore
from livestock_vision.media.streams import CameraGroup
from livestock_vision.media.urls import get_tls_address, to_tunnel_url
from tests.support.environment import require_executable
from tests.support.lane import HEIGHT, WIDTH, LoopbackCamera
from tests.support.lane_model import mock_model

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def certificate_directory(tmp_path_factory):
    """An authority, two certificates that it issued, and a self-signed one that has expired and names no host."""
    directory = tmp_path_factory.mktemp("certificates")

    def run_openssl(arguments):
        command = [require_executable("openssl"), *arguments.split()]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)

    run_openssl("ecparam -genkey -name prime256v1 -out key.pem")
    run_openssl("req -x509 -key key.pem -subj /CN=authority -out authority.pem")
    issue = "req -x509 -key key.pem -CA authority.pem -CAkey key.pem"
    run_openssl(f"{issue} -subj /CN=camera -addext subjectAltName=IP:127.0.0.1 -out issued.pem")
    run_openssl(f"{issue} -subj /CN=elsewhere -out other_host.pem")
    run_openssl("req -new -key key.pem -subj /CN=IPC -out request.pem")
    run_openssl("x509 -req -in request.pem -signkey key.pem -days 0 -out factory.pem")
    return directory


@pytest.fixture(autouse=True)
def copy_certificates(certificate_directory, isolate_working_directory):
    shutil.copytree(certificate_directory, ".", dirs_exist_ok=True)


def start_camera(certificate_path):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate_path, "key.pem")
    return closing(LoopbackCamera(fps=500, tls_context=context))


def read_der(path):
    return ssl.PEM_cert_to_DER_cert(Path(path).read_text())


def read_first_image(url, trust_certificate):
    cameras = CameraGroup([url], trust_certificate=trust_certificate)
    with cameras.connect(required=True):
        return next(cameras.read_frames()).image


@pytest.mark.parametrize("scheme", ["https", "rtsps"])
@pytest.mark.parametrize(
    ("certificate_path", "trusted"),
    [("factory.pem", None), ("factory.pem", "issued.pem"), ("other_host.pem", "authority.pem")],
)
def test_untrusted_camera_is_named_with_fingerprint_and_gets_no_request(scheme, certificate_path, trusted):
    with start_camera(certificate_path) as camera, pytest.raises(lv.InputError, match="certificate") as raised:
        read_first_image(camera.url.replace("https", scheme), trusted)
    fingerprint = hashlib.sha256(read_der(certificate_path)).hexdigest()
    assert str(raised.value).endswith(f"--trust_certificate sha256:{fingerprint}")
    assert "s3cret" not in str(raised.value)
    assert camera.request_count == 0


@pytest.mark.parametrize(
    ("certificate_path", "trusted"),
    [("factory.pem", "factory.pem"), ("other_host.pem", "other_host.pem"), ("issued.pem", "authority.pem")],
)
def test_trusted_camera_delivers_frames(certificate_path, trusted):
    with start_camera(certificate_path) as camera:
        assert read_first_image(camera.url, trusted).shape == (HEIGHT, WIDTH, 3)


def test_trust_store_accepts_der_utf16_bundle_and_fingerprints():
    Path("factory.cer").write_bytes(read_der("factory.pem"))
    bundle = f"{Path('issued.pem').read_text()}depth=0\n{Path('factory.pem').read_text()}"
    Path("bundle.pem").write_text(bundle, "utf-16", newline="\r\n")
    digest = hashlib.sha256(read_der("factory.pem")).digest()
    with start_camera("factory.pem") as camera:
        for trusted in ("factory.cer", "bundle.pem", digest.hex(":").upper(), f"{'0' * 64},sha256:{digest.hex()}"):
            with TrustStore(trusted).connect(get_tls_address(camera.url)) as connection:
                assert connection.getpeercert(binary_form=True) == read_der("factory.pem")


def test_wrong_password_is_not_reported_as_certificate_error():
    with start_camera("factory.pem") as camera, pytest.raises(lv.InputError, match="returned no frames"):
        read_first_image(camera.url.replace("s3cret", "wrong"), "factory.pem")


def test_untrusted_camera_is_logged_once_if_connection_is_optional(caplog):
    with start_camera("factory.pem") as camera:
        cameras = CameraGroup([camera.url])
        (stream,) = cameras.streams
        with cameras.connect(required=False):
            assert stream.first_attempt_done.wait(30)
            stream.poll_frame()
            stream.poll_frame()
    assert caplog.text.count("certificate that is not trusted") == 1


@pytest.mark.parametrize(("path", "expected"), [("missing.pem", "cannot be read"), ("key.pem", "is not a PEM or DER")])
def test_invalid_certificate_file_is_rejected(path, expected):
    with pytest.raises(lv.InputError, match=f"--trust_certificate {path} {expected}"):
        TrustStore(path)


def test_predict_passes_trusted_certificate(monkeypatch):
    mock_model(monkeypatch)
    with start_camera("factory.pem") as camera:
        result = lv.predict(camera.url, overlays=False, duration=0.01, trust_certificate="factory.pem")
    assert result.images > 0


def test_tls_url_is_split_into_address_and_tunnel_url():
    assert get_tls_address("rtsps://a:b@[fe80::1]/live") == ("fe80::1", 322)
    assert get_tls_address("rtsp://cam:554/live") is None
    assert to_tunnel_url("rtsps://a:b%23@cam/live?ch=1", "127.0.0.1:9") == "rtsp://a:b%23@127.0.0.1:9/live?ch=1"
