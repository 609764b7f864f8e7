"""Tell YOLO lines of a box and keypoints from polygons, in a dataset that does not declare `kpt_shape`."""

import numpy as np
from numpy.typing import NDArray

# With fewer lines of one length, polygons may pass the weaker tests by chance.
MIN_CONCLUSIVE_LINE_COUNT = 5

# These three are fractions of a box's size. Offsets are from its center.
_MAX_KEYPOINT_OFFSET = 0.6
_MIN_KEYPOINT_OFFSET = 0.3
_MIN_KEYPOINT_SPAN = 0.6
_MIN_INSIDE_LINE_FRACTION = 0.8
_MAX_BOX_OVERHANG = 0.05  # beyond the image, as a fraction of its size


def are_poses(values: NDArray[np.float64], is_only_length: bool) -> bool:
    """Return whether lines of one length are boxes with keypoints of two or three values each.

    Args:
        values: (N, V), without the class index.
        is_only_length: Whether no polygon of the dataset could have another number of vertices.
    """
    if not (is_only_length or len(values) >= MIN_CONCLUSIVE_LINE_COUNT) or not np.isfinite(values).all():
        return False
    boxes, keypoint_values = np.split(values, [4], axis=1)
    visibilities = keypoint_values[:, 2::3]
    # With one keypoint, the lines could also be triangles with track ids.
    has_keypoint_triples = visibilities.shape[1] > 1 or (is_only_length and keypoint_values.shape[1] == 3)
    if has_keypoint_triples and np.isin(visibilities, (0, 1, 2)).all() and (visibilities == 2).any():
        return True
    if (values[:, -1] >= 1).all():  # A score and a track id are not a keypoint.
        values, keypoint_values = values[:, :-1], keypoint_values[:, :-1]
    if np.mean([_is_smooth_outline(line_values) for line_values in values]) > 0.5:
        return False
    has_constant_length = is_only_length and len(values) >= MIN_CONCLUSIVE_LINE_COUNT
    return any(_are_keypoints(boxes, keypoint_values, stride, has_constant_length) for stride in (2, 3))


def _is_smooth_outline(values: NDArray[np.float64]) -> bool:
    """Return whether `values`, including the first four, are vertices with edges that are short for their extent."""
    points = values[: len(values) // 2 * 2].reshape(-1, 2)
    edge_lengths = np.linalg.norm(np.diff(points, axis=0), axis=1) / max(np.ptp(points, axis=0).max(), 1e-9)
    return bool(edge_lengths[:2].max() < 0.25 and np.median(edge_lengths) < 0.15)


def _are_keypoints(
    boxes: NDArray[np.float64], keypoint_values: NDArray[np.float64], stride: int, has_constant_length: bool
) -> bool:
    """Return whether the points lie in their boxes and spread over them, which a polygon's vertices do not.

    Args:
        boxes: (N, 4) as center and size.
        keypoint_values: (N, V). Values after the last complete keypoint are ignored.
        stride: The number of values per keypoint.
        has_constant_length: Whether the dataset has many lines and all have this length.
    """
    keypoint_count = keypoint_values.shape[1] // stride
    centers, sizes = boxes[:, None, :2], boxes[:, None, 2:]
    if keypoint_count < 2 or not (sizes > 0).all():
        return False
    keypoints = keypoint_values[:, : keypoint_count * stride].reshape(len(boxes), -1, stride)[..., :2]
    # An unlabeled keypoint is at the origin or negative.
    is_labeled = (keypoints > 0).any(axis=2, keepdims=True)
    offsets = np.where(is_labeled, (keypoints - centers) / sizes, 0)
    max_offsets = np.abs(offsets).max(axis=(1, 2))
    is_inside = max_offsets <= _MAX_KEYPOINT_OFFSET
    is_inside &= (np.abs(centers - 0.5) + sizes / 2 <= 0.5 + _MAX_BOX_OVERHANG).all(axis=(1, 2))
    if is_inside.mean() < _MIN_INSIDE_LINE_FRACTION:
        return False
    # Oriented boxes have a constant length too: that of a box and two keypoints.
    if has_constant_length and keypoint_count > 2 and np.median(max_offsets) >= _MIN_KEYPOINT_OFFSET:
        return True
    spans = np.ptp(offsets, axis=1)
    # In a polygon, the box's size would be the second vertex, and lie among the others.
    is_size_outside = (np.abs(sizes - centers) / sizes > _MAX_KEYPOINT_OFFSET).any(axis=(1, 2))
    is_pose = (spans.min(axis=1) >= _MIN_KEYPOINT_SPAN) | (is_size_outside & (max_offsets >= _MIN_KEYPOINT_OFFSET))
    if has_constant_length:
        is_pose |= spans.max(axis=1) >= _MIN_KEYPOINT_SPAN
    return bool((is_inside & is_pose).mean() >= 0.5)
