"""Datasets, an in-process server and an HTTP client for the labeling tests."""

import http.client
import json
import shutil
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from livestock_vision.labeling.app import build_app
from livestock_vision.labeling.embedding_cache import EmbeddingCache
from livestock_vision.labeling.embedding_worker import EmbeddingWorker
from livestock_vision.labeling.project import LabelingProject
from livestock_vision.pretrained.sam import ImageEmbedding, MaskPrediction
from livestock_vision.structures.masks import Mask
from livestock_vision.web.server import HOST, create_listener, serve_in_thread

# The height and width of the images in `dataset_directory`.
IMAGE_SIZE = (90, 120)


def make_rectangle_mask(left, top, right, bottom):
    return Mask.from_crop(np.ones((bottom - top, right - left), bool), left, top, *IMAGE_SIZE)


class MockSam:
    """Segments a fixed list of masks, whatever the image.

    Attributes:
        objects: The masks that a click can select, the most likely first.
        corrected_mask: The prediction for any prompt that includes a mask. Defaults to that mask and the clicked ones.
    """

    name = "mock-sam"
    device = "cpu"
    precision = "fp32"
    directory = Path("mock-sam")

    def __init__(self, objects):
        self.objects = objects
        self.corrected_mask = None

    def embed_image(self, image, before_layer):
        return ImageEmbedding([], image.shape[:2])

    def convert_mask_to_logits(self, mask):
        return mask

    def predict_candidate_masks(self, embedding, positive_points, negative_points):
        x, y = map(int, positive_points[-1])
        return [MaskPrediction(mask, 1, None) for mask in self.objects if mask.dense()[y, x]]

    def predict_mask(self, embedding, positive_points, negative_points, box, mask_logits):
        point = positive_points[-1] if positive_points else np.reshape(box, (2, 2)).mean(axis=0)
        masks = [prediction.mask for prediction in self.predict_candidate_masks(embedding, [point], [])[:1]]
        if mask_logits is not None:
            masks = [self.corrected_mask] if self.corrected_mask else [mask_logits, *masks]
        return MaskPrediction(Mask.union([Mask.empty(*IMAGE_SIZE), *masks]), 1, None)


def create_unlabeled_dataset(source_directory, image_count):
    """Copy the first images of `source_directory` to `pen/0.jpg`, `pen/1.jpg` and so on. Return the directory."""
    root = Path("pen").resolve()
    root.mkdir()
    for index, path in enumerate(sorted(source_directory.glob("*.jpg"))[:image_count]):
        shutil.copy(path, root / f"{index}.jpg")
    return root


@contextmanager
def serve_dataset(root, sam):
    """Run the labeling server on a thread, which starts faster than the command. Yield its port."""
    project = LabelingProject(root)
    project.add_class("pig")
    with (
        create_listener(0) as listener,
        closing(EmbeddingWorker(sam, EmbeddingCache(sam, max_bytes=1e8))) as worker,
        serve_in_thread(build_app(project, worker, on_shutdown=lambda: None), listener),
    ):
        yield listener.getsockname()[1]


def send_request(port, method, path, body=None, headers=None):
    """Send `body` as JSON. Return the status code and the response body."""
    with closing(http.client.HTTPConnection(HOST, port)) as connection:
        encoded_body = None if body is None else json.dumps(body)
        connection.request(method, path, encoded_body, {"Content-Type": "application/json", **(headers or {})})
        response = connection.getresponse()
        return response.status, response.read()


def fetch_image_urls(port):
    """Return the URL path prefix of each image's routes, in display order."""
    _, body = send_request(port, "GET", "/api/project")
    return [f"/api/images/{image['id']}" for image in json.loads(body)["images"]]
