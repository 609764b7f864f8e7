import os

import cv2
import numpy as np
import pytest
import torch

import livestock_vision as lv
from livestock_vision.datamodules import image_cache
from livestock_vision.datamodules.image_cache import ImageCache
from livestock_vision.datamodules.sampler import SampleKey
from livestock_vision.datamodules.train_dataset import TrainDataset
from livestock_vision.networks.crowds import find_points_in_crowds

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
import albumentations as A

GEOMETRIC_ONLY = {"colour": 0, "grey": 0, "noise": 0, "flip": 0.5, "rotate": 0.4, "shift": 0.4, "crop": 0.5}


def rasterize_targets(example, label):
    mask = np.zeros(example.image.shape[:2], bool)
    has_label = example.labels == label
    for (x1, y1, x2, y2), grid in zip(example.boxes[has_label].astype(int), example.masks[has_label], strict=True):
        mask[y1:y2, x1:x2] |= cv2.resize(grid, (x2 - x1, y2 - y1)) > 127
    return mask


def measure_alignment(dataset, epoch_count):
    """Return the pixel precision and recall of the targets, and their mean centroid offset from the drawn shapes."""
    intersection_area = target_area = drawn_area = 0
    offsets = []
    for epoch in range(epoch_count):
        example = dataset[SampleKey(epoch, epoch % 3)]
        red_minus_green = example.image[..., 0].astype(int) - example.image[..., 1]
        for label, drawn_mask in enumerate([red_minus_green > 127, red_minus_green < -127]):
            target_mask = rasterize_targets(example, label)
            intersection_area += (target_mask & drawn_mask).sum()
            target_area += target_mask.sum()
            drawn_area += drawn_mask.sum()
            if (example.labels == label).sum() == 1 and drawn_mask.any():
                offsets.append(np.argwhere(target_mask).mean(0) - np.argwhere(drawn_mask).mean(0))
    return intersection_area / target_area, intersection_area / drawn_area, np.abs(offsets).mean()


@pytest.mark.parametrize("mosaic", [0, 1])
def test_targets_follow_builtin_augmentations(samples, mosaic):
    dataset = TrainDataset(ImageCache(samples, 160), lv.Augmentation(mosaic=mosaic, **GEOMETRIC_ONLY), 64, seed=0)
    precision, recall, centroid_offset = measure_alignment(dataset, 60)
    assert precision > 0.98 and recall > 0.96
    assert mosaic or centroid_offset < 0.2


@pytest.mark.parametrize(
    "transforms",
    [
        A.Compose([A.Perspective(scale=(0.1, 0.2), p=1)]),
        A.ElasticTransform(alpha=300, sigma=12, p=1),
        [A.RandomCrop(90, 130), A.Transpose(p=1)],
        A.Compose([A.Rotate((40, 60), border_mode=cv2.BORDER_REFLECT_101, p=1), A.ToTensorV2()]),
        A.Compose([A.Affine(scale=0.6, fill_mask=255, p=1), A.ToTensorV2(transpose_mask=True)]),
        A.Compose([A.RandomSizedBBoxSafeCrop(200, 200)], bbox_params=A.BboxParams("coco", label_fields=["names"])),
    ],
    ids=["perspective", "elastic", "non_square", "reflection", "mask_fill", "boxes"],
)
def test_targets_follow_user_transforms(samples, transforms):
    images = ImageCache(samples, 160)
    augmentation = lv.Augmentation(mosaic=0, **GEOMETRIC_ONLY)
    dataset = TrainDataset(images, augmentation, 64, seed=0, transforms=transforms)
    precision, recall, _ = measure_alignment(dataset, 15)
    assert precision > 0.95 and recall > 0.94
    assert np.array_equal(dataset[0].image, dataset[0].image) and dataset[0].image.shape == (160, 160, 3)
    assert not np.array_equal(dataset[0].image, TrainDataset(images, augmentation, 64, seed=0)[0].image)


def test_normalizing_transform_is_rejected(samples):
    dataset = TrainDataset(ImageCache(samples, 64), lv.Augmentation(), 8, seed=0, transforms=A.Normalize())
    with pytest.raises(lv.InputError, match="Remove Normalize"):
        dataset[0]


def test_example_depends_only_on_seed_epoch_and_index(samples, monkeypatch):
    def create_image(seed, epoch):
        return TrainDataset(ImageCache(samples, 64), lv.Augmentation(), 8, seed)[SampleKey(epoch, 0)].image

    image = create_image(0, 1)
    assert not np.array_equal(image, create_image(0, 2)) and not np.array_equal(image, create_image(1, 1))
    monkeypatch.setattr(image_cache, "MAX_CACHE_BYTES", 0)
    assert np.array_equal(image, create_image(0, 1))


def test_key_disables_mosaic(samples):
    dataset = TrainDataset(ImageCache(samples, 64), lv.Augmentation(**GEOMETRIC_ONLY), 8, 0)
    instance_counts = {
        use_mosaic: sum(len(dataset[SampleKey(epoch, 2, use_mosaic)].labels) for epoch in range(10))
        for use_mosaic in (True, False)
    }
    assert instance_counts[True] > 0 == instance_counts[False]


def test_images_are_decoded_once(samples):
    dataset = TrainDataset(ImageCache(samples, 64), lv.Augmentation(), 8, 0)
    for sample in samples:
        sample.path.unlink()
    assert dataset[SampleKey(3, 1)].image.shape == (64, 64, 3)


def test_bars_change_image_but_not_targets(samples):
    images = ImageCache(samples, 160)
    datasets = [TrainDataset(images, lv.Augmentation(bars=bars, **GEOMETRIC_ONLY), 64, 0) for bars in (0, 1)]
    for epoch in range(10):
        original, occluded = (dataset[SampleKey(epoch, 0)] for dataset in datasets)
        assert 0.005 < (original.image != occluded.image).any(-1).mean() < 0.5
        assert np.array_equal(original.boxes, occluded.boxes) and np.array_equal(original.masks, occluded.masks)


def test_patches_darken_only_part_of_instances(samples):
    images = ImageCache(samples, 160)
    options = GEOMETRIC_ONLY | {"mosaic": 0, "scale": 0, "flip": 0, "rotate": 0, "shift": 0, "crop": 0}
    datasets = [TrainDataset(images, lv.Augmentation(patches=patches, **options), 64, 0) for patches in (0, 1)]
    for epoch in range(10):
        original, darkened = (dataset[SampleKey(epoch, 0)] for dataset in datasets)
        is_changed = (original.image != darkened.image).any(-1)
        is_foreground = original.image[..., :2].max(-1) > original.image[..., 2]
        assert 0.15 < is_changed.sum() / is_foreground.sum() < 0.85 and not is_changed[~is_foreground].any()
        assert (darkened.image <= original.image).all() and np.array_equal(original.masks, darkened.masks)


def test_crowds_follow_augmentations(samples):
    sample = samples[0]
    sample.instances, sample.crowds = sample.instances[:1], sample.instances[1:]
    dataset = TrainDataset(ImageCache([sample], 160), lv.Augmentation(**GEOMETRIC_ONLY), 64, seed=0)
    images, targets = dataset.collate_batch([dataset[SampleKey(epoch, 0)] for epoch in range(8)])
    assert set(targets.packed.labels.tolist()) == {0}
    points = torch.cartesian_prod(torch.arange(160), torch.arange(160)).flip(1) + 0.5
    is_ignored = find_points_in_crowds(points.expand(8, -1, -1), targets.packed.crowds)
    is_green = (images[:, 1].int() - images[:, 0] > 127).flatten(1)
    assert (is_ignored & is_green).sum() / (is_ignored | is_green).sum() > 0.95
