"""Fit the linear probes on DINOv2 features, print their held-out accuracy, and write them into the package.

The images are from the Weizmann Horse Database (Borenstein), with model-labelled stances, and from Wang et al.
Hidden hooves are synthetic.
"""

import argparse
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit
from support.common import print_table
from support.horses import HELD_OUT_STRIDE, read_horse_samples, resolve_data_directory
from support.keypoints import read_keypoint_samples
from support.spoiled_views import cover_hooves

from livestock_vision.measurement.appearance import PROBES_PATH, extract_body_features, extract_hoof_features
from livestock_vision.measurement.measures import Species, UnmeasurableError
from livestock_vision.measurement.silhouette import Silhouette
from livestock_vision.media.images import read_image
from livestock_vision.pretrained import DEFAULT_TEACHER
from livestock_vision.pretrained.teacher import Teacher
from livestock_vision.structures.masks import Mask
from livestock_vision.utils.progress import show_progress

SOURCE = (
    "benchmarks/fit_probes.py, on DINOv2-small features of the Weizmann Horse Database (Borenstein), "
    "and of the horses and cattle of Wang et al. (CC BY 4.0)"
)
RIDGE_PENALTY = 0.05
VISIBLE_DEPTHS = (-0.01, 0.01)  # as fractions of the animal's height
HIDDEN_DEPTHS = (0.07, 0.16)
COW_STRIDE = 3


class LabeledImage(NamedTuple):
    path: Path
    mask: Mask
    species: Species
    faces_left: bool
    has_visible_hooves: bool  # False if unknown
    is_held_out: bool


class ProbeExample(NamedTuple):
    probe_name: str
    features: NDArray[np.float64]
    label: bool
    is_held_out: bool


def read_labeled_images(data_directory: Path) -> list[LabeledImage]:
    images = []
    for index, horse in enumerate(read_horse_samples(data_directory)):
        labels = (True, horse.stance == "good", index % HELD_OUT_STRIDE == 0)
        images.append(LabeledImage(horse.image_path, horse.gt_mask, "horse", *labels))
    cows = read_keypoint_samples(data_directory, "cow")[::COW_STRIDE]
    for sample in read_keypoint_samples(data_directory, "horse") + cows:
        if mask := sample.mask:
            labels = (sample.faces_left, True, sample.is_held_out)
            images.append(LabeledImage(sample.image_path, mask, sample.species, *labels))
    return images


def extract_examples(encoder: Teacher, labeled_image: LabeledImage) -> Iterator[ProbeExample]:
    path, mask, species, faces_left, has_visible_hooves, is_held_out = labeled_image
    rng = np.random.default_rng(list(path.name.encode()))
    image = read_image(path)
    if rng.random() < 0.5:  # the tokens encode their position, and the Weizmann horses all face left
        image, mask, faces_left = image[:, ::-1].copy(), Mask.from_array(mask.dense()[:, ::-1]), not faces_left

    features = extract_body_features(encoder, image, mask)
    yield ProbeExample("faces_left", features, faces_left, is_held_out)
    if not has_visible_hooves:
        return
    with suppress(UnmeasurableError):
        silhouette = Silhouette(mask, species)
        variants = [(image, mask, False)]
        for depths in (VISIBLE_DEPTHS, HIDDEN_DEPTHS, HIDDEN_DEPTHS):
            covered_image, covered_mask = cover_hooves(image, mask, silhouette, rng.uniform(*depths), rng)
            variants.append((covered_image, covered_mask, depths == HIDDEN_DEPTHS))
        for variant_image, variant_mask, is_hidden in variants:
            features = extract_hoof_features(encoder, variant_image, Silhouette(variant_mask, species))
            yield ProbeExample("has_hidden_hooves", features.mean(0), is_hidden, is_held_out)


def fit_probe(examples: Sequence[ProbeExample]) -> NDArray[np.float64]:
    """Return the weights and the bias of an L2-regularized logistic regression."""
    inputs = np.array([np.append(example.features, 1) for example in examples])
    labels = np.array([example.label for example in examples])
    penalties = np.append(np.full(inputs.shape[1] - 1, RIDGE_PENALTY), 0)

    def compute_loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        logits = inputs @ weights
        loss = np.mean(np.logaddexp(0, logits) - labels * logits) + penalties @ weights**2 / 2
        return loss, (expit(logits) - labels) @ inputs / len(inputs) + penalties * weights

    return minimize(compute_loss, np.zeros(inputs.shape[1]), jac=True, method="L-BFGS-B").x.round(4)


def write_probes(examples: Sequence[ProbeExample]) -> None:
    """Fit each probe to its examples that are not held out, and print its result on the others."""
    examples_by_probe = defaultdict(list)
    for example in examples:
        examples_by_probe[example.probe_name].append(example)
    content: dict[str, object] = {"source": SOURCE}
    rows = []
    for name, probe_examples in examples_by_probe.items():
        probe = fit_probe([example for example in probe_examples if not example.is_held_out])
        content[name] = probe.tolist()
        for label in (True, False):
            features = [
                example.features for example in probe_examples if example.is_held_out and example.label == label
            ]
            logits = np.array(features) @ probe[:-1] + probe[-1]
            rows.append([f"{name}: {label}", len(logits), int((logits > 0).sum()), *np.percentile(logits, [5, 50, 95])])
    print_table(["Held out", "Examples", "Positive", "Logit, 5%", "50%", "95%"], rows)
    PROBES_PATH.write_text(json.dumps(content, separators=(",", ":")) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=resolve_data_directory, required=True, help="the parent of the datasets")
    encoder = Teacher(DEFAULT_TEACHER, torch.device("cpu"))
    examples: list[ProbeExample] = []
    for labeled_image in show_progress(read_labeled_images(parser.parse_args().data), "Extracting features"):
        examples.extend(extract_examples(encoder, labeled_image))
    write_probes(examples)


if __name__ == "__main__":
    main()
