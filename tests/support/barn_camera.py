"""Horses of known size, seen by a level pinhole camera over a flat floor."""

import cv2
import numpy as np

from benchmarks.support.synthetic_horse import CONTOUR_CM, GROUND_TRUTH_CM
from livestock_vision.measurement.calibration.features import Geometry
from livestock_vision.measurement.calibration.model import Sample

IMAGE_SIZE = (300, 480)
FOCAL_LENGTH = 480
CAMERA_HEIGHT_CM = 160
HORIZON_Y = 90


def project_points(points_cm, size, distance_cm, offset_cm=0):
    """Project (N, 2) points of `CONTOUR_CM`, on a horse of the relative `size`, to pixels."""
    x, height = (size * (np.array(points_cm) - (110, 0))).T
    scale = FOCAL_LENGTH / distance_cm
    return np.column_stack(
        [IMAGE_SIZE[1] / 2 + scale * (x + offset_cm), HORIZON_Y + scale * (CAMERA_HEIGHT_CM - height)]
    )


def compute_tape_values(size):
    return {"withers_height": GROUND_TRUTH_CM["withers_height"] * size, "weight_kg": 500 * size**3}


def make_geometry(size, distance_cm, offset_cm=0):
    """Return the exact geometry of the `landmarks` feature set."""
    points = project_points([(87, 0), (207, 0), (108, 150), (186, 150)], size, distance_cm, offset_cm)
    return Geometry(points[:2], points[2:], np.array([106, 155, 72]) * size * FOCAL_LENGTH / distance_cm)


def make_samples(rng, count, tape_noise=0.0):
    samples = []
    for index in range(count):
        size = rng.uniform(0.85, 1.1)
        geometry = make_geometry(size, rng.uniform(400, 800), rng.uniform(-50, 50))
        tape_values = {name: value * rng.lognormal(0, tape_noise) for name, value in compute_tape_values(size).items()}
        samples.append(Sample(str(index), index, geometry, tape_values))
    return samples


def render_background(seed):
    noise = np.random.default_rng(seed).integers(0, 256, (30, 48), np.uint8)
    return cv2.cvtColor(cv2.resize(noise, IMAGE_SIZE[::-1], interpolation=cv2.INTER_CUBIC), cv2.COLOR_GRAY2RGB)


def render_mask(size, distance_cm, mirrored=False):
    mask = np.zeros(IMAGE_SIZE, np.uint8)
    cv2.fillPoly(mask, [np.rint(16 * project_points(CONTOUR_CM, size, distance_cm)).astype(np.int32)], 255, shift=4)
    return mask[:, ::-1].copy() if mirrored else mask
