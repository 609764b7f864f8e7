"""The horse images, with model-labeled landmarks and stances, and the masks that the default segmenter predicts."""

import csv
import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from livestock_vision.measurement.measures import LANDMARKS, Points
from livestock_vision.media.images import read_image
from livestock_vision.structures.masks import Mask
from support.cached_masks import predict_cached_mask

HELD_OUT_STRIDE = 3  # the DINOv2 probes are not fitted to every third horse


@dataclass
class HorseSample:
    image_path: Path
    stance: str  # "good", "unsure" or "bad"
    stance_reason: str
    landmarks: Points | None
    gt_mask: Mask  # from the Weizmann Horse Database

    @property
    def pred_mask(self) -> Mask | None:
        return predict_cached_mask(self.image_path, "horse")

    @property
    def masks(self) -> list[Mask]:
        """The training masks. Only a horse with landmarks is segmented."""
        return [self.gt_mask] if self.landmarks is None or self.pred_mask is None else [self.gt_mask, self.pred_mask]


def resolve_data_directory(path: str) -> Path:
    """Return the parent of `horses` and `horse-landmarks`, given that parent or either subdirectory."""
    directory = Path(path).resolve()
    return directory.parent if directory.name in ("horses", "horse-landmarks") else directory


@cache
def read_horse_samples(data_directory: Path) -> list[HorseSample]:
    """Read every horse that has a stance label."""
    label_directory = data_directory / "horse-landmarks"
    landmarks_by_filename = json.loads((label_directory / "landmarks.json").read_text())
    rows = list(csv.DictReader((label_directory / "stance.csv").read_text().splitlines()))

    samples = []
    for row in rows:
        filename = row["file"]
        image_path = data_directory / "horses" / row["split"] / filename
        named_landmarks = landmarks_by_filename.get(filename)
        landmarks = np.array([named_landmarks[name] for name in LANDMARKS]) if named_landmarks else None
        mask_image = read_image(label_directory / "masks" / f"{image_path.stem}.png")
        gt_mask = Mask.from_array(mask_image[..., 0] > 0)
        samples.append(HorseSample(image_path, row["stance"], row["reason"], landmarks, gt_mask))
    return samples
