"""Rendering of instance overlays, text labels and image grids."""

import colorsys
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from livestock_vision.media.images import ImageArray
from livestock_vision.media.resize import resize_longest_side
from livestock_vision.structures.instances import Instances
from livestock_vision.structures.masks import Mask

Color = tuple[int, int, int]

_MASK_OPACITY = 0.35
_GRID_PADDING = 2
_MAX_BATCH_IMAGES = 16
_MAX_BATCH_COLUMNS = 4
_BATCH_TILE_SIZE = 448


def get_color(index: int) -> Color:
    """Return an RGB color. Consecutive indices are a golden angle apart in hue, so they are easy to distinguish."""
    hue = (0.33 + index * 0.618) % 1
    red, green, blue = (round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, 0.7, 1))
    return red, green, blue


def draw(
    image: ImageArray,
    instances: Instances,
    captions: Sequence[str] | None = None,
    longest_side: int | None = None,
    colors: Sequence[Color] | None = None,
) -> ImageArray:
    """Draw each instance's mask, contour and caption on a copy of `image`.

    Args:
        image: (H, W, 3) RGB, at any scale relative to `instances`.
        instances: The instances to draw. One with an empty mask is drawn as a box, or as a dot if it is a point.
        captions: One per instance. Defaults to the class name, followed by the score for predictions.
        longest_side: The length of the overlay's longest side. Defaults to that of `image`.
        colors: One RGB color per instance. Defaults to a color per class, or per instance if there is one class.

    Returns:
        The RGB overlay.
    """
    resized = resize_longest_side(image, longest_side or max(image.shape[:2]), instances.size)
    canvas = resized.pixels  # always a copy
    box_scale = np.tile(resized.scale, 2)
    boxes = instances.boxes * box_scale
    thickness = max(round(max(canvas.shape) / 700), 1)
    if not colors:
        color_indices = instances.classes if len(instances.names) > 1 else range(len(instances))
        colors = [get_color(index) for index in color_indices]
    if captions is None:
        captions = _format_default_captions(instances)

    caption_centers = {}
    for index in np.argsort(-instances.areas):  # small masks are drawn on top of large ones
        mask = instances.masks[index]
        if mask.area:
            caption_centers[index] = _draw_mask(canvas, mask, box_scale, colors[index], thickness)
        else:
            left, top, right, bottom = np.rint(boxes[index]).astype(int).tolist()
            if max(right - left, bottom - top) <= thickness:  # a point label
                cv2.circle(canvas, (left, top), 3 * thickness, colors[index], cv2.FILLED, cv2.LINE_AA)
            else:
                cv2.rectangle(canvas, (left, top), (right, bottom), colors[index], thickness)
            caption_centers[index] = (left + right) / 2, (top + bottom) / 2

    for index, caption in enumerate(captions):
        if caption:
            _draw_caption(canvas, caption, colors[index], caption_centers[index], boxes[index])
    return canvas


def draw_batch(
    images: ImageArray,
    image_indices: NDArray[Any],
    boxes: NDArray[Any],
    classes: NDArray[Any],
    masks: NDArray[np.uint8],
    class_names: Sequence[str],
) -> ImageArray:
    """Draw up to 16 images of a training batch in a grid, with their N targets as the loss receives them.

    Args:
        images: (B, S, S, 3) RGB.
        image_indices: (N,) indices into `images`.
        boxes: (N, 4) in pixels.
        classes: (N,) indices into `class_names`.
        masks: (N, G, G) with values from 0 to 255, each spanning its box.
        class_names: The names of all classes.
    """
    image_size = images.shape[1]
    captions: list[str] | None = None if len(class_names) > 1 else []
    tiles = []
    for index, image in enumerate(images[:_MAX_BATCH_IMAGES]):
        is_in_image = image_indices == index
        image_boxes = boxes[is_in_image]
        image_masks = []
        for box, mask_target in zip(image_boxes.astype(int).tolist(), masks[is_in_image], strict=True):
            left, top, right, bottom = box
            crop = cv2.resize(mask_target, (right - left, bottom - top)) > 127
            image_masks.append(Mask.from_crop(crop, left, top, image_size, image_size))
        instances = Instances((image_size, image_size), image_masks, classes[is_in_image], class_names, image_boxes)
        tiles.append(draw(image, instances, captions, _BATCH_TILE_SIZE))
    return build_image_grid(tiles, min(len(tiles), _MAX_BATCH_COLUMNS))


def build_image_grid(tiles: Sequence[ImageArray], column_count: int) -> ImageArray:
    """Arrange RGB images of equal size in a grid, on a white background."""
    padding = ((_GRID_PADDING, _GRID_PADDING), (_GRID_PADDING, _GRID_PADDING), (0, 0))
    cells = [np.pad(tile, padding, constant_values=255) for tile in tiles]
    cells += [np.full_like(cells[0], 255)] * (-len(cells) % column_count)
    return np.vstack([np.hstack(cells[start : start + column_count]) for start in range(0, len(cells), column_count)])


def render_text_label(text: str, font_size: int, background: Color, max_length: int = 40) -> Image.Image:
    """Render one line of black text on a solid background, truncated to `max_length` characters."""
    text = " ".join(text.split())[:max_length]
    font = _load_font(font_size)
    label = Image.new("RGB", (round(font.getlength(text)) + font_size // 2, round(font_size * 1.3)), background)
    ImageDraw.Draw(label).text((label.width / 2, label.height / 2), text, "black", font, anchor="mm")
    return label


def paste_label(canvas: ImageArray, label: Image.Image, left: int, top: int) -> None:
    """Paste `label` into `canvas` in place. Its position is clamped to the canvas, and any excess is cropped."""
    left = max(min(left, canvas.shape[1] - label.width), 0)
    top = max(min(top, canvas.shape[0] - label.height), 0)
    region = canvas[top : top + label.height, left : left + label.width]
    region[:] = np.asarray(label)[: region.shape[0], : region.shape[1]]


def _format_default_captions(instances: Instances) -> list[str]:
    is_ground_truth = (instances.scores == 1).all()
    if is_ground_truth:
        return instances.class_names
    return [f"{name} {score:.2f}" for name, score in zip(instances.class_names, instances.scores, strict=True)]


def _draw_caption(
    canvas: ImageArray, caption: str, color: Color, center: tuple[float, float], box: NDArray[np.float64]
) -> None:
    """Draw `caption` at `center`, or above `box` if it would occlude more than half of the box."""
    font_size = max(round(max(canvas.shape) / 60), 10)
    label = render_text_label(caption, font_size, color)
    x, y = center
    left, top, right, bottom = box
    if label.width * label.height > (right - left) * (bottom - top) / 2:
        y = top - label.height / 2
    paste_label(canvas, label, round(x - label.width / 2), round(y - label.height / 2))


def _draw_mask(
    canvas: ImageArray, mask: Mask, box_scale: NDArray[np.float64], color: Color, thickness: int
) -> tuple[float, float]:
    """Blend a mask into `canvas` and draw its contours.

    Returns:
        The point of the mask that is farthest from its contour. The centroid could lie on an adjacent instance.
    """
    crop, crop_left, crop_top = mask.crop()
    crop_box = np.array([crop_left, crop_top, crop_left + crop.shape[1], crop_top + crop.shape[0]])
    left, top, right, bottom = np.rint(crop_box * box_scale).astype(int).tolist()
    left = min(left, canvas.shape[1] - 1)
    top = min(top, canvas.shape[0] - 1)
    region = canvas[top : max(bottom, top + 1), left : max(right, left + 1)]
    resized_crop = cv2.resize(crop.view(np.uint8) * np.uint8(255), region.shape[1::-1])
    foreground = (resized_crop > 127).view(np.uint8)

    blend_matrix = np.hstack([(1 - _MASK_OPACITY) * np.eye(3), _MASK_OPACITY * np.array(color)[:, None]])
    cv2.copyTo(cv2.transform(region, blend_matrix), foreground, region)
    contours, _ = cv2.findContours(foreground, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE, offset=(left, top))
    # The time to draw a thick polyline is proportional to its vertex count.
    polygons = [cv2.approxPolyDP(contour, 0.75, True) for contour in contours]
    cv2.polylines(canvas, polygons, True, color, thickness, cv2.LINE_AA)

    stride = max(min(foreground.shape) // 32, 1)
    distances = cv2.distanceTransform(np.pad(foreground[::stride, ::stride], 1), cv2.DIST_L2, 3)
    _, _, _, (x, y) = cv2.minMaxLoc(distances)
    return left + (x - 1) * stride, top + (y - 1) * stride


@cache
def _load_font(font_size: int) -> ImageFont.FreeTypeFont:
    """Load Matplotlib's bundled DejaVu Sans, which covers more scripts than Pillow's default font."""
    spec = find_spec("matplotlib")  # locates the package without the cost of importing it
    assert spec and spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", font_size)
