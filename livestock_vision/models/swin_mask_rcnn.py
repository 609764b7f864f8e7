"""Swin Mask R-CNN."""

from typing import Any

from livestock_vision.models.mask_rcnn import MaskRCNN
from livestock_vision.models.two_stage import MaskSize


class SwinMaskRCNN(MaskRCNN):
    """The horse paper's model: `MaskRCNN` on a pretrained Swin-T, with high-resolution masks for body measurement."""

    architecture = "SwinMaskRCNN"

    def __init__(
        self,
        backbone: str = "swin_tiny_patch4_window7_224.ms_in1k",
        learning_rate: float = 0.0006,
        layer_decay: float = 0.7,
        mask_size: MaskSize = 224,
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone, learning_rate=learning_rate, layer_decay=layer_decay, mask_size=mask_size, **kwargs)
