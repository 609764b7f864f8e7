"""torchvision's `maskrcnn_resnet50_fpn` with random weights, adapted to this library's batches and `Instances`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pycocotools import mask as coco_mask
from torch import Tensor, nn
from torchvision.models.detection import maskrcnn_resnet50_fpn
from torchvision.utils import draw_segmentation_masks

from livestock_vision.datamodules.batches import TrainTargets
from livestock_vision.media.images import ImageArray, read_image, write_jpeg
from livestock_vision.structures.instances import Instances


def build_peer(num_classes: int, image_size: int, min_score: float) -> Any:
    torch.manual_seed(0)
    return maskrcnn_resnet50_fpn(
        weights_backbone=None,
        num_classes=num_classes + 1,  # torchvision's label 0 is the background
        min_size=image_size,
        max_size=image_size,
        box_score_thresh=min_score,
    )


class _BFloat16Wrapper(nn.Module):
    """Runs a module channels-last under bf16 autocast, and returns fp32."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Any:
        with torch.autocast("cpu", torch.bfloat16):
            output = self.module(x.contiguous(memory_format=torch.channels_last))
        if isinstance(output, dict):
            return {name: feature_map.float() for name, feature_map in output.items()}
        return output.float()


def enable_bf16(peer: Any) -> None:
    """Run the expensive layers in bf16. Boxes, scores and losses stay in fp32, as in this library's networks."""
    heads = peer.roi_heads
    peer.backbone = _BFloat16Wrapper(peer.backbone)
    peer.rpn.head.conv = _BFloat16Wrapper(peer.rpn.head.conv)
    heads.box_head = _BFloat16Wrapper(heads.box_head)
    heads.mask_head = _BFloat16Wrapper(heads.mask_head)
    heads.mask_predictor.conv5_mask = _BFloat16Wrapper(heads.mask_predictor.conv5_mask)


def convert_training_batch(images: Tensor, targets: TrainTargets) -> tuple[list[Tensor], list[dict[str, Tensor]]]:
    """Convert a batch of `TrainDataset` to float images and dense targets whose labels start at 1."""
    return list(images / 255), [target | {"labels": target["labels"] + 1} for target in targets]


@torch.inference_mode()
def predict_tensors(peer: Any, image: ImageArray) -> dict[str, Tensor]:
    return peer.eval()([_to_channels_first(image) / 255])[0]


def predict_instances(peer: Any, image: ImageArray, class_names: Sequence[str]) -> Instances:
    output = predict_tensors(peer, image)
    return Instances.from_arrays(output["masks"][:, 0] > 0.5, output["labels"] - 1, class_names, output["scores"])


def process_image_file(peer: Any, path: Path, output_type: str, output_directory: Path) -> int:
    """Predict on an image file and return the number of detections.

    Args:
        peer: The result of `build_peer`.
        path: The image file.
        output_type: "counts" only predicts, "masks" also encodes the masks as RLE, and "overlays" also writes a JPEG.
        output_directory: The directory for that JPEG.
    """
    image = read_image(path)
    mask_probabilities = predict_tensors(peer, image)["masks"][:, 0]
    if output_type != "counts":
        for probabilities in mask_probabilities:
            coco_mask.encode(np.asfortranarray((probabilities > 0.5).numpy().view(np.uint8)))
    if output_type == "overlays":
        overlay = draw_segmentation_masks(_to_channels_first(image), mask_probabilities > 0.5)
        write_jpeg(output_directory / "overlay.jpg", overlay.permute(1, 2, 0).numpy())
    return len(mask_probabilities)


def _to_channels_first(image: ImageArray) -> Tensor:
    return torch.from_numpy(image.copy()).permute(2, 0, 1)
