"""Evidence for the coordinate frame of annotations that declare an image's height and width swapped."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from livestock_vision.media.images import open_image, read_image_size

# Annotation tools let a vertex lie slightly outside the image.
_MAX_EXTENT_RATIO = 1.03


def fits_frame(points: ArrayLike, size: tuple[int, int]) -> bool:
    """Return whether the x, y pairs in `points` are within the right and bottom edges of a (height, width) frame."""
    height, width = size
    return bool((np.reshape(points, (-1, 2)) <= (width * _MAX_EXTENT_RATIO, height * _MAX_EXTENT_RATIO)).all())


def is_transposed_by_exif(source: Path | bytes) -> bool:
    """Return whether the EXIF orientation swaps the image's height and width."""
    with open_image(source) as image:
        stored_size = image.height, image.width
    return stored_size != read_image_size(source)
