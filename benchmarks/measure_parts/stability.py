"""How the measures vary under image transforms, on a scene of known geometry, and over the frames of a video."""

import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from support.cached_masks import load_default_segmenter
from support.common import Metrics, print_table
from support.horses import read_horse_samples
from support.synthetic_horse import GROUND_TRUTH_CM, colorize_mask, composite_marker, render_horse_mask

import livestock_vision as lv
from livestock_vision.measurement.measures import (
    LENGTHS,
    MEASURES,
    UnmeasurableError,
)
from livestock_vision.measurement.pose import estimate_pose
from livestock_vision.measurement.segmentation import AnimalSegmenter
from livestock_vision.media.images import ImageArray, write_jpeg
from livestock_vision.structures.masks import Mask
from livestock_vision.utils.progress import show_progress
from measure_parts.landmarks import compute_measure_vector

IMAGE_STRIDE = 3  # each image is segmented five times


class Perturbation(NamedTuple):
    rotation_degrees: float = 0
    scale: float = 1
    mirrored: bool = False

    def transform_image(self, image: ImageArray) -> ImageArray:
        height, width = image.shape[:2]
        rotation = cv2.getRotationMatrix2D((width / 2, height / 2), self.rotation_degrees, 1)
        image = cv2.warpAffine(image, rotation, (width, height), borderMode=cv2.BORDER_REPLICATE).astype(np.uint8)
        if self.mirrored:
            image = image[:, ::-1]
        return cv2.resize(image, None, fx=self.scale, fy=self.scale).astype(np.uint8)


PERTURBATIONS = {
    "mirrored": Perturbation(mirrored=True),
    "doubled": Perturbation(scale=2),
    "tilted left": Perturbation(rotation_degrees=5),
    "tilted right": Perturbation(rotation_degrees=-5),
}


def compute_length_changes(
    images: Sequence[ImageArray], segmenter: AnimalSegmenter, description: str
) -> dict[str, list[float]]:
    """Return, for each perturbation, the largest percent change of any length in each measurable image."""

    def measure_lengths(image: ImageArray) -> NDArray[np.float64]:
        return compute_measure_vector(estimate_pose(segmenter(image)).landmarks)[: len(LENGTHS)]

    percent_changes: dict[str, list[float]] = {name: [] for name in PERTURBATIONS}
    for image in show_progress(images, description):
        # Padding keeps the rotated animal inside the image.
        padding = len(image) // 10
        padded_image = np.pad(image, [(padding, padding)] * 2 + [(0, 0)] * (image.ndim - 2))
        try:
            original_lengths = measure_lengths(padded_image)
        except UnmeasurableError:
            continue
        for name, perturbation in PERTURBATIONS.items():
            with suppress(UnmeasurableError):
                lengths = measure_lengths(perturbation.transform_image(padded_image)) / perturbation.scale
                percent_changes[name].append(100 * float(abs(lengths / original_lengths - 1).max()))
    return percent_changes


def evaluate_robustness(data_directory: Path) -> Metrics:
    """Measure how lengths change when a mask or an image is mirrored, scaled or rotated."""
    samples = [sample for sample in read_horse_samples(data_directory) if sample.stance == "good"]
    mask_images = [sample.pred_mask.dense() * np.uint8(255) for sample in samples if sample.pred_mask]
    images = [lv.read_image(sample.image_path) for sample in samples[::IMAGE_STRIDE]]
    changes_by_input = {
        "masks": compute_length_changes(mask_images, lambda image: Mask.from_array(image > 127), "masks"),
        "images": compute_length_changes(images, load_default_segmenter(), "images"),
    }

    rows = []
    max_percent_change = 0.0
    for input_name, changes_by_perturbation in changes_by_input.items():
        for name, changes in changes_by_perturbation.items():
            outlier_count = sum(change > 1 for change in changes)
            median = float(np.median(changes))
            rows.append([f"{input_name}, {name}", len(changes), median, max(changes), outlier_count])
            max_percent_change = max(max_percent_change, *changes)
    print_table(["Largest change of a length, %", "Horses", "Median", "Maximum", "Over 1%"], rows)
    return {"worst_move": max_percent_change / 100}


def evaluate_geometry() -> Metrics:
    """Measure a rotated and mirrored synthetic horse, with the scale from a marker."""
    mask = render_horse_mask(4, rotation_degrees=4, mirrored=True)
    image = composite_marker(colorize_mask(mask), [(60, 60), (140, 60), (140, 140), (60, 140)])
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        write_jpeg(directory / "horse.jpg", image)
        write_jpeg(directory / "masks/horse.jpg", np.dstack([mask] * 3))
        result = lv.measure(directory / "horse.jpg", out=directory / "out", masks=directory / "masks", marker_cm=20)
    [row] = result.rows.values()
    print_table(
        ["Synthetic horse, cm", "Ground truth", "Measured"],
        [[measure, expected, row[measure]] for measure, expected in GROUND_TRUTH_CM.items()],
    )
    errors = [abs(row[measure] / expected - 1) for measure, expected in GROUND_TRUTH_CM.items()]
    return {"geometry_error": max(errors)}


def evaluate_cow_videos(data_directory: Path) -> Metrics:
    """Report the coefficient of variation of each measure over the selected frames, unless withheld."""
    video_paths = sorted(data_directory.glob("clips/cow-walk-*"))
    with tempfile.TemporaryDirectory() as output_directory:
        rows = lv.measure(video_paths, out=output_directory, species="cow").rows
    percent_stds = {
        name: [100 * row[f"{measure}_sd"] / row[measure] if row[measure] else np.nan for measure in MEASURES]
        for name, row in rows.items()
    }
    print_table(["Std over frames, %", *MEASURES], [[name, *stds] for name, stds in percent_stds.items()])
    return {"max_cow_std": float(np.nanmax(list(percent_stds.values()))) / 100}
