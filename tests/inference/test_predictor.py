import numpy as np
import pytest
import torch
from PIL import Image

import livestock_vision as lv
from livestock_vision.inference.pipeline import predict_sources
from livestock_vision.inference.sources import find_sources

pytestmark = pytest.mark.slow


def test_large_image_keeps_original_mask_size_with_and_without_overlay(trained_run, tmp_path):
    predictor = lv.load(trained_run)
    thread_count = torch.get_num_threads()
    small_image = Image.open(trained_run.parent / "data/test/test-001.jpg")
    large_image = small_image.resize((3200, 2400))
    for filename in ("a.jpg", "b.jpg"):
        large_image.save(tmp_path / filename)
    sources = find_sources(tmp_path)

    results = list(predict_sources(predictor, sources, predictor.threshold))
    overlay_results = list(predict_sources(predictor, sources, predictor.threshold, lv.draw))

    predictions = results[0].predictions
    assert predictions.masks == overlay_results[1].predictions.masks == predictor(tmp_path / "a.jpg").masks
    assert predictions.size == (2400, 3200)
    assert overlay_results[0].overlay.shape == (1200, 1600, 3)
    assert predictions.areas[0] / 400 == pytest.approx(predictor(np.asarray(small_image)).areas[0], rel=0.1)
    assert torch.get_num_threads() == thread_count
