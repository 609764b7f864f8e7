"""Conversions between torchvision's detection format and the networks' and the evaluator's."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from livestock_vision.errors import InputError
from livestock_vision.media.images import ImageArray
from livestock_vision.media.resize import PADDING_VALUE, STRIDE, compute_resized_size
from livestock_vision.networks.base import Targets
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.masks import Mask

Images = Tensor | Sequence[Tensor]
Target = Mapping[str, Tensor]

_TARGET_KEYS = ("boxes", "labels", "masks")


def to_uint8(image: Tensor) -> Tensor:
    """Convert a (3, H, W) image, uint8 or float from 0 to 1, to a plain uint8 tensor."""
    if not isinstance(image, Tensor) or image.ndim != 3 or len(image) != 3:
        description = f"shape {tuple(image.shape)}" if isinstance(image, Tensor) else type(image).__name__
        raise InputError(f"images must be a list or a batch of (3, H, W) tensors; got an element of {description}.")
    image = image.detach().as_subclass(Tensor)
    if image.dtype == torch.uint8:
        return image
    min_value, max_value = image.float().aminmax()
    # The margin allows for the overshoot of bicubic resizing and additive noise.
    if not image.is_floating_point() or not -0.25 <= min_value <= max_value <= 1.25:
        raise InputError(
            f"images must be uint8, or float from 0 to 1; got {image.dtype} from {min_value:.3g} to {max_value:.3g}. "
            "Do not normalize them: the model does."
        )
    return (image.float() * 255).round().clamp(0, 255).to(torch.uint8)


def to_image_array(image: Tensor) -> ImageArray:
    """Convert a (3, H, W) image to an (H, W, 3) uint8 array."""
    return np.ascontiguousarray(to_uint8(image).permute(1, 2, 0).cpu().numpy())


def unbind_targets(targets: Any, num_classes: int) -> list[Target]:
    """Return a validated dictionary per image, from a sequence of them or from `default_collate`'s dictionary."""
    if isinstance(targets, Mapping):
        batch_size = len(next(iter(targets.values())))
        targets = [{key: targets[key][index] for key in _TARGET_KEYS if key in targets} for index in range(batch_size)]
    for target in targets:
        missing_keys = [key for key in _TARGET_KEYS if key not in target]
        if missing_keys:
            raise InputError(
                f"Each target requires boxes, labels and masks; got one without {', '.join(missing_keys)}."
            )
        lengths = [len(target[key]) for key in _TARGET_KEYS]
        if len(set(lengths)) > 1:
            raise InputError(f"A target's boxes, labels and masks must have equal lengths; got {lengths}.")
        labels = target["labels"]
        if len(labels) and not 0 <= labels.min() <= labels.max() < num_classes:
            raise InputError(
                f"labels must be from 0 to {num_classes - 1}, with no background class; got {labels.unique().tolist()}."
            )
    return list(targets)


def pack_training_batch(
    images: Images, targets: Sequence[Target], image_size: int, mask_target_size: int
) -> tuple[Tensor, Targets]:
    """Resize each image's longest side to `image_size`, pad the images to one shape, and pack their targets.

    Returns:
        (B, H, W, 3) uint8 images, and their targets.
    """
    resized_images = []
    image_targets = []
    for image_index, (image, target) in enumerate(zip(images, targets, strict=True)):
        image = to_uint8(image)
        height, width = image.shape[1:]
        resized_height, resized_width = compute_resized_size((height, width), image_size)
        if (resized_height, resized_width) != (height, width):
            resized = F.interpolate(
                image[None].float(), (resized_height, resized_width), mode="bilinear", antialias=True
            )
            image = resized[0].round().to(torch.uint8)
        resized_images.append(image)

        boxes = _to_plain_tensor(target["boxes"]).float().reshape(-1, 4)
        masks = _get_masks(target, (height, width))
        has_area = (boxes[:, 2:] > boxes[:, :2]).all(1)
        labels = _to_plain_tensor(target["labels"]).long()[has_area]
        scale = boxes.new_tensor([resized_width / width, resized_height / height] * 2)
        mask_grids = _sample_mask_grids(masks[has_area], boxes[has_area], mask_target_size)
        image_targets.append((torch.full_like(labels, image_index), boxes[has_area] * scale, labels, mask_grids))
    image_indices, boxes, labels, masks = map(torch.cat, zip(*image_targets, strict=True))
    return _stack_padded_images(resized_images), Targets(image_indices, boxes, labels, masks)


def round_up_to_stride(length: int) -> int:
    return -(-length // STRIDE) * STRIDE


def _stack_padded_images(images: Sequence[Tensor]) -> Tensor:
    height = round_up_to_stride(max(image.shape[1] for image in images))
    width = round_up_to_stride(max(image.shape[2] for image in images))
    batch = images[0].new_full((len(images), height, width, 3), PADDING_VALUE)
    for padded_image, image in zip(batch, images, strict=True):
        padded_image[: image.shape[1], : image.shape[2]] = image.permute(1, 2, 0)
    return batch


def _to_plain_tensor(tensor: Tensor) -> Tensor:
    """Drop a subclass such as torchvision's `tv_tensors.Mask`."""
    return torch.as_tensor(tensor).as_subclass(Tensor)


def _get_masks(target: Target, image_shape: tuple[int, int]) -> Tensor:
    """Return a target's masks as (N, H, W) booleans."""
    masks = _to_plain_tensor(target["masks"])
    if len(masks) and (masks.shape[-2:] != image_shape or masks[0].numel() != image_shape[0] * image_shape[1]):
        raise InputError(f"masks must have shape (N, H, W) with (H, W) = {image_shape}; got {tuple(masks.shape)}.")
    return masks.reshape(len(masks), *image_shape) > 0.5


def _sample_mask_grids(masks: Tensor, boxes: Tensor, grid_size: int) -> Tensor:
    """Sample (N, H, W) masks at the cell centers of a grid over each of (N, 4) boxes, as (N, G, G) uint8."""
    grids = torch.zeros(len(masks), grid_size, grid_size, dtype=torch.uint8, device=masks.device)
    steps = (torch.arange(grid_size, device=masks.device) + 0.5) / grid_size
    height, width = masks.shape[1:]
    # One mask at a time: a float copy of all masks can take gigabytes.
    for index, (x1, y1, x2, y2) in enumerate(boxes.tolist()):
        xs = 2 * (x1 + (x2 - x1) * steps) / width - 1
        ys = 2 * (y1 + (y2 - y1) * steps) / height - 1
        points = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), -1)
        sampled = F.grid_sample(
            masks[index, None, None].float(), points[None], padding_mode="border", align_corners=False
        )
        grids[index] = (255 * sampled[0, 0]).round()
    return grids


def convert_target_to_instances(target: Target, image_shape: tuple[int, int], class_names: Sequence[str]) -> Instances:
    masks = [Mask.from_array(mask) for mask in _get_masks(target, image_shape).cpu().numpy()]
    return Instances(image_shape, masks, target["labels"].tolist(), class_names, target["boxes"].tolist())


def convert_instances_to_dict(instances: Instances, device: torch.device) -> dict[str, Tensor]:
    """Return `boxes` (N, 4), `scores` (N,), `labels` (N,) and boolean `masks` (N, H, W)."""
    return {
        "boxes": torch.tensor(instances.boxes, dtype=torch.float32, device=device),
        "scores": torch.tensor(instances.scores, dtype=torch.float32, device=device),
        "labels": torch.tensor(instances.classes, device=device),
        "masks": torch.from_numpy(instances.dense_masks()).to(device),
    }
