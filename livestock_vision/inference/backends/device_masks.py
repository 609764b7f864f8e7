"""Post-processing of a one-stage network on its device, from which only the masks' run edges are copied."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from livestock_vision.inference.backends.cuda_graphs import CUDAGraphRunner
from livestock_vision.inference.backends.runtime_check import RuntimeCheck
from livestock_vision.inference.postprocessing import (
    LOW_SCORE_THRESHOLD,
    Candidates,
    postprocess_candidates,
    rescale_boxes,
)
from livestock_vision.inference.rasterization import encode_mask
from livestock_vision.inference.tensor_masks import rasterize_masks, suppress_duplicates
from livestock_vision.limits import MAX_INSTANCES
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.masks import compute_mask_iou

# Candidates are padded to one of these counts, each of which has its own CUDA graph.
CANDIDATE_CAPACITIES = (128, 512, 2048)
MAX_LOGIT_COUNT = 2**25  # of all candidates; bounds the memory to about 1 GB
MIN_HOST_MASK_IOU = 0.98


class DevicePostprocessor:
    """Replaces `postprocess_candidates`, and calls it for any image that exceeds the static capacities."""

    def __init__(self, device: torch.device, lock: AbstractContextManager[Any]) -> None:
        self._device = device
        self._lock = lock
        self._runner = CUDAGraphRunner(select_and_rasterize, device)
        self._check = RuntimeCheck("Mask post-processing")

    def __call__(
        self, candidates: Candidates, scale: tuple[float, float], image_shape: tuple[int, int], names: Sequence[str]
    ) -> Instances:
        postprocess_on_host = partial(postprocess_candidates, candidates, scale, image_shape, names)
        capacity = _select_capacity(candidates)
        if capacity and self._check.is_enabled(capacity):
            try:
                instances = self._run_on_device(candidates, capacity, scale, image_shape, names)
            except RuntimeError as error:
                self._check.disable(capacity, error)
            else:
                if instances and self._check.verify_once(capacity, lambda: _is_close(instances, postprocess_on_host())):
                    return instances
        return postprocess_on_host()

    @torch.inference_mode()
    def _run_on_device(
        self,
        candidates: Candidates,
        capacity: int,
        scale: tuple[float, float],
        image_shape: tuple[int, int],
        names: Sequence[str],
    ) -> Instances | None:
        """Return None if the result would differ from the host's."""
        assert candidates.mask_factors
        coefficients, prototypes = candidates.mask_factors
        image_boxes = rescale_boxes(candidates.boxes, scale, image_shape)
        rows = np.column_stack([candidates.boxes, image_boxes, candidates.classes, coefficients])
        table = np.zeros((capacity, rows.shape[1]))
        table[: len(rows)] = rows
        geometry = np.array([*scale, image_shape[0]], np.float64)
        with self._lock, torch.autocast(self._device.type, enabled=False):
            inputs = (torch.as_tensor(value, device=self._device) for value in (table, geometry, prototypes))
            summary, padded_edges = self._runner(*inputs)
            edge_ends, is_kept, is_complete = summary.cpu().numpy()
            edges = padded_edges[: edge_ends[-1]].cpu().numpy()

        indices = np.flatnonzero(is_kept)[: MAX_INSTANCES + 1]
        if not is_complete.all():
            return None
        edges_by_mask = np.split(edges, edge_ends[indices])[:-1]
        masks = [mask for mask_edges in edges_by_mask if (mask := encode_mask(mask_edges, image_shape))]
        if len(masks) < len(indices):  # On the host, a candidate with an empty mask suppresses no other.
            return None
        boxes = image_boxes[indices].round(2)
        return Instances(image_shape, masks, candidates.classes[indices], names, boxes, candidates.scores[indices])


def select_and_rasterize(table: Tensor, geometry: Tensor, prototypes: Tensor) -> tuple[Tensor, ...]:
    """Run mask NMS and rasterization on one image.

    Args:
        table: (N, 9 + P) float64: each candidate's input box, image box, class and coefficients. Padding is zero.
        geometry: As for `rasterize_masks`.
        prototypes: (H / 4, W / 4, P).

    Returns:
        (3, N): each candidate's end index in the edges, whether it is kept, and whether the result is complete; and
        the edges.
    """
    boxes, image_boxes, classes, coefficients = table.tensor_split([4, 8, 9], 1)
    boxes = boxes.float()
    mask_logits = (coefficients.float() @ prototypes.flatten(0, 1).T).unflatten(1, prototypes.shape[:2])
    is_kept, has_converged = suppress_duplicates(boxes, image_boxes.float(), classes[:, 0], mask_logits)
    edges, edge_ends, has_capacity = rasterize_masks(boxes, image_boxes, is_kept, mask_logits, geometry)
    is_complete = (has_converged & has_capacity).expand_as(is_kept)
    return torch.stack([edge_ends, is_kept.long(), is_complete.long()]), edges


def _select_capacity(candidates: Candidates) -> int | None:
    """Return None for candidates that need the host, which alone limits the number of those with a low score."""
    if not candidates.mask_factors or not len(candidates.scores) or candidates.scores[-1] < LOW_SCORE_THRESHOLD:
        return None
    height, width, _ = candidates.mask_factors[1].shape
    max_capacity = MAX_LOGIT_COUNT // (height * width)
    return next((size for size in CANDIDATE_CAPACITIES if len(candidates.scores) <= size <= max_capacity), None)


def _is_close(actual: Instances, expected: Instances) -> bool:
    if not np.array_equal(actual.boxes, expected.boxes):
        return False
    mask_ious = compute_mask_iou(actual.masks, expected.masks, [False] * len(expected)).diagonal()
    return bool(mask_ious.mean() >= MIN_HOST_MASK_IOU)
