import numpy as np
import pytest
from pydantic import ValidationError

import livestock_vision as lv
from livestock_vision.checkpoints.view_statistics import EmbeddingDistribution, NoveltyStatistics
from livestock_vision.inference.novelty import (
    MIN_IMAGE_COUNT,
    DetectionEmbeddings,
    NoveltyScorer,
    fit_novelty_statistics,
    pool_embeddings,
)

CHANNELS = 48
PIG, COW, LIGHTING = np.eye(CHANNELS)[:3]


def generate_embeddings(rng, species, lighting=0.0, detection_count=6):
    vectors = species + lighting * LIGHTING + rng.normal(0, 0.05, (detection_count, CHANNELS))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    return DetectionEmbeddings([vectors.astype(np.float32)], rng.uniform(3, 4, detection_count).astype(np.float32))


@pytest.fixture(scope="module")
def training_images():
    rng = np.random.default_rng(0)
    return [generate_embeddings(rng, PIG, rng.normal(0, 0.3)) for _ in range(40)]


def test_only_other_species_is_unfamiliar(training_images):
    statistics = NoveltyStatistics.model_validate_json(fit_novelty_statistics(training_images).model_dump_json())
    scorer = NoveltyScorer(statistics)
    rng = np.random.default_rng(1)
    assert not any(scorer.is_unfamiliar(generate_embeddings(rng, PIG, lighting)) for lighting in (-0.4, 0, 0.4))
    assert scorer.is_unfamiliar(generate_embeddings(rng, COW))
    assert not scorer.is_unfamiliar(generate_embeddings(rng, COW, detection_count=0))


def test_familiar_distance_overrides_score(training_images):
    similar_breed = generate_embeddings(np.random.default_rng(1), PIG + 0.6 * COW)
    assert NoveltyScorer(fit_novelty_statistics(training_images)).is_unfamiliar(similar_breed)
    assert not NoveltyScorer(fit_novelty_statistics(training_images, 0.75)).is_unfamiliar(similar_breed)


def test_too_few_images_give_no_statistics(training_images):
    assert fit_novelty_statistics(training_images[: MIN_IMAGE_COUNT - 1]) is None


def test_identical_embeddings_give_finite_statistics():
    image = DetectionEmbeddings([np.tile(PIG, (3, 1)).astype(np.float32)], np.ones(3, np.float32))
    assert not NoveltyScorer(fit_novelty_statistics([image] * 30)).is_unfamiliar(image)


def test_pool_embeddings_averages_box_centers():
    embedding_map = np.zeros((4, 6, 2), np.float32)
    embedding_map[..., 0] = 1
    embedding_map[1:3, 3:5] = (0, 5)
    boxes = np.array([[44, 12, 84, 52], [0, 0, 1, 1]])
    np.testing.assert_allclose(pool_embeddings([embedding_map], 64, boxes).vectors[0], [[0, 1], [1, 0]])


def test_statistics_of_other_network_are_rejected(training_images):
    embeddings = DetectionEmbeddings([np.ones((1, 5), np.float32)], np.ones(1, np.float32))
    with pytest.raises(lv.InputError, match="another network"):
        NoveltyScorer(fit_novelty_statistics(training_images)).is_unfamiliar(embeddings)


@pytest.mark.parametrize("parameters", ["not base64!", "AAAA", "AAAAAAAAAAA="])
def test_schema_rejects_corrupt_parameters(parameters):
    with pytest.raises(ValidationError):
        EmbeddingDistribution(channels=2, parameters=parameters)
