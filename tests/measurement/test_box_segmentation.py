import cv2
import numpy as np

from benchmarks.support.synthetic_horse import render_horse_mask
from livestock_vision.measurement.box_segmentation import PROMPT_SIZE, segment_box
from livestock_vision.structures.masks import Mask

HOOF_VALUE = 100


class BoxLimitedSam:
    """Segments the nonzero pixels in the box. It is uncertain of a hoof unless the crop shows only the legs."""

    def embed_image(self, image):
        return image[..., 0]

    def predict_mask_logits(self, embedding, box, mask_logits=None):
        logits = np.where(embedding > 0, np.float32(6), np.float32(-6))
        if not embedding[0].any():
            logits[embedding == HOOF_VALUE] = -1
        logits[: int(box[1])] = -6
        return cv2.resize(logits, (PROMPT_SIZE, PROMPT_SIZE), interpolation=cv2.INTER_AREA)


def test_segment_box_recovers_hooves_and_top_above_box():
    pixels = render_horse_mask(px_per_cm=2)
    expected = Mask.from_array(pixels)
    pixels[440:] = np.minimum(pixels[440:], HOOF_VALUE)
    box = np.add(expected.box, (0, 20, 0, 0), dtype=float)

    actual = segment_box(BoxLimitedSam(), np.dstack([pixels] * 3), box)
    np.testing.assert_allclose(actual.box, expected.box, atol=3)
    assert (actual.dense() != expected.dense()).sum() < 0.04 * expected.area


class BackgroundSelectingSam(BoxLimitedSam):
    """Returns the background for a box prompt, unless a positive point lies on the animal."""

    def predict_mask_logits(self, embedding, box, positive_points=(), mask_logits=None):
        logits = super().predict_mask_logits(embedding, box)
        if mask_logits is not None:
            return -logits if mask_logits[0].min() > 0 else logits
        return logits if any(embedding[y, x] for x, y in positive_points) else -logits


def test_segment_box_recovers_from_inverted_mask():
    pixels = render_horse_mask(px_per_cm=2)
    expected = Mask.from_array(pixels)

    actual = segment_box(BackgroundSelectingSam(), np.dstack([pixels] * 3), np.array(expected.box, float))
    assert (actual.dense() != expected.dense()).sum() < 0.04 * expected.area
