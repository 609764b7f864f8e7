"""`activity.csv` against synthetic herds of known speed, and on the real pen clips.

`--data` contains `clips` and `pig-pens`. A herd is sprites of real pigs that walk over a synthetic floor.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from gate import prepare_lane_model
from numpy.typing import NDArray
from support.cached_runs import export_cached_run, train_pig_run
from support.common import print_report
from support.lanes import extract_sprites

import livestock_vision as lv
from livestock_vision.datasets.synthetic import generate_pen_image
from livestock_vision.inference.geometry import compute_mask_geometry
from livestock_vision.inference.predictor import Predictor
from livestock_vision.media.images import ImageArray
from livestock_vision.serving.camera_setup import PEN_FPS

WIDTH = 704
HEIGHT = 576
BODY_LENGTH = 120
PIG_COUNT = 6
DURATION_SECONDS = 59
STEPS_PER_FRAME = 20
MAX_TURN_RATE = 0.5  # radians per second
MIN_DISTANCE = 0.7 * BODY_LENGTH
HERDS = [(0.0, 0), (0.15, 6), (0.3, 6), (0.3, 2), (0.6, 6), (1.0, 6)]  # body lengths per second, and moving pigs


def simulate_positions(rng: np.random.Generator, speed: float, moving_count: int) -> Iterator[NDArray[np.float64]]:
    """Yield (pigs, 2) positions per frame. A pig keeps its speed, and turns away from the walls and the others."""
    margin = 0.6 * BODY_LENGTH
    grid = np.stack(np.meshgrid(np.linspace(150, WIDTH - 150, 3), np.linspace(170, HEIGHT - 170, 2)), -1).reshape(-1, 2)
    positions = rng.permutation(grid) + rng.uniform(-25, 25, (PIG_COUNT, 2))
    headings = rng.uniform(0, 2 * np.pi, PIG_COUNT)
    step_seconds = 1 / PEN_FPS / STEPS_PER_FRAME
    for _ in range(round(DURATION_SECONDS * PEN_FPS)):
        yield positions.copy()
        turn_rates = rng.uniform(-MAX_TURN_RATE, MAX_TURN_RATE, PIG_COUNT)
        for _, index in np.ndindex(STEPS_PER_FRAME, moving_count):
            headings[index] += turn_rates[index] * step_seconds
            others = np.delete(positions, index, axis=0)
            for turn in np.outer(np.linspace(0, np.pi, 32), (1, -1)).ravel():
                heading = headings[index] + turn
                position = positions[index] + speed * BODY_LENGTH * step_seconds * np.array(
                    [np.cos(heading), np.sin(heading)]
                )
                is_inside = (position > margin).all() and (position < np.array([WIDTH, HEIGHT]) - margin).all()
                if is_inside and np.hypot(*(others - position).T).min() > MIN_DISTANCE:
                    positions[index], headings[index] = position, heading
                    break


def scale_sprite(sprite: ImageArray) -> ImageArray:
    scale = BODY_LENGTH / compute_mask_geometry(lv.Mask.from_array(sprite[..., 3] > 127)).length
    return np.asarray(cv2.resize(sprite, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))


def write_herd_video(path: Path, sprites: list[ImageArray], speed: float, moving_count: int, seed: int) -> None:
    """Write a video at the service's frame rate for pens, with sensor noise and compression."""
    rng = np.random.default_rng([seed, round(100 * speed), moving_count])
    background, _ = generate_pen_image(rng, (HEIGHT, WIDTH), max_instances=0)
    herd = [scale_sprite(sprites[index]) for index in rng.choice(len(sprites), PIG_COUNT, replace=False)]
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), PEN_FPS, (WIDTH, HEIGHT))
    for positions in simulate_positions(rng, speed, moving_count):
        image = background
        for position, sprite in zip(positions, herd, strict=True):
            translation = np.column_stack([np.eye(2), position - np.divide(sprite.shape[1::-1], 2)])
            layer = cv2.warpAffine(sprite, translation, (WIDTH, HEIGHT))
            alpha = layer[..., 3] / np.float32(255)
            image = np.asarray(cv2.blendLinear(layer[..., :3].copy(), image, alpha, 1 - alpha))
        noisy_image = cv2.add(image, rng.integers(0, 12, image.shape, np.uint8))
        writer.write(cv2.cvtColor(noisy_image, cv2.COLOR_RGB2BGR))
    writer.release()


def measure_activity(path: Path, predictor: Predictor, directory: Path, frame_stride: int = 1) -> dict[str, Any]:
    """Return the one row of `activity.csv`. The view checks are off, since the floor is synthetic."""
    options: dict[str, Any] = {"overwrite": True, "overlays": False, "view_checks": False, "every": frame_stride}
    [row] = [row for record in lv.count(path, predictor, directory / "out", **options) for row in record.activity]
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--split", choices=["val", "test"], default="test", help="the source of the sprites")
    parser.add_argument("--ckpt_path", type=Path, help="for the clips; by default a cached export of edge.yaml")
    parser.add_argument(
        "--lane_ckpt_path", type=Path, help="for the herds; by default gate.py's, which knows the floor"
    )
    arguments = parser.parse_args()
    pig_pens = arguments.data / "pig-pens"
    predictor = lv.load(arguments.ckpt_path or export_cached_run(train_pig_run("edge.yaml", pig_pens).directory))
    herd_predictor = lv.load(arguments.lane_ckpt_path or prepare_lane_model(pig_pens))
    sprites = extract_sprites(pig_pens, arguments.split)
    rows: list[list[object]] = []
    errors = []
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        for speed, moving_count in HERDS:
            write_herd_video(directory / "herd.avi", sprites, speed, moving_count, seed=int(arguments.split == "test"))
            row = measure_activity(directory / "herd.avi", herd_predictor, directory)
            fraction = moving_count / PIG_COUNT
            if speed:
                errors += [abs(row["mean_speed"] / (speed * fraction) - 1), abs(row["moving_fraction"] / fraction - 1)]
            name = f"{moving_count} of {PIG_COUNT} at {speed}"
            rows.append(
                [
                    name,
                    row["mean_count"],
                    f"{speed * fraction:.3f}",
                    str(row["mean_speed"]),
                    fraction,
                    row["moving_fraction"],
                ]
            )
        for name in ("pen-day", "pen-night"):
            row = measure_activity(arguments.data / "clips" / f"{name}.mp4", predictor, directory, round(25 / PEN_FPS))
            rows.append([name, row["mean_count"], "", str(row["mean_speed"]), "", row["moving_fraction"]])
    columns = ["Herd", "Count", "True speed", "Speed", "True moving", "Moving"]
    print_report(columns, rows, {"max_relative_error": max(errors), "still_moving_fraction": rows[0][-1]})


if __name__ == "__main__":
    main()
