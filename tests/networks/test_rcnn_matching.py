import torch
from torchvision.models.detection._utils import Matcher
from torchvision.ops import box_iou

from livestock_vision.networks.rcnn.matching import PaddedTargets, match_boxes, subsample_labels
from tests.support.networks import make_random_boxes, make_targets


def test_match_boxes_matches_torchvision():
    anchors = make_random_boxes(400)
    gt_boxes = make_random_boxes(45)
    targets = PaddedTargets.from_targets(make_targets(gt_boxes, [0] * 5 + [2] * 40), batch_size=3)
    matches = match_boxes(anchors[None], targets)
    assert not matches.iou[1].any()
    assert not matches.is_best_match[1].any()

    matcher = Matcher(0.7, 0.3, allow_low_quality_matches=True)
    for image_index, start, stop in ((0, 0, 5), (2, 5, 45)):
        expected_indices = matcher(box_iou(gt_boxes[start:stop], anchors))
        is_positive = (matches.iou[image_index] >= 0.7) | matches.is_best_match[image_index]
        assert torch.equal(is_positive, expected_indices >= 0)
        instance_indices = targets.instance_indices[image_index, matches.gt_indices[image_index]]
        assert torch.equal(instance_indices[is_positive], expected_indices[is_positive] + start)


def test_subsample_labels_limits_positives_and_fills_with_negatives():
    box_indices = torch.arange(100).expand(3, -1)
    is_positive = box_indices < torch.tensor([[30], [2], [1]])
    is_negative = box_indices >= torch.tensor([[50], [50], [97]])
    subsample = subsample_labels(is_positive, is_negative, num_samples=16, max_positives=4)
    assert subsample.is_positive.sum(1).tolist() == [4, 2, 1]
    assert subsample.is_valid.sum(1).tolist() == [16, 16, 4]
    assert torch.equal(is_positive.gather(1, subsample.indices) & subsample.is_valid, subsample.is_positive)
    assert is_negative.gather(1, subsample.indices)[subsample.is_valid & ~subsample.is_positive].all()
