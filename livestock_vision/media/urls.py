"""Parsing and redaction of camera URLs. The CLI imports this module at startup, so it uses only the standard library.

Any part of a URL may be a secret, so a camera's name contains only the scheme, the host, the port, and the path
segments and query parameters on an allowlist.
"""

import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from livestock_vision.errors import InputError
from livestock_vision.media.file_types import MEDIA_SUFFIXES

SCHEMES = ("rtsp", "rtsps", "http", "https")
INVALID_URL_NAME = "<invalid URL>"

_TLS_PORTS = {"https": 443, "rtsps": 322}
_REDACTED = "***"
_SURROUNDING_CHARACTERS = " \t\r\n'\""  # cmd.exe passes single quotes through.
_URL = re.compile(r"(?P<scheme>[a-z][a-z0-9+]+):/+(?P<remainder>.*)", re.IGNORECASE | re.DOTALL)
_HOST = re.compile(r"([\w.-]+|\[[\da-f:.]+\])(:\d{1,5})?", re.IGNORECASE)
_WINDOWS_DRIVE = re.compile(r"^(\\\\\?\\)?[a-z]:[\\/]", re.IGNORECASE)
_OPTION_NAME = re.compile(r"^--[\w.+-]*(=|$)")
_MISTYPED_URL = re.compile(
    r"""
    :.*@                                        # user:password@host
    | :\s*//                                    # a scheme separator after a space or an invalid scheme
    | ^(rtsp|rstp|rtps|http)s?\s*([:;]|//)      # a scheme with an invalid separator
    | ^(rtsp|rstp|rtps|http)s?\W.*@
    | ^(rtsp|rstp|rtps)s?[/\\]                  # a scheme followed by one slash
    | @(\d{1,3}(\.\d{1,3}){3}|[\w.-]+:\d)       # credentials without a colon before an IPv4 address or host:port
    | ^/*\d{1,3}(\.\d{1,3}){3}[:/?]             # an IPv4 address without a scheme
    | ^/*[\w.-]+:\d{1,5}[/?]                    # host:port without a scheme
    | \?\w+= | (password|pwd|token)=            # a query
    """,
    re.IGNORECASE | re.DOTALL | re.VERBOSE,
)
# Credentials without a colon before a host name, as in `secret@host/stream`. A path can have the same form.
_CREDENTIALS_AND_HOST = re.compile(
    r".+@(?:[\w.-]+(?=[/?])|(?P<final_host>[a-z][\w.-]*)$|\[[\da-f:.]+\])", re.IGNORECASE
)
_FILE_SUFFIXES = (*MEDIA_SUFFIXES, ".ckpt", ".csv", ".json", ".pem", ".txt", ".yaml", ".yml")

# Numbers are limited to two digits, so that no PIN matches.
_SAFE_PATH_SEGMENT = re.compile(
    r"""
    (
        (stream|streaming|live|video|videostream|media|cam|camera|ch|channel|channels|profile|track|tracks)
        ([_-]?\d{1,2}){0,2}
      | (main|sub)(stream)? | video(main|sub) | av\d_\d | (h26[45])?preview_\d{2}_(main|sub) | [cs]\d{1,2} | \d{1,2}
      | h26[45](_stream)? | hevc | mpeg4 | mjpe?g | hls | index | playlist | snapshot | unicast | realmonitor
      | isapi | onvif\d? | onvif-media | axis-media | axis-cgi | cgi-bin
    )
    (\.(sdp|cgi|amp|smp|mjpe?g|jpg|m3u8|mp4|flv|ts|h26[45]))?
    """,
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)
_CHANNEL_NUMBER = re.compile(r"[0-9]{1,2}0[1-3]")  # As in Streaming/Channels/101: camera 1, stream 01.
_SAFE_QUERY_PARAMETER = re.compile(
    r"(ch|chn|channel|channelid|id|camera|subtype|stream|profile)=(\d{1,2}|main|sub|profile_?\d)|action=stream",
    re.IGNORECASE | re.ASCII,
)
_CREDENTIAL_KEY = r"(user|username|usr|loginuse|password|passwd|pass|pwd|loginpas|auth)"
_QUERY_CREDENTIAL = re.compile(rf"{_CREDENTIAL_KEY}=", re.IGNORECASE)
_PATH_CREDENTIAL = re.compile(rf"(?<=[/_&;]){_CREDENTIAL_KEY}=.*?(?=[/&;]|_[a-z]+=|$)", re.IGNORECASE)

_HASH_BYTES = 2

# The redaction rules of version 0.4.0.
_LEGACY_QUERY_PARAMETER = re.compile(
    r"(subtype|stream|camera|profile|action|src)=[\w.-]{1,24}|(ch|chn|channel|channelid|id)=\d{1,4}", re.IGNORECASE
)
_LEGACY_PATH_TOKEN = re.compile(r"(?<=/)(?=[a-zA-Z]*\d)(?=\d*[a-zA-Z])[a-zA-Z\d]{16,}|=.*", re.DOTALL)


class _CameraURL(NamedTuple):
    scheme: str
    credentials: str  # user:password, or empty
    host: str  # with the port
    resource: str  # the path and query


def is_camera(source: object) -> bool:
    """Return whether `source` is a URL, possibly mistyped, or a webcam index that is not also an existing path."""
    if isinstance(source, int) or _is_url(source):
        return True
    return isinstance(source, str) and source.isascii() and source.isdecimal() and not os.path.exists(source)


def _is_url(source: object) -> bool:
    text = str(source).strip(_SURROUNDING_CHARACTERS)
    if _URL.fullmatch(text):
        return True
    is_mistyped_url = _MISTYPED_URL.search(_WINDOWS_DRIVE.sub("", text)) is not None or _has_credentials(text)
    return is_mistyped_url and not os.path.exists(os.path.expanduser(str(source)))


def _has_credentials(text: str) -> bool:
    """Return whether the last @ of `text` precedes a host name, and is not in a filename or an existing directory."""
    match = _CREDENTIALS_AND_HOST.match(text)
    if match is None or (match["final_host"] or "").lower().endswith(_FILE_SUFFIXES):
        return False
    return not os.path.exists(os.path.expanduser(match[0]))


def _parse_url(source: object) -> _CameraURL | None:
    """Parse a URL whose password may be unescaped. Return None if it is invalid or ambiguous."""
    match = _URL.fullmatch(str(source).strip(_SURROUNDING_CHARACTERS))
    if match is None or match["scheme"].lower() not in SCHEMES:
        return None
    credentials, _, location = match["remainder"].rpartition("@")
    # After a / or ?, the last @ may belong to the path or query instead of ending the credentials.
    credentials_prefix = _get_authority(credentials)
    if credentials_prefix != credentials and ("@" in credentials or _HOST.fullmatch(credentials_prefix)):
        return None
    host = _get_authority(location)
    if not _HOST.fullmatch(host):
        return None
    return _CameraURL(match["scheme"].lower(), credentials, host, location.removeprefix(host))


def _get_authority(text: str) -> str:
    return re.split("[/?]", text, maxsplit=1)[0]


def to_capture_source(source: object) -> str | int:
    """Return the argument for `cv2.VideoCapture`: a webcam index, or the URL with its credentials percent-encoded.

    Raises:
        InputError: If the URL is invalid. The message does not contain it.
    """
    if not _is_url(source):
        return int(str(source))
    url = _parse_url(source)
    if url is None:
        raise InputError(
            "Invalid camera URL. Expected SCHEME://USER:PASSWORD@HOST:PORT/PATH, where SCHEME is one of "
            f"{', '.join(SCHEMES)}. Write any other @ as %40, and a / in the password as %2F."
        )
    return _format_capture_url(url)


def _format_capture_url(url: _CameraURL) -> str:
    credentials = f"{quote(url.credentials, safe=':%')}@" if url.credentials else ""
    return f"{url.scheme}://{credentials}{url.host}{url.resource}"


def get_tls_address(source: object) -> tuple[str, int] | None:
    """Return the host and port of an HTTPS or RTSPS URL, or None for any other source."""
    url = _parse_url(source)
    if url is None or url.scheme not in _TLS_PORTS or (match := _HOST.fullmatch(url.host)) is None:
        return None
    return match[1].strip("[]"), int(match[2][1:]) if match[2] else _TLS_PORTS[url.scheme]


def to_tunnel_url(source: object, tunnel_host: str) -> str:
    """Return the URL that reads the HTTPS or RTSPS `source` through a TLS tunnel at `tunnel_host`."""
    url = _parse_url(source)
    assert url is not None
    return _format_capture_url(url._replace(scheme=url.scheme.removesuffix("s"), host=tunnel_host))


def get_camera_name(source: object) -> str:
    """Return a name for a camera that contains no secret and does not depend on its credentials.

    If anything besides the credentials is omitted, a short hash is appended to distinguish cameras on the same host.
    """
    if not _is_url(source):
        return f"webcam {source}"
    url = _parse_url(source)
    if url is None:
        return INVALID_URL_NAME
    path, _, query = url.resource.partition("?")
    parameters = [parameter for parameter in query.split("&") if parameter and not _QUERY_CREDENTIAL.match(parameter)]
    safe_parameters = [parameter for parameter in parameters if _SAFE_QUERY_PARAMETER.fullmatch(parameter)]
    safe_path = _redact_path(path)
    name = _format_url(url.scheme, url.host + safe_path, safe_parameters)
    if safe_path == path and safe_parameters == parameters:
        return name
    identifier = _format_url(url.scheme, url.host + _PATH_CREDENTIAL.sub("", path), parameters)
    return f"{name}#{_hash_url(identifier)}"


def _redact_path(path: str) -> str:
    safe_segments: list[str] = []
    for segment in path.split("/"):
        follows_channels = bool(safe_segments) and safe_segments[-1].lower() in ("channels", "tracks")
        is_channel_number = follows_channels and _CHANNEL_NUMBER.fullmatch(segment)
        is_safe = not segment or is_channel_number or _SAFE_PATH_SEGMENT.fullmatch(segment)
        safe_segments.append(segment if is_safe else _REDACTED)
    return "/".join(safe_segments)


def _format_url(scheme: str, location: str, parameters: list[str]) -> str:
    query = f"?{'&'.join(parameters)}" if parameters else ""
    return f"{scheme}://{location}{query}"


@cache
def _hash_url(url: str) -> str:
    """Return a deterministic hash that is a poor oracle for a secret in `url`.

    Each guess costs 32 MiB and about 0.1 s, and one wrong guess in 65,536 also matches. Counter states store the
    result, so the parameters must not change.
    """
    digest = hashlib.scrypt(
        url.encode(errors="backslashreplace"),
        salt=b"livestock-vision camera name",
        n=2**15,
        r=8,
        p=1,
        maxmem=2**26,
        dklen=_HASH_BYTES,
    )
    return digest.hex()


def get_legacy_camera_name(source: object) -> str:
    """Return the name that version 0.4.0 stored in a counter state. It may contain a secret: never write it."""
    url = _parse_url(source)
    if url is None:
        return get_camera_name(source)
    path, _, query = url.resource.partition("?")
    parameters = [parameter for parameter in query.split("&") if _LEGACY_QUERY_PARAMETER.fullmatch(parameter)]
    return _format_url(url.scheme, url.host + _LEGACY_PATH_TOKEN.sub(_REDACTED, path), parameters)


def reject_cameras(sources: Iterable[object]) -> None:
    """Raise `InputError` if any of `sources` is a camera."""
    for source in sources:
        if is_camera(source):
            raise InputError(
                "Only `count`, `predict` and `frames` accept a camera, and not together with files; "
                f"got {get_camera_name(source)}."
            )


def redact_source(source: object) -> str:
    """Return `source` as text for a message: a path unchanged, or the camera name of a URL."""
    return get_camera_name(source) if _is_url(source) else str(source)


def redact_urls(message: str, arguments: Iterable[str]) -> str:
    """Redact the command-line `arguments` that are URLs wherever `message` quotes them: verbatim, or as a path."""
    values = [_OPTION_NAME.sub("", argument) for argument in arguments]
    replacements: dict[str, str] = {}
    for index, value in enumerate(values):
        if not _is_url(value):
            continue
        fragments = _find_split_url(values[index:])
        replacement = INVALID_URL_NAME if fragments else get_camera_name(value)
        for text in fragments or [value]:
            for quoted_text in (text, str(Path(text)), repr(text)[1:-1], text.strip(_SURROUNDING_CHARACTERS)):
                replacements.setdefault(quoted_text, replacement)
    replacements.pop("", None)
    if not replacements:
        return message
    # One pass, longest first, so that no replacement is applied to a part of another URL or to a replacement.
    alternatives = "|".join(map(re.escape, sorted(replacements, key=len, reverse=True)))
    return re.sub(rf"(?<!\w)(?:{alternatives})(?!\w)", lambda match: replacements[match[0]], message)


def _find_split_url(values: Sequence[str]) -> Sequence[str]:
    """Return the leading `values` that form one URL, if the shell split it at spaces in the password."""
    for index, value in enumerate(values):
        if index > 0 and (not value or _URL.fullmatch(value) or os.path.exists(value)):
            break
        if "@" in value:
            return values[: index + 1] if index > 0 else []
    return []
