import cv2
import numpy as np
import pytest

from livestock_vision.pretrained.point_masks import predict_point_masks
from livestock_vision.pretrained.sam import MaskPrediction
from livestock_vision.structures.masks import Mask
from tests.support.blob_model import draw_blob_grid


class MockSam:
    """Proposes the entire image with the best score, and the bright component under the point with a lower one."""

    def __init__(self):
        self.embedded_sizes = []

    def embed_image(self, image):
        self.embedded_sizes.append(image.shape[:2])
        return cv2.connectedComponents((image[..., 0] > 160).view(np.uint8))[1]

    def predict_candidate_masks(self, labels, point):
        component = labels == labels[int(point[1]), int(point[0])]
        ground = Mask.from_runs([0, labels.size], *labels.shape)
        return [MaskPrediction(ground, 0.99, None), MaskPrediction(Mask.from_array(component), 0.6, None)]


@pytest.mark.parametrize(("radius", "expected_sizes"), [(8, [(600, 1200), (512, 512)]), (60, [(600, 1200)])])
def test_small_animals_are_segmented_in_as_few_crops_as_cover_them(radius, expected_sizes):
    herd, centers = draw_blob_grid((300, 300), radius, spacing=140)
    points = np.add(centers, (600.5, 0.5))
    sam = MockSam()

    masks, approximate_count = predict_point_masks(sam, np.pad(herd, ((0, 300), (600, 300), (0, 0))), points)

    assert (sam.embedded_sizes, approximate_count) == (expected_sizes, 0)
    assert np.array([mask.centroid for mask in masks]) == pytest.approx(points)
    assert [mask.area for mask in masks] == pytest.approx([np.pi * radius**2] * 4, rel=0.05)


def test_inseparable_animals_get_one_disjoint_mask_each():
    image = np.zeros((200, 200, 3), np.uint8)
    image[90:110, 80:120] = 255
    points = np.array([(90.5, 100.5), (109.5, 100.5), (20.5, 20.5)])

    masks, approximate_count = predict_point_masks(MockSam(), image, points)

    assert approximate_count == 3
    assert np.array_equal([[mask.dense()[int(y), int(x)] for x, y in points] for mask in masks], np.eye(3))
    assert Mask.union(masks).area == sum(mask.area for mask in masks)
