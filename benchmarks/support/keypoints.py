"""The stable horses and walking cows with the keypoints of Wang et al. (CC BY 4.0), split by animal."""

import json
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from livestock_vision.measurement.measures import Points, Species
from livestock_vision.structures.masks import Mask
from support.cached_masks import predict_cached_mask

DATASET_DIRECTORIES: dict[Species, str] = {"horse": "horse-keypoints", "cow": "cattle-tape"}


@dataclass
class KeypointSample:
    image_path: Path
    species: Species
    keypoints: dict[str, Points]
    is_held_out: bool  # constants are fitted to the other animals only

    @property
    def mask(self) -> Mask | None:
        return predict_cached_mask(self.image_path, self.species)

    @property
    def faces_left(self) -> bool:
        return bool(self.keypoints["shoulder"][0] < self.keypoints["tail"][0])

    def get_lowest_foot(self, leg_pair: str) -> Points:
        """Return the keypoint of the near foot of the `fore` or `hind` pair. It lies above the sole."""
        return max((self.keypoints[f"{side}_{leg_pair}_foot"] for side in "lr"), key=lambda point: point[1])


def read_keypoint_samples(data_directory: Path, species: Species) -> list[KeypointSample]:
    """Read the samples of one species. Every second animal is held out."""
    directory = data_directory / DATASET_DIRECTORIES[species]
    content = json.loads((directory / "keypoints.json").read_text())
    image_paths = {path.name: path for path in directory.glob("*/*.jpg")}
    images = {image["id"]: image for image in content["images"]}
    held_out_animals = sorted({image["animal"] for image in images.values()})[1::2]

    samples = []
    for annotation in content["annotations"]:
        image = images[annotation["image_id"]]
        points = np.reshape(annotation["keypoints"], (-1, 3))[:, :2]
        keypoints = dict(zip(content["categories"][0]["keypoints"], points, strict=True))
        is_held_out = image["animal"] in held_out_animals
        samples.append(KeypointSample(image_paths[image["file_name"]], species, keypoints, is_held_out))
    return samples


def derive_cow_landmarks(sample: KeypointSample, mask: Mask) -> Points:
    """Return (8, 2) landmarks in image pixels, at fixed fractions of the distance between two keypoints.

    The keypoints include no withers, croup or point of the shoulder. The fractions are model-estimated, from the
    paint marks on the hip and the shoulder of these cows.
    """
    keypoints = sample.keypoints
    tail_x = keypoints["tail"][0]
    length = keypoints["shoulder"][0] - tail_x
    kernel_size = int(0.25 * abs(length))
    kernel = cv2.getStructuringElement(cv2.MORPH_RECT, (kernel_size, 1))
    dense_mask = mask.dense().view(np.uint8)
    trunk = cv2.morphologyEx(dense_mask, cv2.MORPH_OPEN, kernel)

    def find_top(fraction: float) -> Points:
        x = tail_x + fraction * length
        return np.array([x, dense_mask[:, int(x)].argmax()])

    withers = find_top(0.98)
    croup = find_top(0.24)
    # The near foreleg hides the sternum in some columns, and the belly rises behind it in the others.
    belly_columns = (tail_x + np.linspace(0.6, 0.9, 16) * length).astype(int)
    belly_y = np.median(len(trunk) - trunk[::-1, belly_columns].argmax(0))
    depth = belly_y - withers[1]
    shoulder = (tail_x + 1.15 * length, withers[1] + 0.66 * depth)
    elbow = (tail_x + 0.88 * length, belly_y)
    buttock = (tail_x - 0.02 * length, croup[1] + 0.2 * depth)
    stifle = keypoints["hind_knee"] + (0.1 * length, 0)
    hooves = [sample.get_lowest_foot("fore"), sample.get_lowest_foot("hind")]
    return np.array([withers, shoulder, elbow, croup, buttock, stifle, *hooves])
