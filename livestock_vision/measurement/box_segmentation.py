"""The mask of the animal in a box, from two passes of SAM: one over the animal, and one over its legs.

In the first pass a hoof spans two cells of SAM's feature map, and its logits often fall just below zero.
"""

from typing import TYPE_CHECKING

import cv2
import numpy as np
from numpy.typing import NDArray

from livestock_vision.media.images import ImageArray
from livestock_vision.structures.masks import Mask

if TYPE_CHECKING:
    from livestock_vision.pretrained.sam import ImageEmbedding, Sam

Box = NDArray[np.float64]  # (4,) as x1, y1, x2, y2
Logits = NDArray[np.float32]  # (H, W), one value per pixel of a crop

# On a crop of the animal, this is almost as accurate as SAM's default of 1,024, in a sixth of the time.
SAM_IMAGE_SIZE = 512
PROMPT_SIZE = SAM_IMAGE_SIZE // 4
CROP_MARGIN = 0.08  # as a fraction of the box size
# The detector's box often ends below a dark back, and SAM then truncates the mask at the box.
BOX_TOP_EXTENSION = 0.08
# At 0, the low resolution of the logits erodes the hooves and heights are 1% too small.
MASK_LOGIT_THRESHOLD = -0.4
# The prompt of the second pass includes what the first pass scored above this logit.
CANDIDATE_LOGIT_THRESHOLD = -1.5
PROMPT_GAIN = 3
BACKGROUND_LOGIT = -12

# These are fractions of the box height.
LEG_CROP_HEIGHT = 0.5
LOWER_LEG_HEIGHT = 0.35
LEG_CROP_MARGIN = 0.12
BLEND_HEIGHT = 0.15


def segment_box(sam: "Sam", image: ImageArray, box: Box) -> Mask:
    """Return the mask of the animal in `box`. The input size of `sam` must be `SAM_IMAGE_SIZE`."""
    box = (box - (0, BOX_TOP_EXTENSION * (box[3] - box[1]), 0, 0)).clip(0)
    margin = CROP_MARGIN * (box[2:] - box[:2])
    left, top = (box[:2] - margin).clip(0).astype(int)
    right, bottom = np.ceil(box[2:] + margin).astype(int)
    crop = image[top:bottom, left:right]
    box_in_crop = box - (left, top, left, top)

    embedding = sam.embed_image(np.ascontiguousarray(crop))
    initial_logits = sam.predict_mask_logits(embedding, box=box_in_crop)
    if _is_background(initial_logits):
        point = _find_deepest_point(cv2.resize(initial_logits, crop.shape[1::-1]) < 0)
        initial_logits = sam.predict_mask_logits(embedding, positive_points=[point], box=box_in_crop)
    coarse_logits = sam.predict_mask_logits(embedding, box=box_in_crop, mask_logits=initial_logits)
    logits = cv2.resize(coarse_logits, crop.shape[1::-1]).astype(np.float32)
    _refine_legs(sam, crop, box_in_crop, logits)
    return Mask.from_crop(logits > MASK_LOGIT_THRESHOLD, left, top, *image.shape[:2])


def _is_background(logits: Logits) -> bool:
    """Return whether the mask covers most of the crop's border. SAM can select it for a box that fills the crop."""
    return bool((np.concatenate([logits[[0, -1]], logits[:, [0, -1]]], axis=None) > 0).mean() > 0.5)


def _find_deepest_point(region: NDArray[np.bool_]) -> tuple[int, int]:
    """Return the x and y of the pixel of `region` that is farthest from its boundary."""
    distances = cv2.distanceTransform(np.pad(region, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
    y, x = divmod(int(distances.argmax()), region.shape[1])
    return x, y


def _refine_legs(sam: "Sam", crop: ImageArray, box: Box, logits: Logits) -> None:
    """Replace the `logits` of the legs in place with those of a second pass at a higher resolution."""
    box_height = box[3] - box[1]
    leg_columns = np.flatnonzero((logits[int(box[3] - LOWER_LEG_HEIGHT * box_height) :] > 0).any(0))
    if not len(leg_columns):
        return
    margin = int(LEG_CROP_MARGIN * box_height)
    top = int(box[3] - LEG_CROP_HEIGHT * box_height)
    window = np.s_[top:, max(leg_columns[0] - margin, 0) : leg_columns[-1] + margin + 1]
    first_logits = logits[window]
    height, width = first_logits.shape

    # SAM is less certain of several separate legs than of one pair, so each half is also prompted alone.
    embedding = sam.embed_image(np.ascontiguousarray(crop[window]))
    column_ranges = [(0, width), (0, width // 2), (width // 2, width)]
    predictions = [_predict_columns(sam, embedding, first_logits, start, stop) for start, stop in column_ranges]
    leg_logits = cv2.resize(np.max(predictions, 0), (width, height))

    weights = (np.arange(height)[:, None] / (BLEND_HEIGHT * box_height)).clip(max=1)
    logits[window] = weights * leg_logits + (1 - weights) * first_logits


def _predict_columns(sam: "Sam", embedding: "ImageEmbedding", first_logits: Logits, start: int, stop: int) -> Logits:
    """Return the low-resolution logits of the legs that `first_logits` has in the columns from `start` to `stop`."""
    prompt = np.full_like(first_logits, BACKGROUND_LOGIT)
    prompt[:, start:stop] = PROMPT_GAIN * (first_logits[:, start:stop] - CANDIDATE_LOGIT_THRESHOLD)
    belly_height = len(prompt) // 4
    left, top, width, height = cv2.boundingRect((prompt[belly_height:] > 0).view(np.uint8))
    if not width:
        return np.full((PROMPT_SIZE, PROMPT_SIZE), BACKGROUND_LOGIT, np.float32)
    mask_prompt = cv2.resize(prompt, (PROMPT_SIZE, PROMPT_SIZE), interpolation=cv2.INTER_AREA).astype(np.float32)
    box = (left, 0, left + width, belly_height + top + height)
    return sam.predict_mask_logits(embedding, box=box, mask_logits=mask_prompt)
