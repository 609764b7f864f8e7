import math

import numpy as np
import pytest

from livestock_vision.measurement.calibration.cross_validation import cross_validate
from livestock_vision.measurement.calibration.fitting import identify_animals
from livestock_vision.measurement.calibration.model import SizeModel
from tests.support.barn_camera import compute_tape_values, make_geometry, make_samples

MEASURES = ["withers_height", "weight_kg"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("distance_cm", [400, 550, 800])
def test_estimates_are_independent_of_distance_and_of_mistyped_value(rng, distance_cm):
    samples = make_samples(rng, 30)
    samples[0].tape_values["weight_kg"] *= 2
    predictions = SizeModel.fit_samples(samples, MEASURES).predict_measures(make_geometry(1.05, distance_cm))
    actual = {measure: prediction.value for measure, prediction in predictions.items()}
    assert actual == pytest.approx(compute_tape_values(1.05), rel=0.015)


@pytest.mark.parametrize(
    ("geometry", "expected_reason"),
    [
        (make_geometry(0.6, 600), "smaller or larger"),
        (make_geometry(1.4, 600), "smaller or larger"),
        (make_geometry(1, 2000), "nearer or farther"),
        (make_geometry(1, 600, offset_cm=250), "to the side"),
        (make_geometry(1, 600)._replace(lengths=np.array([85, 90, 80])), "outline"),
    ],
)
def test_geometry_far_outside_calibrated_range_is_rejected(rng, geometry, expected_reason):
    model = SizeModel.fit_samples(make_samples(rng, 30), MEASURES)
    assert expected_reason in model.describe_extrapolation(geometry)
    assert model.describe_extrapolation(make_geometry(1.13, 820)) == ""


def test_interval_covers_new_animals(rng):
    samples = make_samples(rng, 60, tape_noise=0.02)
    half_width = cross_validate(samples, ["withers_height"])["withers_height"].interval_half_width
    model = SizeModel.fit_samples(samples, ["withers_height"])
    is_covered = []
    for sample in make_samples(rng, 500, tape_noise=0.02):
        value, error_scale = model.predict_measures(sample.geometry)["withers_height"]
        is_covered.append(abs(math.log(value / sample.tape_values["withers_height"])) <= half_width * error_scale)
    assert np.mean(is_covered) == pytest.approx(0.9, abs=0.06)


def test_repeated_images_do_not_leak_and_noise_does_not_beat_baseline(rng):
    samples = make_samples(rng, 20)
    for sample in samples:
        sample.tape_values.update(chest_depth=rng.uniform(60, 80), body_length=150)
    measures = ["withers_height", "chest_depth", "body_length"]
    validations = cross_validate(samples * 3, measures)
    assert [validation.beats_baseline for validation in validations.values()] == [True, False, False]

    depths = np.array([sample.tape_values["chest_depth"] for sample in samples])
    validation = validations["chest_depth"]
    assert validation.animal_count == 20
    assert validation.baseline_error == pytest.approx(abs((depths.sum() - depths) / 19 / depths - 1).mean())
    expected_error = cross_validate(samples, ["chest_depth"])["chest_depth"].relative_error
    assert validation.relative_error == pytest.approx(expected_error, rel=1e-3)


def test_copies_of_tape_row_are_one_animal():
    row = {"withers_height": 120, "body_length": 140, "weight_kg": 415}
    ground_truth = {"a": row, "b": row, "c": row, "d": {"weight_kg": 415}, "e": {"weight_kg": 415}}
    assert identify_animals(ground_truth, {"c": "7"}) == {"a": 0, "b": 0, "c": 1, "d": 2, "e": 3}
