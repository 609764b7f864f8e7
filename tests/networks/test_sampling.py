import pytest
import torch
from torchvision.ops import roi_align

from livestock_vision.networks.sampling import FeatureTable
from tests.support.networks import make_random_boxes


@pytest.mark.parametrize("sampling_ratio", [1, 2])
def test_sample_boxes_matches_roi_align(sampling_ratio):
    feature_maps = [torch.randn(3, 5, 16, 20), torch.randn(3, 5, 8, 10)]
    strides = [4, 8]
    boxes = make_random_boxes(9)
    image_indices = torch.randint(3, (9,))
    level_indices = torch.arange(9) % 2

    rois = torch.cat([image_indices[:, None], boxes], 1)
    outputs_by_level = [
        roi_align(feature_map, rois, 6, 1 / stride, sampling_ratio, aligned=True)
        for feature_map, stride in zip(feature_maps, strides, strict=True)
    ]
    expected = torch.stack(outputs_by_level)[level_indices, range(9)].flatten(2).mT
    table = FeatureTable.from_feature_maps(feature_maps, strides)
    actual = table.sample_boxes(image_indices, boxes, 6, level_indices, sampling_ratio)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
