"""Counts in large images: pens tiled into one image, a close-up, a 1080p camera, and drone frames of a new site.

    python benchmarks/tiling.py --data DIR [--parts mosaics close_up drone] [--ckpt_path RUN]

DIR contains `pig-pens`, `pig-overhead` and `cattle-drone`. Times are CPU times.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from support.cached_runs import train_cached_run, train_pig_run
from support.common import CACHE_DIRECTORY, print_report, print_table

import livestock_vision as lv
from livestock_vision.datasets.dataset import Sample
from livestock_vision.datasets.readers import read_annotations
from livestock_vision.inference.predictor import Predictor
from livestock_vision.media.images import ImageArray, write_jpeg
from livestock_vision.media.resize import PADDING_VALUE, resize_longest_side
from livestock_vision.utils.sampling import select_evenly_spaced

PARTS = ("mosaics", "close_up", "drone")
CLOSE_UP_SIZE = 4000  # 12 megapixels at 4:3
STILL_COUNT = 12
TRAINING_SITE_PREFIX = "1617"
DRONE_STEP_COUNT = 300


class Layout(NamedTuple):
    """A grid of pens. `offset` is the x and y margin before the first cell."""

    first_index: int
    column_count: int
    row_count: int
    cell_size: int = 650
    offset: tuple[int, int] = (0, 0)


LAYOUTS = (
    Layout(0, 5, 5),
    Layout(25, 5, 5, offset=(210, 330)),
    Layout(50, 8, 2, offset=(90, 0)),
    Layout(66, 3, 3),
    Layout(75, 4, 3, cell_size=1000, offset=(400, 150)),
)


def create_mosaic(samples: list[Sample], layout: Layout) -> ImageArray:
    left, top = layout.offset
    size = top + layout.row_count * layout.cell_size, left + layout.column_count * layout.cell_size
    mosaic = np.full((*size, 3), PADDING_VALUE, np.uint8)
    for index, sample in enumerate(samples):
        pixels = resize_longest_side(sample.read_image(), layout.cell_size - 10).pixels
        row, column = divmod(index, layout.column_count)
        y, x = top + row * layout.cell_size, left + column * layout.cell_size
        mosaic[y : y + pixels.shape[0], x : x + pixels.shape[1]] = pixels
    return mosaic


def count_animals(predictor: Predictor, image: Path | ImageArray) -> tuple[int, float]:
    """Return the count and its CPU time in seconds."""
    start_time = time.process_time()
    count = len(predictor(image, predictor.count_threshold))
    return count, time.process_time() - start_time


def measure_mosaics(predictor: Predictor, samples: list[Sample]) -> dict[str, Any]:
    rows, errors = [], []
    for layout in LAYOUTS:
        pens = samples[layout.first_index :][: layout.column_count * layout.row_count]
        mosaic = create_mosaic(pens, layout)
        expected_count = sum(count_animals(predictor, pen.path)[0] for pen in pens)
        untiled_count, _ = count_animals(predictor.with_tile("off"), mosaic)
        count, seconds = count_animals(predictor, mosaic)
        errors.append(count / expected_count - 1)
        labeled_count = sum(len(pen.instances) for pen in pens)
        size = f"{mosaic.shape[1]}x{mosaic.shape[0]}"
        rows.append(
            [len(pens), size, labeled_count, expected_count, untiled_count, count, f"{errors[-1]:+.1%}", seconds]
        )
    print_table(["Pens", "Pixels", "Labels", "One by one", "off", "auto", "Difference", "Seconds"], rows)
    return {"mosaic_error": max(map(abs, errors))}


def measure_stills(predictor: Predictor, name: str, paths: list[Path], true_counts: list[int]) -> dict[str, Any]:
    """Compare `auto` with `off` on images that need no tiles."""
    predictors = predictor.with_tile("off"), predictor
    results = np.array([[count_animals(variant, path) for variant in predictors] for path in paths])
    counts, seconds = results.transpose(2, 1, 0)
    errors = np.abs(counts - true_counts).mean(1)
    time_ratios = seconds[1] / seconds[0]
    return {
        f"{name}_mae_off": errors[0],
        f"{name}_mae_auto": errors[1],
        f"{name}_changed_counts": int((counts[0] != counts[1]).sum()),
        f"{name}_time_ratio": seconds[1].sum() / seconds[0].sum(),
        f"{name}_median_time_ratio": np.median(time_ratios),
    }


def measure_close_ups(predictor: Predictor, samples: list[Sample], overhead_directory: Path) -> dict[str, Any]:
    pens = select_evenly_spaced(samples, STILL_COUNT)
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory, f"{index}.jpg") for index in range(len(pens))]
        for path, pen in zip(paths, pens, strict=True):
            write_jpeg(path, resize_longest_side(pen.read_image(), CLOSE_UP_SIZE).pixels)
        result = measure_stills(predictor, "close_up", paths, [len(pen.instances) for pen in pens])
    stills = select_evenly_spaced(read_annotations(overhead_directory).samples, STILL_COUNT)
    paths = [still.path for still in stills]
    return result | measure_stills(predictor, "overhead", paths, [len(still.instances) for still in stills])


def copy_site(drone_directory: Path, name: str, is_training_site: bool) -> Path:
    """Write the images and points of one site as a dataset."""
    directory = CACHE_DIRECTORY / "cattle-drone" / name
    directory.mkdir(parents=True, exist_ok=True)
    header, *rows = (drone_directory / "points.csv").read_text().splitlines()
    rows = [row for row in rows if row.startswith(TRAINING_SITE_PREFIX) == is_training_site]
    for filename in {row.partition(",")[0] for row in rows}:
        shutil.copyfile(drone_directory / "photos" / filename, directory / filename)
    (directory / "points.csv").write_text("\n".join([header, *rows]))
    return directory


def convert_training_site(drone_directory: Path) -> Path:
    mask_directory = CACHE_DIRECTORY / "cattle-drone" / "masks"
    stamp_path = mask_directory.with_suffix(".done")
    if not stamp_path.exists():
        start_time = time.process_time()
        lv.convert(copy_site(drone_directory, "training-site", True), out=mask_directory, overwrite=True)
        stamp_path.write_text(f"{time.process_time() - start_time:.0f} s")
    return mask_directory


def train_drone_run(drone_directory: Path) -> Path:
    data = {"root": convert_training_site(drone_directory), "split": [4, 1]}
    trainer = {"max_steps": DRONE_STEP_COUNT, "max_time": None}
    return train_cached_run("edge.yaml-cattle-drone", config="edge.yaml", data=data, trainer=trainer).directory


def measure_drone_transfer(drone_directory: Path) -> dict[str, Any]:
    run_directory = train_drone_run(drone_directory)
    data = {"root": copy_site(drone_directory, "test-site", False)}
    result = {}
    for tile in ("off", "auto"):
        metrics = lv.test(run_directory, run_directory / f"test-{tile}", overwrite=True, tile=tile, data=data).metrics
        for key in ("count_mae", "count_bias", "count_relative_error", "point_precision", "point_recall"):
            result[f"drone_{key}_{tile}"] = metrics[key]
    return result


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--ckpt_path", type=Path, help="A pig model. By default quick.yaml, trained on pig-pens.")
    arguments = parser.parse_args()

    result: dict[str, Any] = {}
    if {"mosaics", "close_up"}.intersection(arguments.parts):
        pen_directory = arguments.data / "pig-pens"
        predictor = lv.load(arguments.ckpt_path or train_pig_run("quick.yaml", pen_directory).directory, "cpu")
        samples = read_annotations(pen_directory).get_samples("test")
        count_animals(predictor, samples[0].path)  # a warm-up
        if "mosaics" in arguments.parts:
            result |= measure_mosaics(predictor, samples)
        if "close_up" in arguments.parts:
            result |= measure_close_ups(predictor, samples, arguments.data / "pig-overhead")
    if "drone" in arguments.parts:
        result |= measure_drone_transfer(arguments.data / "cattle-drone")
    print_report(["Measure", "Value"], list(result.items()), result)


if __name__ == "__main__":
    main()
