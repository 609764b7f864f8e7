import cv2
import numpy as np
import pytest

from livestock_vision.checkpoints.view_statistics import ViewStatistics
from livestock_vision.inference.view_limits import classify_view, compute_measure_ranges, compute_view_limits
from livestock_vision.media.view_measures import ViewMeasures, measure_view
from tests.support.views import SIZE, cover_left_half, draw_scene, to_image

NOISE = np.random.default_rng(0).normal(size=(*SIZE, 1))
DEGRADATIONS = {
    "lights off": (lambda image: to_image(image * 0.06), "dark"),
    "sensor noise": (lambda image: to_image(image * 0.5 + 25 * NOISE), "dark"),
    "overexposure": (lambda image: to_image(image * 2.2), "overexposed"),
    "defocus": (lambda image: cv2.GaussianBlur(image, (0, 0), 4), "blurred"),
    "motion": (lambda image: cv2.blur(image, (21, 1)), "blurred"),
    "fog": (lambda image: to_image(cv2.GaussianBlur(image, (0, 0), 1.5) * 0.2 + 160), "blurred"),
    "dirt": (lambda image: np.vstack([image[:80], cv2.GaussianBlur(image, (0, 0), 4)[80:] // 2 * 2]), "blurred"),
    "black cover": (lambda image: cover_left_half(image, 0), "occluded"),
    "green cover": (lambda image: cover_left_half(image, (20, 160, 60)), "occluded"),
}


def create_statistics(images):
    return ViewStatistics(ranges=compute_measure_ranges([measure_view(image) for image in images]))


def get_status(image, statistics):
    return classify_view(measure_view(image), compute_view_limits(statistics))


@pytest.fixture(scope="module")
def clean_statistics():
    return create_statistics(map(draw_scene, range(1, 5)))


@pytest.mark.parametrize("name", DEGRADATIONS)
def test_degraded_view_is_rejected_unless_trained_on(name, clean_statistics):
    degrade, expected = DEGRADATIONS[name]
    image = degrade(draw_scene())
    assert get_status(image, clean_statistics) == expected

    scenes = [draw_scene(seed) for seed in range(1, 5)]
    statistics = create_statistics([*scenes, *map(degrade, scenes)])
    assert get_status(image, statistics) == get_status(draw_scene(), statistics) == "ok"


@pytest.mark.parametrize("name", ["lights off", "defocus"])
def test_caption_does_not_hide_degradation(name, clean_statistics):
    degrade, expected = DEGRADATIONS[name]
    image = cv2.resize(degrade(draw_scene()), (640, 480))
    cv2.putText(image, "2024-09-08 17:24:44", (10, 30), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255, 255, 255), 2)
    assert get_status(image, clean_statistics) == expected


def test_ordinary_views_are_ok(clean_statistics):
    slats = np.arange(SIZE[1])[:, None] % 12 < 2
    views = {
        "dimmer barn": to_image(draw_scene() * 0.5),
        "empty slatted floor": to_image(140 - 90 * slats + 4 * NOISE.repeat(3, 2)),
        "empty concrete floor": to_image(
            cv2.GaussianBlur(NOISE, (0, 0), 1)[..., None] * 40 + 130 + draw_scene() * 0.05
        ),
        "pillarbox": np.pad(draw_scene(), ((0, 0), (120, 120), (0, 0))),
        "limited-range pillarbox": np.pad(draw_scene(), ((0, 0), (120, 120), (0, 0)), constant_values=16),
    }
    assert {name: get_status(view, clean_statistics) for name, view in views.items()} == dict.fromkeys(views, "ok")


def test_padding_between_sharp_views_is_not_blur(clean_statistics):
    cell = np.pad(cv2.resize(draw_scene(), (106, 75), interpolation=cv2.INTER_AREA), ((0, 31), (0, 0), (0, 0)))
    assert get_status(np.tile(cell, (3, 3, 1)), clean_statistics) == "ok"


def test_without_statistics_only_extreme_views_are_rejected():
    statuses = {name: get_status(degrade(draw_scene()), None) for name, (degrade, _) in DEGRADATIONS.items()}
    assert (statuses["lights off"], statuses["defocus"]) == ("dark", "blurred")
    assert (
        statuses["green cover"] == statuses["overexposure"] == get_status(to_image(draw_scene() * 0.25), None) == "ok"
    )


def test_outlier_in_training_data_does_not_widen_limits():
    dark_image = to_image(draw_scene() * 0.06)
    ranges = compute_measure_ranges([measure_view(draw_scene())] * 120 + [measure_view(dark_image)])
    assert get_status(dark_image, ViewStatistics(ranges=ranges)) == "dark"


@pytest.mark.parametrize("size", [(1, 1), (20, 320), (2000, 3)])
def test_tiny_or_narrow_image_is_not_measured(size):
    assert measure_view(np.zeros((*size, 3), np.uint8)) is None


def test_small_training_set_accepts_its_own_distribution():
    rng = np.random.default_rng(0)

    def sample_measures():
        return ViewMeasures(120, 0, 0, 0, *(0.25 * rng.lognormal(0, 0.25, 3)))

    statuses = []
    for _ in range(100):
        ranges = compute_measure_ranges([sample_measures() for _ in range(15)])
        limits = compute_view_limits(ViewStatistics(ranges=ranges))
        statuses += [classify_view(sample_measures(), limits) for _ in range(10)]
    assert statuses.count("ok") >= 950


def test_bare_slats_are_not_blurred(clean_statistics):
    image = np.full((*SIZE, 3), 170, np.uint8)
    image[:, np.arange(SIZE[1]) % 12 < 3] = 60
    cv2.ellipse(image, (100, 80), (30, 14), 0, 0, 360, (230, 180, 170), -1)
    assert get_status(image, clean_statistics) == "ok"
    assert get_status(cv2.GaussianBlur(image, (0, 0), 6), clean_statistics) != "ok"
