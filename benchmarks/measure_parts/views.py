"""The wrong values that are reported for a bad stance, an oblique view or hidden hooves."""

from collections import defaultdict
from pathlib import Path

import numpy as np
from support.common import Metrics, print_table
from support.horses import HELD_OUT_STRIDE, read_horse_samples
from support.keypoints import read_keypoint_samples
from support.masked_images import measure_masked_image
from support.spoiled_views import cover_hooves, turn_view

import livestock_vision as lv
from livestock_vision.measurement.silhouette import Silhouette
from livestock_vision.media.images import ImageArray
from livestock_vision.structures.masks import Mask

HORSE_BOX_WIDTH_METERS = 2.2


def build_views(data_directory: Path) -> dict[tuple[str, str], list[tuple[ImageArray, Mask]]]:
    """Return the images and masks of held-out horses, by the kind of view and the measure that it affects."""
    rng = np.random.default_rng(0)
    views: dict[tuple[str, str], list[tuple[ImageArray, Mask]]] = defaultdict(list)

    def add_simulated_views(name: str, image: ImageArray, mask: Mask) -> None:
        views[name, "body_length"].append((image, mask))
        for meters in (5, 20):
            turned = turn_view(image, mask, float(rng.choice([-30, 30])), meters / HORSE_BOX_WIDTH_METERS)
            views[f"{name}, turned by 30 degrees at {meters} m", "body_length"].append(turned)
        views[name, "withers_height"].append((image, mask))
        covered = cover_hooves(image, mask, Silhouette(mask), 0.1, rng)
        views[f"{name}, a tenth of the height hidden", "withers_height"].append(covered)

    for sample in read_horse_samples(data_directory)[::HELD_OUT_STRIDE]:
        image = lv.read_image(sample.image_path)
        if sample.stance == "good":
            add_simulated_views("good stance", image, sample.gt_mask)
        elif "oblique" in sample.stance_reason:
            views["labelled oblique", "body_length"].append((image, sample.gt_mask))
        elif sample.stance == "bad":
            views["labelled galloping or rearing", "withers_height"].append((image, sample.gt_mask))
    for horse in read_keypoint_samples(data_directory, "horse"):
        if horse.is_held_out and horse.mask:
            add_simulated_views("stable", lv.read_image(horse.image_path), horse.mask)
    return views


def evaluate_spoiled_views(data_directory: Path) -> Metrics:
    rows: list[tuple[str, str, int, int, int]] = []
    for (name, measure), pairs in sorted(build_views(data_directory).items()):
        outline_count, image_count = (
            sum(measure in measure_masked_image(*pair, "horse", use_appearance).values for pair in pairs)
            for use_appearance in (False, True)
        )
        rows.append((name, measure, len(pairs), outline_count, image_count))
    print_table(["View", "Measure", "Images", "Reported, by outline", "With DINOv2"], rows)
    return {"reported": {f"{name}: {measure}": count / total for name, measure, total, _, count in rows}}
