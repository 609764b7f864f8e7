"""The status `moved`, on a drawn barn that is larger than the camera's view."""

import cv2
import numpy as np
import pytest

from livestock_vision.counting.camera_position import CameraPositionMonitor, ViewReference
from livestock_vision.counting.zones import Zones, parse_zones

FPS = 5
ZONES = parse_zones({"pens": {"pen": [[0, 0], [200, 0], [200, 150]]}})
NO_BOXES = np.zeros((0, 4))


def draw_barn():
    rng = np.random.default_rng(0)
    image = np.full((600, 800, 3), 110, np.uint8)
    for _ in range(150):
        start = rng.integers(0, 800, 2)
        end = start + rng.integers(-120, 120, 2)
        cv2.line(image, start.tolist(), end.tolist(), rng.integers(20, 255, 3).tolist(), int(rng.integers(3, 12)))
    return image


BARN = draw_barn()


def render_view(shift=0.0, degrees=0.0, zoom=1.0):
    """Return a 256x192 view. `shift` is a fraction of its width."""
    matrix = cv2.getRotationMatrix2D((400, 300), degrees, zoom)
    matrix[:, 2] -= (272 + 256 * shift, 204)
    return cv2.warpAffine(BARN, matrix, (256, 192))


def check_frames(frames, zones=ZONES, is_live=False, **options):
    monitor = CameraPositionMonitor(zones, is_live, **options)
    return [monitor.has_moved(image, NO_BOXES, index / FPS) for index, image in enumerate(frames)]


@pytest.mark.parametrize("movement", [{"shift": 0.08}, {"shift": 0.9}, {"degrees": 12}, {"zoom": 1.3}], ids=str)
def test_camera_is_moved_until_it_returns(movement):
    assert check_frames([render_view(), render_view(**movement), render_view()]) == [False, True, False]


def test_lighting_vibration_and_animals_are_not_movement():
    view = render_view()
    infrared = (255 - view[..., [0, 0, 0]]) * np.linspace(0.2, 1, 256)[:, None]
    crowded = view.copy()
    for center in np.random.default_rng(1).integers(0, (256, 192), (12, 2)).tolist():
        cv2.ellipse(crowded, center, (32, 14), center[0], 0, 360, (230, 180, 170), -1)
    frames = [view, view // 6, infrared.astype(np.uint8), render_view(0.015), crowded, np.full_like(view, 9)]
    assert not any(check_frames(frames))


def test_video_without_zones_is_moved_after_knock():
    assert check_frames([render_view()] * 12 + [render_view(0.3)] * 3, Zones())[-4:] == [False, False, True, True]


@pytest.mark.parametrize("steady_count", [1, 12], ids=["hand_held", "tripod"])
@pytest.mark.parametrize("speed", [0.004, 0.05])
def test_panning_video_without_zones_is_not_moved(steady_count, speed):
    shifts = [0] * steady_count + [speed * index for index in range(16)] + [speed * 16] * 3
    assert not any(check_frames(map(render_view, shifts), Zones()))


@pytest.mark.parametrize(("zones", "expected"), [(ZONES, [True]), (Zones(), [False])], ids=["same", "changed"])
def test_stored_reference_applies_only_to_its_zones(zones, expected):
    references = []
    check_frames([render_view()], is_live=True, save_reference=references.append)
    reference = ViewReference.model_validate_json(references[-1].model_dump_json())
    assert check_frames([render_view(0.2)], zones, is_live=True, reference=reference) == expected
