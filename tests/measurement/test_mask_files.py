from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import ExifTags, Image

import livestock_vision as lv
from benchmarks.support.synthetic_horse import colorize_mask, render_horse_mask
from livestock_vision.inference.sources import InputSource
from livestock_vision.measurement.mask_files import MaskDirectory
from tests.support.measurement import write_image_and_mask, write_png

HORSE_MASK = render_horse_mask(px_per_cm=2)
HORSE_IMAGE = colorize_mask(HORSE_MASK)


def add_distant_foal(mask):
    mask = mask.copy()
    mask[:108, -136:] = render_horse_mask(px_per_cm=0.4)
    return mask


def add_occluded_instance(mask):
    return np.where(mask, 1, 2 * (np.roll(mask, 40, 1) > 0)).astype(np.uint8)


def add_voc_border(mask):
    return np.where(mask, 1, cv2.dilate(mask, np.ones((5, 5)))).astype(np.uint8)


MASK_VARIANTS = {
    "binary": HORSE_MASK,
    "instance-ids": HORSE_MASK // 255,
    "inverted": 255 - HORSE_MASK,
    "color": HORSE_MASK[..., None] // np.uint8([2, 255, 255]),
    "alpha": np.dstack([HORSE_IMAGE, HORSE_MASK]),
    "16-bit": HORSE_MASK * np.uint16(257),
    "1-bit": HORSE_MASK > 0,
    "distant-foal": add_distant_foal(HORSE_MASK),
    "occluded-instance": add_occluded_instance(HORSE_MASK),
    "voc-border": add_voc_border(HORSE_MASK),
}


@pytest.mark.parametrize("variant", MASK_VARIANTS)
def test_read_mask_returns_dominant_animal(variant):
    write_png("masks/bay.png", MASK_VARIANTS[variant])
    source = InputSource(Path("bay.jpg"), "bay.jpg")
    mask = MaskDirectory(Path("masks"), [source], "horse").read_mask(source, HORSE_IMAGE)
    assert mask == lv.Mask.from_array(HORSE_MASK)


def test_mask_does_not_match_same_filename_in_other_directory():
    write_image_and_mask("bay/left", HORSE_MASK)
    write_png("images/gray/left.png", HORSE_IMAGE)
    assert list(lv.measure("images", masks="masks", overlays=False).failed) == ["gray/left.png"]

    write_png("masks/gray/left.png", render_horse_mask(px_per_cm=1.6, size_cm=(425, 337.5)))
    row = lv.measure("images/gray", masks="masks", overlays=False).rows["left.png"]
    assert row["withers_height"] == pytest.approx(1.6 * 150, rel=0.01)


@pytest.mark.parametrize(("orientation", "quarter_turns"), [(3, 2), (6, 1), (8, -1)])
def test_exif_orientation_applies_to_image_and_adjacent_mask(orientation, quarter_turns):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(np.rot90(HORSE_IMAGE, quarter_turns)).save("bay.jpg", exif=exif)
    Image.fromarray(np.rot90(HORSE_MASK, quarter_turns)).save("bay.png", exif=exif)
    result = lv.measure(".", masks=".", rod=(650, 100, 650, 300), rod_cm=100)
    assert list(result.rows) == ["bay.jpg"]
    assert result.rows["bay.jpg"]["withers_height"] == pytest.approx(150, rel=0.01)
    assert result.landmarks["bay.jpg"]["fore_hoof"] == pytest.approx([294, 470], abs=5)
