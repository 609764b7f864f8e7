import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import livestock_vision as lv
from livestock_vision.checkpoints.view_statistics import ViewStatistics
from livestock_vision.inference.backends.pytorch import TorchBackend
from livestock_vision.inference.novelty import DetectionEmbeddings, fit_novelty_statistics
from livestock_vision.inference.postprocessing import Candidates
from livestock_vision.inference.predictor import Predictor
from livestock_vision.inference.view_checks import crop_typical_tile
from livestock_vision.media.images import write_jpeg
from livestock_vision.networks.base import normalize_images
from livestock_vision.networks.registry import build_network
from tests.support.architectures import make_metadata
from tests.support.blob_model import IMAGE_SIZE, create_blob_predictor, draw_blob_grid
from tests.support.count_outputs import read_rows
from tests.support.views import cover_left_half, draw_scene


@pytest.fixture
def blob_predictor(monkeypatch):
    predictor = create_blob_predictor(monkeypatch).with_tile("off")
    predictor.metadata.view_statistics = ViewStatistics()
    return predictor


@pytest.fixture
def image_directory():
    write_jpeg(Path("in/clean.jpg"), draw_scene())
    write_jpeg(Path("in/covered.jpg"), cover_left_half(draw_scene(), 90))
    return Path("in")


def test_predict_writes_instances_with_status(blob_predictor, image_directory, caplog):
    result = lv.predict(image_directory, blob_predictor, "out", overlays=False)
    assert (result.unreliable, result.failed) == ({"covered.jpg": {"occluded": 1}}, {})
    assert "covered.jpg is occluded" in caplog.text
    expected = {"clean.jpg": "ok", "covered.jpg": "occluded"}
    assert {row["source"]: row["status"] for row in read_rows("out/instances.csv")} == expected
    images = json.loads(Path("out/predictions.json").read_text())["images"]
    assert {image["file_name"]: image["status"] for image in images} == expected


def test_view_checks_option_disables_checks_for_one_call(blob_predictor, image_directory):
    assert not lv.count(image_directory, blob_predictor, overlays=False, view_checks=False).failed
    assert list(lv.count(image_directory, blob_predictor, overlays=False).failed) == ["covered.jpg"]


def test_blank_image_is_rejected_only_with_statistics(blob_predictor):
    image = np.full((96, 128, 3), 120, np.uint8)
    assert blob_predictor.predict_with_status(image).status == "occluded"
    metadata = blob_predictor.metadata.model_copy(update={"view_statistics": None})
    assert Predictor(blob_predictor.backend, metadata).predict_with_status(image).status == "blank"


def test_typical_tile_shows_animals_at_training_size(blob_predictor):
    image, centers = draw_blob_grid((600, 800), radius=8, spacing=50)
    masks = np.zeros((1, 600, 800), bool)
    x, y = centers[20]
    masks[0, y - 7 : y + 8, x - 7 : x + 8] = True
    tile = crop_typical_tile(image, lv.Instances.from_arrays(masks, [0], ["pig"]), blob_predictor.metadata)
    assert tile.original_size == (100, 100) and tile.pixels.shape == (IMAGE_SIZE, IMAGE_SIZE, 3)


def detect_one_animal(predictor, images, min_score):
    """Return a detection with a score of 0.5, whose embedding is the top-left pixel's color."""
    box = np.array([[8, 8, 40, 40]], np.float32)
    candidates = Candidates(
        box, np.array([0.5]), np.array([0]), lambda _: (np.ones((4, 4), np.float32), (8, 8, 40, 40))
    )
    assert min_score <= 0.5
    return [
        candidates._replace(embedding_maps=[np.tile(image[0, 0], (2, 2, 4)).astype(np.float32)]) for image in images
    ]


@pytest.mark.parametrize(("color", "expected"), [((200, 150, 150), "ok"), ((20, 200, 20), "unfamiliar")])
@pytest.mark.parametrize(("threshold", "instance_count"), [(0.1, 1), (0.9, 0)])
def test_unfamiliar_does_not_depend_on_threshold(monkeypatch, color, expected, threshold, instance_count):
    monkeypatch.setattr(Predictor, "detect_candidates", detect_one_animal)
    vectors = np.tile((200, 150, 150), 4) + np.random.default_rng(0).normal(0, 5, (30, 2, 12))
    vectors /= np.linalg.norm(vectors, axis=2, keepdims=True)
    training_images = [DetectionEmbeddings([v.astype(np.float32)], np.ones(2, np.float32)) for v in vectors]
    metadata = make_metadata("MPDFDetSeg")
    metadata.view_statistics = ViewStatistics(novelty=fit_novelty_statistics(training_images))
    image = draw_scene()[:64, :64].copy()
    image[0, 0] = color

    predictor = Predictor(
        SimpleNamespace(max_batch_size=1, to_numpy=np.asarray, image_resizer=None, postprocessor=None), metadata, "off"
    )
    instances, status = predictor.predict_with_status(image, threshold)
    assert (len(instances), status) == (instance_count, expected)


@pytest.mark.parametrize("architecture", ["MPDFDetSeg", "MaskRCNN"])
def test_stages_return_backbone_features_of_each_image(architecture):
    metadata = make_metadata(architecture)
    network = build_network(metadata).eval()
    images = np.stack([draw_scene(seed)[:32, :64] for seed in range(2)])
    with torch.no_grad():
        expected_maps = network.backbone(normalize_images(torch.from_numpy(images)))[2:4]
    _, candidates = Predictor(TorchBackend.from_live_network(network, "fp32"), metadata).detect_candidates(images, 1)
    for actual, expected in zip(candidates.embedding_maps, expected_maps, strict=True):
        torch.testing.assert_close(actual, expected[1].permute(1, 2, 0))
