"""Rendering of heatmaps, feature maps and DCNv3 sampling points."""

from collections.abc import Sequence

import cv2
import numpy as np
from matplotlib.axes import Axes
from numpy.typing import NDArray

from livestock_vision.media.images import ImageArray
from livestock_vision.visualization.overlays import build_image_grid, paste_label, render_text_label

_GRID_COLUMN_COUNT = 4
_DISPLAYED_CHANNEL_COUNT = 11  # with the mean, three full rows
_LABEL_BACKGROUND = (255, 255, 255)
_STAGE_COLORS = ("#ff3b30", "#ffd60a", "#30d158", "#64d2ff")  # from the last stage to the first


def render_heatmap(
    image: ImageArray, heatmap: NDArray[np.float32], unpadded_fraction: tuple[float, float], caption: str
) -> ImageArray:
    """Blend a heatmap with `image`.

    Args:
        image: (H, W, 3) RGB.
        heatmap: (h, w) values from 0 to 1, covering the padded network input.
        unpadded_fraction: The fractions of the heatmap's width and height that correspond to `image`.
        caption: The text in the top left corner.
    """
    resized_heatmap = _crop_and_resize(heatmap, unpadded_fraction, (image.shape[0], image.shape[1]), cv2.INTER_CUBIC)
    colored_heatmap = _apply_colormap(resized_heatmap, cv2.COLORMAP_TURBO)
    overlay = np.asarray(cv2.addWeighted(image, 0.5, colored_heatmap, 0.5, 0), np.uint8)
    font_size = max(max(image.shape) // 36, 11)
    paste_label(overlay, render_text_label(caption, font_size, _LABEL_BACKGROUND), 0, 0)
    return overlay


def render_feature_map(
    feature_map: NDArray[np.float32], unpadded_fraction: tuple[float, float], tile_size: tuple[int, int]
) -> ImageArray:
    """Render a grid of the mean absolute activation and the channels with the highest variance.

    Args:
        feature_map: (C, h, w), covering the padded network input.
        unpadded_fraction: The fractions of the feature map's width and height that correspond to the image.
        tile_size: The height and width of each tile.
    """
    channel_indices = np.argsort(-feature_map.std((1, 2)))[:_DISPLAYED_CHANNEL_COUNT]
    channel_maps = {"mean": np.abs(feature_map).mean(0)}
    channel_maps |= {f"channel {index}": feature_map[index] for index in channel_indices}
    tiles = []
    for caption, plane in channel_maps.items():
        values = _crop_and_resize(np.ascontiguousarray(plane), unpadded_fraction, tile_size, cv2.INTER_NEAREST)
        low, high = np.quantile(values, (0.01, 0.99))
        tile = _apply_colormap((values - low) / max(high - low, 1e-12), cv2.COLORMAP_VIRIDIS)
        paste_label(tile, render_text_label(caption, 12, _LABEL_BACKGROUND), 0, 0)
        tiles.append(tile)
    return build_image_grid(tiles, _GRID_COLUMN_COUNT)


def plot_sampling_points(
    axes: Axes,
    image: ImageArray,
    original_size: tuple[int, int],
    query_pixel: Sequence[float],
    points: NDArray[np.float64],
) -> None:
    """Plot the sampling points of each stage over `image`.

    Args:
        axes: The axes to draw on.
        image: RGB, at any scale.
        original_size: The height and width of the image that the coordinates refer to.
        query_pixel: The x and y of the pixel that the points are sampled for.
        points: (N, 4) rows of stage number, x, y and weight.
    """
    height, width = original_size
    stages, x, y, weights = points.T
    axes.imshow(image, extent=(0, width, height, 0))
    for stage, color in zip(np.unique(stages)[::-1], _STAGE_COLORS, strict=True):
        is_in_stage = stages == stage
        marker_areas = 1 + 25 * weights[is_in_stage]
        axes.scatter(x[is_in_stage], y[is_in_stage], marker_areas, color, linewidths=0, label=f"Stage {stage:.0f}")
    axes.plot(*query_pixel, "+", color="white", markersize=9)
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.grid(False)


def _apply_colormap(values: NDArray[np.float32], colormap: int) -> ImageArray:
    """Map values from 0 to 1 to RGB with an OpenCV colormap."""
    bgr_image = cv2.applyColorMap((255 * values.clip(0, 1)).astype(np.uint8), colormap)
    return np.ascontiguousarray(bgr_image[..., ::-1])


def _crop_and_resize(
    plane: NDArray[np.float32], unpadded_fraction: tuple[float, float], size: tuple[int, int], interpolation: int
) -> NDArray[np.float32]:
    """Resample the unpadded part of the (h, w) `plane` to `size`. Its edge need not lie on a cell boundary."""
    cells_per_pixel = np.multiply(unpadded_fraction, plane.shape[::-1]) / size[::-1]
    pixel_to_cell = np.column_stack([np.diag(cells_per_pixel), (cells_per_pixel - 1) / 2])
    flags = interpolation | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(plane, pixel_to_cell, size[::-1], flags=flags, borderMode=cv2.BORDER_REPLICATE))
