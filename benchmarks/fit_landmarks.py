"""Fit the default landmark model and the stance statistics, and write them into the package.

The horse masks are from the Weizmann Horse Database (Borenstein) and from SAM, with model-labelled landmarks. The cow
masks are from SAM, with landmarks derived from the keypoints of Wang et al.
"""

import argparse
import json
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from support.horses import HorseSample, read_horse_samples, resolve_data_directory
from support.keypoints import KeypointSample, derive_cow_landmarks, read_keypoint_samples

from livestock_vision.measurement.landmarks import (
    MODEL_PATH,
    SAMPLE_SPACINGS,
    LandmarkModel,
    compute_asymmetry_features,
    compute_shape_features,
    initialize_landmarks,
    predict_landmarks,
)
from livestock_vision.measurement.measures import (
    BUTTOCK,
    CROUP,
    ELBOW,
    FORE_HOOF,
    HIND_HOOF,
    SHOULDER,
    WITHERS,
    Points,
    Species,
    UnmeasurableError,
)
from livestock_vision.measurement.silhouette import Silhouette
from livestock_vision.measurement.stance import compute_stance_features
from livestock_vision.structures.masks import Mask

SOURCE = (
    "benchmarks/fit_landmarks.py, on model-labelled landmarks of the Weizmann Horse Database (Borenstein), "
    "and on the horse and cattle keypoints of Wang et al. (CC BY 4.0)"
)
AUGMENTATIONS_PER_MASK = 6
ORIGINAL_REPEAT_COUNT = 3
STABLE_REPEAT_COUNT = 8
INITIALIZATIONS_PER_EXAMPLE = 6
REGRESSOR_RIDGE_PENALTY = 0.001
DIRECTION_RIDGE_PENALTY = 0.02
Z_SCORE_90TH_PERCENTILE = 1.28
# In canonical units. Beyond it, the lowered muzzle was taken for a ground contact point.
MAX_HOOF_ERRORS = {"horse": 0.3, "cow": 0.5, "sheep": 0.4}
# The labeled horses vary little. These lower bounds keep ponies, draft horses and walking horses within the limits.
MIN_STANCE_STD = {"leg_flexion": 0.068, "pitch": 0.03, "depth_to_height": 0.027, "depth_to_length": 0.025}


class TrainingExample(NamedTuple):
    silhouette: Silhouette
    landmarks: Points  # (6, 2) canonical coordinates, without the hooves


class AugmentationRanges(NamedTuple):
    """The bounds of the uniform distributions from which a warp is sampled."""

    body_scale: tuple[float, float]
    leg_scale: tuple[float, float]
    neck_scale: tuple[float, float]
    neck_lowering_degrees: tuple[float, float]


HORSE_WARPS = {
    "horse": AugmentationRanges((0.92, 1.12), (0.8, 1.1), (0.85, 1.05), (-15, 70)),
    "cow": AugmentationRanges((0.9, 1.15), (0.6, 1.0), (0.5, 0.85), (10, 80)),
    "sheep": AugmentationRanges((0.5, 1.15), (0.4, 0.85), (0.5, 0.85), (10, 80)),
}
COW_WARP = AugmentationRanges((0.85, 1.12), (0.8, 1.25), (0.9, 1.3), (-45, 15))


def augment_mask(
    mask: Mask, landmarks: Points, species: Species, ranges: AugmentationRanges, rng: np.random.Generator
) -> tuple[Mask, Points]:
    """Warp the body proportions and the neck angle, since the labeled horses are similar and have raised heads."""
    silhouette = Silhouette(mask, species)
    if landmarks[WITHERS, 0] > landmarks[CROUP, 0]:
        silhouette = silhouette.flip_horizontally()
    landmarks = silhouette.to_canonical_coordinates(landmarks)
    body_scale, leg_scale, neck_scale, neck_lowering_degrees = (rng.uniform(*bounds) for bounds in ranges)
    pivot = (landmarks[WITHERS] + landmarks[SHOULDER]) / 2
    neck_base = landmarks[SHOULDER] - landmarks[WITHERS]
    neck_direction = np.array([-neck_base[1], neck_base[0]]) / np.linalg.norm(neck_base)

    def warp_points(points: Points) -> Points:
        """Map (N, 2) canonical coordinates to pixels of the output mask."""
        is_neck = (points[:, 1] < landmarks[ELBOW, 1]) | (points[:, 0] < landmarks[SHOULDER, 0] - 1)
        neck_distances = ((points - pivot) @ neck_direction).clip(0) * is_neck
        offsets = points - pivot + (neck_scale - 1) * neck_distances.clip(max=1.5)[:, None] * neck_direction
        bend_fractions = (neck_distances / 1.6).clip(max=1) ** 0.75
        rotated_offsets = (offsets @ (1, 1j)) * np.exp(-1j * np.radians(neck_lowering_degrees) * bend_fractions)
        x = pivot[0] + rotated_offsets.real
        y = pivot[1] + rotated_offsets.imag
        leg_extensions = (leg_scale - 1) * (y - landmarks[ELBOW, 1]).clip(0)
        return 50 * np.column_stack([8 + x * body_scale, 6 + y + leg_extensions])

    contours, _ = cv2.findContours(mask.dense().view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    polygons = []
    for contour in contours:
        vertices = silhouette.to_canonical_coordinates(contour[:, 0].astype(float) + 0.5)
        polygons.append(np.rint(warp_points(vertices) - 0.5).astype(np.int32))
    canvas = np.zeros((650, 800), np.uint8)
    cv2.fillPoly(canvas, polygons, 1)
    return Mask.from_array(canvas), warp_points(landmarks)


def add_thick_tail(mask: Mask, landmarks: Points, rng: np.random.Generator) -> Mask:
    """Draw a tail that hangs from the rump of a left-facing horse almost to the ground, and lengthens its trunk."""
    height = landmarks[HIND_HOOF, 1] - landmarks[CROUP, 1]
    canvas = np.pad(mask.dense().view(np.uint8), ((0, 0), (0, int(height))))
    thickness = rng.uniform(0.15, 0.3) * height
    offsets = rng.uniform([(-0.05, 0), (0.04, 0.15), (0, 0.55)], [(-0.05, 0), (0.14, 0.15), (0.12, 0.7)])
    vertices = np.rint(landmarks[BUTTOCK] + height * offsets).astype(np.int32)
    cv2.polylines(canvas, [vertices], False, 1, round(thickness))
    return Mask.from_array(canvas)


def build_silhouettes(masks: Iterable[Mask | None], species: Species, faces_left: bool = True) -> list[Silhouette]:
    """Return the left-facing silhouettes of the masks that are not rejected."""
    silhouettes = []
    for mask in filter(None, masks):
        with suppress(UnmeasurableError):
            silhouette = Silhouette(mask, species)
            silhouettes.append(silhouette if faces_left else silhouette.flip_horizontally())
    return silhouettes


def build_examples(labeled_masks: Iterable[tuple[Mask, Points]], species: Species) -> list[TrainingExample]:
    examples = []
    for mask, landmarks in labeled_masks:
        for silhouette in build_silhouettes([mask], species, faces_left=landmarks[WITHERS, 0] < landmarks[CROUP, 0]):
            canonical_landmarks = silhouette.to_canonical_coordinates(landmarks)
            hoof_errors = abs(canonical_landmarks[FORE_HOOF:, 1] - silhouette.ground_y)
            if hoof_errors.max() < MAX_HOOF_ERRORS[species]:
                examples.append(TrainingExample(silhouette, canonical_landmarks[:FORE_HOOF]))
    return examples


def build_horse_examples(sample: HorseSample, species: Species) -> list[TrainingExample]:
    """Return examples of one horse, warped to the proportions of `species`."""
    assert sample.landmarks is not None
    rng = np.random.default_rng(list(sample.image_path.name.encode()))
    originals = [(mask, sample.landmarks) for mask in (sample.masks if species == "horse" else [sample.gt_mask])]
    warp_count = 1 if species == "cow" else AUGMENTATIONS_PER_MASK
    warped = [augment_mask(*original, "horse", HORSE_WARPS[species], rng) for original in originals * warp_count]
    examples = build_examples(warped, species)
    if species == "horse":
        examples += build_examples(originals, species) * ORIGINAL_REPEAT_COUNT
    return examples


def build_cow_examples(sample: KeypointSample) -> list[TrainingExample]:
    if sample.mask is None or not build_silhouettes([sample.mask], "cow"):
        return []
    rng = np.random.default_rng(list(sample.image_path.name.encode()))
    original = (sample.mask, derive_cow_landmarks(sample, sample.mask))
    warped = [augment_mask(*original, "cow", COW_WARP, rng) for _ in range(ORIGINAL_REPEAT_COUNT)]
    return build_examples(warped, "cow") + build_examples([original], "cow") * ORIGINAL_REPEAT_COUNT


def fit_regressors(examples: Sequence[TrainingExample], mean_shape: Points) -> NDArray[np.float64]:
    """Fit one ridge regression per stage, starting from random perturbations of `mean_shape`."""
    rng = np.random.default_rng(0)
    silhouettes = [example.silhouette for example in examples]
    targets = np.array([example.landmarks for example in examples])[:, None]
    points = np.array([initialize_landmarks(silhouette, mean_shape) for silhouette in silhouettes])[:, None]
    noise_shape = (len(examples), INITIALIZATIONS_PER_EXAMPLE, 1, 2)
    points = points * rng.normal(1, 0.07, noise_shape) + rng.normal(0, 0.12, noise_shape)

    regressors = []
    for spacing in SAMPLE_SPACINGS:
        # Noise at every stage keeps the later stages from overfitting to accurate initializations.
        points = points + rng.normal(0, 0.15 * spacing, points.shape)
        features = np.array(
            [compute_shape_features(silhouette, points[index], spacing) for index, silhouette in enumerate(silhouettes)]
        )
        feature_count = features.shape[-1]
        inputs = features.reshape(-1, feature_count)
        residuals = (targets - points).reshape(len(inputs), -1)
        penalty = REGRESSOR_RIDGE_PENALTY * len(inputs) * np.eye(feature_count)
        penalty[-1, -1] = 0  # the bias is not regularized
        regressor = np.linalg.solve(inputs.T @ inputs + penalty, inputs.T @ residuals).round(3)
        regressors.append(regressor)
        points = points + (features @ regressor).reshape(points.shape)
    return np.array(regressors)


def fit_direction_weights(silhouettes: Sequence[Silhouette]) -> NDArray[np.float64]:
    """Regress the asymmetry features onto 1, since every silhouette faces left."""
    features = np.array([compute_asymmetry_features(silhouette) for silhouette in silhouettes])
    gram_matrix = features.T @ features / len(features)
    return np.linalg.solve(gram_matrix + DIRECTION_RIDGE_PENALTY * np.eye(len(gram_matrix)), features.mean(0))


def estimate_stance_statistics(
    silhouettes: Sequence[Silhouette], model: LandmarkModel
) -> dict[str, tuple[float, float]]:
    """Return the median and standard deviation of each stance feature, from percentiles so as to resist outliers."""
    rows = [compute_stance_features(silhouette, predict_landmarks(silhouette, model)) for silhouette in silhouettes]
    statistics = {}
    for name in rows[0]:
        median, percentile_90 = np.percentile([row[name] for row in rows], [50, 90])
        std = max((percentile_90 - median) / Z_SCORE_90TH_PERCENTILE, MIN_STANCE_STD.get(name, 0))
        statistics[name] = (round(median, 4), round(std, 4))
    return statistics


def fit_landmark_model(
    examples: Sequence[TrainingExample],
    standing_silhouettes: Sequence[Silhouette],
    unlabeled_silhouettes: Sequence[Silhouette],
) -> LandmarkModel:
    """Fit all coefficients.

    Args:
        examples: The training data of the regressors and the direction classifier.
        standing_silhouettes: Animals in a good stance, which determine the stance statistics.
        unlabeled_silhouettes: Animals in any stance, used only by the direction classifier.
    """
    silhouettes = [example.silhouette for example in examples]
    mean_shape = np.mean([landmarks / (silhouette.trunk_half_length, 1) for silhouette, landmarks in examples], 0)
    model = LandmarkModel(
        direction_weights=fit_direction_weights([*silhouettes, *unlabeled_silhouettes]).round(4),
        mean_shape=mean_shape.round(4),
        regressors=fit_regressors(examples, mean_shape),
        stance_statistics={},
    )
    model.stance_statistics = estimate_stance_statistics(standing_silhouettes, model)
    return model


class HorseModelTrainer:
    """Preprocesses the horses once, and fits a model to any subset of `samples`.

    Args:
        samples: The horses of the Weizmann Horse Database.
        stable_horses: Horses in close-up, often with a thick tail, for the direction classifier.
    """

    def __init__(self, samples: Sequence[HorseSample], stable_horses: Sequence[KeypointSample]) -> None:
        self.silhouettes = {sample.image_path: build_silhouettes(sample.masks, "horse") for sample in samples}
        labeled_samples = [sample for sample in samples if sample.landmarks is not None]
        self.examples = {sample.image_path: build_horse_examples(sample, "horse") for sample in labeled_samples}
        rng = np.random.default_rng(0)
        self.tailed_silhouettes = {
            sample.image_path: build_silhouettes([add_thick_tail(sample.gt_mask, sample.landmarks, rng)], "horse")
            for sample in samples
            if sample.landmarks is not None
        }
        self.stable_silhouettes = []
        for horse in stable_horses:
            if not horse.is_held_out:
                self.stable_silhouettes += build_silhouettes([horse.mask], "horse", horse.faces_left)

    def fit_model(self, excluded_paths: Collection[Path] = ()) -> LandmarkModel:
        examples = []
        labeled_silhouettes = []
        unlabeled_silhouettes = self.stable_silhouettes * STABLE_REPEAT_COUNT
        for path, silhouettes in self.silhouettes.items():
            if path in excluded_paths:
                continue
            if path in self.examples:
                examples.extend(self.examples[path])
                labeled_silhouettes.extend(silhouettes)
                unlabeled_silhouettes.extend(self.tailed_silhouettes[path] * STABLE_REPEAT_COUNT)
            else:
                unlabeled_silhouettes.extend(silhouettes)
        return fit_landmark_model(examples, labeled_silhouettes, unlabeled_silhouettes)


def fit_ruminant_model(
    species: Species, horses: Sequence[HorseSample], cows: Sequence[KeypointSample] = ()
) -> LandmarkModel:
    """Fit a model to the `cows` that are not held out, and to warped `horses` for a wider range of body types."""
    examples = []
    for horse in horses:
        if horse.landmarks is not None:
            examples += build_horse_examples(horse, species)
    for cow in cows:
        if not cow.is_held_out:
            examples += build_cow_examples(cow)
    return fit_landmark_model(examples, [example.silhouette for example in examples], [])


def fit_cross_validation_models(
    samples: Sequence[HorseSample], stable_horses: Sequence[KeypointSample], fold_count: int = 5
) -> dict[Path, LandmarkModel]:
    """Return, for each image path, a model that was fitted without that image. Folds are stratified by stance."""
    trainer = HorseModelTrainer(samples, stable_horses)
    paths = [sample.image_path for sample in sorted(samples, key=lambda sample: sample.stance)]
    models: dict[Path, LandmarkModel] = {}
    for fold_index in range(fold_count):
        held_out_paths = paths[fold_index::fold_count]
        models |= dict.fromkeys(held_out_paths, trainer.fit_model(held_out_paths))
    return models


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=resolve_data_directory, required=True, help="the parent of the datasets")
    data_directory = parser.parse_args().data
    horses = read_horse_samples(data_directory)
    content = {
        "source": SOURCE,
        "horse": HorseModelTrainer(horses, read_keypoint_samples(data_directory, "horse")).fit_model().to_dict(),
        "cow": fit_ruminant_model("cow", horses, read_keypoint_samples(data_directory, "cow")).to_dict(),
        "sheep": fit_ruminant_model("sheep", horses).to_dict(),
    }
    MODEL_PATH.write_text(json.dumps(content, separators=(",", ":")) + "\n")


if __name__ == "__main__":
    main()
