"""A one-stage network with its pre- and post-processing, as one traceable module.

The module restates `media.resize` as tensor operations. Tests and the parity check compare the results.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torchvision.ops import nms

from livestock_vision.inference import mask_nms
from livestock_vision.inference.postprocessing import LOW_SCORE_THRESHOLD
from livestock_vision.inference.tensor_masks import suppress_duplicates
from livestock_vision.media.resize import PADDING_VALUE, STRIDE
from livestock_vision.networks.base import Network
from livestock_vision.networks.mpdf.network import MPDFNetwork
from livestock_vision.networks.stages import PROTOTYPE_STRIDE, Detections, RankedCells

# Mask NMS is quadratic in the candidates, and those with a low score affect only the tail of the AP.
MAX_LOW_SCORE_CANDIDATES = 500


class SingleGraph(nn.Module):
    """Maps one (1, H, W, 3) uint8 image of any size and a scalar threshold to `Detections` and the embedding maps."""

    def __init__(self, network: Network, image_size: int) -> None:
        super().__init__()
        assert isinstance(network, MPDFNetwork)
        self.network = network
        self.image_size = image_size

    def forward(self, image: Tensor, threshold: Tensor) -> tuple[Tensor, ...]:
        original_size = torch._shape_as_tensor(image)[1:3].float()
        size = (original_size * self.image_size / original_size.max()).round().clamp(min=1)
        batch_cells, embedding_maps = self.network.predict_cells(resize_and_pad(image, size))
        cells = RankedCells(*(field[0] for field in batch_cells))
        scale = (size / original_size).flip(0)
        boxes = cells.boxes.clamp(min=0).minimum(size.flip(0).repeat(2))

        indices = _select_candidates(boxes, cells.scores, cells.labels, threshold, self.image_size)
        boxes, scores, classes = boxes[indices], cells.scores[indices], cells.labels[indices]
        mask_logits = (cells.prototypes @ cells.coefficients[indices].T).permute(2, 0, 1)
        is_kept, _ = suppress_duplicates(boxes, boxes, classes, mask_logits)
        kept = (is_kept & (scores >= threshold)).nonzero()[:, 0]
        image_boxes = boxes[kept] / scale.repeat(2)
        detections = Detections(image_boxes, scores[kept], classes[kept], mask_logits[kept], scale / PROTOTYPE_STRIDE)
        return *detections, *embedding_maps


def resize_and_pad(image: Tensor, size: Tensor) -> Tensor:
    """Resize a (1, H, W, 3) uint8 image to the (2,) height and width in `size`, and pad it to `STRIDE`."""
    rows = _resize_first_axis(image[0].float(), size[0])
    pixels = _resize_first_axis(rows.transpose(0, 1), size[1]).transpose(0, 1)
    return pixels.round().to(torch.uint8)[None]


def _resize_first_axis(pixels: Tensor, length: Tensor) -> Tensor:
    """Average (N, M, 3) pixels over a window per output pixel, which is one input pixel wide when upsampling.

    That equals OpenCV's area and bilinear interpolation. ONNX's Resize has no area mode.
    """
    input_length = torch._shape_as_tensor(pixels)[0]
    ratio = input_length / length
    window_width = ratio.clamp(min=1)
    # As tensors, these lengths stay dynamic in the traced graph.
    padded_length: Any = ((length / STRIDE).ceil() * STRIDE).long()
    tap_count: Any = window_width.ceil().long() + 1
    positions = torch.arange(padded_length)[:, None]
    starts = (positions + 0.5) * ratio - window_width / 2
    taps = starts.floor() + torch.arange(tap_count)
    weights = ((taps + 1).minimum(starts + window_width) - taps.maximum(starts)).clamp(min=0) / window_width
    tap_pixels = pixels[taps.long().clamp(min=0).minimum(input_length - 1)]
    resized = (weights[:, None] @ tap_pixels.flatten(2)).view(-1, pixels.shape[1], 3)
    return torch.where(positions[..., None] < length, resized, PADDING_VALUE)


def _select_candidates(boxes: Tensor, scores: Tensor, classes: Tensor, threshold: Tensor, image_size: int) -> Tensor:
    """Return the cells that box NMS keeps, by descending score. There is at least one, so that no tensor is empty."""
    limit = (scores >= LOW_SCORE_THRESHOLD).sum() + MAX_LOW_SCORE_CANDIDATES
    count = (scores >= threshold).sum().minimum(limit).clamp(min=1)
    top_scores, indices = scores.topk(count)  # type: ignore[arg-type]
    class_offsets = classes[indices][:, None] * (image_size + 1.0)
    return indices[nms(boxes[indices] + class_offsets, top_scores, mask_nms.DUPLICATE_BOX_IOU)]
