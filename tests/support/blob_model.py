"""A mock model that detects bright blobs, except those that are too small in its input, and images to run it on."""

import cv2
import numpy as np

from livestock_vision.checkpoints.metadata import CheckpointMetadata
from livestock_vision.checkpoints.training_scale import TrainingScale
from livestock_vision.inference.backends.base import InferenceBackend
from livestock_vision.inference.predictor import Predictor
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.masks import Mask

IMAGE_SIZE = 64
TRAINING_SCALE = TrainingScale(source_size=128, instance_size=0.15)
_MIN_INPUT_AREA = 12


class _CountingBackend(InferenceBackend):
    runtime = "mock"
    precision = "fp32"

    def __init__(self):
        self.image_sizes = []

    def run_stage(self, stage, *inputs):
        raise NotImplementedError


def create_blob_predictor(monkeypatch, training_scale=TRAINING_SCALE):
    """Return a predictor whose `backend.image_sizes` lists the original size of each pass."""
    metadata = CheckpointMetadata(
        network="mock", network_options={}, classes={"pig": 1}, image_size=IMAGE_SIZE, training_scale=training_scale
    )
    monkeypatch.setattr(Predictor, "predict_batch", _predict_batch)
    return Predictor(_CountingBackend(), metadata)


def _predict_batch(predictor, images, threshold):
    predictor.backend.image_sizes += [image.original_size for image in images]
    return [_detect_blobs(image) for image in images]


def _detect_blobs(image):
    _, labels, stats, _ = cv2.connectedComponentsWithStats((image.pixels[..., 0] > 160).view(np.uint8))
    labels = cv2.resize(labels, image.original_size[::-1], interpolation=cv2.INTER_NEAREST)
    kept_labels = np.flatnonzero(stats[:, cv2.CC_STAT_AREA] >= _MIN_INPUT_AREA)[1:]
    masks = [Mask.from_array(labels == label) for label in kept_labels]
    return Instances(image.original_size, masks, [0] * len(masks), ["pig"], scores=[0.9] * len(masks))


def draw_blob_grid(size, radius, spacing, offset=0):
    """Return an image of disks on a grid, and their (N, 2) centers."""
    image = np.full((*size, 3), 60, np.uint8)
    xs, ys = (range(spacing // 2 + offset, length - radius, spacing) for length in size[::-1])
    centers = [(x, y) for y in ys for x in xs]
    for center in centers:
        cv2.circle(image, center, radius, (255, 255, 255), -1)
    return image, np.array(centers)
