"""The patch tokens of a frozen DINOv2 model."""

from collections.abc import Sequence

import cv2
import numpy as np
import torch
import transformers
from torch import Tensor

from livestock_vision.media.images import ImageArray
from livestock_vision.networks.hardware import has_native_bf16
from livestock_vision.pretrained.transformers_model import TransformersModel

_IMAGENET_MEAN = torch.tensor([0.485, 0.456, 0.406]) * 255
_IMAGENET_STD = torch.tensor([0.229, 0.224, 0.225]) * 255


class PatchEncoder:
    """A frozen DINOv2 model."""

    def __init__(self, files: TransformersModel, device: torch.device) -> None:
        self.dtype = torch.bfloat16 if has_native_bf16(device) else torch.float32
        self.device = device
        self.model = files.load_model(transformers.Dinov2Model).to(device, self.dtype)

    def extract_features(self, image: ImageArray, patch_count: int) -> Tensor:
        """Return the (h, w, C) result of `extract_batch_features` for one image."""
        return self.extract_batch_features([image], patch_count)[0]

    @torch.no_grad()
    def extract_batch_features(self, images: Sequence[ImageArray], patch_count: int) -> Tensor:
        """Compute the patch tokens of images of one size.

        Args:
            images: N arrays of (H, W, 3) RGB.
            patch_count: The number of patches along the longer side.

        Returns:
            (N, h, w, C) on the CPU, spanning the entire image.
        """
        height, width = images[0].shape[:2]
        row_count = max(round(patch_count * height / max(height, width)), 1)
        column_count = max(round(patch_count * width / max(height, width)), 1)
        patch_size = self.model.config.patch_size
        input_size = (column_count * patch_size, row_count * patch_size)
        resized = np.stack([cv2.resize(image, input_size, interpolation=cv2.INTER_AREA) for image in images])
        normalized = (torch.from_numpy(resized) - _IMAGENET_MEAN) / _IMAGENET_STD
        pixel_values = normalized.permute(0, 3, 1, 2).to(self.device, self.dtype)
        patch_tokens = self.model(pixel_values).last_hidden_state[:, 1:]  # token 0 is the class token
        return patch_tokens.unflatten(1, (row_count, column_count)).cpu()
