"""The interface that training and inference require of a network."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from livestock_vision.networks.stages import StageName

PIXEL_MEAN = 114
PIXEL_STD = 58
PADDING_LABEL = -2

StageFunction = Callable[..., tuple[Tensor, ...]]


class Targets(NamedTuple):
    """The N ground-truth instances of a batch, sorted by image, in input pixels."""

    image_indices: Tensor  # (N,) index into the batch
    boxes: Tensor  # (N, 4) x1, y1, x2, y2
    labels: Tensor  # (N,)
    masks: Tensor  # (N, G, G) uint8: the mask at the cell centers of a G x G grid over its box; 255 is foreground
    crowds: "Targets | None" = None  # the regions that the losses ignore, if there are any

    def map_tensors(self, function: Callable[[Tensor], Tensor]) -> "Targets":
        """Apply `function` to every tensor."""
        crowds = self.crowds.map_tensors(function) if self.crowds else None
        tensors = self.image_indices, self.boxes, self.labels, self.masks
        image_indices, boxes, labels, masks = map(function, tensors)
        return Targets(image_indices, boxes, labels, masks, crowds)

    def pad(self, row_count: int) -> "Targets":
        """Append rows up to `row_count`, with the label `PADDING_LABEL`, which `Network.forward_static` ignores."""

        def pad_rows(tensor: Tensor, value: int = 0) -> Tensor:
            return F.pad(tensor, (0, 0) * (tensor.ndim - 1) + (0, row_count - len(tensor)), value=value)

        labels = pad_rows(self.labels, PADDING_LABEL)
        return Targets(pad_rows(self.image_indices), pad_rows(self.boxes), labels, pad_rows(self.masks), self.crowds)


class Network(nn.Module):
    """Base class of networks. The input is (B, H, W, 3) uint8 RGB, where H and W are multiples of 32."""

    backbone: Any  # a `backbones.Backbone`

    def get_mask_target_size(self, image_size: int) -> int:
        """Return the side length of the square mask targets for `image_size`."""
        raise NotImplementedError

    def get_parameter_depths(self) -> dict[nn.Parameter, int]:
        """Return each parameter's distance from the heads in blocks, for layer-wise learning rate decay.

        Parameters at depth 0 are omitted.
        """
        return {}

    def get_class_specific_layers(self) -> dict[str, int]:
        """Return the names of the layers with class-specific outputs, and their number of outputs per class.

        Any outputs after those of the last class belong to the background.
        """
        raise NotImplementedError

    def compute_losses(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        """Compute the weighted scalar losses.

        Their sum depends on every parameter even when `targets` is empty. Otherwise DDP would hang.
        """
        return self.finish_losses(images, targets, self.forward_static(images, targets))

    def forward_static(self, images: Tensor, targets: Targets) -> tuple[Tensor, ...]:
        """Run the part of `compute_losses` that a CUDA graph can replay. `targets` may be padded.

        No shape or branch in it depends on a tensor's value, and it transfers nothing between host and device.
        """
        raise NotImplementedError

    def finish_losses(self, images: Tensor, targets: Targets, outputs: Sequence[Tensor]) -> dict[str, Tensor]:
        """Run the rest of `compute_losses` on the `outputs` of `forward_static`."""
        raise NotImplementedError

    def compute_class_logit_sums(self, images: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        """Sum the class logits of the detections in one image, as the objective of a class activation map.

        Args:
            images: (1, H, W, 3).
            boxes: (N, 4) boxes of the detections.
            labels: (N,) class indices of the detections.

        Returns:
            (K,) one sum per class.
        """
        raise NotImplementedError

    def get_stages(self) -> dict[StageName, StageFunction]:
        """Return the stages of the inference pass; see `networks.stages`."""
        raise NotImplementedError

    def get_dense_stages(self) -> dict[StageName, StageFunction]:
        """Return the stages for a GPU, where a device-to-host transfer costs more than sparse evaluation saves."""
        return self.get_stages()


def normalize_images(images: Tensor) -> Tensor:
    """Convert (B, H, W, 3) uint8 to channels-last (B, 3, H, W) float32 with roughly zero mean and unit variance."""
    return images.permute(0, 3, 1, 2).to(torch.float32).sub_(PIXEL_MEAN).div_(PIXEL_STD)
