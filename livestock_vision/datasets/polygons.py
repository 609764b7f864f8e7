"""Lossless conversion of masks to polygons whose edges follow the pixel boundaries."""

import cv2
import numpy as np
from numpy.typing import NDArray

from livestock_vision.structures.masks import Mask

# The (V, 2) vertices of a closed polygon, as x, y.
Ring = NDArray[np.int64]


def trace_rings(mask: Mask) -> tuple[list[Ring], list[Ring]]:
    """Return the outer ring of each connected component, and the ring of each hole."""
    crop, left, top = mask.crop()
    # OpenCV traces pixel centers, which shrinks a region by half a pixel. At 2x scale they round to pixel corners.
    upsampled = crop.view(np.uint8).repeat(2, axis=0).repeat(2, axis=1)
    contours, hierarchy = cv2.findContours(upsampled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    outer_rings: list[Ring] = []
    holes: list[Ring] = []
    for contour, parent_index in zip(contours, hierarchy[0, :, 3], strict=True):
        vertices = (contour[:, 0].astype(np.int64) + 1) // 2 + (left, top)
        differs_from_previous = (vertices != np.roll(vertices, 1, axis=0)).any(axis=1)
        rings = outer_rings if parent_index < 0 else holes
        rings.append(vertices[differs_from_previous])
    return outer_rings, holes


def merge_rings(rings: list[Ring]) -> Ring:
    """Join outer rings and holes into one polygon, with axis-aligned connecting edges of zero width."""
    main_ring, *other_rings = sorted(rings, key=len, reverse=True)
    if not other_rings:
        return main_ring
    from scipy.spatial import KDTree  # imported lazily, because it is slow and most masks have one ring

    tree = KDTree(main_ring)
    inserted_paths = []
    insertion_indices = []
    for ring in other_rings:
        distances, nearest_indices = tree.query(ring)
        start_index = int(distances.argmin())
        anchor_index = int(nearest_indices[start_index])
        corner = ring[start_index, 0], main_ring[anchor_index, 1]
        # From the anchor to the ring, around it, and back along the same edges.
        path = np.vstack([corner, ring[start_index:], ring[: start_index + 1], corner, main_ring[anchor_index]])
        inserted_paths.append(path)
        insertion_indices.append(np.full(len(path), anchor_index + 1))
    return np.insert(main_ring, np.concatenate(insertion_indices), np.vstack(inserted_paths), axis=0)
