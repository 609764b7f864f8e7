"""Binary masks in COCO run-length encoding (RLE), whose memory use scales with the contour, not the image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pycocotools import mask as coco_mask

_MAX_COORDINATE_RATIO = 4  # of a polygon coordinate to the image's long side
_MAX_POLYGON_PERIMETER = 1e7  # pixels
_MAX_CHARACTERS_PER_RUN = 7


@dataclass(frozen=True, slots=True)
class Mask:
    """A binary mask of a `height` x `width` image. It may have holes and several connected components.

    `counts` is COCO's compressed RLE string: runs are in column-major order and start with background.
    """

    height: int
    width: int
    counts: bytes

    def __repr__(self) -> str:
        return f"Mask({self.area} pixels in {self.width}x{self.height})"

    @classmethod
    def from_runs(cls, run_lengths: ArrayLike, height: int, width: int) -> Mask:
        """Create a mask from uncompressed run lengths."""
        run_lengths = np.asarray(run_lengths, np.int64)
        _validate_run_lengths(run_lengths, height, width)
        rle = coco_mask.frPyObjects({"size": [height, width], "counts": run_lengths}, height, width)
        return cls(height, width, rle["counts"])

    @classmethod
    def from_rle(cls, rle: dict[str, Any]) -> Mask:
        """Create a mask from a compressed or uncompressed COCO RLE.

        Raises:
            ValueError: If the run lengths are corrupt, which would crash pycocotools.
        """
        height, width = map(int, rle["size"])
        counts = rle["counts"]
        if isinstance(counts, str):
            counts = counts.encode("ascii")
        if not isinstance(counts, bytes):
            return cls.from_runs(counts, height, width)
        _validate_run_lengths(_decode_run_lengths(counts), height, width)
        return cls(height, width, counts)

    @classmethod
    def from_crop(cls, crop: NDArray[Any], left: int, top: int, height: int, width: int) -> Mask:
        """Create a mask from an (h, w) array that lies inside the image, with its origin at (`left`, `top`)."""
        crop_height, crop_width = crop.shape[:2]
        padded_columns = np.zeros((crop_width, crop_height + 2), bool)
        padded_columns[:, 1:-1] = crop.T
        transitions = np.flatnonzero(padded_columns[:, 1:] != padded_columns[:, :-1])
        columns, rows = np.divmod(transitions, crop_height + 1)
        return cls.from_edges((columns + left) * height + rows + top, height, width)

    @classmethod
    def from_edges(cls, edges: NDArray[np.int64], height: int, width: int) -> Mask:
        """Create a mask from the column-major indices at which runs alternately start and end. Equal edges cancel."""
        if (edges[1:] == edges[:-1]).any():
            edges, occurrence_counts = np.unique(edges, return_counts=True)
            edges = edges[occurrence_counts % 2 == 1]
        run_lengths = np.diff(np.concatenate([[0], edges, [height * width]]))
        if run_lengths[-1] == 0:
            run_lengths = run_lengths[:-1]
        return cls.from_runs(run_lengths, height, width)

    @classmethod
    def from_array(cls, array: NDArray[Any]) -> Mask:
        """Create a mask from a dense (height, width) array."""
        height, width = array.shape
        return cls.from_crop(array, 0, 0, height, width)

    @classmethod
    def from_polygons(cls, polygons: Sequence[ArrayLike], height: int, width: int) -> Mask:
        """Rasterize the union of `polygons`, each of shape (V, 2) or (2V,), as pycocotools does."""
        vertex_arrays = [np.asarray(polygon, np.float64).reshape(-1, 2) for polygon in polygons]
        vertex_arrays = [vertices for vertices in vertex_arrays if len(vertices) >= 3]
        if not vertex_arrays:
            return cls.empty(height, width)
        for vertices in vertex_arrays:
            _validate_polygon(vertices, height, width)
        rles = coco_mask.frPyObjects([vertices.ravel() for vertices in vertex_arrays], height, width)
        return cls.union([cls(height, width, rle["counts"]) for rle in rles])

    @classmethod
    def empty(cls, height: int, width: int) -> Mask:
        return cls.from_runs([height * width], height, width)

    @classmethod
    def union(cls, masks: Sequence[Mask]) -> Mask:
        if len(masks) == 1:
            return masks[0]
        merged_rle = coco_mask.merge([mask.rle for mask in masks])
        return cls(masks[0].height, masks[0].width, merged_rle["counts"])

    def subtract(self, other: Mask) -> Mask:
        """Return the pixels of this mask that are not in `other`."""
        inverted_run_lengths = np.concatenate([[0], _decode_run_lengths(other.counts)])
        complement = Mask.from_runs(inverted_run_lengths, self.height, self.width)
        difference_rle = coco_mask.merge([self.rle, complement.rle], intersect=True)
        return Mask(self.height, self.width, difference_rle["counts"])

    @property
    def rle(self) -> Any:
        """The RLE dictionary that pycocotools and COCO files use."""
        return {"size": [self.height, self.width], "counts": self.counts.decode("ascii")}

    @property
    def area(self) -> int:
        return int(coco_mask.area(self.rle))

    @property
    def box(self) -> tuple[int, int, int, int]:
        """The bounding box as x1, y1, x2, y2, where x2 and y2 are exclusive."""
        x, y, width, height = map(int, coco_mask.toBbox(self.rle))
        return x, y, x + width, y + height

    @property
    def centroid(self) -> tuple[float, float]:
        """The center of mass as x, y. The mask must not be empty."""
        x, top, bottom = self.to_column_spans()
        lengths = bottom - top
        area = int(lengths.sum())
        return int(lengths @ x) / area + 0.5, int(lengths @ (top + bottom)) / (2 * area)

    def to_column_spans(self) -> NDArray[np.int64]:
        """Return the x, top and exclusive bottom of each vertical run of foreground pixels, with shape (3, R)."""
        starts, stops = self.to_spans().T
        x = starts // self.height
        column_counts = (stops - 1) // self.height - x + 1
        if column_counts.sum() > len(x):  # A run continues from the bottom of one column to the top of the next.
            x = np.arange(column_counts.sum()) + (x + column_counts - column_counts.cumsum()).repeat(column_counts)
            starts = np.maximum(starts.repeat(column_counts), x * self.height)
            stops = np.minimum(stops.repeat(column_counts), (x + 1) * self.height)
        return np.array([x, starts - x * self.height, stops - x * self.height])

    def to_spans(self) -> NDArray[np.int64]:
        """Return the column-major start and exclusive end index of each foreground run, with shape (R, 2)."""
        edges = _decode_run_lengths(self.counts).cumsum()
        spans = edges[: len(edges) // 2 * 2].reshape(-1, 2)
        return spans[spans[:, 1] > spans[:, 0]]

    def crop(self) -> tuple[NDArray[np.bool_], int, int]:
        """Decode the bounding box. Returns the (h, w) array, and the left and top coordinates of the box."""
        spans = self.to_spans()
        if not len(spans):
            return np.zeros((0, 0), bool), 0, 0
        columns, rows = np.divmod(spans - (0, 1), self.height)  # of the first and last pixel of each span
        left = int(columns[0, 0])
        crop_width = int(columns[-1, 1]) + 1 - left
        if (columns[:, 0] != columns[:, 1]).any():  # A span that wraps to the next column touches both image borders.
            top = 0
            crop_height = self.height
        else:
            top = int(rows.min())
            crop_height = int(rows.max()) + 1 - top
        edges = (columns - left) * crop_height + rows - top + (0, 1)
        run_lengths = np.diff(np.concatenate([[0], edges.ravel(), [crop_width * crop_height]]))
        pixels = np.repeat(np.arange(len(run_lengths)) % 2 == 1, run_lengths)
        return np.ascontiguousarray(pixels.reshape(crop_width, crop_height).T), left, top

    def dense(self) -> NDArray[np.bool_]:
        """Decode the mask to a (height, width) array."""
        crop, left, top = self.crop()
        dense_mask = np.zeros((self.height, self.width), bool)
        dense_mask[top : top + crop.shape[0], left : left + crop.shape[1]] = crop
        return dense_mask


def compute_mask_iou(
    pred_masks: Sequence[Mask], gt_masks: Sequence[Mask], is_crowd: Sequence[bool]
) -> NDArray[np.float64]:
    """Compute the pairwise IoU of two sets of masks.

    Args:
        pred_masks: N masks.
        gt_masks: M masks.
        is_crowd: M flags. For a crowd region the denominator is the predicted mask's area, as in COCO.

    Returns:
        (N, M).
    """
    if not pred_masks or not gt_masks:
        return np.zeros((len(pred_masks), len(gt_masks)))
    pred_rles = [mask.rle for mask in pred_masks]
    gt_rles = [mask.rle for mask in gt_masks]
    return np.asarray(coco_mask.iou(pred_rles, gt_rles, list(is_crowd)))


def _validate_polygon(vertices: NDArray[np.float64], height: int, width: int) -> None:
    """Reject a polygon that would exhaust memory in pycocotools, which samples each edge five times per pixel."""
    if not np.abs(vertices).max() <= _MAX_COORDINATE_RATIO * max(height, width):  # Also true for NaN.
        raise ValueError("a polygon vertex is NaN or far outside the image")
    # With few vertices, the coordinate limit already bounds the perimeter.
    if len(vertices) > 50 and np.abs(np.diff(vertices, axis=0)).sum() > _MAX_POLYGON_PERIMETER:
        raise ValueError("a polygon's perimeter exceeds 10 million pixels")


def _validate_run_lengths(run_lengths: NDArray[np.int64], height: int, width: int) -> None:
    pixel_count = height * width
    is_valid = (
        run_lengths.ndim == 1
        and len(run_lengths) > 0
        and run_lengths.min() >= 0
        and run_lengths.max() <= pixel_count
        and run_lengths.sum() == pixel_count
    )
    if not is_valid:
        raise ValueError(f"the RLE run lengths do not sum to {width}x{height} pixels")


def _decode_run_lengths(counts: bytes) -> NDArray[np.int64]:
    """Decode COCO's compressed RLE string.

    Each value is a signed little-endian integer with five data bits and a continuation bit per character. From the
    fourth value on, it is the difference from the run length two positions earlier.
    """
    characters = np.frombuffer(counts, np.uint8).astype(np.int64) - 48
    end_indices = np.flatnonzero(characters < 32)
    start_indices = np.concatenate([[0], end_indices[:-1] + 1])
    character_counts = end_indices - start_indices + 1
    is_terminated = len(end_indices) > 0 and end_indices[-1] == len(counts) - 1
    if not is_terminated or (characters >> 6).any() or character_counts.max() > _MAX_CHARACTERS_PER_RUN:
        raise ValueError("the RLE string is corrupt")
    bit_shifts = 5 * (np.arange(len(characters)) - np.repeat(start_indices, character_counts))
    unsigned_values = np.add.reduceat((characters & 31) << bit_shifts, start_indices)
    sign_bits = characters[end_indices] >> 4
    run_lengths = unsigned_values - (sign_bits << (5 * character_counts))
    run_lengths[1::2] = run_lengths[1::2].cumsum()
    run_lengths[2::2] = run_lengths[2::2].cumsum()
    return run_lengths
