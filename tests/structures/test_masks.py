import numpy as np
import pytest
from pycocotools import mask as coco_mask

from livestock_vision.datasets.polygons import merge_rings, trace_rings
from livestock_vision.structures.masks import Mask, compute_mask_iou
from tests.support.shapes import make_random_mask


def generate_dense_masks():
    rng = np.random.default_rng(0)
    yield np.ones((5, 7), bool)
    yield np.ones((1, 1), bool)
    yield np.eye(6, dtype=bool)
    for _ in range(150):
        height, width = rng.integers(1, 70, 2)
        yield make_random_mask(rng, height, width)
        noise = rng.random((height, width)) < 0.6
        yield np.pad(noise, ((0, 0), (0, 1)), constant_values=True)


def test_rle_matches_pycocotools_and_round_trips():
    for array in generate_dense_masks():
        mask = Mask.from_array(array)
        assert mask.counts == coco_mask.encode(np.asfortranarray(array, np.uint8))["counts"]
        assert Mask.from_rle(mask.rle) == mask
        assert np.array_equal(mask.dense(), array)
        assert Mask.from_crop(*mask.crop(), *array.shape) == mask


def test_box_and_centroid_match_dense_mask():
    for array in generate_dense_masks():
        mask = Mask.from_array(array)
        rows, columns = np.nonzero(array)
        assert mask.box == (columns.min(), rows.min(), columns.max() + 1, rows.max() + 1)
        assert mask.centroid == pytest.approx((columns.mean() + 0.5, rows.mean() + 0.5))


def test_polygon_round_trip_preserves_holes_and_components():
    for array in generate_dense_masks():
        mask = Mask.from_array(array)
        outer_rings, holes = trace_rings(mask)
        assert Mask.from_polygons([merge_rings(outer_rings + holes)], *array.shape) == mask


def test_subtract_is_set_difference():
    rng = np.random.default_rng(1)
    for _ in range(50):
        minuend = make_random_mask(rng, 20, 30)
        subtrahend = make_random_mask(rng, 20, 30)
        difference = Mask.from_array(minuend).subtract(Mask.from_array(subtrahend))
        assert np.array_equal(difference.dense(), minuend & ~subtrahend)


@pytest.mark.parametrize("counts", ["", "zzzz", "5é", "5", "P" * 30 + "0", [3, 4], [-1, 101], [2**40], [[50, 50]]])
def test_from_rle_rejects_corrupt_counts(counts):
    with pytest.raises(ValueError):
        Mask.from_rle({"size": [10, 10], "counts": counts})


@pytest.mark.parametrize("coordinate", [1e12, float("nan"), float("inf")])
def test_from_polygons_rejects_out_of_range_vertex(coordinate):
    with pytest.raises(ValueError, match="far outside"):
        Mask.from_polygons([[0, 0, coordinate, 0, 5, 5]], 10, 10)


def test_mask_iou_divides_by_prediction_area_for_crowd():
    pred_mask = Mask.from_crop(np.ones((2, 2)), 0, 0, 4, 4)
    gt_mask = Mask.from_array(np.ones((4, 4)))
    assert compute_mask_iou([pred_mask], [gt_mask, gt_mask], [False, True]).tolist() == [[0.25, 1]]
    assert compute_mask_iou([], [gt_mask], [False]).shape == (0, 1)
