"""Image decoding to upright 8-bit RGB, and JPEG encoding."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import TiffImageFile

from livestock_vision.errors import InputError
from livestock_vision.limits import MAX_PIXELS
from livestock_vision.media.bit_depth import read_depth_metadata, scale_to_uint8
from livestock_vision.media.file_types import CAMERA_RAW_SUFFIXES, HEIF_SUFFIXES, is_unsupported_image
from livestock_vision.media.jpeg_recovery import append_end_marker, lacks_end_marker
from livestock_vision.media.urls import redact_source
from livestock_vision.utils.files import write_bytes

try:
    from pi_heif import register_heif_opener
except ModuleNotFoundError:  # It has no build for Python 3.15.
    HAS_HEIF_SUPPORT = False
else:
    register_heif_opener()
    HAS_HEIF_SUPPORT = True

# MAX_PIXELS replaces Pillow's warning threshold, which is below the size of a 108-megapixel phone image.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# These warnings concern malformed EXIF tags, and name no file.
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")

ImageArray = NDArray[np.uint8]

_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", *(["HEIF"] if HAS_HEIF_SUPPORT else []))
TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)  # EXIF orientations that swap the height and width
_JPEG_REDUCTION_FACTORS = (8, 4, 2)
_PLANAR_TIFF_MESSAGE = "16-bit color must be saved with interleaved pixels, not as separate planes"
_HEADER_SIZE = 2**16
_MAX_LOW_ALIGNED_HIGH_BYTE = 2**6 - 1  # of 14 bits stored in 16


class UnreadableImageError(InputError):
    """An image cannot be opened or decoded. `reason` is the message without the path."""

    def __init__(self, source: Path | bytes, reason: str) -> None:
        source_name = redact_source(source) if isinstance(source, Path) else "An embedded image"
        super().__init__(f"{source_name} {reason}")
        self.reason = reason


def describe_unsupported_image(path: Path) -> str:
    """Return the reason, without the path, that a file in an unsupported image format is rejected."""
    is_camera_raw = path.suffix.lower() in CAMERA_RAW_SUFFIXES
    format_name = "camera RAW" if is_camera_raw else path.suffix[1:].upper()
    return f"is in an unsupported image format ({format_name}). Convert it to JPEG or PNG."


@contextmanager
def open_image(source: Path | bytes) -> Iterator[Image.Image]:
    """Open an image without decoding it. Decoding errors in the block are raised as `UnreadableImageError`."""
    # Pillow would open many RAW formats as TIFF, and decode only their thumbnail.
    if isinstance(source, Path) and is_unsupported_image(source) and source.exists():
        raise UnreadableImageError(source, describe_unsupported_image(source))
    file = source if isinstance(source, Path) else io.BytesIO(source)
    try:
        with Image.open(file, formats=_PILLOW_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        reason = f"exceeds the limit of {MAX_PIXELS // 10**6} megapixels. Downscale it."
        raise UnreadableImageError(source, reason) from None
    except FileNotFoundError:
        raise UnreadableImageError(source, "does not exist.") from None
    except UnidentifiedImageError:
        raise UnreadableImageError(source, _describe_unidentified_image(source)) from None
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, RuntimeError) as error:
        cause = getattr(error, "strerror", None) or str(error).strip()
        raise UnreadableImageError(source, f"cannot be read ({cause}). Replace or remove it.") from None


def _describe_unidentified_image(source: Path | bytes) -> str:
    if not HAS_HEIF_SUPPORT and isinstance(source, Path) and source.suffix.lower() in HEIF_SUFFIXES:
        return (
            "is a HEIC image, which requires the pi-heif package. It is not installed, as it has no build for "
            "Python 3.15. Use Python 3.14, or convert the image to JPEG."
        )
    return "is corrupt, or is not a JPEG, PNG, WebP, TIFF, BMP or HEIC image."


def read_image_size(source: Path | bytes) -> tuple[int, int]:
    """Return the height and width of the upright image, reading only the header."""
    with open_image(source) as image:
        # Pillow applies a TIFF's orientation itself, and `getexif` decodes an entire PNG whose header has no EXIF.
        has_exif = image.format != "TIFF" and "exif" in image.info
        if has_exif and image.getexif().get(ExifTags.Base.Orientation) in TRANSPOSING_ORIENTATIONS:
            return image.width, image.height
        return image.height, image.width


def read_image(source: str | Path | bytes, min_longest_side: int | None = None) -> ImageArray:
    """Decode an image and apply its EXIF orientation.

    Args:
        source: A path, or the content of an image file.
        min_longest_side: If given, a JPEG may be decoded at a reduced size whose long side is at least this.

    Returns:
        (H, W, 3) uint8 RGB.
    """
    source = Path(source) if isinstance(source, str) else source
    with open_image(source) as image:
        if min_longest_side:
            longest_side = max(image.size)
            min_width = max(image.width * min_longest_side // longest_side, 1)
            min_height = max(image.height * min_longest_side // longest_side, 1)
            image.draft("RGB", (min_width, min_height))
        return _decode_upright(image, source)


def read_reduced_image(source: Path | bytes, min_longest_side: int) -> tuple[ImageArray, tuple[int, int]]:
    """Decode an image as `read_image` does, but reduce a JPEG only by a factor that divides its height and width.

    The reduced image therefore covers exactly the extent of the original.

    Returns:
        The (h, w, 3) image, and the height and width of the upright original.
    """
    with open_image(source) as image:
        width, height = image.size
        requested_factor = select_reduction_factor(height, width, min_longest_side)
        image.draft("RGB", (width // requested_factor, height // requested_factor))
        applied_factor = width // image.width  # 1 for formats other than JPEG
        pixels = _decode_upright(image, source)
    return pixels, (pixels.shape[0] * applied_factor, pixels.shape[1] * applied_factor)


def select_reduction_factor(height: int, width: int, min_longest_side: int) -> int:
    """Return the factor by which `read_reduced_image` reduces a JPEG."""
    for factor in _JPEG_REDUCTION_FACTORS:
        if height % factor == 0 and width % factor == 0 and max(height, width) >= factor * min_longest_side:
            return factor
    return 1


def _decode_upright(image: Image.Image, source: Path | bytes) -> ImageArray:
    if lacks_end_marker(image):
        mode, size = image.mode, image.size
        image = Image.open(io.BytesIO(append_end_marker(_read_content(source))), formats=["JPEG"])
        image.draft(mode, size)
    is_16_bit_color = _is_16_bit_color(image)
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith(("I", "F")):
        pixels = np.asarray(image)
    else:
        pixels = np.asarray(image if image.mode == "RGB" else image.convert("RGBA").convert("RGB"))
        if not is_16_bit_color or pixels.max() > _MAX_LOW_ALIGNED_HIGH_BYTE:
            return pixels
        pixels = _decode_16_bit_color(image, source)
    return to_rgb(scale_to_uint8(pixels, read_depth_metadata(image, _read_content(source, _HEADER_SIZE))))


def _is_16_bit_color(image: Image.Image) -> bool:
    """Return whether Pillow will reduce the channels of `image`, which is not yet decoded, from 16 bits to 8."""
    if not image.mode.startswith("RGB"):
        return False
    if not isinstance(image, TiffImageFile):
        return isinstance(image, PngImageFile) and ";16" in str(image.tile)
    is_16_bit = 16 in image.tag_v2.get(ExifTags.Base.BitsPerSample, ())
    if is_16_bit and _is_planar(image) and image.info["compression"] == "raw":  # Pillow decodes it as noise.
        raise ValueError(_PLANAR_TIFF_MESSAGE)
    return is_16_bit


def _is_planar(image: Image.Image) -> bool:
    return isinstance(image, TiffImageFile) and image.tag_v2.get(ExifTags.Base.PlanarConfiguration) == 2


def _decode_16_bit_color(image: Image.Image, source: Path | bytes) -> NDArray[np.generic]:
    """Return the upright (H, W, 3) uint16 RGB pixels, of which Pillow decodes only the high bytes."""
    if _is_planar(image):  # OpenCV decodes it as noise.
        raise ValueError(_PLANAR_TIFF_MESSAGE)
    content = np.frombuffer(_read_content(source), np.uint8)
    with suppress_opencv_logging():
        pixels = cv2.imdecode(content, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if pixels is None:
        raise ValueError("unsupported 16-bit encoding")
    return pixels[..., ::-1]


def _read_content(source: Path | bytes, max_size: int | None = None) -> bytes:
    if isinstance(source, bytes):
        return source[:max_size]
    with source.open("rb") as file:
        return file.read(max_size)


@contextmanager
def suppress_opencv_logging() -> Iterator[None]:
    previous_level = cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    try:
        yield
    finally:
        cv2.utils.logging.setLogLevel(previous_level)


def to_rgb(array: NDArray[np.generic]) -> ImageArray:
    """Convert a uint8 grayscale, RGB or RGBA array to a contiguous (H, W, 3) array."""
    has_image_shape = array.ndim >= 2 and array.size > 0 and array.shape[2:] in ((), (1,), (3,), (4,))
    if array.dtype != np.uint8 or not has_image_shape:
        raise InputError(f"An image array must be uint8 of shape (height, width, 3); got {array.dtype} {array.shape}.")
    pixels = np.atleast_3d(array)
    rgb = pixels.repeat(3, axis=2) if pixels.shape[2] == 1 else pixels[..., :3]
    return np.ascontiguousarray(rgb, np.uint8)


def encode_jpeg(image: ImageArray, quality: int = 90) -> bytes:
    _, buffer = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, quality])
    return buffer.tobytes()


def write_jpeg(path: Path, image: ImageArray, quality: int = 90) -> None:
    """Write an (H, W, 3) RGB image atomically."""
    write_bytes(path, encode_jpeg(image, quality), fsync=False)
