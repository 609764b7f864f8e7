"""A background-subtraction mock of a model for the lane frames, so that counting tests do not depend on training.

`python -m tests.support.lane_model ARGUMENTS` runs the `livestock` command with the mock.
"""

import sys

import cv2
import numpy as np
import pytest

from livestock_vision.checkpoints.count_calibration import CountCalibration
from livestock_vision.checkpoints.metadata import CheckpointMetadata
from livestock_vision.cli.main import main
from livestock_vision.inference import pipeline
from livestock_vision.inference.backends.base import InferenceBackend
from livestock_vision.inference.predictor import Predictor
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.masks import Mask
from tests.support.lane import BACKGROUND, WIDTH

CALIBRATION = CountCalibration(threshold=0.25, error_quantile=1.0, image_count=50)  # a radius of 1 for a few pigs
_MIN_PIXEL_DIFFERENCE = 25
_MIN_AREA = 100


class _MockBackend(InferenceBackend):
    runtime = "mock"
    precision = "fp32"

    def run_stage(self, stage, *inputs):
        raise NotImplementedError


def mock_model(monkeypatch, **metadata_fields):
    """Make `count` and `predict` use the mock for any `ckpt_path`."""
    metadata = CheckpointMetadata(network="mock", network_options={}, classes={"pig": 1}, image_size=WIDTH)
    metadata = metadata.model_copy(update={"validation_ap": 0.8, "count_calibration": CALIBRATION, **metadata_fields})
    monkeypatch.setattr(pipeline, "find_newest_run", lambda: "mock")
    monkeypatch.setattr(pipeline, "load", lambda *_: Predictor(_MockBackend(), metadata))
    monkeypatch.setattr(Predictor, "predict_batch", lambda _, images, threshold: list(map(_segment_foreground, images)))


def _segment_foreground(image):
    background = cv2.resize(BACKGROUND, image.pixels.shape[1::-1])
    difference = cv2.blur(cv2.absdiff(image.pixels, background).max(axis=2), (3, 3))
    foreground = cv2.resize(difference, image.original_size[::-1]) > _MIN_PIXEL_DIFFERENCE
    component_count, labels = cv2.connectedComponents(foreground.view(np.uint8))
    components = [labels == label for label in range(1, component_count)]
    masks = [Mask.from_array(component) for component in components if component.sum() >= _MIN_AREA]
    return Instances(image.original_size, masks, [0] * len(masks), ["pig"], scores=[0.9] * len(masks))


if __name__ == "__main__":
    mock_model(pytest.MonkeyPatch())
    sys.exit(main(sys.argv[1:]))
