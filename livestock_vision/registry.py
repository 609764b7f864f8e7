"""The architectures that a checkpoint may name. A checkpoint never names code to import."""

from dataclasses import dataclass
from enum import StrEnum, auto


class ArchitectureKind(StrEnum):
    """Selects the inference stages that a network provides; see `networks.stages`."""

    ONE_STAGE = auto()
    TWO_STAGE = auto()


@dataclass(frozen=True)
class Architecture:
    """A registry entry.

    Attributes:
        kind: Whether the network is a one-stage or a two-stage detector.
        builder: The "module:function" path of a callable that takes the number of classes and the stored
            `network_options`, and returns the network. It is imported on use, because exports run without torch
            and Mask R-CNN imports torchvision, which takes 1 to 2 seconds.
    """

    kind: ArchitectureKind
    builder: str


_MPDF_MODULE = "livestock_vision.networks.mpdf.network"
_RCNN_MODULE = "livestock_vision.networks.rcnn.network"

ARCHITECTURES: dict[str, Architecture] = {
    "MPDFDetSeg": Architecture(ArchitectureKind.ONE_STAGE, f"{_MPDF_MODULE}:MPDFNetwork"),
    "ICNet": Architecture(ArchitectureKind.TWO_STAGE, f"{_RCNN_MODULE}:build_icnet"),
    "MaskRCNN": Architecture(ArchitectureKind.TWO_STAGE, f"{_RCNN_MODULE}:build_timm_mask_rcnn"),
    "SwinMaskRCNN": Architecture(ArchitectureKind.TWO_STAGE, f"{_RCNN_MODULE}:build_timm_mask_rcnn"),
}
