"""The horse paper's mask refinement (section 2.3), after Kim, Kanezaki and Tanaka, 2020.

A small network is trained on one image, without labels, to cluster its pixels so that each superpixel belongs to one
cluster. A cluster is foreground if most of it overlaps the coarse mask.
"""

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from skimage.segmentation import slic
from torch import nn
from torch.nn import functional as F

from livestock_vision.media.images import ImageArray
from livestock_vision.media.resize import resize_longest_side
from livestock_vision.structures.masks import Mask

MIN_MASK_SIZE = 8  # pixels; a narrower mask is returned unchanged
IMAGE_SIZE = 256
NUM_CLUSTERS = 24
HIDDEN_CHANNELS = 24
TRAINING_STEPS = 12
SUPERPIXEL_AREA = 9
CONTINUITY_LOSS_WEIGHT = 1.0
# Only pixels within this fraction of the animal's size from the boundary can change. With a wider band, brown
# ground is assigned to a bay horse.
BAND_WIDTH_FRACTION = 0.008
CONTEXT_BAND_COUNT = 5  # a cluster's overlap with the mask is computed within this many band widths of the boundary
MIN_CLUSTER_PURITY = 0.8


def refine_mask(image: ImageArray, mask: Mask) -> Mask:
    """Move the boundary of `mask` toward the color edges of the RGB `image`. The result is deterministic."""
    crop, crop_left, crop_top = mask.crop()
    if min(crop.shape) < MIN_MASK_SIZE:
        return mask
    crop_height, crop_width = crop.shape
    band_width = BAND_WIDTH_FRACTION * max(crop.shape)
    margin = int(CONTEXT_BAND_COUNT * band_width) + 1
    left = max(crop_left - margin, 0)
    top = max(crop_top - margin, 0)
    window = image[top : crop_top + crop_height + margin, left : crop_left + crop_width + margin]
    coarse_mask = np.zeros(window.shape[:2], np.uint8)
    coarse_mask[crop_top - top :, crop_left - left :][:crop_height, :crop_width] = crop

    resized_window = resize_longest_side(window, min(IMAGE_SIZE, max(coarse_mask.shape))).pixels
    labels = cv2.resize(cluster_pixels(resized_window), coarse_mask.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
    refined_mask = _reassign_boundary_pixels(coarse_mask, labels.astype(np.uint8), band_width)
    smoothed_mask = cv2.medianBlur(refined_mask, 2 * int(band_width / 2) + 3)
    return Mask.from_crop(smoothed_mask, left, top, mask.height, mask.width)


def cluster_pixels(image: ImageArray) -> NDArray[np.uint8]:
    """Return (H, W) cluster labels below `NUM_CLUSTERS` for an (H, W, 3) image."""
    height, width = image.shape[:2]
    segments = slic(image, max(height * width // SUPERPIXEL_AREA, 1), max_num_iter=4, start_label=0)
    superpixel_ids = torch.from_numpy(segments).flatten()
    superpixel_count = int(superpixel_ids.max()) + 1

    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        inputs = torch.tensor(image)[None].permute(0, 3, 1, 2) / 255
        network = _build_network()
        optimizer = torch.optim.SGD(network.parameters(), lr=0.05, momentum=0.9)
        for _ in range(TRAINING_STEPS):
            logits = network(inputs)[0].permute(1, 2, 0)  # (H, W, NUM_CLUSTERS)
            # The target of each pixel is the most frequent label in its superpixel.
            bin_indices = superpixel_ids * NUM_CLUSTERS + logits.argmax(-1).flatten()
            votes = torch.bincount(bin_indices, minlength=superpixel_count * NUM_CLUSTERS)
            labels = votes.view(superpixel_count, NUM_CLUSTERS).argmax(1)[superpixel_ids]

            similarity_loss = F.cross_entropy(logits.flatten(0, 1), labels)
            continuity_loss = logits.diff(dim=0).abs().mean() + logits.diff(dim=1).abs().mean()
            optimizer.zero_grad()
            (similarity_loss + CONTINUITY_LOSS_WEIGHT * continuity_loss).backward()
            optimizer.step()
    return labels.view(height, width).numpy().astype(np.uint8)


def _build_network() -> nn.Module:
    network = nn.Sequential(
        nn.Conv2d(3, HIDDEN_CHANNELS, 3, padding=1, padding_mode="replicate"),
        nn.ReLU(),
        nn.BatchNorm2d(HIDDEN_CHANNELS),
        nn.Conv2d(HIDDEN_CHANNELS, HIDDEN_CHANNELS, 1),
        nn.ReLU(),
        nn.BatchNorm2d(HIDDEN_CHANNELS),
        nn.Conv2d(HIDDEN_CHANNELS, NUM_CLUSTERS, 1),
        nn.BatchNorm2d(NUM_CLUSTERS),
    )
    return network.to(memory_format=torch.channels_last)


def _reassign_boundary_pixels(
    coarse_mask: NDArray[np.uint8], labels: NDArray[np.uint8], band_width: float
) -> NDArray[np.uint8]:
    """Give each pixel within `band_width` of the boundary the majority value of its cluster."""
    inner_distances = cv2.distanceTransform(coarse_mask, cv2.DIST_L2, 5)
    outer_distances = cv2.distanceTransform(1 - coarse_mask, cv2.DIST_L2, 5)
    boundary_distances = inner_distances + outer_distances

    is_context = boundary_distances <= CONTEXT_BAND_COUNT * band_width
    foreground_counts = np.bincount(labels[is_context], weights=coarse_mask[is_context], minlength=NUM_CLUSTERS)
    pixel_counts = np.bincount(labels[is_context], minlength=NUM_CLUSTERS)
    foreground_fractions = foreground_counts / pixel_counts.clip(1)

    # A cluster that spans the boundary is uninformative, so its pixels keep their coarse values.
    is_pure = np.maximum(foreground_fractions, 1 - foreground_fractions) > MIN_CLUSTER_PURITY
    is_foreground = foreground_fractions > 0.5
    is_reassigned = (boundary_distances <= band_width) & is_pure[labels]
    return np.where(is_reassigned, is_foreground[labels], coarse_mask).astype(np.uint8)
