"""Synthetic predictions and file helpers for the evaluation tests."""

import csv
import json
from pathlib import Path

import numpy as np

import livestock_vision as lv
from livestock_vision.evaluation.matching import match_instances
from tests.support.shapes import make_ellipse_mask, make_instances

SCENE_SIZE = (200, 260)
SCENE_CLASSES = ("head", "leg", "absent")
SQUARE_IMAGE_SIZE = (80, 80)
SQUARE_CLASSES = ("a", "b", "c")


def make_random_scene(rng, target_count):
    """Return predictions and targets with false negatives, false positives, duplicates and tied scores."""
    centers = rng.uniform(10, 190, (target_count, 2))
    diameters = np.exp(rng.uniform(2, 5.2, (target_count, 1))) * rng.uniform(0.7, 1, (target_count, 2))
    target_ellipses = np.column_stack([centers, diameters])
    target_classes = rng.integers(2, size=target_count)

    detected_indices = rng.integers(target_count, size=int(target_count * 1.3)) if target_count else np.zeros(0, int)
    noise = rng.normal(0, 0.05, (len(detected_indices), 4)) * target_ellipses[detected_indices, 2:3]
    predicted_ellipses = np.vstack([target_ellipses[detected_indices] + noise, rng.uniform(10, 150, (3, 4))])
    predicted_classes = np.concatenate([target_classes[detected_indices], rng.integers(3, size=3)])
    scores = rng.random(len(predicted_ellipses)).round(2)

    target_masks = [make_ellipse_mask(SCENE_SIZE, *ellipse) for ellipse in target_ellipses]
    predicted_masks = [make_ellipse_mask(SCENE_SIZE, *ellipse) for ellipse in predicted_ellipses]
    predictions = make_instances(predicted_masks, SCENE_SIZE, predicted_classes, SCENE_CLASSES, scores)
    return predictions, make_instances(target_masks, SCENE_SIZE, target_classes, SCENE_CLASSES)


def make_squares(corners, classes, scores=None):
    """Return 12x12 squares with the given top left corners."""
    masks = [lv.Mask.from_crop(np.ones((12, 12), bool), x, y, *SQUARE_IMAGE_SIZE) for x, y in corners]
    return lv.Instances(SQUARE_IMAGE_SIZE, masks, classes, SQUARE_CLASSES, scores=scores)


def make_random_records(rng, image_count):
    """Return match records of images with up to five squares, jittered detections and two random detections."""
    records = []
    for _ in range(image_count):
        target_count = rng.integers(6)
        corners = rng.integers(3, 60, (target_count, 2))
        classes = rng.integers(2, size=target_count)
        predicted_corners = np.vstack([corners + rng.integers(-2, 3, corners.shape), rng.integers(0, 60, (2, 2))])
        predictions = make_squares(predicted_corners, [*classes, 0, 2], rng.random(target_count + 2))
        records.append(match_instances(predictions, make_squares(corners, classes)))
    return records


def write_perfect_results(path, dataset_directory):
    """Write the annotations of a synthetic dataset's test split as a COCO results file, and return its entries."""
    annotations = json.loads((dataset_directory / "test/_annotations.coco.json").read_text())["annotations"]
    keys = ("image_id", "category_id", "segmentation")
    results = [{key: annotation[key] for key in keys} | {"score": 0.9} for annotation in annotations]
    Path(path).write_text(json.dumps(results))
    return results


def read_csv_rows(path):
    return list(csv.DictReader(Path(path).read_text("utf-8").splitlines()))


def write_user_files(*paths):
    """Create files that no command has recorded, and return their paths."""
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("user data")
    return [Path(path) for path in paths]
