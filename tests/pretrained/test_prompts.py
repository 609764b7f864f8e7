from unittest.mock import Mock

import numpy as np
import pytest

import livestock_vision as lv
from livestock_vision.pretrained.prompts import Click, correct_mask_locally, find_innermost_point, remove_small_regions
from livestock_vision.pretrained.sam import MaskPrediction
from livestock_vision.structures.masks import compute_mask_iou


def test_remove_small_regions_keeps_large_and_clicked_regions():
    expected_pixels = np.zeros((100, 200), bool)
    expected_pixels[10:90, 10:90] = True
    expected_pixels[40:50, 40:50] = False  # A large hole.
    expected_pixels[10:20, 120:130] = True  # A large component.
    expected_pixels[70:72, 150:152] = True  # A small component that contains the click.
    noisy_pixels = expected_pixels.copy()
    noisy_pixels[20:22, 20:22] = False
    noisy_pixels[95:97, 190:192] = True

    mask = remove_small_regions(lv.Mask.from_array(noisy_pixels), [Click(150.5, 70.5, is_positive=True)])
    assert np.array_equal(mask.dense(), expected_pixels)


def make_rectangle(left, top, right, bottom):
    return lv.Mask.from_crop(np.ones((bottom - top, right - left), bool), left, top, 200, 300)


FRONT = make_rectangle(20, 20, 100, 100)
REAR = make_rectangle(100, 20, 220, 100)
FOOT = make_rectangle(30, 100, 42, 130)
FRONT_WITH_FOOT = lv.Mask.union([FRONT, FOOT])
BODY = lv.Mask.union([FRONT, REAR, FOOT])


def remove_region(x, y, pred_mask, clicked_objects):
    """Return the region that a negative click removes from `BODY`, given SAM's predictions."""
    sam = Mock()
    sam.predict_mask.return_value = MaskPrediction(pred_mask, 1, None)
    sam.predict_candidate_masks.return_value = [MaskPrediction(mask, 1, None) for mask in clicked_objects]
    return BODY.subtract(correct_mask_locally(sam, None, [Click(x, y, is_positive=False)], BODY))


@pytest.mark.parametrize("pred_mask", [REAR, BODY])
@pytest.mark.parametrize("clicked_objects", [[BODY, FOOT], [BODY, FRONT_WITH_FOOT, FOOT]])
def test_negative_click_on_foot_removes_only_foot(pred_mask, clicked_objects):
    assert remove_region(36, 120, pred_mask, clicked_objects) == FOOT


@pytest.mark.parametrize("clicked_objects", [[BODY], [BODY, FRONT_WITH_FOOT]])
def test_negative_click_is_limited_to_disk_if_sam_finds_no_small_part(clicked_objects):
    removed_region = remove_region(36, 120, REAR, clicked_objects)
    assert removed_region.area > FOOT.area / 2
    assert removed_region.subtract(FOOT).area == 0


def test_negative_click_inside_second_animal_removes_it():
    assert remove_region(60, 60, REAR, [BODY, FRONT_WITH_FOOT]) == FRONT_WITH_FOOT


@pytest.mark.slow
def test_correct_mask_locally_changes_only_clicked_component(dataset_directory, small_sam):
    sample = lv.read_dataset(dataset_directory).get_samples("train")[0]
    embedding = small_sam.embed_image(sample.read_image())
    unclicked_mask, clicked_mask = sample.instances[np.argsort(-sample.instances.areas)[:2]].masks
    painted_mask = lv.Mask.from_polygons([[0, 0, 6, 0, 6, 6, 0, 6]], *sample.instances.size)
    components = [unclicked_mask, painted_mask, clicked_mask]
    original_mask = lv.Mask.union(components)
    (x, y), _ = find_innermost_point(clicked_mask)

    corrected_mask = correct_mask_locally(small_sam, embedding, [Click(x, y, is_positive=False)], original_mask)
    coverage = compute_mask_iou(components, [corrected_mask], is_crowd=[True]).ravel()
    assert coverage == pytest.approx([1, 1, 0], abs=0.15)
    assert corrected_mask.subtract(original_mask).area == 0
