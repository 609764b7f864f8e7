import cv2
import numpy as np
import pytest

import livestock_vision as lv
from benchmarks.support.synthetic_horse import colorize_mask, render_horse_mask
from livestock_vision.evaluation.boundaries import compute_boundary_iou
from livestock_vision.measurement.refinement import refine_mask


@pytest.mark.slow
def test_refine_mask_reduces_boundary_error_deterministically():
    gt_mask = render_horse_mask(px_per_cm=2)
    image = colorize_mask(gt_mask)
    coarse_mask = lv.Mask.from_array(np.roll(gt_mask, 3, (0, 1)))
    refined_mask = refine_mask(image, coarse_mask)

    coarse_error = np.count_nonzero(coarse_mask.dense() != (gt_mask > 0))
    refined_error = np.count_nonzero(refined_mask.dense() != (gt_mask > 0))
    assert refined_error < 0.7 * coarse_error
    assert refine_mask(image, coarse_mask) == refined_mask


@pytest.mark.slow
def test_validate_reports_metrics_with_and_without_refinement(trained_run, skip_plot_rendering):
    data_options = {"root": trained_run.parent / "data"}
    baseline = lv.validate(trained_run, data=data_options, refine=False).metrics
    refined = lv.validate(trained_run, data=data_options, refine=True).metrics
    assert refined["without_refinement"] == {key: baseline[key] for key in ("pa", "miou", "boundary_iou", "mask_ap")}
    assert refined["miou"] != baseline["miou"]
    assert 0.3 < refined["boundary_iou"] <= 1


def extract_boundary_band(mask):
    eroded = cv2.erode(np.pad(mask, 1).view(np.uint8), np.ones((3, 3)), iterations=5)[1:-1, 1:-1]
    return mask & (eroded == 0)


def test_boundary_iou_matches_erosion_reference():
    rng = np.random.default_rng(0)
    masks = [cv2.resize(rng.normal(size=(4, 5)), (200, 150)) > 0 for _ in range(4)]
    bands = np.array([extract_boundary_band(mask) for mask in masks])
    expected = (bands[::2] & bands[1::2]).sum() / (bands[::2] | bands[1::2]).sum()
    instances = [lv.Instances.from_arrays([mask], [0], ["horse", "unseen"]) for mask in masks]
    assert compute_boundary_iou([instances[:2], instances[2:]]) == pytest.approx(expected)
