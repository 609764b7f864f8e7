"""Class heatmaps, feature maps and DCNv3 sampling points for one image."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from livestock_vision.inference.reference import ReferencePredictor
from livestock_vision.media.resize import ResizedImage
from livestock_vision.networks.activations import Activations, compute_activations
from livestock_vision.structures.instances import Instances


@dataclass
class ImageExplanation:
    """A network's activations on one image, with the geometry that maps them to the original image.

    Attributes:
        activations: In the coordinates of the padded network input.
        resized_image: The network input before padding.
        padded_size: The height and width of the network input.
        detections: The predictions with a score of at least the model's threshold.
        query_pixel: The x and y, in the original image, of the pixel whose sampling points were recorded.
    """

    activations: Activations
    resized_image: ResizedImage
    padded_size: tuple[int, int]
    detections: Instances
    query_pixel: Sequence[float]

    @property
    def unpadded_fraction(self) -> tuple[float, float]:
        """The fractions of the network input's width and height that the image occupies."""
        height, width = self.resized_image.pixels.shape[:2]
        padded_height, padded_width = self.padded_size
        return width / padded_width, height / padded_height


def explain_image(
    predictor: ReferencePredictor, path: Path, predictions: Instances, query_pixel: Sequence[float] | None = None
) -> ImageExplanation:
    """Compute the activations that explain `predictions`.

    Args:
        predictor: The model. Hooks are attached to its network, so no other thread may use it during the call.
        path: The image file.
        predictions: The model's predictions on the image, in descending score order, including low scores. A class
            with no detection above the threshold is explained by its highest-scoring detection.
        query_pixel: The x and y of the pixel whose sampling points are recorded. Defaults to the centroid of the
            highest-scoring detection, or to the image center if there is none.
    """
    is_above_threshold = predictions.scores >= predictor.threshold
    _, top_indices = np.unique(predictions.classes, return_index=True)
    is_top_of_class = np.isin(np.arange(len(predictions)), top_indices)
    explained_instances = predictions[is_above_threshold | is_top_of_class]
    if query_pixel is None:
        height, width = predictions.size
        query_pixel = explained_instances.masks[0].centroid if len(explained_instances) else (width / 2, height / 2)

    resized_image = predictor.preprocess_image(path)
    padded_image = resized_image.pad_to_stride()
    scale = np.array(resized_image.scale)
    boxes = torch.tensor(explained_instances.boxes * np.tile(scale, 2), dtype=torch.float32)
    labels = torch.from_numpy(explained_instances.classes)
    x, y = np.multiply(query_pixel, scale).tolist()
    activations = compute_activations(predictor.network, torch.from_numpy(padded_image), boxes, labels, (x, y))
    padded_size = padded_image.shape[0], padded_image.shape[1]
    return ImageExplanation(activations, resized_image, padded_size, predictions[is_above_threshold], query_pixel)
