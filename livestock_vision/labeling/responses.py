"""The responses of the labeling server."""

import json
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError

from livestock_vision.datasets.store import StaleRevisionError
from livestock_vision.errors import InputError
from livestock_vision.media.images import ImageArray, encode_jpeg
from livestock_vision.media.resize import resize_longest_side

EXPECTED_ERROR_TYPES = (InputError, StaleRevisionError, OSError, RequestValidationError)
_MAX_DISPLAY_SIZE = 4096
_JPEG_QUALITY = 95


def build_json_response(content: dict[str, Any], status_code: int = HTTPStatus.OK) -> Response:
    """Serialize `content` as ASCII, which unlike UTF-8 can encode a file name that is not valid Unicode."""
    return Response(json.dumps(content, separators=(",", ":")), status_code, media_type="application/json")


def build_jpeg_response(read_pixels: Callable[[int], ImageArray]) -> Response:
    """Re-encode an image, because browsers have different orientation rules and cannot decode TIFF or HEIC.

    Args:
        read_pixels: Decodes the image, at a size whose longest side may be reduced to the argument.
    """
    pixels = read_pixels(_MAX_DISPLAY_SIZE)
    if max(pixels.shape) > _MAX_DISPLAY_SIZE:
        pixels = resize_longest_side(pixels, _MAX_DISPLAY_SIZE).pixels
    return Response(encode_jpeg(pixels, quality=_JPEG_QUALITY), media_type="image/jpeg")


def build_error_response(request: Request, error: Exception) -> Response:
    """Convert one of `EXPECTED_ERROR_TYPES` to a response whose `detail` the page displays."""
    if isinstance(error, StaleRevisionError):
        status_code = HTTPStatus.CONFLICT
        detail = "This image's annotations were modified in another tab or program."
    elif isinstance(error, OSError):
        status_code = HTTPStatus.INTERNAL_SERVER_ERROR
        detail = f"{error.filename}: {error.strerror}. Check the free disk space and the permissions."
    elif isinstance(error, RequestValidationError):
        first_error = error.errors()[0]
        field_path = ".".join(map(str, first_error["loc"][1:]))
        status_code = HTTPStatus.BAD_REQUEST
        detail = f"{field_path}: {first_error['msg']}."
    else:
        status_code = HTTPStatus.BAD_REQUEST
        detail = str(error)
    return build_json_response({"detail": detail}, status_code)
