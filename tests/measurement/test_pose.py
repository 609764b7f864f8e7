import cv2
import numpy as np
import pytest

from benchmarks.support.synthetic_horse import GROUND_TRUTH_CM, render_horse_mask
from livestock_vision.measurement.appearance import Appearance
from livestock_vision.measurement.landmarks import load_landmark_model, orient_silhouette
from livestock_vision.measurement.measures import ANGLES, HEIGHTS, LENGTHS, UnmeasurableError
from livestock_vision.measurement.pose import estimate_pose
from livestock_vision.measurement.silhouette import Silhouette
from livestock_vision.structures.masks import Mask
from tests.support.measurement import measure_mask

HORSE_MASK = render_horse_mask(px_per_cm=2)
SOLE_ROW = int(Mask.from_array(HORSE_MASK).box[3])


@pytest.fixture(scope="module")
def baseline_measures():
    return measure_mask(HORSE_MASK)


def erase_region(region):
    mask = HORSE_MASK.copy()
    mask[region] = 0
    return mask


def test_synthetic_horse_matches_ground_truth(baseline_measures):
    actual_cm = {measure: baseline_measures[measure] / 2 for measure in GROUND_TRUTH_CM}
    assert actual_cm == pytest.approx(GROUND_TRUTH_CM, abs=2)


@pytest.mark.parametrize(
    ("px_per_cm", "rotation_degrees", "mirrored"),
    [(2, 0, True), (4, 0, False), (2, 5, False), (2, -5, True), (1, 12, True)],
)
def test_lengths_are_invariant_to_scale_rotation_and_flip(baseline_measures, px_per_cm, rotation_degrees, mirrored):
    measures = measure_mask(render_horse_mask(px_per_cm, rotation_degrees, mirrored))
    actual_cm = [measures[length] / px_per_cm for length in LENGTHS]
    expected_cm = [baseline_measures[length] / 2 for length in LENGTHS]
    assert actual_cm == pytest.approx(expected_cm, rel=0.01)


@pytest.mark.parametrize(
    ("mask", "expected_changes"),
    [
        pytest.param(np.insert(HORSE_MASK, [420] * 24, HORSE_MASK[420], 0), [24, 24, 0, 0, 24], id="longer-legs"),
        pytest.param(np.insert(HORSE_MASK, [400] * 30, HORSE_MASK[:, [400]], 1), [0, 0, 0, 30, 0], id="longer-body"),
    ],
)
def test_lengths_track_body_proportions(baseline_measures, mask, expected_changes):
    measures = measure_mask(mask)
    changes = [measures[length] - baseline_measures[length] for length in LENGTHS]
    np.testing.assert_allclose(changes, expected_changes, atol=5)


def test_noise_below_hoof_does_not_move_ground_line(baseline_measures):
    noisy_mask = HORSE_MASK.copy()
    noisy_mask[475:477, 290:292] = 255
    assert measure_mask(noisy_mask) == pytest.approx(baseline_measures, rel=0.003)


@pytest.mark.parametrize(
    ("mask", "expected_reason"),
    [
        pytest.param(HORSE_MASK[:, :540], "cut off", id="truncated-rump"),
        pytest.param(HORSE_MASK[:, 215:], "cut off", id="truncated-head"),
        pytest.param(render_horse_mask(px_per_cm=0.6), "too small", id="small"),
        pytest.param(erase_region(np.s_[:, 380:420]), "hidden", id="fragmented"),
        pytest.param(erase_region(np.s_[230:280, 360:450]), "hidden", id="occluded-trunk"),
        pytest.param(erase_region(np.s_[370:]), "hidden", id="occluded-legs"),
        pytest.param(erase_region(np.s_[436:, :400]), "hoof is hidden or missing", id="lost-fore-hoof"),
        pytest.param(erase_region(np.s_[380:, :400]), "hidden", id="occluded-foreleg"),
        pytest.param(cv2.resize(HORSE_MASK, None, fx=0.6, fy=1) > 127, "not side-on", id="oblique"),
        pytest.param(cv2.rectangle(HORSE_MASK.copy(), (370, 60), (410, 200), 255, -1), "rider", id="ridden"),
        pytest.param(cv2.circle(np.zeros((400, 400), np.uint8), (200, 200), 150, 1, -1), None, id="circle"),
        pytest.param(np.pad(np.ones((200, 300), bool), 20), None, id="rectangle"),
        pytest.param(np.eye(300), "not that of an animal", id="line"),
    ],
)
def test_unmeasurable_mask_is_rejected(mask, expected_reason):
    with pytest.raises(UnmeasurableError, match=expected_reason):
        measure_mask(mask)


@pytest.mark.parametrize(
    ("mask", "appearance", "expected_withheld"),
    [
        pytest.param(HORSE_MASK, None, (), id="square"),
        pytest.param(HORSE_MASK, Appearance(5, -4, -3), (), id="square-with-image"),
        pytest.param(HORSE_MASK[:SOLE_ROW], Appearance(5, -4, -3), (), id="complete-hooves-at-border"),
        pytest.param(HORSE_MASK[:SOLE_ROW], Appearance(5, -4, 1), HEIGHTS, id="one-truncated-hoof-at-border"),
        pytest.param(erase_region(np.s_[452:, 400:]), Appearance(5, -2, 4), HEIGHTS, id="one-hidden-hoof"),
        pytest.param(erase_region(np.s_[452:, 400:]), Appearance(5, -4, -3), (), id="one-distant-hoof"),
        pytest.param(HORSE_MASK[:450], None, HEIGHTS, id="truncated-hooves"),
        pytest.param(erase_region(np.s_[425:]), None, HEIGHTS, id="grass"),
        pytest.param(erase_region(np.s_[450:]), Appearance(5, 4, 4), HEIGHTS, id="short-grass-with-image"),
        pytest.param(cv2.resize(HORSE_MASK, None, fx=0.866, fy=1) > 127, None, ("body_length", *ANGLES), id="oblique"),
    ],
)
def test_only_affected_measures_are_withheld(mask, appearance, expected_withheld):
    classify_appearance = (lambda *_: appearance) if appearance else None
    pose = estimate_pose(Mask.from_array(mask), classify_appearance=classify_appearance)
    assert pose.withheld.keys() == set(expected_withheld)


@pytest.mark.parametrize(("left_logit", "expected_faces_left"), [(5, True), (-5, False)])
def test_image_evidence_overrides_direction_of_outline(left_logit, expected_faces_left):
    silhouette = orient_silhouette(Silhouette(Mask.from_array(HORSE_MASK)), load_landmark_model("horse"), left_logit)
    assert silhouette.faces_left is expected_faces_left


def test_symmetric_outline_has_no_direction():
    front_half = HORSE_MASK[:, :420]
    with pytest.raises(UnmeasurableError, match="head cannot be told"):
        measure_mask(np.hstack([front_half, front_half[:, ::-1]]))


@pytest.mark.slow
@pytest.mark.parametrize(("species", "method"), [("horse", "fitted"), ("cow", "paper")])
def test_random_mask_is_rejected_or_has_finite_measures(species, method):
    rng = np.random.default_rng(0)
    for _ in range(60):
        noise = cv2.resize(rng.normal(size=rng.integers(2, 9, 2)), rng.integers(110, 400, 2).tolist())
        try:
            measures = measure_mask(np.pad(noise > 0, 5), species=species, method=method)
        except UnmeasurableError as error:
            assert str(error)
        else:
            assert np.isfinite(list(measures.values())).all()
