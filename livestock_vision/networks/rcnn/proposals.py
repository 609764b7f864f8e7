"""The region proposal network (RPN)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torchvision.ops import clip_boxes_to_image, nms

from livestock_vision.networks.layers import Float32Linear, compute_cell_centers, flatten_cells
from livestock_vision.networks.rcnn.box_coding import decode_boxes
from livestock_vision.networks.stages import CANDIDATES_PER_PROPOSAL, PROPOSAL_IOU

# The RPN skips the stride-4 level, where it would cost as much as the entire backbone. Two anchor scales per level
# compensate for that, so that anchors range from 24 to 288 pixels.
RPN_STRIDES = (8, 16, 32, 64)
ANCHOR_SCALES = (3.0, 4.5)  # in strides
ANCHOR_ASPECT_RATIOS = (0.5, 1, 2)
_OUTPUTS_PER_ANCHOR = 5  # the objectness logit and four box deltas


class RPNOutput(NamedTuple):
    anchors: Tensor  # (A, 4)
    objectness_logits: Tensor  # (B, A)
    box_deltas: Tensor  # (B, A, 4)


class RegionProposalNetwork(nn.Module):
    """Predicts an `RPNOutput` from one (B, channels, h, w) feature map at each of `RPN_STRIDES`."""

    anchor_sizes: Tensor

    def __init__(self, channels: int, initial_objectness_logit: float) -> None:
        super().__init__()
        anchor_sizes = [
            (scale / ratio**0.5, scale * ratio**0.5) for scale in ANCHOR_SCALES for ratio in ANCHOR_ASPECT_RATIOS
        ]
        self.register_buffer("anchor_sizes", torch.tensor(anchor_sizes), persistent=False)
        self.conv = nn.Conv2d(channels, channels, 3, padding=1)
        self.predictor = Float32Linear(channels, len(anchor_sizes) * _OUTPUTS_PER_ANCHOR)
        for layer in (self.conv, self.predictor):
            nn.init.normal_(layer.weight, std=0.01)
        nn.init.zeros_(self.predictor.bias)
        nn.init.constant_(self.predictor.bias[::_OUTPUTS_PER_ANCHOR], initial_objectness_logit)

    def forward(self, feature_maps: list[Tensor]) -> RPNOutput:
        hidden = torch.cat([flatten_cells(F.relu(self.conv(feature_map))) for feature_map in feature_maps], 1)
        output = self.predictor(hidden).view(len(hidden), -1, _OUTPUTS_PER_ANCHOR)
        return RPNOutput(self._generate_anchors(feature_maps), output[..., 0], output[..., 1:])

    def _generate_anchors(self, feature_maps: list[Tensor]) -> Tensor:
        anchors = []
        for feature_map, stride in zip(feature_maps, RPN_STRIDES, strict=True):
            centers = compute_cell_centers(feature_map)[:, None]
            level_anchors = torch.cat([centers - self.anchor_sizes / 2, centers + self.anchor_sizes / 2], -1)
            anchors.append(level_anchors.view(-1, 4) * stride)
        return torch.cat(anchors)


@torch.no_grad()
def select_proposals(output: RPNOutput, image_size: tuple[int, int], max_proposals: int) -> list[Tensor]:
    """Return the highest-scoring boxes of each image after NMS, as (P, 4) with P <= `max_proposals`, for training."""
    candidate_count = min(CANDIDATES_PER_PROPOSAL * max_proposals, output.objectness_logits.shape[1])
    logits, anchor_indices = output.objectness_logits.topk(candidate_count)
    box_deltas = output.box_deltas.gather(1, anchor_indices[..., None].expand(-1, -1, 4))
    boxes = clip_boxes_to_image(decode_boxes(box_deltas, output.anchors[anchor_indices]), image_size)
    proposals = []
    for image_boxes, image_logits in zip(boxes, logits, strict=True):
        kept_indices = nms(image_boxes, image_logits, PROPOSAL_IOU)[:max_proposals]
        proposals.append(image_boxes[kept_indices])
    return proposals
