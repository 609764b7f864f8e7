from contextlib import closing

import pytest

from livestock_vision.datasets.store import RecordState
from livestock_vision.labeling.embedding_cache import EmbeddingCache, estimate_file_size
from livestock_vision.labeling.embedding_worker import EmbeddingWorker
from livestock_vision.labeling.project import LabelingProject
from tests.support.environment import wait_until
from tests.support.labeling import create_unlabeled_dataset

pytestmark = pytest.mark.slow


def test_worker_prefetches_upcoming_images_within_cache_limit(dataset_directory, small_sam):
    project = LabelingProject(create_unlabeled_dataset(dataset_directory / "train", 8))
    images = list(project.images.values())
    images[3].state = images[4].state = RecordState.DONE
    entry_bytes = estimate_file_size(small_sam.embed_image(images[0].read_pixels()))
    cache = EmbeddingCache(small_sam, max_bytes=3.5 * entry_bytes)
    entry_paths = [cache.directory / cache.compute_key(image.path) for image in images]

    def wait_for_cached_indices(expected_indices):
        expected_existence = [index in expected_indices for index in range(len(images))]
        wait_until(lambda: [path.exists() for path in entry_paths] == expected_existence)
        wait_until(lambda: worker.active_image is None)
        assert [path.exists() for path in entry_paths] == expected_existence

    with closing(EmbeddingWorker(small_sam, cache)) as worker:
        for current_image, expected_indices in ((images[2], {2, 3, 5}), (images[6], {0, 6, 7})):
            worker.set_prefetch_queue([current_image, *project.list_upcoming_images(current_image, 20)])
            wait_for_cached_indices(expected_indices)
            assert sum(path.stat().st_size for path in cache.directory.iterdir()) <= cache.max_bytes


def test_pause_blocks_encoder_and_request_preempts_prefetch(dataset_directory, small_sam):
    project = LabelingProject(create_unlabeled_dataset(dataset_directory / "val", 2))
    prefetched_image, requested_image = project.images.values()
    encoded_images = []
    final_layer = small_sam._model.vision_encoder.backbone.blocks[-1].attn.proj
    with (
        closing(EmbeddingWorker(small_sam, EmbeddingCache(small_sam, max_bytes=1e9))) as worker,
        final_layer.register_forward_hook(lambda *_: encoded_images.append(worker.active_image)),
    ):
        with worker.pause():
            worker.set_prefetch_queue([prefetched_image])
            wait_until(lambda: worker.active_image is prefetched_image)
            assert worker.request_embedding(requested_image) is None
            assert not encoded_images
        wait_until(lambda: worker.request_embedding(requested_image))
        wait_until(lambda: worker.get_cached_embedding(prefetched_image))
    assert encoded_images == [requested_image, prefetched_image]


def test_request_succeeds_with_unwritable_cache(dataset_directory, small_sam, monkeypatch, caplog):
    [image] = LabelingProject(create_unlabeled_dataset(dataset_directory / "val", 1)).images.values()
    monkeypatch.setenv("LIVESTOCK_CACHE", str(image.path))  # A file, so the directory cannot be created.
    with closing(EmbeddingWorker(small_sam, EmbeddingCache(small_sam, max_bytes=1e9))) as worker:
        wait_until(lambda: worker.request_embedding(image))
    assert "cannot be cached" in caplog.text
