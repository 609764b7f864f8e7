"""Mask R-CNN on a pretrained backbone."""

from collections.abc import Sequence

from livestock_vision.models.two_stage import MaskSize, TwoStageModule
from livestock_vision.optim.lr_scheduler import DecayType


class MaskRCNN(TwoStageModule):
    """Mask R-CNN on a pretrained backbone.

    Args:
        backbone: A timm model name, or a DINOv2 model's hub name or directory.
        pretrained: Initialize `backbone` with its published weights, which are downloaded once.
        proposals: The minimum number of proposals per image in inference. By default derived from the dataset.
        regions: The number of RoIs per image that the box head trains on. By default derived from the dataset.
        mask_regions: The number of RoIs per image that the mask head trains on. By default derived from the dataset.
        learning_rate: The peak learning rate.
        weight_decay: AdamW's weight decay, which excludes biases and normalization layers.
        schedule: After the warm-up, a `linear` decay or the pig paper's two `steps`.
        layer_decay: The learning rate of each backbone block relative to the next block's.
        tuned_heads: Normalize the FPN and the heads, and use IoU-aware losses. On by default; the papers' is off.
        mask_size: The side length of each predicted mask.
        teacher: The name or directory of a DINOv2 model, whose features are distilled into the backbone.
        classes: The class names. By default they come from the data module or the checkpoint.
        image_size: Without a data module, the size that each image's longest side is resized to.
            By default that of the first training batch.
        freeze_backbone: Train only the layers after the pretrained `backbone`. By default off.
        muon: Optimize the weight matrices with Muon, which converges in fewer steps than AdamW.
    """

    architecture = "MaskRCNN"

    def __init__(
        self,
        backbone: str = "resnet50",
        pretrained: bool = True,
        proposals: int | None = None,
        regions: int | None = None,
        mask_regions: int | None = None,
        learning_rate: float = 0.0005,
        weight_decay: float = 0.05,
        schedule: DecayType = "linear",
        layer_decay: float = 1.0,
        tuned_heads: bool | None = None,
        mask_size: MaskSize = 28,
        teacher: str | None = None,
        classes: Sequence[str] | None = None,
        image_size: int | None = None,
        freeze_backbone: bool | None = None,
        muon: bool = False,
    ) -> None:
        super().__init__(
            network_options={
                "backbone": backbone,
                "freeze_backbone": freeze_backbone if pretrained else None,
                "proposals": proposals,
                "regions": regions,
                "mask_regions": mask_regions,
                "tuned_heads": tuned_heads,
                "mask_size": mask_size,
            },
            learning_rate=learning_rate,
            weight_decay=weight_decay,
            schedule=schedule,
            layer_decay=layer_decay,
            muon=muon,
            pretrained=pretrained,
            teacher=teacher,
            classes=classes,
            image_size=image_size,
        )
        self.save_hyperparameters(ignore="classes")
