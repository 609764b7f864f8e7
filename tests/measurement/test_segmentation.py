import numpy as np
import pytest

import livestock_vision as lv
from livestock_vision.measurement import segmentation
from livestock_vision.measurement.measures import UnmeasurableError
from livestock_vision.measurement.segmentation import PretrainedSegmenter, is_ridden, select_dominant_animal

HORSE_BOX = (100, 100, 500, 400)


def make_detections(*boxes):
    masks = [lv.Mask.empty(500, 900)] * len(boxes)
    return lv.Instances((500, 900), masks, [0] * len(boxes), ["horse"], boxes)


def test_select_dominant_animal_ignores_small_and_duplicate_detections():
    detections = make_detections((600, 0, 750, 100), HORSE_BOX, (104, 100, 500, 396))
    assert select_dominant_animal(detections, "horse").boxes.tolist() == [list(HORSE_BOX)]


def test_select_dominant_animal_rejects_animals_of_similar_size():
    with pytest.raises(UnmeasurableError, match="several"):
        select_dominant_animal(make_detections(HORSE_BOX, (500, 100, 850, 380)), "horse")


@pytest.mark.parametrize(
    ("person_box", "expected"),
    [
        pytest.param((270, 20, 340, 290), True, id="rider"),
        pytest.param((60, 90, 140, 400), False, id="handler-at-head"),
        pytest.param((270, 90, 340, 395), False, id="handler-at-flank"),
    ],
)
def test_is_ridden_distinguishes_rider_from_handler(person_box, expected):
    assert is_ridden(np.array(HORSE_BOX), np.array([person_box])) is expected


@pytest.mark.parametrize(("detected_size", "expected_sizes"), [(512, [512]), (800, [512, 800])])
def test_detector_is_retried_at_larger_size_only_if_nothing_is_found(monkeypatch, detected_size, expected_sizes):
    sizes = []

    def detect(_image, image_size):
        sizes.append(image_size)
        return make_detections(HORSE_BOX) if image_size == detected_size else make_detections()

    def fill_box(_sam, _image, box):
        left, top, right, bottom = box.astype(int)
        return lv.Mask.from_crop(np.ones((bottom - top, right - left), bool), left, top, 500, 900)

    monkeypatch.setattr(segmentation, "segment_box", fill_box)
    segmenter = object.__new__(PretrainedSegmenter)
    segmenter.species, segmenter.detector, segmenter.sam = "horse", detect, None
    image = np.zeros((500, 900, 3), np.uint8)
    image[:, 450:] = 255  # the models receive the mirrored image
    assert segmenter(image).box == (400, 100, 800, 400)
    assert sizes == expected_sizes
