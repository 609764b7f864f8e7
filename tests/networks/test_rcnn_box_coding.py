import torch
from torchvision.models.detection._utils import BoxCoder

from livestock_vision.networks.rcnn.box_coding import ROI_DELTA_STDS, decode_boxes, encode_boxes
from tests.support.networks import make_random_boxes


def test_box_coding_matches_torchvision_and_round_trips():
    boxes = make_random_boxes(50)
    anchors = make_random_boxes(50)
    box_deltas = encode_boxes(boxes, anchors, ROI_DELTA_STDS)
    expected_deltas = BoxCoder((10, 10, 5, 5)).encode_single(boxes, anchors)
    torch.testing.assert_close(box_deltas, expected_deltas, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(decode_boxes(box_deltas, anchors, ROI_DELTA_STDS), boxes, atol=1e-4, rtol=1e-4)
