from dataclasses import replace

import numpy as np
import pytest

from benchmarks.support.synthetic_horse import render_horse_mask
from livestock_vision.measurement.landmarks import load_landmark_model, predict_landmarks
from livestock_vision.measurement.measures import WITHERS
from livestock_vision.measurement.silhouette import Silhouette
from livestock_vision.structures.masks import Mask


@pytest.mark.parametrize(("regressed_depth", "expected_depth"), [(0.2, 0.1), (-0.2, 0)])
def test_withers_of_horse_lie_under_mane_and_never_above_outline(regressed_depth, expected_depth):
    silhouette = Silhouette(Mask.from_array(render_horse_mask(px_per_cm=2)))
    model = load_landmark_model("horse")
    mean_shape = model.mean_shape.copy()
    origin = np.array([[mean_shape[WITHERS, 0] * silhouette.trunk_half_length, 0]])
    [(_, outline_y)] = silhouette.cast_rays(origin, (0, -1))
    mean_shape[WITHERS, 1] = outline_y + regressed_depth

    landmarks = predict_landmarks(silhouette, replace(model, mean_shape=mean_shape, regressors=0 * model.regressors))
    assert landmarks[WITHERS, 1] - outline_y == pytest.approx(expected_depth, abs=0.01)
