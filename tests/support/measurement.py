"""Inputs and reference values for the measurement tests."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from benchmarks.support.synthetic_horse import colorize_mask
from livestock_vision.measurement.measures import MEASURES, compute_measures
from livestock_vision.measurement.pose import estimate_pose
from livestock_vision.structures.masks import Mask

REFERENCE_LANDMARKS = np.array(
    [(100, 50), (60, 90), (100, 130), (220, 60), (260, 90), (230, 130), (90, 200), (240, 200)], float
)
REFERENCE_MEASURES = dict(zip(MEASURES, (150, 110, 80, 200, 140, 90, 90), strict=True))


def measure_mask(mask, **pose_options):
    """Return the measures of a dense mask, in pixels."""
    return compute_measures(estimate_pose(Mask.from_array(mask), **pose_options).landmarks)


def make_rotation_matrix(angle):
    """Return the matrix that rotates row vectors by `angle` radians."""
    return np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


def write_png(path, pixels):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, compress_level=1)


def write_image_and_mask(name, mask, image=None):
    """Write `images/<name>.png` and `masks/<name>.png`. The default image is the colorized mask."""
    write_png(f"images/{name}.png", colorize_mask(mask) if image is None else image)
    write_png(f"masks/{name}.png", mask)


def write_mask_video(path, masks):
    """Write the colorized `masks` as a 10 fps video."""
    writer = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*"mp4v"), 10, masks[0].shape[::-1])
    for mask in masks:
        writer.write(colorize_mask(mask))
    writer.release()


def segment_by_color(image):
    """Recover the mask from a colorized mask, in RGB or BGR order."""
    return Mask.from_array(image[..., 1] < 125)
