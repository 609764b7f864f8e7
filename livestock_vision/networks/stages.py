"""The contract between networks and inference backends. This module does not import torch.

A stage is a part of the inference pass that contains no threshold and no data-dependent control flow. Each stage
is one graph of an export. It takes positional arrays and returns a tuple of arrays. Exports store both orders, so
neither may change.

The named tuples below describe the outputs in any backend: `ClassifiedBoxes(*outputs)`. A stage omits the trailing
fields that default to None unless the network has a mask upsampler.

`EXTRACT_FEATURES` appends one or two embedding maps: (B, h, w, C) backbone features, for `inference.novelty`. An
export of version 0.4.0 has none.

Shapes use B images of H x W pixels, A cells or anchors, N selected cells or boxes, C channels and P prototypes.
Boxes are x1, y1, x2, y2 in input pixels.
"""

from collections.abc import Sequence
from enum import StrEnum, auto
from typing import Any, NamedTuple

# A torch tensor, a NumPy array or a runtime-specific tensor, depending on the backend.
type Array = Any

# One-stage networks.
CELL_STRIDES = (8, 16, 32)
PROTOTYPE_STRIDE = 4

# Mask R-CNN's proposal selection, in both training and inference.
CANDIDATES_PER_PROPOSAL = 10
PROPOSAL_IOU = 0.7
# The side lengths of the mask head's logits, and of each upsampling block's.
COARSE_MASK_SIZE = 28
FINE_MASK_SIZES = (56, 112, 224)


class StageName(StrEnum):
    """The name of a stage, and of its graph in an export. Comments give the inputs and the output type."""

    # (images (B, H, W, 3) uint8) -> OneStageFeatures, RankedCells or TwoStageFeatures
    EXTRACT_FEATURES = auto()

    # (features of one image, first_indices, second_indices, centers) -> DecodedCells
    DECODE_CELLS_8 = auto()
    DECODE_CELLS_16 = auto()
    DECODE_CELLS_32 = auto()
    # (features_8 of one image, first_indices, second_indices) -> PrototypeBlocks
    COMPUTE_PROTOTYPES = auto()

    # (image_indices, boxes, *pyramid) -> PooledBoxes
    POOL_BOXES = auto()
    # (proposals, PooledBoxes.features) -> ClassifiedBoxes
    CLASSIFY_BOXES = auto()
    # (image_indices, boxes, *pyramid) -> PooledMasks
    POOL_MASKS = auto()
    # (PooledMasks.features, labels) -> CoarseMasks
    PREDICT_MASKS = auto()
    # (image_indices, rois, *detail_sources) -> PooledDetails
    POOL_DETAILS = auto()
    # (CoarseMasks.features, CoarseMasks.logits, rois, *details) -> RefinedMasks
    REFINE_MASKS = auto()
    # The same two stages for each size below the network's `mask_size`. An export of version 0.4.0 has none.
    POOL_DETAILS_56 = auto()
    REFINE_MASKS_56 = auto()
    POOL_DETAILS_112 = auto()
    REFINE_MASKS_112 = auto()

    # The only stage of a single graph: (image (1, H, W, 3) uint8 of any size, threshold) -> Detections
    DETECT_INSTANCES = auto()


DECODE_CELLS_STAGES = {stride: StageName(f"decode_cells_{stride}") for stride in CELL_STRIDES}


class OneStageFeatures(NamedTuple):
    """The best class of every cell, and the neck's feature maps with one row per cell."""

    scores: Array  # (B, A)
    labels: Array  # (B, A)
    features_8: Array  # (B, H / 8 * W / 8, C)
    features_16: Array
    features_32: Array

    @property
    def feature_maps(self) -> tuple[Array, ...]:
        """The feature maps in the order of `CELL_STRIDES`."""
        return self.features_8, self.features_16, self.features_32


class Detections(NamedTuple):
    """The instances that remain after mask NMS, by descending score. The names are public."""

    boxes: Array  # (N, 4) in the pixels of the image that was passed
    scores: Array  # (N,)
    classes: Array  # (N,)
    mask_logits: Array  # (N, h, w)
    mask_scale: Array  # (2,): the x and y factors from those pixels to the cells of `mask_logits`


class DecodedCells(NamedTuple):
    boxes: Array  # (N, 4)
    coefficients: Array  # (N, P)


class PrototypeBlocks(NamedTuple):
    prototypes: Array  # (N, 2, 2, P): the prototype cells around each of N corners of the stride-8 grid


class RankedCells(NamedTuple):
    """The dense output of a one-stage network, with cells sorted by descending score."""

    scores: Array  # (B, A)
    labels: Array  # (B, A)
    boxes: Array  # (B, A, 4)
    coefficients: Array  # (B, A, P)
    prototypes: Array  # (B, H / 4, W / 4, P)


class TwoStageFeatures(NamedTuple):
    """The proposal of every anchor, and the `FeatureTable`s that the pooling stages sample."""

    objectness_logits: Array  # (B, A)
    proposal_boxes: Array  # (B, A, 4)
    pyramid_table: Array
    pyramid_layout: Array
    detail_table: Array = None
    detail_layout: Array = None
    pixel_table: Array = None
    pixel_layout: Array = None

    @property
    def pyramid(self) -> tuple[Array, ...]:
        """The trailing inputs of `POOL_BOXES` and `POOL_MASKS`."""
        return self.pyramid_table, self.pyramid_layout

    @property
    def detail_sources(self) -> tuple[Array, ...]:
        """The trailing inputs of `POOL_DETAILS`. Empty if the network has no mask upsampler."""
        return omit_missing_outputs((self.detail_table, self.detail_layout, self.pixel_table, self.pixel_layout))


class PooledBoxes(NamedTuple):
    features: Array  # (N, 7 * 7, C)


class ClassifiedBoxes(NamedTuple):
    scores: Array  # (N,)
    labels: Array  # (N,)
    boxes: Array  # (N, 4)


class PooledMasks(NamedTuple):
    features: Array  # (N, 14 * 14, C)
    rois: Array  # (N, 4): the boxes that the mask logits span


class CoarseMasks(NamedTuple):
    logits: Array  # (N, 28, 28)
    features: Array = None  # (N, C, 28, 28)


class PooledDetails(NamedTuple):
    """The (N, G, G, C) input of each upsampling block, for every size G up to that of the stage."""

    details_56: Array
    details_112: Array = None
    details_224: Array = None


class RefinedMasks(NamedTuple):
    logits: Array  # (N, G, G)
    boxes: Array  # (N, 4): the bounding box of each mask


def get_refinement_stages(size: int, mask_size: int) -> tuple[StageName, StageName]:
    """Return the pooling and the refining stage whose output has `size`, of a network with `mask_size`."""
    suffix = "" if size == mask_size else f"_{size}"
    return StageName(StageName.POOL_DETAILS + suffix), StageName(StageName.REFINE_MASKS + suffix)


def split_embedding_maps(outputs: Sequence[Array], field_counts: Sequence[int]) -> tuple[Sequence[Array], ...]:
    """Split the outputs of `EXTRACT_FEATURES` into its fields, whose number is in `field_counts`, and its maps."""
    field_count = max(count for count in field_counts if count <= len(outputs))
    return outputs[:field_count], outputs[field_count:]


def omit_missing_outputs(outputs: tuple[Array, ...]) -> tuple[Array, ...]:
    """Drop the fields that are None, which a traced graph cannot return."""
    return tuple(output for output in outputs if output is not None)
