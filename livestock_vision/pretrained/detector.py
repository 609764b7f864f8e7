"""A DETR object detector pretrained on COCO, whose classes include horses, cows, sheep and people."""

from itertools import pairwise
from pathlib import Path

import torch
import transformers
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_weights
from transformers.models.detr.modeling_detr import DetrFrozenBatchNorm2d

from livestock_vision.errors import InputError
from livestock_vision.media.images import ImageArray
from livestock_vision.media.resize import resize_longest_side
from livestock_vision.networks.hardware import has_native_bf16, resolve_device
from livestock_vision.pretrained import DEFAULT_DETECTOR
from livestock_vision.pretrained.transformers_model import TransformersModel
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.masks import Mask

MIN_SCORE = 0.3
_BATCH_NORM_EPSILON = 1e-5  # a literal in `DetrFrozenBatchNorm2d.forward`


class Detector:
    """Any DETR model that transformers can load, given by hub repository id or directory."""

    def __init__(self, name: str | Path, device: str | None = None) -> None:
        files = TransformersModel(name, "--detector")
        if files.model_type != "detr":
            raise InputError(f"--detector {name} is not a DETR model. Specify one such as {DEFAULT_DETECTOR}.")
        self.device = resolve_device(device)
        self._processor = files.load_processor(transformers.DetrImageProcessor)
        model = files.load_model(transformers.DetrForObjectDetection)
        _fuse_frozen_batch_norms(model)
        self._model = model.to(self.device, memory_format=torch.channels_last)
        self._use_bf16 = has_native_bf16(self.device)
        names_by_label = self._model.config.id2label
        self.class_names = [names_by_label.get(label, "") for label in range(max(names_by_label) + 1)]

    @torch.inference_mode()
    def __call__(self, image: ImageArray, image_size: int) -> Instances:
        """Detect objects in an (H, W, 3) RGB image, whose longest side is first resized to `image_size`.

        The returned instances have boxes and empty masks.
        """
        resized = resize_longest_side(image, image_size)
        channels_first = torch.from_numpy(resized.pixels).permute(2, 0, 1)
        inputs = self._processor(
            images=channels_first, input_data_format="channels_first", do_resize=False, return_tensors="pt"
        )
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self._use_bf16):
            output = self._model(**inputs.to(self.device))
        output.logits = output.logits.float()
        output.pred_boxes = output.pred_boxes.float()

        height, width = resized.original_size
        [detections] = self._processor.post_process_object_detection(output, MIN_SCORE, [(height, width)])
        boxes = detections["boxes"].cpu().numpy().clip(0, (width, height, width, height))
        masks = [Mask.empty(height, width)] * len(boxes)
        labels = detections["labels"].tolist()
        return Instances((height, width), masks, labels, self.class_names, boxes, detections["scores"].tolist())


def _fuse_frozen_batch_norms(model: nn.Module) -> None:
    """Fold each batch norm of the backbone into the convolution that precedes it, in place."""
    for parent in list(model.modules()):
        for (_, conv), (name, norm) in pairwise(list(parent.named_children())):
            if isinstance(conv, nn.Conv2d) and isinstance(norm, DetrFrozenBatchNorm2d):
                statistics = (norm.running_mean, norm.running_var, _BATCH_NORM_EPSILON, norm.weight, norm.bias)
                conv.weight, conv.bias = fuse_conv_bn_weights(conv.weight, conv.bias, *statistics)
                setattr(parent, name, nn.Identity())
