"""Mask R-CNN with a feature pyramid (He et al., 2017) on any backbone, with heads sized for a CPU."""

import math
from collections.abc import Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads
from torchvision.ops import FeaturePyramidNetwork
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from livestock_vision.networks.backbone_factory import create_backbone
from livestock_vision.networks.backbones import STRIDES, Backbone
from livestock_vision.networks.base import Network, StageFunction, Targets, normalize_images
from livestock_vision.networks.layers import Float32Linear
from livestock_vision.networks.rcnn.box_coding import ROI_DELTA_STDS, decode_boxes
from livestock_vision.networks.rcnn.icnet import ICNetBackbone
from livestock_vision.networks.rcnn.losses import (
    compute_box_head_losses,
    compute_mask_loss,
    compute_rpn_losses,
    compute_tuned_rpn_losses,
    sample_mask_targets,
)
from livestock_vision.networks.rcnn.mask_upsampler import MaskUpsampler, compute_mask_boxes, expand_boxes
from livestock_vision.networks.rcnn.matching import PaddedTargets, match_boxes, subsample_labels
from livestock_vision.networks.rcnn.proposals import RegionProposalNetwork, RPNOutput, select_proposals
from livestock_vision.networks.sampling import FeatureTable
from livestock_vision.networks.stages import (
    COARSE_MASK_SIZE,
    ClassifiedBoxes,
    CoarseMasks,
    PooledBoxes,
    PooledDetails,
    PooledMasks,
    RefinedMasks,
    StageName,
    TwoStageFeatures,
    get_refinement_stages,
    omit_missing_outputs,
)

FPN_CHANNELS = 256
BOX_HEAD_CHANNELS = 1024
BOX_POOL_SIZE = 7
MASK_POOL_SIZE = 14
POSITIVE_ROI_IOU = 0.5


class _RoIFeatures(NamedTuple):
    """The tables that the heads sample inside RoIs."""

    pyramid: FeatureTable
    detail_sources: list[FeatureTable]  # empty without a mask upsampler


class _TrainingRoIs(NamedTuple):
    """R sampled RoIs for each of B images, with positives first in random order."""

    image_indices: Tensor  # (B, R)
    boxes: Tensor  # (B, R, 4)
    gt_boxes: Tensor  # (B, R, 4)
    instance_indices: Tensor  # (B, R) into the `Targets`, or -1
    labels: Tensor  # (B, R); num_classes for the background
    is_positive: Tensor  # (B, R)
    is_valid: Tensor  # (B, R); False for padding


class MaskRCNNNetwork(Network):
    """The two-stage network. Checkpoints store the names of its keyword arguments.

    Args:
        backbone: The feature extractor.
        num_classes: The number of classes, with no background class.
        proposals: The minimum number of proposals per image that the box head receives in inference.
        regions: The number of RoIs per image that the box head trains on. At most a quarter are positive.
        mask_regions: The maximum number of those RoIs per image that the mask head trains on.
        tuned_heads: Add normalization layers to the pyramid and the heads, and use the IoU-aware losses.
        mask_size: The side length of the mask logits. Sizes above 28 add a `MaskUpsampler`.
    """

    def __init__(
        self,
        backbone: Backbone,
        num_classes: int,
        proposals: int,
        regions: int,
        mask_regions: int,
        tuned_heads: bool = False,
        mask_size: int = COARSE_MASK_SIZE,
    ) -> None:
        super().__init__()
        self.num_classes = num_classes
        self.proposals_per_image = proposals
        self.rois_per_image = regions
        self.mask_rois_per_image = mask_regions
        self.tuned_heads = tuned_heads
        self.mask_size = mask_size

        norm_layer = nn.BatchNorm2d if tuned_heads else None
        self.backbone = backbone
        self.fpn = FeaturePyramidNetwork(backbone.channels, FPN_CHANNELS, LastLevelMaxPool(), norm_layer)
        self.rpn = RegionProposalNetwork(FPN_CHANNELS, initial_objectness_logit=-4 if tuned_heads else 0)
        self.box_head = nn.Sequential(
            nn.Linear(BOX_POOL_SIZE**2 * FPN_CHANNELS, BOX_HEAD_CHANNELS),
            nn.ReLU(),
            nn.Linear(BOX_HEAD_CHANNELS, BOX_HEAD_CHANNELS),
            nn.ReLU(),
        )
        if tuned_heads:
            self.box_head.insert(1, nn.LayerNorm(BOX_HEAD_CHANNELS))
        self.class_predictor = Float32Linear(BOX_HEAD_CHANNELS, num_classes + 1)  # the background is last
        self.box_predictor = Float32Linear(BOX_HEAD_CHANNELS, num_classes * 4)
        self.mask_head = nn.Sequential(
            MaskRCNNHeads(FPN_CHANNELS, (FPN_CHANNELS,) * 4, dilation=1, norm_layer=norm_layer),
            nn.ConvTranspose2d(FPN_CHANNELS, FPN_CHANNELS, 2, stride=2),
            nn.ReLU(),
        )
        self.mask_predictor = Float32Linear(FPN_CHANNELS, num_classes)
        self.mask_upsampler = MaskUpsampler(FPN_CHANNELS, mask_size) if mask_size > COARSE_MASK_SIZE else None
        for layer, std in ((self.class_predictor, 0.01), (self.box_predictor, 0.001), (self.mask_predictor, 0.01)):
            nn.init.normal_(layer.weight, std=std)
            nn.init.zeros_(layer.bias)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return the pyramid's (B, FPN_CHANNELS, h, w) feature maps at strides 4 to 64."""
        return self._forward_fpn(self.backbone(normalize_images(images)))

    def _forward_fpn(self, backbone_maps: list[Tensor]) -> list[Tensor]:
        pyramid = self.fpn({str(level): feature_map for level, feature_map in enumerate(backbone_maps)})
        return list(pyramid.values())

    def get_mask_target_size(self, image_size: int) -> int:
        return 2 * self.mask_size

    def get_parameter_depths(self) -> dict[nn.Parameter, int]:
        groups = self.backbone.group_parameters_by_block()
        return {parameter: len(groups) - index for index, group in enumerate(groups) for parameter in group}

    def get_class_specific_layers(self) -> dict[str, int]:
        return {"class_predictor": 1, "box_predictor": 4, "mask_predictor": 1}

    def _forward_rpn(self, images: Tensor, feature_maps: list[Tensor]) -> tuple[_RoIFeatures, RPNOutput]:
        detail_sources = []
        if self.mask_upsampler is not None:
            detail_sources = self.mask_upsampler.build_detail_sources(normalize_images(images), feature_maps[0])
        pyramid = FeatureTable.from_feature_maps(feature_maps[:-1], STRIDES)
        return _RoIFeatures(pyramid, detail_sources), self.rpn(feature_maps[1:])

    def _forward_box_head(self, pooled_features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (N, K + 1) class logits and the (N, K, 4) box deltas of N pooled RoIs."""
        hidden = self.box_head(pooled_features.flatten(1))
        return self.class_predictor(hidden), self.box_predictor(hidden).view(-1, self.num_classes, 4)

    def _forward_mask_head(self, pooled_features: Tensor, labels: Tensor) -> CoarseMasks:
        """Return the mask logits of N pooled RoIs for the classes in `labels`, and the features they come from."""
        feature_maps = pooled_features.view(-1, MASK_POOL_SIZE, MASK_POOL_SIZE, FPN_CHANNELS).permute(0, 3, 1, 2)
        hidden = self.mask_head(feature_maps)
        logits = self.mask_predictor(hidden.permute(0, 2, 3, 1))
        label_indices = labels.view(-1, 1, 1, 1).expand(-1, COARSE_MASK_SIZE, COARSE_MASK_SIZE, 1)
        return CoarseMasks(logits.gather(3, label_indices)[..., 0], hidden)

    # Training

    def forward_static(self, images: Tensor, targets: Targets) -> tuple[Tensor, ...]:
        return tuple(self(images))

    def finish_losses(self, images: Tensor, targets: Targets, outputs: Sequence[Tensor]) -> dict[str, Tensor]:
        features, rpn_output = self._forward_rpn(images, list(outputs))
        padded_targets = PaddedTargets.from_targets(targets, len(images))
        if self.tuned_heads:
            losses = compute_tuned_rpn_losses(rpn_output, padded_targets)
        else:
            losses = compute_rpn_losses(rpn_output, padded_targets)
        image_size = (images.shape[1], images.shape[2])
        proposals = select_proposals(rpn_output, image_size, 2 * self.rois_per_image)
        rois = self._sample_rois(proposals, padded_targets, targets.labels)
        losses |= self._compute_box_head_losses(features, rois)
        losses["mask"] = self._compute_mask_head_loss(features, rois, targets)
        return losses

    def _sample_rois(self, proposals: list[Tensor], targets: PaddedTargets, gt_labels: Tensor) -> _TrainingRoIs:
        # The ground-truth boxes are candidates too, so that the heads get positives before the RPN is trained.
        candidates = torch.cat([targets.boxes, pad_sequence(proposals, batch_first=True)], 1)
        matches = match_boxes(candidates, targets)
        has_area = (candidates[..., 2:] > candidates[..., :2]).all(-1)
        subsample = subsample_labels(
            is_positive=matches.iou >= POSITIVE_ROI_IOU,
            is_negative=(matches.iou < POSITIVE_ROI_IOU) & has_area & ~targets.find_ignored_boxes(candidates),
            num_samples=self.rois_per_image,
            max_positives=self.rois_per_image // 4,
        )
        image_indices = torch.arange(len(candidates), device=candidates.device)[:, None].expand_as(subsample.indices)
        gt_indices = matches.gt_indices[image_indices, subsample.indices]
        instance_indices = targets.instance_indices[image_indices, gt_indices]
        matched_labels = F.pad(gt_labels, (0, 1))[instance_indices]
        return _TrainingRoIs(
            image_indices=image_indices,
            boxes=candidates[image_indices, subsample.indices],
            gt_boxes=targets.boxes[image_indices, gt_indices],
            instance_indices=instance_indices,
            labels=torch.where(subsample.is_positive, matched_labels, self.num_classes),
            is_positive=subsample.is_positive,
            is_valid=subsample.is_valid,
        )

    def _compute_box_head_losses(self, features: _RoIFeatures, rois: _TrainingRoIs) -> dict[str, Tensor]:
        boxes = rois.boxes.flatten(0, 1)
        labels = rois.labels.flatten()
        pooled = self._pool_boxes(rois.image_indices.flatten(), boxes, *features.pyramid)
        class_logits, box_deltas = self._forward_box_head(pooled.features)
        roi_indices = torch.arange(len(labels), device=labels.device)
        box_deltas = box_deltas[roi_indices, labels.clamp(max=self.num_classes - 1)]
        gt_boxes = rois.gt_boxes.flatten(0, 1)
        return compute_box_head_losses(
            class_logits, box_deltas, boxes, gt_boxes, labels, rois.is_valid.flatten(), tuned=self.tuned_heads
        )

    def _select_mask_rois(self, is_positive: Tensor) -> tuple[Tensor, Tensor]:
        """Return the image and RoI indices that the mask head trains on, given the (B, R) mask of positives.

        Negatives pad the count to a multiple of a quarter of its maximum, because each new batch shape requires a
        new convolution kernel.
        """
        is_positive = is_positive[:, : self.mask_rois_per_image]
        order = is_positive.flatten().float().argsort(descending=True, stable=True)
        bucket_size = max(len(order) // 4, 1)
        bucket_count = max(math.ceil(int(is_positive.sum()) / bucket_size), 1)
        selected = order[: bucket_count * bucket_size]
        return selected // is_positive.shape[1], selected % is_positive.shape[1]

    def _compute_mask_head_loss(self, features: _RoIFeatures, rois: _TrainingRoIs, targets: Targets) -> Tensor:
        selection = self._select_mask_rois(rois.is_positive)
        image_indices = rois.image_indices[selection]
        instance_indices = rois.instance_indices[selection]
        is_positive = rois.is_positive[selection]
        labels = rois.labels[selection].clamp(max=self.num_classes - 1)

        pooled = self._pool_masks(image_indices, rois.boxes[selection], *features.pyramid)
        coarse_masks = self._forward_mask_head(pooled.features, labels)
        logits_by_size = [coarse_masks.logits]
        if self.mask_upsampler is not None:
            details = self.mask_upsampler.pool_details(
                features.detail_sources, image_indices, pooled.rois, self.mask_size
            )
            logits_by_size = self.mask_upsampler(coarse_masks.features, coarse_masks.logits, details)

        losses = []
        for logits in logits_by_size:
            mask_targets = sample_mask_targets(targets, instance_indices, pooled.rois, logits.shape[-1])
            losses.append(compute_mask_loss(logits, mask_targets, is_positive, use_dice=self.tuned_heads))
        return torch.stack(losses).sum()

    def compute_class_logit_sums(self, images: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        pyramid = FeatureTable.from_feature_maps(self(images)[:-1], STRIDES)
        pooled = self._pool_boxes(torch.zeros_like(labels), boxes, *pyramid)
        logits, _ = self._forward_box_head(pooled.features)
        margins_over_background = logits.gather(1, labels[:, None])[:, 0] - logits[:, -1]
        return logits.new_zeros(self.num_classes).index_add(0, labels, margins_over_background)

    # Inference stages; see `networks.stages` for their inputs and outputs

    def get_stages(self) -> dict[StageName, StageFunction]:
        stages: dict[StageName, StageFunction] = {
            StageName.EXTRACT_FEATURES: self._extract_features,
            StageName.POOL_BOXES: self._pool_boxes,
            StageName.CLASSIFY_BOXES: self._classify_boxes,
            StageName.POOL_MASKS: self._pool_masks,
            StageName.PREDICT_MASKS: self._predict_masks,
        }
        for size in self.mask_upsampler.sizes if self.mask_upsampler else ():
            pool_stage, refine_stage = get_refinement_stages(size, self.mask_size)
            stages[pool_stage] = partial(self._pool_details, size)
            stages[refine_stage] = self._refine_masks
        return stages

    def _extract_features(self, images: Tensor) -> tuple[Tensor, ...]:
        backbone_maps, embedding_maps = self.backbone.forward_with_embeddings(normalize_images(images))
        features, rpn_output = self._forward_rpn(images, self._forward_fpn(backbone_maps))
        proposal_boxes = decode_boxes(rpn_output.box_deltas, rpn_output.anchors)
        tables = chain(features.pyramid, *features.detail_sources)
        outputs = omit_missing_outputs(TwoStageFeatures(rpn_output.objectness_logits, proposal_boxes, *tables))
        return *outputs, *embedding_maps

    def _pool_boxes(self, image_indices: Tensor, boxes: Tensor, table: Tensor, layout: Tensor) -> PooledBoxes:
        pyramid = FeatureTable(table, layout)
        return PooledBoxes(_pool_rois(pyramid, image_indices, boxes, BOX_POOL_SIZE, sampling_ratio=2))

    def _classify_boxes(self, proposals: Tensor, pooled_features: Tensor) -> ClassifiedBoxes:
        class_logits, box_deltas = self._forward_box_head(pooled_features)
        scores, labels = class_logits.softmax(-1)[:, :-1].max(-1)
        box_deltas = box_deltas.gather(1, labels.view(-1, 1, 1).expand(-1, 1, 4))[:, 0]
        return ClassifiedBoxes(scores, labels, decode_boxes(box_deltas, proposals, ROI_DELTA_STDS))

    def _pool_masks(self, image_indices: Tensor, boxes: Tensor, table: Tensor, layout: Tensor) -> PooledMasks:
        pyramid = FeatureTable(table, layout)
        rois = boxes if self.mask_upsampler is None else expand_boxes(boxes)
        return PooledMasks(_pool_rois(pyramid, image_indices, rois, MASK_POOL_SIZE, sampling_ratio=1), rois)

    def _predict_masks(self, pooled_features: Tensor, labels: Tensor) -> tuple[Tensor, ...]:
        coarse_masks = self._forward_mask_head(pooled_features, labels)
        if self.mask_upsampler is None:
            return (coarse_masks.logits,)
        return coarse_masks

    def _pool_details(
        self, size: int, image_indices: Tensor, rois: Tensor, *detail_sources: Tensor
    ) -> tuple[Tensor, ...]:
        assert self.mask_upsampler is not None
        sources = [FeatureTable(*detail_sources[:2]), FeatureTable(*detail_sources[2:])]
        details = self.mask_upsampler.pool_details(sources, image_indices, rois, size)
        return omit_missing_outputs(PooledDetails(*details))

    def _refine_masks(self, features: Tensor, logits: Tensor, rois: Tensor, *details: Tensor) -> RefinedMasks:
        assert self.mask_upsampler is not None
        refined_logits = self.mask_upsampler(features, logits, details)[-1]
        return RefinedMasks(refined_logits, compute_mask_boxes(refined_logits, rois))


def _pool_rois(
    pyramid: FeatureTable, image_indices: Tensor, rois: Tensor, grid_size: int, sampling_ratio: int
) -> Tensor:
    """Pool each RoI from the level on which it spans 14 to 28 cells, as (N, grid_size ** 2, FPN_CHANNELS)."""
    roi_sizes = (rois[:, 2:] - rois[:, :2]).prod(1).clamp(min=1).sqrt()
    level_indices = (roi_sizes / (14 * STRIDES[0])).log2().clamp(0, len(STRIDES) - 1).long()
    return pyramid.sample_boxes(image_indices, rois, grid_size, level_indices, sampling_ratio)


def build_icnet(
    num_classes: int, batch_norm: bool, dual_branch: bool, drop_path: float, **head_options: Any
) -> MaskRCNNNetwork:
    """Build Mask R-CNN on an `ICNetBackbone`. `head_options` are passed to `MaskRCNNNetwork`."""
    return MaskRCNNNetwork(ICNetBackbone(batch_norm, dual_branch, drop_path), num_classes, **head_options)


def build_timm_mask_rcnn(
    num_classes: int,
    backbone: str,
    freeze_backbone: bool = False,
    backbone_config: dict[str, int] | None = None,
    **head_options: Any,
) -> MaskRCNNNetwork:
    """Build Mask R-CNN on a pretrained backbone. `head_options` are passed to `MaskRCNNNetwork`."""
    return MaskRCNNNetwork(create_backbone(backbone, backbone_config, freeze_backbone), num_classes, **head_options)
