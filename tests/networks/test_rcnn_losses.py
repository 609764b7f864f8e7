import pytest
import torch

from livestock_vision.networks.rcnn.losses import compute_box_head_losses, sample_mask_targets
from tests.support.networks import make_targets


def test_tuned_class_loss_is_minimal_when_score_equals_iou():
    def compute_class_loss(score):
        return compute_box_head_losses(
            class_logits=torch.stack([score, 1 - score]).log()[None],
            box_deltas=torch.zeros(1, 4),
            rois=torch.tensor([[0.0, 0, 10, 10]]),
            gt_boxes=torch.tensor([[0.0, 0, 10, 7]]),
            labels=torch.tensor([0]),
            is_valid=torch.tensor([True]),
            tuned=True,
        )["class"]

    assert min(torch.linspace(0.05, 0.95, 19), key=compute_class_loss) == pytest.approx(0.7)


def test_sample_mask_targets_resamples_mask_to_roi():
    targets = make_targets(torch.tensor([[10.0, 20, 30, 40]]), mask_size=56)
    targets.masks[0, 28:] = 0  # only the top half of the box is foreground
    rois = torch.tensor([[20.0, 10, 40, 50]] * 2)
    mask_targets = sample_mask_targets(targets, torch.tensor([0, -1]), rois, grid_size=4)
    assert mask_targets[0].round().tolist() == [[0, 0, 0, 0], [1, 1, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]]
    assert not mask_targets[1].any()
