"""A teacher's features of the training images. They are computed once, and warped with each augmentation."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from livestock_vision.datamodules.mosaic import Tile
from livestock_vision.datasets.dataset import AnnotatedDataset, Sample, infer_split_from_path
from livestock_vision.datasets.splits import exclude_held_out_relatives
from livestock_vision.datasets.validation import validate_image
from livestock_vision.media.images import UnreadableImageError, read_image_size
from livestock_vision.networks.distillation import FEATURE_CHANNELS
from livestock_vision.structures.instances import Instances
from livestock_vision.utils.progress import show_progress

MAX_CACHED_IMAGES = 5000
MAX_UNLABELED_IMAGES = 1000
MAX_PATCHES_PER_SIDE = 26
_TEACHER_PATCH_SIZE = 14
_PCA_IMAGE_COUNT = 200


class TeacherFeatureCache:
    """The teacher's features, reduced to their principal components.

    The components are partially whitened, so that those with the largest variance do not dominate the loss.

    Attributes:
        samples: The labeled training samples, followed by the unlabeled ones.
        features: By index in `samples`, the (h, w, FEATURE_CHANNELS) features that span the image.
    """

    def __init__(self, teacher_name: str, samples: Sequence[Sample], image_size: int, device: torch.device) -> None:
        from livestock_vision.pretrained.teacher import Teacher

        self.samples = samples
        patch_count = min(image_size // 10, MAX_PATCHES_PER_SIDE)
        indices = np.random.default_rng(0).permutation(len(samples))[:MAX_CACHED_IMAGES].tolist()
        with torch.autocast(device.type, enabled=False), torch.random.fork_rng([]):
            teacher = Teacher(teacher_name, device)
            feature_maps = (
                teacher.extract_features(samples[index].read_image(_TEACHER_PATCH_SIZE * patch_count), patch_count)
                for index in show_progress(indices, "Teacher")
            )
            pca_feature_maps = list(islice(feature_maps, _PCA_IMAGE_COUNT))
            mean, projection = _fit_pca(torch.cat([features.flatten(0, 1) for features in pca_feature_maps]).float())
            self.features = {
                index: ((features.float() - mean) @ projection).half()
                for index, features in zip(indices, chain(pca_feature_maps, feature_maps), strict=True)
            }

    def sample_features(self, tiles: Sequence[Tile], points: NDArray[np.float64]) -> Tensor:
        """Interpolate the features at (h, w, 2) `points` on a canvas of `tiles`.

        Returns:
            (h, w, FEATURE_CHANNELS), 0 where a point lies on no cached image.
        """
        features = torch.zeros(*points.shape[:2], FEATURE_CHANNELS)
        for tile in tiles:
            relative_points = (points - tile.origin) / tile.size
            is_in_image = (relative_points >= 0) & (relative_points < 1)
            is_in_window = (points >= tile.window[:2]) & (points < tile.window[2:])
            is_visible = (is_in_image & is_in_window).all(-1)
            if tile.image_index in self.features and is_visible.any():
                grid = torch.from_numpy(2 * relative_points[is_visible] - 1).float()[None, None]
                feature_map = self.features[tile.image_index].float().permute(2, 0, 1)[None]
                sampled = F.grid_sample(feature_map, grid, padding_mode="border", align_corners=False)
                features[torch.from_numpy(is_visible)] = sampled[0, :, 0].T
        return features


def _fit_pca(features: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (C,) mean and the (C, FEATURE_CHANNELS) projection of (N, C) features."""
    mean = features.mean(0)
    covariance = (features - mean).T @ (features - mean) / len(features)
    variances, components = torch.linalg.eigh(covariance)
    variances = variances[-FEATURE_CHANNELS:]
    components = components[:, -FEATURE_CHANNELS:]
    # An eigenvector's sign is arbitrary, and must not change when a run is resumed.
    components = components * components.gather(0, components.abs().argmax(0, keepdim=True)).sign()
    projection = components / variances.clamp(min=1e-6) ** 0.25
    return mean, F.pad(projection, (FEATURE_CHANNELS - len(variances), 0))


def find_unlabeled_samples(dataset: AnnotatedDataset, group_by: str | None) -> list[Sample]:
    """Return the dataset's unlabeled images, except those stored with or related to validation and test images."""
    names = {path: path.relative_to(dataset.root).as_posix() for path in dataset.unlabeled_paths}
    paths = [path for path, name in names.items() if infer_split_from_path(name) in (None, "train")]
    stride = max(math.ceil(len(paths) / MAX_UNLABELED_IMAGES), 1)
    samples = []
    for path in show_progress(paths[::stride], "Unlabeled images"):
        with suppress(UnreadableImageError):
            sample = Sample(names[path], path, Instances(read_image_size(path), [], [], tuple(dataset.classes)))
            if validate_image(sample) is None:
                samples.append(sample)
    return exclude_held_out_relatives(samples, dataset, group_by)
