import numpy as np
import pytest
import torch

import livestock_vision as lv
from livestock_vision.inference.one_stage import compute_prototype_windows
from livestock_vision.networks.mpdf.head import decode_boxes

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def predictor(trained_run):
    return lv.load(trained_run, "cpu", "fp32")


@pytest.mark.parametrize("candidate_count", [1, 7, 252])
def test_sparse_head_equals_dense_head(candidate_count, predictor, trained_run):
    images = lv.read_image(trained_run.parent / "data/test/test-001.jpg")[None, :96, :128].copy()
    dense_output = predictor.backend.network(torch.from_numpy(images))
    scores, cell_indices = dense_output.class_logits[0, :, 0].sigmoid().topk(candidate_count)

    [candidates] = predictor.detect_candidates(images, float(scores[-1]) * 0.99999)

    dense_boxes = decode_boxes(dense_output.distance_logits[0], dense_output.centers, dense_output.strides)
    np.testing.assert_allclose(candidates.boxes, dense_boxes[cell_indices], atol=1e-2)
    for index, (x1, y1, x2, y2) in enumerate(compute_prototype_windows(candidates.boxes, 24, 32)):
        prototypes = dense_output.prototypes[0, :, y1:y2, x1:x2].permute(1, 2, 0)
        expected_logits = prototypes @ dense_output.coefficients[0, cell_indices[index]]
        np.testing.assert_allclose(candidates.get_mask_logits(index)[0], expected_logits, atol=1e-3)
