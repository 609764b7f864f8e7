"""Synthetic lane videos: sprites of real pigs follow known trajectories through a gate in the center of the frame."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

import livestock_vision as lv
from livestock_vision.datasets.formats.coco import open_coco_writer
from livestock_vision.datasets.synthetic import generate_pen_image
from livestock_vision.media.images import ImageArray, write_jpeg
from livestock_vision.structures.masks import compute_mask_iou

WIDTH = 640
HEIGHT = 320
FPS = 15
PADDING = 300  # around the frame, for sprites that are partly outside it
GATE_X = WIDTH / 2
LANE_ZONES = {
    "size": [WIDTH, HEIGHT],
    "gates": {"gate": {"line": [[GATE_X, 0], [GATE_X, HEIGHT]], "inside": [WIDTH - 10, HEIGHT / 2]}},
}
# As a fraction of the distance at which two bodies touch, so one pig may occlude about a sixth of another.
MIN_SEPARATION = 0.75
LEFT_TO_RIGHT_PROBABILITY = 0.8
MIN_LABELED_AREA = 200


class Behavior(StrEnum):
    WALK = "walk"
    PAUSE = "pause"
    OSCILLATE = "oscillate"
    REVERSE_AFTER_GATE = "reverse_after_gate"
    REVERSE_BEFORE_GATE = "reverse_before_gate"


BEHAVIOR_PROBABILITIES = {
    Behavior.WALK: 0.5,
    Behavior.PAUSE: 0.15,
    Behavior.OSCILLATE: 0.15,
    Behavior.REVERSE_AFTER_GATE: 0.12,
    Behavior.REVERSE_BEFORE_GATE: 0.08,
}


class GroundTruthCrossing(NamedTuple):
    direction: str
    start_s: float  # when the centroid first reaches the line
    end_s: float  # when it is half a body length past the line


@dataclass
class SimulatedPig:
    sprite: ImageArray  # (h, w, 4) RGBA, centered on the centroid
    body_size: NDArray[np.float64]  # width, height
    start_frame: int
    trajectory: NDArray[np.float64]  # (frames, 2)
    behavior: Behavior

    @property
    def end_frame(self) -> int:
        return self.start_frame + len(self.trajectory)

    def list_crossings(self) -> list[GroundTruthCrossing]:
        offsets = self.trajectory[:, 0] - GATE_X
        origin_sign = np.sign(offsets[0])
        arrival_frame = None
        crossings = []
        for frame_index, offset in enumerate(offsets, self.start_frame):
            if arrival_frame is None and offset * origin_sign < 0:
                arrival_frame = frame_index
            if arrival_frame is not None and offset * origin_sign < -self.body_size[0] / 2:
                direction = "in" if origin_sign < 0 else "out"
                crossings.append(GroundTruthCrossing(direction, arrival_frame / FPS, frame_index / FPS))
                origin_sign = -origin_sign
                arrival_frame = None
        return crossings

    def collides_with(self, other: "SimulatedPig") -> bool:
        start_frame = max(self.start_frame, other.start_frame)
        end_frame = min(self.end_frame, other.end_frame)
        if end_frame <= start_frame:
            return False
        positions = self.trajectory[start_frame - self.start_frame : end_frame - self.start_frame]
        other_positions = other.trajectory[start_frame - other.start_frame : end_frame - other.start_frame]
        normalized_offsets = (positions - other_positions) / ((self.body_size + other.body_size) / 2)
        return bool((np.hypot(*normalized_offsets.T) < MIN_SEPARATION).any())


def extract_sprites(dataset_directory: Path, split: str) -> list[ImageArray]:
    """Return RGBA crops of large, compact masks that touch no border or other mask. Some show a partly occluded pig."""
    sprites = []
    for sample in lv.read_dataset(dataset_directory).get_samples(split):
        masks = sample.instances.masks
        image = sample.read_image()
        image_height, image_width = sample.instances.size
        overlaps = compute_mask_iou(masks, masks, [True] * len(masks)).sum(axis=1) - 1
        for mask, overlap in zip(masks, overlaps, strict=True):
            crop, left, top = mask.crop()
            height, width = crop.shape
            alpha = crop.view(np.uint8)
            border_distance = min(left, top, image_width - left - width, image_height - top - height)
            label_count, _ = cv2.connectedComponents(alpha)
            is_compact = label_count == 2 and crop.mean() > 0.55
            is_isolated = border_distance > 3 and overlap < 0.01
            if is_compact and is_isolated and width >= 100 and 1.3 < width / height < 2.8:
                sprite = np.dstack([image[top : top + height, left : left + width], alpha * 255])
                x, y = np.rint(np.subtract(mask.centroid, (left, top))).astype(int)
                vertical_padding = (max(height - 2 * y, 0), max(2 * y - height, 0))
                horizontal_padding = (max(width - 2 * x, 0), max(2 * x - width, 0))
                sprites.append(np.pad(sprite, (vertical_padding, horizontal_padding, (0, 0))))
    return sprites


def _sample_trajectory(rng: np.random.Generator, behavior: Behavior, body_length: float) -> NDArray[np.float64]:
    """Return (frames, 2) positions that start and end outside the frame."""
    exit_offset = GATE_X + body_length
    # (offset from the gate, seconds paused). Every behavior is sampled; the seeded videos depend on that order.
    waypoints = {
        Behavior.WALK: [],
        Behavior.PAUSE: [(rng.uniform(-1.2, 1.2) * body_length, rng.uniform(1, 3))],
        Behavior.OSCILLATE: [
            (sign * rng.uniform(0.04, 0.15) * body_length, 0.4) for sign in (1, -1) * rng.integers(1, 4)
        ],
        Behavior.REVERSE_AFTER_GATE: [(rng.uniform(0.7, 1.6) * body_length, rng.uniform(0.3, 1.5))],
        Behavior.REVERSE_BEFORE_GATE: [(rng.uniform(-1, -0.1) * body_length, rng.uniform(0.3, 1.5))],
    }[behavior]
    reverses = behavior in (Behavior.REVERSE_AFTER_GATE, Behavior.REVERSE_BEFORE_GATE)
    waypoints.append((-exit_offset if reverses else exit_offset, 0))

    speed = rng.uniform(1, 2.5) * body_length
    key_times = [0.0]
    key_offsets = [-exit_offset]
    for offset, pause_s in waypoints:
        arrival_s = key_times[-1] + abs(offset - key_offsets[-1]) / speed
        key_times += [arrival_s, arrival_s + pause_s]
        key_offsets += [offset, offset]
    times = np.arange(0, key_times[-1], 1 / FPS)
    direction = 1 if rng.random() < LEFT_TO_RIGHT_PROBABILITY else -1
    x = GATE_X + np.interp(times, key_times, key_offsets) * direction
    center_y = rng.uniform(55, HEIGHT - 55)
    amplitude = rng.uniform(0, 14)
    angular_frequency = rng.uniform(0.5, 2.5)
    phase = rng.uniform(0, 6)
    y = center_y + amplitude * np.sin(times * angular_frequency + phase)
    return np.column_stack([x, y])


def simulate_pigs(rng: np.random.Generator, sprites: list[ImageArray], crossing_count: int) -> list[SimulatedPig]:
    """Add pigs until they make `crossing_count` crossings. Each starts as early as possible without a collision."""
    pigs: list[SimulatedPig] = []
    remaining_count = crossing_count
    while remaining_count > 0:
        sprite = sprites[rng.integers(len(sprites))]
        body_length = rng.uniform(100, 140)
        body_size = np.array(cv2.boundingRect(sprite[..., 3].copy())[2:], np.float64)
        scale = body_length / body_size[0]
        sprite = sprite[:, :: rng.choice([1, -1])]  # random horizontal flip
        sprite = np.asarray(cv2.resize(sprite, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA), np.uint8)
        behavior = list(Behavior)[rng.choice(len(Behavior), p=list(BEHAVIOR_PROBABILITIES.values()))]
        start_frame = pigs[-1].start_frame if pigs else 0
        trajectory = _sample_trajectory(rng, behavior, body_length)
        pig = SimulatedPig(sprite, body_size * scale, start_frame, trajectory, behavior)
        while any(pig.collides_with(other) for other in pigs[-60:]):
            pig.trajectory = _sample_trajectory(rng, behavior, body_length)
            if rng.random() < 0.1:
                pig.start_frame += 1
        pigs.append(pig)
        remaining_count -= len(pig.list_crossings())
    return pigs


def render_frames(
    rng: np.random.Generator, pigs: list[SimulatedPig], frame_stride: int = 1
) -> Iterator[tuple[ImageArray, ImageArray]]:
    """Yield each image and its instance map, in which 0 is the background."""
    background, _ = generate_pen_image(rng, (HEIGHT, WIDTH), max_instances=0)
    padded_background = np.pad(background, ((PADDING, PADDING), (PADDING, PADDING), (0, 0)))
    noise_frames = rng.integers(0, 7, (7, HEIGHT, WIDTH, 3), np.uint8)
    visible_region = np.s_[PADDING:-PADDING, PADDING:-PADDING]
    for frame_index in range(0, max(pig.end_frame for pig in pigs), frame_stride):
        image = padded_background.copy()
        instance_map = np.zeros(image.shape[:2], np.uint8)
        placements = [
            (pig.trajectory[frame_index - pig.start_frame], pig.sprite)
            for pig in pigs
            if pig.start_frame <= frame_index < pig.end_frame
        ]
        placements.sort(key=lambda placement: placement[0][1])  # back to front
        for instance_id, (position, sprite) in enumerate(placements, start=1):
            height, width = sprite.shape[:2]
            left, top = np.rint(position + PADDING - np.divide((width, height), 2)).astype(int)
            region = np.s_[top : top + height, left : left + width]
            alpha = sprite[..., 3] / np.float32(255)
            image[region] = cv2.blendLinear(sprite[..., :3].copy(), image[region].copy(), alpha, 1 - alpha)
            instance_map[region][alpha > 0.5] = instance_id
        noise = noise_frames[frame_index % len(noise_frames)]
        yield np.asarray(cv2.add(image[visible_region], noise)), instance_map[visible_region]


def write_labeled_frames(directory: Path, sprites: list[ImageArray], frame_count: int) -> None:
    """Write a COCO directory of frames taken 2 s apart from short simulations, each with a different background."""
    rng = np.random.default_rng([frame_count, len(sprites)])

    def generate_frames() -> Iterator[tuple[ImageArray, ImageArray]]:
        while True:
            pigs = simulate_pigs(rng, sprites, crossing_count=16)
            yield from islice(render_frames(rng, pigs, frame_stride=2 * FPS), 1, 6)

    with open_coco_writer(directory / "_annotations.coco.json", {"pig": 1}) as coco_writer:
        for index, (image, instance_map) in enumerate(islice(generate_frames(), frame_count)):
            dense_masks = [instance_map == instance_id for instance_id in range(1, instance_map.max() + 1)]
            masks = [lv.Mask.from_array(mask) for mask in dense_masks if mask.sum() > MIN_LABELED_AREA]
            filename = f"{directory.name}-{index}.jpg"
            write_jpeg(directory / filename, image)
            coco_writer.add_image(filename, (HEIGHT, WIDTH))
            coco_writer.add_instances(lv.Instances((HEIGHT, WIDTH), masks, [0] * len(masks), ["pig"]))


def write_lane_video(path: Path, sprites: list[ImageArray], crossing_count: int, seed: int) -> list[SimulatedPig]:
    """Write a video with at least `crossing_count` crossings, and return its pigs."""
    rng = np.random.default_rng(seed)
    pigs = simulate_pigs(rng, sprites, crossing_count)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), FPS, (WIDTH, HEIGHT))
    for image, _ in render_frames(rng, pigs):
        writer.write(cv2.cvtColor(image, cv2.COLOR_RGB2BGR))
    writer.release()
    return pigs
