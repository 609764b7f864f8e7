import numpy as np
import pytest

from livestock_vision.inference.one_stage import build_candidates
from livestock_vision.inference.postprocessing import Candidates, postprocess_candidates
from livestock_vision.media.resize import resize_longest_side
from tests.support.shapes import make_ellipse_mask

UNIT_SCALE = (1, 1)


def make_candidates(masks, scores):
    """Return single-class candidates whose logits reproduce the dense `masks` exactly."""
    boxes = []
    for mask in masks:
        rows, columns = np.nonzero(mask)
        boxes.append([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])

    def get_mask_logits(index):
        x1, y1, x2, y2 = boxes[index]
        return masks[index][y1:y2, x1:x2].astype(np.float32) - 0.5, boxes[index]

    classes = np.zeros(len(masks), int)
    return Candidates(np.array(boxes, np.float32), np.array(scores, np.float32), classes, get_mask_logits)


@pytest.mark.parametrize("image_shape", [(333, 517), (1081, 607), (45, 31), (97, 1999)])
def test_masks_align_with_original_pixels_at_odd_sizes(image_shape):
    height, width = image_shape
    resized_image = resize_longest_side(np.zeros((*image_shape, 3), np.uint8), 320)
    scale_x, scale_y = resized_image.scale
    row_count, column_count = (length // 4 for length in resized_image.pad_to_stride().shape[:2])
    # A linear function is interpolated exactly, so the mask must end on the line where it crosses 0.
    input_y, input_x = (np.mgrid[:row_count, :column_count] + 0.5) * 4
    logits = 0.9 - input_x / scale_x / width - input_y / scale_y / height
    expected_box = np.array([round(0.2 * width), round(0.2 * height), round(0.8 * width), round(0.8 * height)])
    input_box = (expected_box * np.tile(resized_image.scale, 2)).astype(np.float32)
    candidates = build_candidates(
        boxes=input_box[None],
        scores=np.ones(1, np.float32),
        classes=np.zeros(1, int),
        coefficients=np.ones((1, 1), np.float32),
        prototypes=logits[..., None].astype(np.float32),
    )

    predictions = postprocess_candidates(candidates, resized_image.scale, image_shape, ["pig"])

    y, x = np.mgrid[:height, :width] + 0.5
    x1, y1, x2, y2 = expected_box
    expected_mask = (x / width + y / height < 0.9) & (x > x1) & (x < x2) & (y > y1) & (y < y2)
    assert (predictions.masks[0].dense() != expected_mask).sum() <= 0.003 * expected_mask.sum()
    assert predictions.boxes[0] == pytest.approx(expected_box, abs=0.01)


def test_nms_keeps_adjacent_instance_and_suppresses_duplicate():
    image_shape = (256, 256)
    first, adjacent, duplicate = (
        make_ellipse_mask(image_shape, 128 + offset, 128 - offset, 260, 20, 45) for offset in (0, 13, 1)
    )
    candidates = make_candidates([first, adjacent, duplicate], [0.9, 0.8, 0.7])
    predictions = postprocess_candidates(candidates, UNIT_SCALE, image_shape, ["pig"])
    assert predictions.scores == pytest.approx([0.9, 0.8])
    assert np.array_equal(predictions.masks[1].dense(), adjacent)


def test_occluded_instance_keeps_both_components():
    image_shape = (128, 256)
    mask = make_ellipse_mask(image_shape, 128, 64, 200, 60)
    mask[:, 120:132] = False
    left_component = mask & (np.arange(256) < 128)
    candidates = make_candidates([mask, left_component, mask & ~left_component], [0.9, 0.8, 0.7])
    predictions = postprocess_candidates(candidates, UNIT_SCALE, image_shape, ["pig"])
    assert len(predictions) == 1
    assert np.array_equal(predictions.masks[0].dense(), mask)


def test_nms_suppresses_cross_class_duplicate_and_keeps_nested_part():
    image_shape = (256, 256)
    masks = [
        make_ellipse_mask(image_shape, x, 128, width, width // 2)
        for x, width in ((128, 160), (130, 160), (150, 160), (128, 120))
    ]
    candidates = make_candidates(masks, [0.9, 0.8, 0.7, 0.6])._replace(classes=np.array([0, 1, 1, 2]))
    predictions = postprocess_candidates(candidates, UNIT_SCALE, image_shape, ["standing", "lying", "back"])
    assert predictions.class_names == ["standing", "back"]


@pytest.mark.parametrize(("score", "expected_count"), [(0.6, 400), (0.01, 100)])
def test_class_limit_applies_only_to_low_scores(score, expected_count):
    image_shape = (320, 320)
    centers = range(8, 320, 16)
    masks = [make_ellipse_mask(image_shape, x, y, 12, 12) for y in centers for x in centers]
    candidates = make_candidates(masks, [score] * len(masks))
    assert len(postprocess_candidates(candidates, UNIT_SCALE, image_shape, ["pig"])) == expected_count


def test_nms_skips_mask_of_candidate_with_covered_box():
    image_shape = (256, 256)
    masks = [make_ellipse_mask(image_shape, 128 + offset, 128, 120, 70) for offset in (0, 20)]
    candidates = make_candidates(masks, [0.9, 0.8])
    requested_indices = []

    def record_mask_request(index):
        requested_indices.append(index)
        return candidates.get_mask_logits(index)

    recording_candidates = candidates._replace(get_mask_logits=record_mask_request)
    assert len(postprocess_candidates(recording_candidates, UNIT_SCALE, image_shape, ["pig"])) == 1
    assert requested_indices == [0]


@pytest.mark.parametrize(("fine_logit", "expected_box"), [(1, [8, 8, 56, 56]), (-1, [12, 22, 53, 43])])
def test_fine_mask_does_not_change_which_candidates_are_kept(fine_logit, expected_box):
    mask = np.zeros((64, 64), bool)
    mask[22:43, 12:53] = True
    candidates = make_candidates([mask], [0.9])._replace(
        get_mask_logits=lambda _: (mask.astype(np.float32) - 0.5, (0, 0, 64, 64)),
        get_refined_mask=lambda _, size: (np.full((size, size), fine_logit, np.float32), np.array([8, 8, 56, 56])),
        mask_sizes=[(64, 128)],
    )
    fine = postprocess_candidates(candidates, UNIT_SCALE, (64, 64), ["pig"])
    coarse = postprocess_candidates(candidates.omit_fine_masks(), UNIT_SCALE, (64, 64), ["pig"])
    assert fine.boxes.tolist() == [expected_box] == [list(fine.masks[0].box)]
    assert np.array_equal(coarse.dense_masks(), [mask])
