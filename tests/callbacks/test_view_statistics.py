from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import livestock_vision as lv
from livestock_vision.callbacks import view_statistics
from livestock_vision.callbacks.view_statistics import MAX_EMBEDDED_IMAGES, ViewStatisticsUpdate
from livestock_vision.inference.novelty import DetectionEmbeddings
from livestock_vision.inference.predictor import Predictor
from tests.support.architectures import make_metadata
from tests.support.training import create_datamodule
from tests.support.views import draw_scene, to_image


def create_backend(axis):
    """Return a mock whose embeddings are near a coordinate axis, which stands for its weights."""
    return SimpleNamespace(axis=axis, preferred_batch_size=8, image_count=0)


def predict_with_embeddings(predictor, images, threshold):
    predictor.backend.image_count += len(images)
    vectors = np.eye(20)[predictor.backend.axis] + np.random.default_rng(0).normal(0, 0.01, (len(images), 3, 20))
    return [(None, DetectionEmbeddings([v.astype(np.float32)], np.ones(3, np.float32))) for v in vectors]


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setattr(Predictor, "predict_with_embeddings", predict_with_embeddings)
    monkeypatch.setattr(view_statistics, "TorchBackend", lambda network, precision: network)
    metadata = make_metadata("MPDFDetSeg")
    model = SimpleNamespace(
        metadata=metadata, predictor=Predictor(create_backend(1), metadata), network=create_backend(2)
    )
    model.resize_images = partial(lv.MPDFDetSeg.resize_images, model)
    return model


def create_mock_trainer(datamodule=None):
    return SimpleNamespace(
        state=SimpleNamespace(fn="fit"), sanity_checking=False, datamodule=datamodule, current_epoch=0
    )


def create_batch(image, image_count):
    return [torch.from_numpy(image).permute(2, 0, 1)] * image_count, [{}] * image_count


def get_mean_axis(metadata):
    return metadata.view_statistics.novelty.distributions[0].decode_matrix()[0].argmax()


def test_novelty_statistics_follow_weights_with_plain_dataloaders(model):
    trainer = create_mock_trainer()
    callback = ViewStatisticsUpdate()
    night_batch = create_batch(to_image(draw_scene() * 0.1), 70)
    callback.on_train_start(trainer, model)
    callback.on_train_batch_start(trainer, model, night_batch, 0)
    callback.on_train_batch_end(trainer, model, None, night_batch, 0)
    callback.on_validation_batch_start(trainer, model, create_batch(draw_scene(), 4), 0)
    callback.on_validation_end(trainer, model)
    ranges = model.metadata.view_statistics.ranges
    assert ranges["brightness"][0] < 30 and ranges["brightness"][1] > 150
    assert (get_mean_axis(model.metadata), model.predictor.backend.image_count) == (1, MAX_EMBEDDED_IMAGES)

    callback.on_train_batch_start(trainer, model, night_batch, 1)
    assert model.metadata.view_statistics.model_dump() == {"ranges": ranges, "novelty": None}
    callback.on_fit_end(trainer, model)
    assert get_mean_axis(model.metadata) == 2


def test_small_dataset_gets_ranges_without_forward_passes(model, dataset_directory):
    trainer = create_mock_trainer(create_datamodule(dataset_directory))
    callback = ViewStatisticsUpdate()
    callback.on_train_start(trainer, model)
    callback.on_validation_batch_start(trainer, model, create_batch(draw_scene(), 1), 0)
    callback.on_validation_end(trainer, model)
    statistics = model.metadata.view_statistics
    assert statistics.ranges["brightness"][0] > 60
    assert (statistics.novelty, model.predictor.backend.image_count) == (None, 0)
