import numpy as np
import pytest

from benchmarks.support.synthetic_horse import GROUND_TRUTH_CM, colorize_mask, render_horse_mask
from livestock_vision.measurement.measurer import Measurer
from livestock_vision.measurement.measures import HEIGHTS, MEASURES
from livestock_vision.measurement.overlay import REJECTED_COLOR, draw_measurement
from livestock_vision.measurement.results import SourceMeasurement
from livestock_vision.measurement.scale import ScaleCalibration
from tests.support.measurement import segment_by_color


def test_hidden_hooves_give_partial_result_without_heights():
    mask = render_horse_mask(px_per_cm=2)
    mask[425:] = 0
    image = colorize_mask(mask)
    frame = Measurer(segment_by_color, ScaleCalibration(cm_per_px=0.5)).measure_frame(image)
    result = SourceMeasurement.from_frame(image, frame)

    assert result.status == "partial"
    assert "hooves are hidden" in result.reason
    assert result.values.keys() == set(MEASURES) - set(HEIGHTS)
    assert result.values["body_length"] == pytest.approx(GROUND_TRUTH_CM["body_length"], rel=0.03)
    np.testing.assert_array_equal(draw_measurement(result, "cm", "")[-1, -1], REJECTED_COLOR)
