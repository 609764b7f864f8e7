"""What an outline cannot show, from linear probes on DINOv2 features: the facing and hidden hooves.

`benchmarks/fit_probes.py` fits the probes.
"""

import json
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from livestock_vision.errors import InputError
from livestock_vision.measurement.silhouette import Silhouette
from livestock_vision.media.images import ImageArray
from livestock_vision.pretrained import DEFAULT_TEACHER
from livestock_vision.structures.masks import Mask

if TYPE_CHECKING:
    from livestock_vision.pretrained.patch_encoder import PatchEncoder

PROBES_PATH = Path(__file__).with_name("probes.json")
BODY_PATCH_COUNT = 14
HOOF_PATCH_COUNT = 6
HOOF_CROP_SIZE = 84  # pixels
HOOF_CROP_EXTENT = 1.1  # in canonical units
HOOF_CROP_OFFSET = 0.15  # of the crop's center above the leg's end, in canonical units

PROBE_NAMES = ("faces_left", "has_hidden_hooves")


class Appearance(NamedTuple):
    """The logits of the probes."""

    faces_left: float
    has_hidden_hooves: float  # the mean over two hooves
    has_any_hidden_hoof: float  # the maximum over them


class AppearanceClassifier:
    """Applies the probes to the features of DINOv2-small, given by hub repository id or directory."""

    def __init__(self, name: str | Path = DEFAULT_TEACHER, device: str | None = None) -> None:
        from livestock_vision.networks.hardware import resolve_device
        from livestock_vision.pretrained.patch_encoder import PatchEncoder
        from livestock_vision.pretrained.transformers_model import TransformersModel

        message = f"--dinov2 {name} is not DINOv2-small. Specify {DEFAULT_TEACHER}, or a directory with a copy of it."
        files = TransformersModel(name, "--dinov2")
        if files.model_type != "dinov2":
            raise InputError(message)
        self.encoder = PatchEncoder(files, resolve_device(device))
        if self.encoder.model.config.hidden_size != len(load_probes()["faces_left"]) - 1:
            raise InputError(message)

    def __call__(self, image: ImageArray, mask: Mask, silhouette: Silhouette) -> Appearance:
        left_logit = _apply_probe("faces_left", extract_body_features(self.encoder, image, mask))
        hoof_logits = _apply_probe("has_hidden_hooves", extract_hoof_features(self.encoder, image, silhouette))
        return Appearance(float(left_logit), float(hoof_logits.mean()), float(hoof_logits.max()))


@cache
def load_probes() -> dict[str, NDArray[np.float64]]:
    """Return the weights of each probe, followed by its bias."""
    content = json.loads(PROBES_PATH.read_text())
    return {name: np.array(content[name]) for name in PROBE_NAMES}


def _apply_probe(name: str, features: NDArray[np.float64]) -> NDArray[np.float64]:
    probe = load_probes()[name]
    return features @ probe[:-1] + probe[-1]


def _extract_tokens(encoder: "PatchEncoder", crops: list[ImageArray], patch_count: int) -> NDArray[np.float32]:
    """Return the (N, h, w, C) patch tokens, averaged over both mirrorings, so that no result depends on the facing."""
    views = crops + [crop[:, ::-1] for crop in crops]
    tokens, mirrored_tokens = np.split(encoder.extract_batch_features(views, patch_count).float().numpy(), 2)
    return (tokens + mirrored_tokens[:, :, ::-1]) / 2


def extract_body_features(encoder: "PatchEncoder", image: ImageArray, mask: Mask) -> NDArray[np.float64]:
    """Return the mean patch token of the animal's left end minus that of its right end."""
    crop, left, top = mask.crop()
    pixels = image[top : top + crop.shape[0], left : left + crop.shape[1]]
    [tokens] = _extract_tokens(encoder, [pixels], BODY_PATCH_COUNT)
    coverage = cv2.resize(crop.astype(np.float32), tokens.shape[1::-1], interpolation=cv2.INTER_AREA)
    x = np.linspace(-1, 1, tokens.shape[1])
    left_end, right_end = (
        np.tensordot(weights, tokens) / max(weights.sum(), 1e-6)
        for weights in (coverage * (-x).clip(0), coverage * x.clip(0))
    )
    return left_end - right_end


def extract_hoof_features(encoder: "PatchEncoder", image: ImageArray, silhouette: Silhouette) -> NDArray[np.float64]:
    """Return the (2, C) mean patch tokens around the ends of the two legs that are nearest to the camera."""
    leg_ends = silhouette.leg_ends
    use_leg_ends = silhouette.species != "horse"
    hooves = leg_ends[np.argsort(leg_ends[:, 1])[-2:]] if use_leg_ends else silhouette.hooves
    extent = max(round(HOOF_CROP_EXTENT * silhouette.unit_length), 1)
    crops = []
    for center in silhouette.to_image_coordinates(hooves - (0, HOOF_CROP_OFFSET)):
        crop = cv2.getRectSubPix(image, (extent, extent), (center - 0.5).tolist())
        interpolation = cv2.INTER_AREA if extent > HOOF_CROP_SIZE else cv2.INTER_CUBIC
        crops.append(cv2.resize(crop, (HOOF_CROP_SIZE, HOOF_CROP_SIZE), interpolation=interpolation).astype(np.uint8))
    return _extract_tokens(encoder, crops, HOOF_PATCH_COUNT)[:, 1:-1, 2:-2].mean((1, 2)).astype(np.float64)
