"""Classification of media files by suffix or signature. The CLI imports this module at startup: no third-party code."""

import re
from pathlib import Path


def _parse_suffixes(names: str) -> frozenset[str]:
    return frozenset(f".{name}" for name in names.split())


HEIF_SUFFIXES = _parse_suffixes("heic heif hif")
IMAGE_SUFFIXES = _parse_suffixes("jpg jpeg jpe jfif mpo png webp tif tiff bmp") | HEIF_SUFFIXES
CAMERA_RAW_SUFFIXES = _parse_suffixes("3fr arw cr2 cr3 crw dng gpr iiq nef nrw orf pef raf raw rw2 rwl sr2 srw x3f")
UNSUPPORTED_IMAGE_SUFFIXES = CAMERA_RAW_SUFFIXES | _parse_suffixes("avif exr j2k jp2 jxl pbm pgm pnm ppm psd tga")
VIDEO_SUFFIXES = _parse_suffixes(
    "3g2 3gp asf avi dav divx f4v flv h264 h265 hevc m2t m2ts m2v m4v mjpeg mjpg mkv mov mp4 mpeg mpg mts mxf ogv ts "
    "vob webm wmv y4m"
)
# Unlike VIDEO_SUFFIXES, these do not suggest a video where they end the stem of an image, as in `pen_264.jpg`.
_OTHER_VIDEO_SUFFIXES = _parse_suffixes("264 265 avc braw cine dv g64 gif irf ivf m1v nut r3d rm rmvb seq wtv")
MEDIA_SUFFIXES = IMAGE_SUFFIXES | UNSUPPORTED_IMAGE_SUFFIXES | VIDEO_SUFFIXES | _OTHER_VIDEO_SUFFIXES
# Annotations, which are too numerous to open; audio in a video container; and the thumbnails and proxies of camcorders.
_NON_MEDIA_SUFFIXES = _parse_suffixes("csv json txt xml yaml yml m4a m4b mka weba wma lrf lrv thm")

_SIGNATURE_SIZE = 512
_IMAGE_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|II\*\0|MM\0\*|RIFF....WEBP|....ftyp(hei[cx]|mif1)", re.DOTALL)
TRANSPORT_STREAM_SIGNATURE = re.compile(rb"(G.{187}){2}G|(.{4}G.{187}){2}.{4}G", re.DOTALL)
PROGRAM_STREAM_SIGNATURE = re.compile(rb"\0\0\x01\xba|IMKH")  # The second is Hikvision's.
MP4_SIGNATURE = re.compile(rb"....(ftyp|moov|mdat|wide)", re.DOTALL)
MATROSKA_SIGNATURE = re.compile(rb"\x1a\x45\xdf\xa3")
ASF_SIGNATURE = re.compile(rb"\x30\x26\xb2\x75\x8e\x66\xcf\x11")
FLV_SIGNATURE = re.compile(rb"FLV\x01")
_CONTAINER_SIGNATURES = (
    TRANSPORT_STREAM_SIGNATURE,
    PROGRAM_STREAM_SIGNATURE,
    MP4_SIGNATURE,
    MATROSKA_SIGNATURE,
    ASF_SIGNATURE,
    FLV_SIGNATURE,
    re.compile(rb"RIFF....AVI |DHAV|DAHUA|OggS.{22,64}theora", re.DOTALL),
)
# A start code, and then a parameter set or access unit delimiter of H.264 or H.265, or an MPEG sequence header.
_ELEMENTARY_STREAM_SIGNATURE = re.compile(rb"\0{2,3}\x01([\x27\x47\x67\xb3]|\x09.\0\0|[\x40\x46]\x01)", re.DOTALL)


def is_image(path: Path) -> bool:
    """Return whether `path` has the suffix of a supported image format."""
    return path.suffix.lower() in IMAGE_SUFFIXES


def is_unsupported_image(path: Path) -> bool:
    return path.suffix.lower() in UNSUPPORTED_IMAGE_SUFFIXES


def is_still_image(path: Path) -> bool:
    """Return whether `path` is an image of any format, supported or not."""
    return is_image(path) or is_unsupported_image(path) or bool(_IMAGE_SIGNATURE.match(_read_unknown_header(path)))


def is_video(path: Path) -> bool:
    """Return whether `path` has the suffix of a video or, if its suffix is unknown, the signature of one."""
    if path.suffix.lower() in VIDEO_SUFFIXES or path.suffix.lower() in _OTHER_VIDEO_SUFFIXES:
        return True
    header = _read_unknown_header(path)
    if _IMAGE_SIGNATURE.match(header):  # HEIF has the signature of MP4.
        return False
    return has_container_signature(header) or bool(_ELEMENTARY_STREAM_SIGNATURE.match(header))


def is_media(path: Path) -> bool:
    return is_still_image(path) or is_video(path)


def has_container_signature(header: bytes) -> bool:
    return any(signature.match(header) for signature in _CONTAINER_SIGNATURES)


def _read_unknown_header(path: Path) -> bytes:
    """Return the first bytes of a regular file whose suffix does not determine its type, and otherwise nothing."""
    suffix = path.suffix.lower()
    if suffix in MEDIA_SUFFIXES or suffix in _NON_MEDIA_SUFFIXES:
        return b""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as file:
            return file.read(_SIGNATURE_SIZE)
    except OSError:
        return b""
