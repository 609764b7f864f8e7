import numpy as np
import pytest

from benchmarks.support.synthetic_horse import render_horse_mask
from livestock_vision.measurement.measurer import Measurer
from livestock_vision.measurement.measures import HEIGHTS, MEASURES, WITHERS
from livestock_vision.measurement.scale import ScaleCalibration
from livestock_vision.measurement.video import apply_corrected_landmarks, measure_video
from livestock_vision.media.video import VideoReader
from livestock_vision.structures.masks import Mask
from tests.support.measurement import segment_by_color, write_mask_video

COLOR_MEASURER = Measurer(segment_by_color, ScaleCalibration(cm_per_px=1))


def measure_mask_video(masks, measurer=COLOR_MEASURER):
    write_mask_video("walk.mp4", masks)
    return measure_video(VideoReader("walk.mp4"), measurer)


def test_measure_video_selects_frames_without_truncation():
    x_positions = np.linspace(700, -600, 60)
    result = measure_mask_video([render_horse_mask(1, size_cm=(400, 270), origin_cm=(x, 235)) for x in x_positions])
    assert len(result.selected_frames) == 5
    assert all(-15 < x_positions[frame.frame_index] < 180 for frame in result.selected_frames)
    assert result.values["withers_height"] == pytest.approx(150, rel=0.015)
    assert 0 <= result.standard_deviations["withers_height"] < 1


def test_measure_video_reports_most_common_rejection_reason():
    assert "cut off" in measure_mask_video([render_horse_mask(1)[:220]] * 5).reason


@pytest.mark.parametrize("complete_frame_count", [0, 1])
def test_video_with_hidden_hooves_keeps_other_measures(complete_frame_count):
    grass_mask = render_horse_mask(1)
    grass_mask[212:] = 0
    result = measure_mask_video([grass_mask] * 3 + [render_horse_mask(1)] * complete_frame_count)
    assert (result.status, result.values.keys()) == ("partial", set(MEASURES) - set(HEIGHTS))
    assert "hooves are hidden" in result.reason
    assert result.values["body_length"] == pytest.approx(155, rel=0.03)
    np.testing.assert_array_equal(result.landmarks, result.key_frame.measurement.landmarks)


def test_measure_video_rejects_inconsistent_heights():
    masks = [render_horse_mask(zoom, size_cm=(480 / zoom, 360 / zoom)) for zoom in (1, 1.2, 1.4)]
    assert "disagree" in measure_mask_video(masks).reason


@pytest.mark.slow
def test_key_frame_is_first_selected_frame_when_stances_tie():
    mask = Mask.from_array(render_horse_mask(1))
    blank_frames = [np.zeros((mask.height, mask.width))] * 60
    result = measure_mask_video(blank_frames, Measurer(lambda _image: mask, ScaleCalibration()))
    assert result.key_frame.measurement is result.selected_frames[0]


def test_only_edited_landmarks_replace_video_median():
    result = measure_mask_video([render_horse_mask(1)] * 3)
    assert apply_corrected_landmarks(result, COLOR_MEASURER, result.landmarks) is result

    landmarks = result.landmarks.copy()
    landmarks[WITHERS, 1] -= 10
    corrected = apply_corrected_landmarks(result, COLOR_MEASURER, landmarks)
    assert len(corrected.selected_frames) == 1
    assert corrected.values["withers_height"] == pytest.approx(result.values["withers_height"] + 10, abs=0.5)


def test_anamorphic_video_is_decoded_with_square_pixels(real_data_directory):
    video = VideoReader(real_data_directory / "clips/cow-walk-2.mp4")
    assert video.size == next(video.read_frames()).image.shape[:2] == (500, 889)
