import numpy as np
import pytest

from livestock_vision.structures.masks import Mask
from livestock_vision.structures.windows import Window, create_tile_grid, reframe_mask


@pytest.mark.parametrize("size", [(101, 333), (40, 500), (100, 100), (30, 20)])
def test_tile_grid_covers_image_with_equal_tiles(size):
    coverage = np.zeros(size, int)
    windows = create_tile_grid(size, 100)
    for window in windows:
        window.crop_array(coverage)[:] += 1

    assert coverage.min() == 1
    assert {window.size for window in windows} == {(min(size[0], 100), min(size[1], 100))}
    assert np.diff(sorted({window.left for window in windows})).max(initial=0) <= 75


def test_reframe_mask_equals_dense_crop():
    pixels = np.random.default_rng(0).random((30, 40)) > 0.5
    source, target = Window(5, 0, 25, 20), Window(10, 8, 40, 30)
    visible_pixels = np.zeros_like(pixels)
    source.crop_array(visible_pixels)[:] = source.crop_array(pixels)

    mask = reframe_mask(Mask.from_array(source.crop_array(pixels)), source, target)

    assert np.array_equal(mask.dense(), target.crop_array(visible_pixels))
