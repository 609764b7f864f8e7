"""Verification of the TLS certificates of cameras."""

import hashlib
import re
import socket
import ssl
from pathlib import Path

from livestock_vision.errors import InputError
from livestock_vision.media.urls import redact_source

Address = tuple[str, int]  # host, port

_CONNECT_TIMEOUT_SECONDS = 5
_MAX_FILE_SIZE = 2**22
_FINGERPRINT = re.compile(r"(?:sha256:)?((?:[\da-f]{2}:?){32})", re.IGNORECASE)
_PEM_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)


class UntrustedCertificateError(InputError):
    """A camera's certificate fails verification. The message is to follow the camera's name."""


class TrustStore:
    """The system's certificate authorities, and the certificates that a user trusts.

    A camera that presents one of the user's certificates is trusted whatever its host name, issuer and expiry date,
    since those of a factory certificate are rarely valid. Any other must have a valid chain and host name.

    Args:
        trusted: A PEM or DER file of certificates, or SHA-256 fingerprints separated by commas.
    """

    def __init__(self, trusted: str | Path | None = None) -> None:
        self._certificates: list[bytes] = []
        self._fingerprints: set[str] = set()
        if trusted is None:
            return
        matches = [_FINGERPRINT.fullmatch(part.strip()) for part in str(trusted).split(",")]
        if all(matches):
            self._fingerprints = {match[1].replace(":", "").lower() for match in matches if match}
        else:
            self._certificates = _read_certificates(trusted)
            self._fingerprints = set(map(_compute_fingerprint, self._certificates))

    def connect(self, address: Address) -> ssl.SSLSocket:
        """Return a verified connection, on which nothing has been sent.

        Raises:
            UntrustedCertificateError: If the certificate is not trusted.
            OSError: If the connection fails for another reason.
        """
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE  # The fingerprint is checked instead.
        connection = _open_connection(address, context)
        fingerprint = _compute_fingerprint(connection.getpeercert(binary_form=True) or b"")
        if fingerprint in self._fingerprints:
            return connection
        connection.close()

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_default_certs()
        for certificate in self._certificates:
            context.load_verify_locations(cadata=certificate)
        try:
            return _open_connection(address, context)
        except ssl.SSLCertVerificationError as error:
            mismatch = " and does not match --trust_certificate" if self._fingerprints else ""
            raise UntrustedCertificateError(
                f"has a TLS certificate that is not trusted ({error.verify_message.rstrip('.')}){mismatch}. Pass the "
                "camera's certificate file as --trust_certificate FILE or, if this is its fingerprint, pass "
                f"--trust_certificate sha256:{fingerprint}"
            ) from None


def _open_connection(address: Address, context: ssl.SSLContext) -> ssl.SSLSocket:
    context.set_ciphers("DEFAULT")  # Python's own list omits the RSA key exchange of many cameras.
    with socket.create_connection(address, _CONNECT_TIMEOUT_SECONDS) as connection:
        return context.wrap_socket(connection, server_hostname=address[0])


def _compute_fingerprint(certificate: bytes) -> str:
    return hashlib.sha256(certificate).hexdigest()


def _read_certificates(path: str | Path) -> list[bytes]:
    """Return the certificates in a PEM or DER file, as DER."""
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(_MAX_FILE_SIZE)
        text = content.replace(b"\0", b"").decode("ascii", "ignore")  # PowerShell writes UTF-16.
        certificates = [ssl.PEM_cert_to_DER_cert(block) for block in _PEM_CERTIFICATE.findall(text)] or [content]
        for certificate in certificates:
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=certificate)
    except (ssl.SSLError, ValueError):
        reason = "is not a PEM or DER certificate"
    except OSError as error:
        reason = f"cannot be read ({error.strerror})"
    else:
        return certificates
    raise InputError(
        f"--trust_certificate {redact_source(path)} {reason}. Pass the camera's certificate file, or its SHA-256 "
        "fingerprint."
    )
