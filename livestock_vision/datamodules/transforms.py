"""The built-in augmentations."""

import os
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from livestock_vision.errors import InputError
from livestock_vision.media.images import ImageArray
from livestock_vision.media.resize import PADDING_VALUE

MAX_SCALE_RANGE = 0.9


@dataclass
class Augmentation:
    """The built-in augmentations. Each value is a probability unless stated otherwise; 0 disables the augmentation.

    Args:
        mosaic: Combine four images into one.
        plain_finish: The fraction of the run, at its end, without mosaic.
        scale: The maximum relative change in scale.
        mirror: Flip horizontally.
        flip: Flip vertically, for overhead cameras.
        rotate: Rotate by 10 to 20 degrees in either direction.
        shift: Translate by up to 20% of the image size.
        crop: Crop 60% to 100% of the area, and resize it to the image size.
        colour: Jitter hue, saturation, brightness and contrast.
        grey: Convert to grayscale, as an infrared camera does at night.
        noise: Add Gaussian noise.
        bars: Occlude the image with parallel bars, so that an animal behind a fence is predicted as one instance.
        patches: Darken part of an instance, so that a two-colored or shadowed animal is predicted as one instance.
    """

    mosaic: float = 1.0
    plain_finish: float = 0.25
    scale: float = 0.4
    mirror: float = 0.5
    flip: float = 0.0
    rotate: float = 0.2
    shift: float = 0.2
    crop: float = 0.2
    colour: float = 0.8
    grey: float = 0.05
    noise: float = 0.1
    bars: float = 0.0
    patches: float = 0.0

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            max_value = MAX_SCALE_RANGE if name == "scale" else 1
            if not 0 <= value <= max_value:
                raise InputError(f"--data.augmentation.{name} must be between 0 and {max_value}; got {value}.")


def draw_bars(image: ImageArray, rng: np.random.Generator) -> None:
    """Draw shaded parallel bars, mostly vertical or horizontal, on an (S, S, 3) image in place."""
    image_size = len(image)
    angle = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)]) + rng.normal(0, 0.08)
    spacing = image_size * rng.uniform(0.07, 0.3)
    bar_width = min(image_size * rng.uniform(0.006, 0.035), spacing / 4)
    coordinates = np.arange(image_size, dtype=np.float32)
    distance = coordinates * np.cos(angle) + coordinates[:, None] * np.sin(angle) + rng.uniform(0, spacing)
    position_in_bar = distance % spacing / bar_width
    is_bar = position_in_bar < 1
    shading = 1 - rng.uniform(0, 0.6) * np.abs(2 * position_in_bar[is_bar] - 1) ** 2
    image[is_bar] = (shading[:, None] * rng.uniform(30, 230) * rng.uniform(0.8, 1.1, 3)).astype(np.uint8)


def darken_patch(image: ImageArray, mask: NDArray[np.bool_], rng: np.random.Generator) -> None:
    """Darken the part of an (S, S) `mask` on one side of a random line, in an (S, S, 3) image in place."""
    rows, columns = np.nonzero(mask)
    if not len(rows):
        return
    angle = rng.uniform(0, 2 * np.pi)
    projection = columns * np.cos(angle) + rows * np.sin(angle)
    is_darkened = projection > np.quantile(projection, rng.uniform(0.2, 0.8))
    patch = rows[is_darkened], columns[is_darkened]
    image[patch] = image[patch] * rng.uniform(0.1, 0.8) * rng.uniform(0.85, 1.15, 3)


class AugmentationPipeline:
    """Apply the affine and photometric augmentations, and return the affine matrix, so each mask is warped once."""

    def __init__(self, augmentation: Augmentation, image_size: int) -> None:
        os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # otherwise the import checks online for a new version
        import albumentations as A

        border_options: dict[str, Any] = {"border_mode": cv2.BORDER_CONSTANT, "fill": (PADDING_VALUE,) * 3}
        shift_range = (-0.2, 0.2)
        # Rotation and translation are exclusive: the second would restore masks that the first moved out of view.
        affine_transforms = [
            A.Affine(rotate=(10, 20), p=augmentation.rotate / 2, **border_options),
            A.Affine(rotate=(-20, -10), p=augmentation.rotate / 2, **border_options),
            A.Affine(translate_percent={"x": shift_range, "y": shift_range}, p=augmentation.shift, **border_options),
        ]
        affine_probability = min(augmentation.rotate + augmentation.shift, 1)
        self.compose = A.Compose(
            [
                A.HorizontalFlip(p=augmentation.mirror),
                A.VerticalFlip(p=augmentation.flip),
                A.OneOf(affine_transforms, p=affine_probability) if affine_probability else A.NoOp(),
                A.RandomResizedCrop((image_size, image_size), scale=(0.6, 1), ratio=(0.9, 1.1), p=augmentation.crop),
                A.HueSaturationValue(hue_shift_limit=4, sat_shift_limit=30, val_shift_limit=0, p=augmentation.colour),
                A.RandomBrightnessContrast(0.15, 0.25, p=augmentation.colour),
                A.ToGray(p=augmentation.grey),
                A.GaussNoise(std_range=(0.01, 0.05), p=augmentation.noise),
            ],
            keypoint_params=A.KeypointParams("xy", remove_invisible=False),
            strict=True,
        )
        self.corners = np.array([[0, 0], [image_size - 1, 0], [0, image_size - 1]], np.float32)

    def __call__(self, image: ImageArray, seed: int) -> tuple[ImageArray, NDArray[np.float64]]:
        """Return the augmented (S, S, 3) image, and the (2, 3) matrix from input to output pixel centers."""
        self.compose.set_random_seed(seed)
        result = self.compose(image=image, keypoints=self.corners.copy())
        transformed_corners = np.ascontiguousarray(np.array(result["keypoints"], np.float32)[:, :2])
        matrix = cv2.getAffineTransform(self.corners, transformed_corners)
        return result["image"], np.asarray(matrix, np.float64)
