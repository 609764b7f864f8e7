import numpy as np
import pytest

from livestock_vision.inference.tile_merging import TilePredictions, merge_tile_predictions
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.windows import Window

SIZE = (100, 160)
LEFT = Window(0, 0, 100, 100)
RIGHT = Window(60, 0, 160, 100)


def create_tile(window, boxes, scores, classes=None):
    """Return the parts of rectangular animals that `window` shows."""
    masks = np.zeros((len(boxes), *window.size), bool)
    for mask, (x1, y1, x2, y2) in zip(masks, boxes, strict=True):
        mask[y1:y2, max(x1 - window.left, 0) : x2 - window.left] = True
    return TilePredictions(window, Instances.from_arrays(masks, classes or [0] * len(boxes), ["sow", "piglet"], scores))


def test_adjacent_animals_on_seam_stay_separate_and_complete():
    boxes = [[40, 10, 130, 30], [50, 30, 120, 50]]

    merged = merge_tile_predictions([create_tile(window, boxes, [0.9, 0.8]) for window in (LEFT, RIGHT)], SIZE)

    assert merged.boxes.tolist() == boxes
    assert merged.areas.tolist() == [90 * 20, 70 * 20]
    assert merged.scores == pytest.approx([0.9, 0.8])


def test_animal_with_another_class_in_each_tile_is_one_instance():
    boxes = [[70, 10, 90, 30]]

    merged = merge_tile_predictions([create_tile(LEFT, boxes, [0.5]), create_tile(RIGHT, boxes, [0.9], [1])], SIZE)

    assert merged.class_names == ["piglet"]


def test_score_is_lowered_only_by_tile_that_shows_the_animal():
    boxes = [[20, 10, 65, 30], [70, 50, 90, 70]]

    merged = merge_tile_predictions([create_tile(LEFT, boxes, [0.8, 0.8]), create_tile(RIGHT, [], [])], SIZE)

    assert merged.scores == pytest.approx([0.8, 0.4], abs=0.001)
