"""Applying a user's Albumentations pipeline to a training image and its masks.

The pipeline receives one coordinate map as its `mask`, in place of a dense mask per instance. Its cost is then
independent of the instance count, and the same map warps the teacher's features.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from livestock_vision.datamodules.mosaic import WarpedMask, crop_to_foreground
from livestock_vision.errors import InputError
from livestock_vision.media.images import ImageArray, to_rgb
from livestock_vision.media.resize import PADDING_VALUE, resize_longest_side

# The third channel of the coordinate map. Any other value after the transform marks padding or dropout.
_VALID_PIXEL_MARKER = 4096.0
_OUTSIDE_COORDINATE = -1e4


class TransformedImage(NamedTuple):
    pixels: ImageArray  # (S, S, 3)
    source_coordinates: NDArray[np.float32]  # (S, S, 2): the x and y in the input image of each pixel


class UserTransforms:
    """Wrap an Albumentations transform, a `Compose`, or a list of transforms."""

    def __init__(self, transforms: Any) -> None:
        import albumentations as A

        if isinstance(transforms, A.Compose):
            self.compose = transforms
        elif isinstance(transforms, A.BasicTransform | A.BaseCompose):
            self.compose = A.Compose([transforms])
        elif isinstance(transforms, list | tuple):
            self.compose = A.Compose(list(transforms))
        else:
            raise InputError(f"transforms must be an Albumentations pipeline; got {type(transforms).__name__}.")

    def __call__(self, image: ImageArray, masks: Sequence[WarpedMask], seed: int) -> TransformedImage:
        """Transform an (S, S, 3) image. A result of another size is resized and padded to (S, S, 3)."""
        image_size = len(image)
        ys, xs = np.indices((image_size, image_size), np.float32)
        coordinate_map = np.dstack([xs, ys, np.full_like(xs, _VALID_PIXEL_MARKER)])
        self.compose.set_random_seed(seed)
        result = self.compose(image=image, mask=coordinate_map, **self._create_box_arguments(masks, image_size))

        pixels = result["image"]
        if isinstance(pixels, Tensor):  # from ToTensorV2
            pixels = pixels.permute(1, 2, 0).numpy()
        if pixels.dtype != np.uint8:
            raise InputError(
                f"transforms must return uint8 images; got {pixels.dtype}. "
                "Remove Normalize and ToFloat: the model normalizes its input."
            )
        coordinate_map = np.asarray(result["mask"])
        if coordinate_map.shape != (*pixels.shape[:2], 3):  # from ToTensorV2(transpose_mask=True)
            coordinate_map = coordinate_map.transpose(1, 2, 0)
        is_valid = np.abs(coordinate_map[..., 2:] - _VALID_PIXEL_MARKER) < 1
        coordinates = np.where(is_valid, coordinate_map[..., :2], _OUTSIDE_COORDINATE).astype(np.float32)
        return _letterbox_image(to_rgb(pixels), coordinates, image_size)

    def _create_box_arguments(self, masks: Sequence[WarpedMask], image_size: int) -> dict[str, Any]:
        """Return the boxes that a pipeline with `bbox_params` requires. Target boxes always come from the masks."""
        from albumentations.core.bbox_utils import convert_bboxes_from_albumentations

        if "bboxes" not in self.compose.processors:
            return {}
        parameters = self.compose.processors["bboxes"].params
        boxes = np.array([mask.box for mask in masks], np.float32).reshape(-1, 4) / image_size
        if parameters.format != "albumentations":
            boxes = convert_bboxes_from_albumentations(boxes, parameters.format, (image_size, image_size))
        labels = [mask.label for mask in masks]
        return {"bboxes": boxes} | dict.fromkeys(parameters.label_fields or (), labels)


def _letterbox_image(pixels: ImageArray, coordinates: NDArray[np.float32], image_size: int) -> TransformedImage:
    pixels = resize_longest_side(pixels, image_size).pixels
    height, width = pixels.shape[:2]
    coordinates = np.asarray(cv2.resize(coordinates, (width, height), interpolation=cv2.INTER_NEAREST_EXACT))
    padding = (0, image_size - height), (0, image_size - width), (0, 0)
    return TransformedImage(
        np.pad(pixels, padding, constant_values=PADDING_VALUE),
        np.pad(coordinates, padding, constant_values=_OUTSIDE_COORDINATE),
    )


def remap_masks(masks: Sequence[WarpedMask], source_coordinates: NDArray[np.float32]) -> list[WarpedMask]:
    """Warp masks by an (S, S, 2) coordinate map, and drop those that leave the image."""
    source_pixels = np.rint(source_coordinates).astype(np.int16)
    remapped_masks = []
    for mask in masks:
        left, top = mask.box[:2]
        local_pixels = cv2.subtract(source_pixels, np.array([left, top, 0, 0], np.float64))
        pixels = np.asarray(cv2.remap(mask.pixels, local_pixels, None, cv2.INTER_NEAREST), np.uint8)
        if remapped_mask := crop_to_foreground(pixels, 0, 0, mask.label, mask.visible_fraction):
            remapped_masks.append(remapped_mask)
    return remapped_masks
