"""How reading, validating and splitting a dataset scale: 2,000 images against 20,000, with 20 masks each.

The images are random crops of those in --data, or of synthetic images without it. Each size runs in a new process.
"""

import argparse
import json
import resource
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from support.common import print_report

from livestock_vision.datasets.splits import resolve_splits
from livestock_vision.datasets.synthetic import generate_pen_image
from livestock_vision.datasets.validation import read_dataset
from livestock_vision.media.discovery import list_files
from livestock_vision.media.file_types import is_image
from livestock_vision.media.images import ImageArray, read_image, write_jpeg

IMAGE_WIDTH = 640
IMAGE_HEIGHT = 480
MAX_SOURCE_IMAGES = 200
MASKS_PER_IMAGE = 20
VERTICES_PER_MASK = 32
MIN_RADIUS = 20
MAX_RADIUS = 70


class Measurement(NamedTuple):
    image_count: int
    mask_count: int
    seconds: float
    peak_gigabytes: float


def load_source_images(source_directory: Path | None, rng: np.random.Generator) -> list[ImageArray]:
    paths = [path for path in list_files(source_directory) if is_image(path)] if source_directory else []
    if not paths:
        return [generate_pen_image(rng)[0] for _ in range(MAX_SOURCE_IMAGES)]
    return [read_image(path, IMAGE_WIDTH) for path in paths[:MAX_SOURCE_IMAGES]]


def sample_resized_crop(image: ImageArray, rng: np.random.Generator) -> ImageArray:
    height, width = (np.array(image.shape[:2]) * rng.uniform(0.3, 0.6)).astype(int)
    top = rng.integers(image.shape[0] - height)
    left = rng.integers(image.shape[1] - width)
    crop = image[top : top + height, left : left + width]
    return np.asarray(cv2.resize(crop, (IMAGE_WIDTH, IMAGE_HEIGHT)))


def sample_ellipses(rng: np.random.Generator) -> NDArray[np.float64]:
    """Return polygons inside the image, with shape (MASKS_PER_IMAGE, VERTICES_PER_MASK, 2)."""
    angles = np.linspace(0, 2 * np.pi, VERTICES_PER_MASK, endpoint=False)
    unit_circle = np.stack([np.cos(angles), np.sin(angles)], 1)
    shape = (MASKS_PER_IMAGE, 1, 2)
    centers = rng.uniform(MAX_RADIUS, (IMAGE_WIDTH - MAX_RADIUS, IMAGE_HEIGHT - MAX_RADIUS), shape)
    radii = rng.uniform(MIN_RADIUS, MAX_RADIUS, shape)
    return (centers + unit_circle * radii).round(2)


def write_dataset(directory: Path, image_count: int, source_directory: Path | None) -> None:
    """Write images and one COCO file of polygons, which is the format that takes the most memory to read."""
    rng = np.random.default_rng(0)
    source_images = load_source_images(source_directory, rng)
    image_entries = []
    # Serialized one at a time, because strings take far less memory than lists of floats.
    serialized_annotations: list[str] = []
    for image_id in range(image_count):
        filename = f"{image_id}.jpg"
        write_jpeg(directory / filename, sample_resized_crop(source_images[image_id % len(source_images)], rng))
        image_entries.append({"id": image_id, "file_name": filename, "width": IMAGE_WIDTH, "height": IMAGE_HEIGHT})
        for polygon in sample_ellipses(rng):
            annotation = {
                "image_id": image_id,
                "category_id": 1,
                "segmentation": [polygon.ravel().tolist()],
                "id": len(serialized_annotations),
                "iscrowd": 0,
            }
            serialized_annotations.append(json.dumps(annotation))

    annotations = ",".join(serialized_annotations)
    images = json.dumps(image_entries)
    categories = json.dumps([{"id": 1, "name": "pig"}])
    content = f'{{"annotations": [{annotations}], "images": {images}, "categories": {categories}}}'
    (directory / "labels.json").write_text(content)


def measure_dataset_loading(directory: Path) -> Measurement:
    start = perf_counter()
    dataset = read_dataset(directory)
    resolve_splits(dataset, (7, 1, 2))
    seconds = perf_counter() - start
    # ru_maxrss is in bytes on macOS, and in kilobytes on Linux.
    units_per_gigabyte = 2**30 if sys.platform == "darwin" else 2**20
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / units_per_gigabyte
    mask_count = sum(dataset.count_instances_by_class().values())
    return Measurement(len(dataset.samples), mask_count, seconds, peak_gigabytes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="a directory of source images")
    parser.add_argument("--images", type=int, default=2000, help="the image count of the smaller dataset")
    arguments = parser.parse_args()

    measurements = []
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as executor:
        for image_count in (arguments.images, 10 * arguments.images):
            with tempfile.TemporaryDirectory() as directory:
                executor.submit(write_dataset, Path(directory), image_count, arguments.data).result()
                measurements.append(executor.submit(measure_dataset_loading, Path(directory)).result())
    small, large = measurements
    print_report(
        ["Images", "Masks", "Seconds", "Peak GB"],
        measurements,
        {"time_ratio": large.seconds / small.seconds, "seconds": large.seconds, "peak_gb": large.peak_gigabytes},
    )


if __name__ == "__main__":
    main()
