import numpy as np

from livestock_vision.structures.instances import Instances
from livestock_vision.structures.masks import Mask
from livestock_vision.visualization.overlays import build_image_grid, draw
from tests.support.evaluation import SQUARE_IMAGE_SIZE, make_squares


def test_draw_blends_masks_into_resized_copy():
    image = np.zeros((*SQUARE_IMAGE_SIZE, 3), np.uint8)
    overlay = draw(image, make_squares([(20, 20)], [0]), captions=[], longest_side=160, colors=[(200, 0, 0)])
    assert overlay.shape == (160, 160, 3)
    assert overlay[52, 52].tolist() == [70, 0, 0]
    assert not overlay[100:].any()
    assert not image.any()


def test_build_image_grid_fills_last_row_with_white():
    grid = build_image_grid([np.zeros((4, 6, 3), np.uint8)] * 3, column_count=2)
    assert grid.shape == (16, 20, 3)
    assert (grid[8:, 10:] == 255).all()


def test_point_label_is_drawn_as_dot():
    point = Instances((40, 40), [Mask.empty(40, 40)], [0], ["yak"], [[20, 20, 21, 21]])

    overlay = draw(np.zeros((40, 40, 3), np.uint8), point, [])

    assert overlay[19:22, 18:23].any(-1).all()
