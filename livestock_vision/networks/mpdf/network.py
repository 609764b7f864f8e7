"""MPDF-DetSeg: YOLO11-seg with DWEResBlocks, an MPDFPN neck and the MPDIoU loss. See docs/mpdf-detseg.md."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from livestock_vision.networks.backbone_factory import create_backbone
from livestock_vision.networks.backbones import PretrainedBackbone
from livestock_vision.networks.base import Network, StageFunction, Targets, normalize_images
from livestock_vision.networks.box_overlap import BoxLossType
from livestock_vision.networks.layers import flatten_cells
from livestock_vision.networks.mpdf.assignment import assign_cells
from livestock_vision.networks.mpdf.backbone import MODEL_SCALES, MPDFBackbone, append_context_block
from livestock_vision.networks.mpdf.head import Head, HeadOutput, decode_boxes
from livestock_vision.networks.mpdf.losses import LOSS_WEIGHTS, compute_mpdf_losses
from livestock_vision.networks.mpdf.neck import MPDFPN, YOLO11Neck
from livestock_vision.networks.stages import (
    CELL_STRIDES,
    DECODE_CELLS_STAGES,
    OneStageFeatures,
    RankedCells,
    StageName,
)


class MPDFNetwork(Network):
    """The one-stage network. Checkpoints store the names of its keyword arguments.

    Args:
        num_classes: The number of classes, with no background class.
        size: A key of `MODEL_SCALES`.
        dwe_blocks: Use DWEResBlocks as the backbone's stages.
        mpdfpn: Use the MPDFPN neck instead of YOLO11's.
        box_loss: The box regression loss.
        backbone: A pretrained model that replaces the paper's backbone.
        dice_loss: Add the Dice loss to the mask loss.
        frozen_stem: Freeze a timm backbone up to stride 4.
        freeze_backbone: Freeze the pretrained model.
        backbone_config: The architecture of `backbone`, if that is a DINOv2 model.
    """

    def __init__(
        self,
        num_classes: int,
        size: str = "s",
        dwe_blocks: bool = True,
        mpdfpn: bool = True,
        box_loss: BoxLossType = "mpdiou",
        backbone: str | None = None,
        dice_loss: bool = False,
        frozen_stem: bool = False,
        freeze_backbone: bool = False,
        backbone_config: dict[str, int] | None = None,
    ) -> None:
        super().__init__()
        scale = MODEL_SCALES[size]
        if backbone:
            detail_channels = scale.scale_channels(128) // 2
            self.backbone = create_backbone(backbone, backbone_config, freeze_backbone, frozen_stem, detail_channels)
            append_context_block(self.backbone, scale)
        else:
            self.backbone = MPDFBackbone(scale, dwe_blocks)
        neck_class = MPDFPN if mpdfpn else YOLO11Neck
        self.neck = neck_class(scale, self.backbone.channels)
        self.head = Head(self.neck.channels, num_classes)
        self.box_loss_type = box_loss
        self.use_dice_loss = dice_loss

    def forward_features(self, images: Tensor) -> list[Tensor]:
        """Return the neck's feature maps for (B, H, W, 3) uint8 images."""
        return self.neck(self.backbone(normalize_images(images)))

    def forward(self, images: Tensor) -> HeadOutput:
        return self.head(self.forward_features(images))

    def get_mask_target_size(self, image_size: int) -> int:
        # One sample per prototype cell for an instance that spans a quarter of the image.
        return max(image_size // 16, 20)

    def get_parameter_depths(self) -> dict[nn.Parameter, int]:
        if isinstance(self.backbone, PretrainedBackbone):
            return dict.fromkeys(self.backbone.body.parameters(), 1)
        return {}

    def get_class_specific_layers(self) -> dict[str, int]:
        return {f"head.class_branches.{level}.predictor": 1 for level in range(len(CELL_STRIDES))}

    def forward_static(self, images: Tensor, targets: Targets) -> tuple[Tensor, ...]:
        output = self(images)
        with torch.autocast(images.device.type, enabled=False):
            losses = compute_mpdf_losses(output, targets, self.box_loss_type, self.use_dice_loss)
        return tuple(losses[name] for name in LOSS_WEIGHTS)

    def finish_losses(self, images: Tensor, targets: Targets, outputs: Sequence[Tensor]) -> dict[str, Tensor]:
        return dict(zip(LOSS_WEIGHTS, outputs, strict=True))

    def compute_class_logit_sums(self, images: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        # Each detection is attributed to the cells that training would assign to it.
        output = self(images)
        detections = Targets(torch.zeros_like(labels), boxes, labels, masks=boxes.new_empty(len(boxes), 0, 0))
        cell_boxes = decode_boxes(output.distance_logits, output.centers, output.strides)
        assignment = assign_cells(cell_boxes, output.class_logits, output.centers, detections)
        cell_logits = output.class_logits[0, assignment.cell_indices, labels[:, None]]
        detection_logits = (cell_logits * assignment.target_scores).sum(1)
        num_classes = output.class_logits.shape[-1]
        return detection_logits.new_zeros(num_classes).index_add(0, labels, detection_logits)

    def get_stages(self) -> dict[StageName, StageFunction]:
        stages: dict[StageName, StageFunction] = {StageName.EXTRACT_FEATURES: self._extract_features}
        for level, stride in enumerate(CELL_STRIDES):
            stages[DECODE_CELLS_STAGES[stride]] = partial(self.head.decode_cells, level)
        stages[StageName.COMPUTE_PROTOTYPES] = self.head.compute_prototypes
        return stages

    def get_dense_stages(self) -> dict[StageName, StageFunction]:
        return {StageName.EXTRACT_FEATURES: self._rank_cells}

    def _extract_features(self, images: Tensor) -> tuple[Tensor, ...]:
        backbone_maps, embedding_maps = self.backbone.forward_with_embeddings(normalize_images(images))
        feature_maps = self.neck(backbone_maps)
        logits, labels = self.head.classify_cells(feature_maps).max(-1)
        return *OneStageFeatures(logits.sigmoid(), labels, *map(flatten_cells, feature_maps)), *embedding_maps

    def predict_cells(self, images: Tensor) -> tuple[RankedCells, list[Tensor]]:
        """Return all cells, in the order of the grid instead of by score, and the embedding maps."""
        backbone_maps, embedding_maps = self.backbone.forward_with_embeddings(normalize_images(images))
        output = self.head(self.neck(backbone_maps))
        logits, labels = output.class_logits.max(-1)
        boxes = decode_boxes(output.distance_logits, output.centers, output.strides)
        prototypes = output.prototypes.permute(0, 2, 3, 1).float()
        return RankedCells(logits.sigmoid(), labels, boxes, output.coefficients, prototypes), embedding_maps

    def _rank_cells(self, images: Tensor) -> tuple[Tensor, ...]:
        cells, embedding_maps = self.predict_cells(images)
        if torch.jit.is_tracing():  # The exporter rejects `stable`, and ONNX's sort is stable without it.
            scores, order = cells.scores.sort(dim=1, descending=True)
        else:
            scores, order = cells.scores.sort(dim=1, descending=True, stable=True)
        ranked_cells = cells._replace(
            scores=scores,
            labels=cells.labels.gather(1, order),
            boxes=cells.boxes.gather(1, order[..., None].expand_as(cells.boxes)),
            coefficients=cells.coefficients.gather(1, order[..., None].expand_as(cells.coefficients)),
        )
        return *ranked_cells, *embedding_maps
