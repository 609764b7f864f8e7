import torch
from torch import nn
from transformers.models.detr.modeling_detr import DetrFrozenBatchNorm2d

from livestock_vision.pretrained.detector import _fuse_frozen_batch_norms


def test_fusing_batch_norms_preserves_output():
    torch.manual_seed(0)
    norm = DetrFrozenBatchNorm2d(4)
    for buffer in norm.buffers():
        buffer.uniform_(0.001, 1)
    model = nn.Sequential(nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), norm), nn.ReLU())
    images = torch.randn(1, 3, 8, 8)
    expected = model(images)

    _fuse_frozen_batch_norms(model)
    assert norm not in model.modules()
    torch.testing.assert_close(model(images), expected)
