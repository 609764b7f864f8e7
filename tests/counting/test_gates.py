"""Gate crossings, on synthetic detections with known geometry."""

from itertools import pairwise

import numpy as np
import pytest

import livestock_vision as lv
from livestock_vision.counting.gates import GateCounter, GateCounterState
from livestock_vision.counting.zones import parse_zones

FPS = 25
GATE_ZONES = {"size": [400, 300], "gates": {"door": {"line": [[200, 50], [200, 250]], "inside": [300, 150]}}}


def make_detections(centers, downscale=(1, 1)):
    """Return a 60x24 px rectangle (animal size 38 px) per center in a 400x300 frame, divided by `downscale`."""
    image_size = (round(300 / downscale[1]), round(400 / downscale[0]))
    vertices = np.array([(-30, -12), (30, -12), (30, 12), (-30, 12)])
    masks = [lv.Mask.from_polygons([(vertices + center) / downscale], *image_size) for center in centers]
    return lv.Instances(image_size, masks, [0] * len(masks), ["pig"], scores=[0.9] * len(masks))


def make_trajectory(*waypoints, pixels_per_frame=4):
    """Return the list of centers in each frame for one animal. A waypoint is (x, y), or x alone for y = 150."""
    points = np.array([(waypoint, 150) if np.isscalar(waypoint) else waypoint for waypoint in waypoints], float)
    frames = []
    for start, end in pairwise(points):
        frame_count = int(np.hypot(*(end - start)) / pixels_per_frame) + 2
        frames += [[center] for center in np.linspace(start, end, frame_count)]
    return frames


def make_occlusion(frame_count):
    return [[]] * frame_count


def make_counter(state=None, zones=GATE_ZONES):
    return GateCounter(parse_zones(zones), 0.5, state)


def process_frame(counter, centers, time_s, downscale=(1, 1)):
    detections = make_detections(centers, downscale)
    centroids = np.array([mask.centroid for mask in detections.masks]).reshape(-1, 2)
    return counter.process_frame(detections, centroids, time_s)


def count_crossings(frames, downscale=(1, 1), restart_indices=()):
    counter = make_counter()
    crossings = []
    for index, centers in enumerate(frames):
        if index in restart_indices:
            stored_state = counter.to_state().model_dump_json()
            counter = make_counter(GateCounterState.model_validate_json(stored_state))
        crossings += process_frame(counter, centers, index / FPS, downscale).crossings
    crossings += counter.expire_animals()
    return [crossing.direction for crossing in crossings]


def make_counter_with_stopped_animal():
    """Return a counter whose only animal has stopped 8 px before the line."""
    counter = make_counter()
    for index, centers in enumerate(make_trajectory(100, 192)):
        process_frame(counter, centers, index / FPS)
    return counter


JITTER = make_trajectory(100, 210, 190, 212, 188, 210, 190, 300)
OPPOSITE_DIRECTIONS = [
    inward + outward
    for inward, outward in zip(
        make_trajectory((50, 130), (350, 130)), make_trajectory((350, 160), (50, 160)), strict=True
    )
]
GROUP = [[center, center - (62, 0), center - (0, 26)] for [center] in make_trajectory(100, 360)]
SCENARIOS = {
    "inward": (make_trajectory(50, 350), ["in"]),
    "outward": (make_trajectory(350, 50), ["out"]),
    "reverses_after_band": (make_trajectory(50, 300, 50), ["in", "out"]),
    "reverses_within_band": (make_trajectory(50, 210, 50), []),
    "jitter": (JITTER, ["in"]),
    "beyond_endpoint": (make_trajectory((50, 25), (350, 25)), []),
    "returns_around_endpoint": (make_trajectory(100, 260, (260, 20), (100, 20), 100, 260), ["in", "in"]),
    "occluded_on_line": (make_trajectory(100, 190) + make_occlusion(40) + make_trajectory(212, 300), ["in"]),
    "lost_past_line": (make_trajectory(100, 210) + make_occlusion(80), ["in"]),
    "timeout_past_line": (make_trajectory(100, 204) + make_occlusion(80) + make_trajectory(196, 300), ["in"]),
    "timeout_before_line": (make_trajectory(100, 196) + make_occlusion(80) + make_trajectory(204, 300), ["in"]),
    "timeout_then_reverses": (
        make_trajectory(100, 204) + make_occlusion(80) + make_trajectory(196, 100),
        ["in", "out"],
    ),
    "false_positive_on_line": (make_trajectory(195, 205) + make_occlusion(80), []),
    "opposite_directions": (OPPOSITE_DIRECTIONS, ["in", "out"]),
    "group": (GROUP, ["in"] * 3),
}


@pytest.mark.parametrize(("frames", "expected"), SCENARIOS.values(), ids=SCENARIOS)
@pytest.mark.parametrize("downscale", [(1, 1), (3, 2)])
def test_crossing_directions(frames, expected, downscale):
    assert sorted(count_crossings(frames, downscale)) == expected


@pytest.mark.slow
def test_restart_at_any_frame_preserves_crossings():
    for index in range(15, len(JITTER) - 15, 2):
        assert count_crossings(JITTER, restart_indices=[index]) == ["in"]
    assert count_crossings(JITTER, restart_indices=range(len(JITTER))) == ["in"]


@pytest.mark.parametrize(("x", "expected"), [(196, ["in"]), (215, [])])
def test_long_outage_matches_only_stationary_animal(x, expected):
    counter = make_counter_with_stopped_animal()
    counter.skip_frame()
    crossings = []
    for index, centers in enumerate(make_trajectory(x, 300)):
        crossings += process_frame(counter, centers, 3600 + index / FPS).crossings
    assert [crossing.direction for crossing in crossings] == expected


@pytest.mark.parametrize("split_range", [(190, 206), (150, 260)])
def test_split_animal_counts_once(split_range):
    counter = make_counter()
    crossings = []
    for index, x in enumerate(range(100, 300, 4)):
        spans = [(x - 30, x), (x, x + 30)] if split_range[0] < x < split_range[1] else [(x - 30, x + 30)]
        polygons = [np.array([(left, 138), (right, 138), (right, 162), (left, 162)]) for left, right in spans]
        masks = [lv.Mask.from_polygons([polygon], 300, 400) for polygon in polygons]
        detections = lv.Instances((300, 400), masks, [0] * len(masks), ["pig"], scores=[0.9] * len(masks))
        crossings += counter.process_frame(
            detections, np.array([mask.centroid for mask in masks]), index / FPS
        ).crossings
    assert [(crossing.direction, crossing.animal_id) for crossing in crossings] == [("in", 1)]


def test_resting_animal_keeps_id_while_neighbors_flicker():
    counter = make_counter()
    frames = [[(100, 150), (100, 128)], [(100, 150), (100, 172)]]
    assert [process_frame(counter, centers, index / FPS).animal_ids[0] for index, centers in enumerate(frames)] == [
        1,
        1,
    ]


def test_changed_zones_discard_animals_but_keep_ids():
    state = make_counter_with_stopped_animal().to_state()
    restored_state = make_counter(state, GATE_ZONES | {"size": [800, 600]}).to_state()
    assert len(state.animals) == 1
    assert restored_state.animals == []
    assert restored_state.last_animal_id == 1


def count_queue(fps, speed, gate_x=200):
    """Return the directions and issues of 8 animals that run nose to tail at `speed` pixels per second."""
    counter = make_counter(zones={"gates": {"door": {"line": [[gate_x, 0], [gate_x, 300]], "inside": [500, 150]}}})
    directions, issues = [], set()
    for time_s in np.arange(0, 1100 / speed, 1 / fps):
        x_positions = speed * time_s - 40 - 76 * np.arange(8)
        update = process_frame(counter, [(x, 150) for x in x_positions if -20 < x < 420], time_s)
        directions += [crossing.direction for crossing in update.crossings]
        issues.update(reason for _, reason in update.issues)
    return directions + [crossing.direction for crossing in counter.expire_animals()], issues


@pytest.mark.parametrize("fps", [5, 10])
def test_queue_is_counted_at_low_frame_rate(fps):
    assert count_queue(fps, speed=170)[0] == ["in"] * 8


@pytest.mark.parametrize(
    ("fps", "speed", "gate_x", "expected"),
    [
        (10, 170, 200, set()),
        (5, 100, 200, set()),
        (5, 260, 200, {"low_frame_rate"}),
        (5, 380, 200, {"low_frame_rate"}),  # each animal takes the position of its predecessor
        (2, 150, 200, {"low_frame_rate"}),
        (10, 170, 385, {"near_edge"}),
    ],
)
def test_tracking_issues(fps, speed, gate_x, expected):
    assert count_queue(fps, speed, gate_x)[1] == expected


def test_single_oversized_instance_is_not_near_edge():
    counter = make_counter()
    process_frame(counter, [(200, 150)], 0)
    instances = lv.Instances((300, 400), [lv.Mask.from_array(np.ones((300, 400), bool))], [0], ["pig"], scores=[0.9])
    assert counter.process_frame(instances, np.array([[200.0, 150.0]]), 1 / FPS).issues == []


@pytest.mark.parametrize(("time_s", "dropped_count", "issue_count"), [(1.1, 2, 0), (1.1, 50, 1), (2, 0, 1)])
def test_gap_near_animal_is_issue(time_s, dropped_count, issue_count):
    counter = make_counter_with_stopped_animal()
    update = counter.process_frame(make_detections([]), np.zeros((0, 2)), time_s, dropped_count=dropped_count)
    assert len(update.issues) == issue_count
