import pytest
import torch

from livestock_vision.networks.mpdf.head import NUM_BINS, decode_boxes
from livestock_vision.networks.mpdf.losses import compute_distribution_loss


def test_distribution_loss_is_minimal_at_target_distance():
    logits = torch.zeros(1, 4, NUM_BINS, requires_grad=True)
    gt_distances = torch.tensor([[0.0, 2.25, 7.5, 14.9]])
    optimizer = torch.optim.Adam([logits], lr=0.5, betas=(0.5, 0.9))
    step_count = 200
    for step in range(step_count):
        optimizer.param_groups[0]["lr"] = 0.5 * (1 - step / step_count)
        optimizer.zero_grad()
        compute_distribution_loss(logits, gt_distances).backward()
        optimizer.step()
    boxes = decode_boxes(logits, centers=torch.tensor([[100.0, 100]]), strides=8)
    assert boxes[0].tolist() == pytest.approx([100, 82, 160, 219.2], abs=0.2)
