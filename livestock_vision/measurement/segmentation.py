"""Segmentation of the one animal to measure, with pretrained models or with the user's model."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from livestock_vision.errors import InputError
from livestock_vision.inference.predictor import Predictor
from livestock_vision.measurement.box_segmentation import SAM_IMAGE_SIZE, Box, segment_box
from livestock_vision.measurement.measures import SPECIES, Species, UnmeasurableError
from livestock_vision.media.images import ImageArray
from livestock_vision.pretrained import DEFAULT_SAM
from livestock_vision.structures.boxes import compute_box_iou
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.masks import Mask

AnimalSegmenter = Callable[[ImageArray], Mask]  # raises UnmeasurableError if there is no single animal to measure

MIN_DOMINANT_AREA_RATIO = 2.0  # of the largest animal's box to the second largest
DUPLICATE_IOU_THRESHOLD = 0.7
DETECTION_SCORE_THRESHOLD = 0.6
# The longest side of the detector's input. The second is tried only if the first finds no animal of the species.
DETECTOR_IMAGE_SIZES = (512, 800)


class PretrainedSegmenter:
    """Segments an animal by prompting SAM 2 with the box from a COCO detector."""

    def __init__(self, species: Species, detector_name: str | Path, sam_name: str | Path, device: str | None) -> None:
        from livestock_vision.pretrained.detector import Detector
        from livestock_vision.pretrained.sam import Sam

        self.species = species
        self.detector = Detector(detector_name, device)
        self.sam = Sam(sam_name, device, image_size=SAM_IMAGE_SIZE)
        if not self.sam.stretches_input:
            raise InputError(f"--sam {sam_name} is not a SAM 2 model. Specify one such as {DEFAULT_SAM}.")

    def __call__(self, image: ImageArray) -> Mask:
        # The models always receive the brighter half on the left, so that a mirrored image gives the mirrored mask.
        half_width = image.shape[1] // 2
        if image[::8, :half_width].sum() >= image[::8, -half_width:].sum():
            return self._segment_animal(image)
        return _flip_mask(self._segment_animal(np.ascontiguousarray(image[:, ::-1])))

    def _segment_animal(self, image: ImageArray) -> Mask:
        for image_size in DETECTOR_IMAGE_SIZES:
            detections = self.detector(image, image_size)
            is_animal = np.isin(detections.class_names, SPECIES) & (detections.scores > DETECTION_SCORE_THRESHOLD)
            if is_animal.any() and self.species in detections.class_names:
                break
        return segment_box(self.sam, image, self._select_box(detections))

    def _select_box(self, detections: Instances) -> Box:
        class_names = np.array(detections.class_names, str)
        is_confident = detections.scores > DETECTION_SCORE_THRESHOLD
        animal = select_dominant_animal(detections[np.isin(class_names, SPECIES) & is_confident], self.species)
        [detected_species] = animal.class_names
        [box] = animal.boxes

        species_ious = compute_box_iou(animal.boxes, detections.boxes[class_names == self.species])
        if not (species_ious > DUPLICATE_IOU_THRESHOLD).any():
            raise UnmeasurableError(
                f"The animal was classified as a {detected_species}, not a {self.species}. "
                f"If that is correct, pass --species {detected_species}."
            )
        if is_ridden(box, detections.boxes[(class_names == "person") & is_confident]):
            raise UnmeasurableError("The animal is ridden. Capture it without a rider or a saddle.")
        return box


class PredictorSegmenter:
    """Segments an animal with the user's model. Of a multi-class model, only the class named `species` is used."""

    def __init__(self, species: Species, predictor: Predictor) -> None:
        self.species = species
        self.predictor = predictor
        if len(predictor.names) == 1:
            self.class_names = list(predictor.names)
        else:
            self.class_names = [name for name in predictor.names if name.casefold() in (species, f"{species}s")]
        if not self.class_names:
            raise InputError(
                f"The model has several classes, and none is named {species}. Specify a different --ckpt_path."
            )

    def __call__(self, image: ImageArray) -> Mask:
        predictions = self.predictor(image)
        animals = predictions[np.isin(predictions.class_names, self.class_names)]
        return select_dominant_animal(animals, self.species).masks[0]


def select_dominant_animal(animals: Instances, species: Species) -> Instances:
    """Return the highest-scoring detection of the animal with the largest box.

    Raises:
        UnmeasurableError: If there is no animal, or the largest does not reach `MIN_DOMINANT_AREA_RATIO`.
    """
    if len(animals) == 0:
        raise UnmeasurableError(f"No {species} was detected.")
    areas = (animals.boxes[:, 2:] - animals.boxes[:, :2]).prod(1)
    largest_index = int(areas.argmax())
    largest_box = animals.boxes[largest_index, None]

    # A duplicate has nearly the same box, or is a low-scoring detection inside it.
    is_overlapping = compute_box_iou(largest_box, animals.boxes)[0] >= DUPLICATE_IOU_THRESHOLD
    is_contained = compute_box_iou(animals.boxes, largest_box, is_crowd=True)[:, 0] > 0.9
    is_same_animal = is_overlapping | (is_contained & (animals.scores < 0.8))
    if (MIN_DOMINANT_AREA_RATIO * areas[~is_same_animal] > areas[largest_index]).any():
        raise UnmeasurableError("The image contains several animals of similar size. Capture one at a time.")
    indices = np.flatnonzero(is_same_animal)
    return animals[indices[animals.scores[indices].argmax()]]


def is_ridden(animal_box: Box, person_boxes: NDArray[np.float64]) -> bool:
    """Return whether any of the (N, 4) `person_boxes` is centered on the animal's back and above the ground."""
    origin = np.tile(animal_box[:2], 2)
    size = np.tile(animal_box[2:] - animal_box[:2], 2)
    left, top, right, bottom = ((person_boxes - origin) / size).T
    is_centered = abs(left + right - 1) < 0.5
    is_at_rider_height = (top < 0.1) & (bottom > 0.3) & (bottom < 0.8)
    is_tall_enough = bottom - top > 0.35
    return bool((is_centered & is_at_rider_height & is_tall_enough).any())


def _flip_mask(mask: Mask) -> Mask:
    crop, left, top = mask.crop()
    return Mask.from_crop(crop[:, ::-1], mask.width - left - crop.shape[1], top, mask.height, mask.width)
