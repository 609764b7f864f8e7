"""MPDF-DetSeg."""

from collections.abc import Sequence
from typing import Literal

from livestock_vision.errors import InputError
from livestock_vision.models.base import SegmentationModule
from livestock_vision.networks.box_overlap import BoxLossType


class MPDFDetSeg(SegmentationModule):
    """The deer paper's one-stage model. Without `dwe_blocks` and `mpdfpn`, and with `ciou`, it is YOLO11-seg.

    Args:
        size: The network scale; the paper uses `s`.
        dwe_blocks: Use DWEResBlocks in the backbone's stages.
        mpdfpn: Use the multipath neck.
        box_loss: The IoU-based box loss.
        learning_rate: The peak learning rate.
        weight_decay: AdamW's weight decay, which excludes biases and normalization layers.
        backbone: A timm model name, or a DINOv2 model's hub name or directory, to replace the paper's backbone.
        pretrained: Initialize `backbone` with its published weights, which are downloaded once.
        layer_decay: The learning rate of `backbone`, as a fraction of `learning_rate`.
        teacher: The name or directory of a DINOv2 model, whose features are distilled into the backbone.
        dice_loss: Add the Dice loss to the mask cross-entropy.
        frozen_stem: Freeze a pretrained backbone up to stride 4, where training is slowest and gains least.
        classes: The class names. By default they come from the data module or the checkpoint.
        image_size: Without a data module, the size that each image's longest side is resized to.
            By default that of the first training batch.
        freeze_backbone: Train only the layers after the pretrained `backbone`. By default off.
        muon: Optimize the weight matrices with Muon, which converges in fewer steps than AdamW.
    """

    architecture = "MPDFDetSeg"

    def __init__(
        self,
        size: Literal["t", "n", "s", "m"] = "s",
        dwe_blocks: bool = True,
        mpdfpn: bool = True,
        box_loss: BoxLossType = "mpdiou",
        learning_rate: float = 0.002,
        weight_decay: float = 0.05,
        backbone: str | None = None,
        pretrained: bool = True,
        layer_decay: float = 0.5,
        teacher: str | None = None,
        dice_loss: bool = False,
        frozen_stem: bool = False,
        classes: Sequence[str] | None = None,
        image_size: int | None = None,
        freeze_backbone: bool | None = None,
        muon: bool = False,
    ) -> None:
        has_pretrained_backbone = pretrained and backbone is not None
        if freeze_backbone and backbone is None:
            raise InputError("--model.freeze_backbone requires a pretrained --model.backbone.")
        super().__init__(
            network_options={
                "size": size,
                "dwe_blocks": dwe_blocks,
                "mpdfpn": mpdfpn,
                "backbone": backbone,
                "box_loss": box_loss,
                "dice_loss": dice_loss,
                "frozen_stem": frozen_stem if has_pretrained_backbone else None,
                "freeze_backbone": freeze_backbone if pretrained else None,
            },
            learning_rate=learning_rate,
            weight_decay=weight_decay,
            schedule="linear",
            layer_decay=layer_decay,
            muon=muon,
            pretrained=has_pretrained_backbone,
            teacher=teacher,
            classes=classes,
            image_size=image_size,
        )
        # Without `classes`, load_from_checkpoint builds from the metadata and downloads no weights.
        self.save_hyperparameters(ignore="classes")
