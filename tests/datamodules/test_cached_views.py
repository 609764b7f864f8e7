import numpy as np
import pytest
import torch
from torch.nn import functional as F

import livestock_vision as lv
from livestock_vision.datamodules import cached_views
from livestock_vision.datamodules.cached_views import CachedViewDataset, TokenExtractor
from livestock_vision.datamodules.image_cache import ImageCache
from livestock_vision.datamodules.sampler import SampleKey
from livestock_vision.networks.vit import ViTBackbone
from tests.datamodules.test_train_dataset import GEOMETRIC_ONLY, measure_alignment
from tests.support.training import create_trainer


class PatchMeans:
    """A stand-in for a ViT, whose tokens are the mean colors of the patches."""

    call_count = 0

    def __call__(self, images):
        self.call_count += 1
        return F.avg_pool2d(images.permute(0, 3, 1, 2).float(), 16)


def create_dataset(samples, epochs_per_view=4):
    extractor = TokenExtractor(PatchMeans(), 3)
    augmentation = lv.Augmentation(**GEOMETRIC_ONLY)
    return CachedViewDataset(extractor, epochs_per_view, ImageCache(samples, 160), augmentation, 64, seed=0)


def test_tokens_and_targets_match_image(samples):
    dataset = create_dataset(samples)
    precision, recall, _ = measure_alignment(dataset, 60)
    assert precision > 0.98 and recall > 0.95
    images, targets = dataset.collate_batch([dataset[SampleKey(epoch, epoch % 3)] for epoch in range(20)])
    expected = F.avg_pool2d(images.float(), 16)
    is_padding = (targets.tokens == 0).all(1, keepdim=True) & (expected == 114).all(1, keepdim=True)
    assert is_padding.float().mean() < 0.3
    assert ((targets.tokens - expected) * ~is_padding).abs().max() < 1.1  # half a step of int8


def test_views_are_reused_and_bounded(samples):
    dataset = create_dataset(samples)
    for epoch in range(80):
        for index in range(3):
            dataset[SampleKey(epoch, index)]
    assert 50 <= dataset.extractor.extract_tokens.call_count <= 3 * 21
    assert max(map(len, dataset.views)) <= cached_views.MAX_VIEWS_PER_IMAGE


def test_example_does_not_depend_on_cache(samples):
    dataset = create_dataset(samples, epochs_per_view=2)
    actual = [dataset[SampleKey(epoch, 1)] for epoch in range(25)][-1]
    expected = create_dataset(samples, epochs_per_view=2)[SampleKey(24, 1)]
    assert np.array_equal(actual.image, expected.image) and torch.equal(actual.features, expected.features)


@pytest.mark.slow
@pytest.mark.parametrize(("cache_bytes", "is_cached"), [(2**30, True), (1000, False)])
def test_fit_caches_tokens_within_limit(dataset_directory, tiny_teacher, monkeypatch, cache_bytes, is_cached):
    image_counts = []
    forward_tokens = ViTBackbone.forward_tokens

    def count_images(backbone, images):
        image_counts.append(len(images) * backbone.training)
        return forward_tokens(backbone, images)

    monkeypatch.setattr(ViTBackbone, "forward_tokens", count_images)
    monkeypatch.setattr(cached_views, "MAX_CACHE_BYTES", cache_bytes)
    model = lv.MPDFDetSeg("n", backbone=tiny_teacher, freeze_backbone=True, muon=True)
    datamodule = lv.LivestockDataModule(dataset_directory, 64, batch_size=12, epochs_per_view=100)
    create_trainer(max_epochs=3, max_steps=-1, limit_val_batches=0).fit(model, datamodule=datamodule)
    assert sum(image_counts) == (12 if is_cached else 36)
    assert datamodule.token_extractor is None


@pytest.mark.slow
def test_interrupted_fit_removes_extractor(dataset_directory, tiny_teacher, monkeypatch):
    model = lv.MPDFDetSeg("n", backbone=tiny_teacher, freeze_backbone=True)
    datamodule = lv.LivestockDataModule(dataset_directory, 64, epochs_per_view=2)
    monkeypatch.setattr(model, "on_train_start", lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        create_trainer().fit(model, datamodule=datamodule)
    assert datamodule.token_extractor is None
