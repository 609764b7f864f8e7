"""The pixel geometry of an animal that a camera calibration regresses on."""

from typing import Literal, NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from livestock_vision.measurement.measures import (
    BUTTOCK,
    CROUP,
    ELBOW,
    FORE_HOOF,
    HIND_HOOF,
    SHOULDER,
    WITHERS,
    Points,
)
from livestock_vision.measurement.silhouette import (
    DistanceMap,
    apply_affine_transform,
    compute_distance_map,
    resample_mask,
)
from livestock_vision.structures.masks import Mask

FeatureSet = Literal["silhouette", "landmarks"]

TOPLINE_SEGMENT_COUNT = 7
DIMENSION_COUNTS: dict[FeatureSet, int] = {"silhouette": TOPLINE_SEGMENT_COUNT + 6, "landmarks": 5}
# The radii of the morphological openings, as fractions of the trunk's radius. They remove, in turn, the head and
# neck, the thighs, and the legs.
TRUNK_OPENING = 0.75
BODY_OPENING = 0.5
LIMB_OPENING = 0.3
STRIDE_MARGIN = 0.1  # how far a fore hoof reaches ahead of the trunk, as a fraction of its length


class Geometry(NamedTuple):
    """An animal in pixels of the camera's reference view.

    Attributes:
        hooves: (2, 2) ground contact points of the fore and hind legs.
        top_points: (K, 2) points on the upper outline, from front to back.
        lengths: (L,) lengths, and square roots of areas. The first is the best measure of the overall size.
    """

    hooves: Points
    top_points: Points
    lengths: NDArray[np.float64]

    @property
    def position(self) -> Points:
        """The point of the floor below the middle of the animal."""
        return np.array([self.top_points[:, 0].mean(), self.hooves[:, 1].mean()])

    @property
    def dimensions(self) -> NDArray[np.float64]:
        """The (K + L,) heights of `top_points` above `position`, followed by `lengths`."""
        return np.concatenate([self.position[1] - self.top_points[:, 1], self.lengths]).clip(min=1)

    @property
    def size(self) -> float:
        """The geometric mean of the height and the first length."""
        return float(np.sqrt(self.dimensions[: len(self.top_points)].mean() * self.lengths[0]))

    def apply_transform(self, transform: NDArray[np.float64]) -> Self:
        """Apply a (2, 3) similarity transform."""
        return self._replace(
            hooves=apply_affine_transform(transform, self.hooves),
            top_points=apply_affine_transform(transform, self.top_points),
            lengths=self.lengths * np.sqrt(np.linalg.det(transform[:, :2])),
        )


def extract_geometries(landmarks: Points, mask: Mask | None) -> dict[FeatureSet, Geometry]:
    """Return the geometry of each feature set that the inputs allow, the most accurate first."""
    geometries: dict[FeatureSet, Geometry] = {}
    if mask is not None:
        geometries["silhouette"] = _extract_silhouette_geometry(mask, landmarks[SHOULDER, 0] < landmarks[BUTTOCK, 0])
    body_length, chest_depth = np.linalg.norm(landmarks[[SHOULDER, WITHERS]] - landmarks[[BUTTOCK, ELBOW]], axis=1)
    geometries["landmarks"] = Geometry(
        hooves=landmarks[[FORE_HOOF, HIND_HOOF]],
        top_points=landmarks[[WITHERS, CROUP]],
        lengths=np.array([np.sqrt(body_length * chest_depth), body_length, chest_depth]),
    )
    return geometries


def _extract_silhouette_geometry(mask: Mask, faces_left: bool) -> Geometry:
    """Measure the outline itself. Averages over it vary less with the gait than single landmarks do."""
    soft_mask, to_image = resample_mask(mask)
    if not faces_left:
        soft_mask = np.ascontiguousarray(soft_mask[:, ::-1])
        to_image = to_image @ np.array([[-1, 0, soft_mask.shape[1] - 1], [0, 1, 0], [0, 0, 1]])
    distances = compute_distance_map(soft_mask)
    trunk, body, upper_limbs = (
        _open_mask(distances, fraction) for fraction in (TRUNK_OPENING, BODY_OPENING, LIMB_OPENING)
    )

    front = np.flatnonzero(trunk.any(0))[0]
    body_columns = np.flatnonzero(body.any(0))
    trunk_length = body_columns[-1] - front
    topline = np.column_stack([body_columns, body[:, body_columns].argmax(0) - 0.5])
    topline = topline[(body_columns >= front + 0.03 * trunk_length) & (body_columns <= front + 0.98 * trunk_length)]
    top_points = np.array([segment.mean(0) for segment in np.array_split(topline, TOPLINE_SEGMENT_COUNT)])

    # The lowest point of each half is its nearest hoof on the ground.
    middle = front + trunk_length // 2
    hooves = []
    for start, end in ((max(int(front - STRIDE_MARGIN * trunk_length), 0), middle), (middle, None)):
        is_foreground = distances[:, start:end] > 0
        row = np.flatnonzero(is_foreground.any(1))[-1]
        hooves.append((start + np.flatnonzero(is_foreground[row]).mean(), row + soft_mask[row, start:end].max() - 0.5))

    areas = [body.sum(), trunk.sum(), upper_limbs.sum(), soft_mask.sum()]
    lengths = np.array([*np.sqrt(np.array(areas, float)), trunk_length, 2 * distances.max()])
    pixel_size = np.sqrt(abs(np.linalg.det(to_image[:, :2])))
    return Geometry(
        apply_affine_transform(to_image, np.array(hooves)),
        apply_affine_transform(to_image, top_points),
        pixel_size * lengths,
    )


def _open_mask(distances: DistanceMap, radius_fraction: float) -> NDArray[np.bool_]:
    """Return the pixels that are covered by a disk inside the mask, of `radius_fraction` times the largest radius."""
    radius = radius_fraction * distances.max()
    return cv2.distanceTransform((distances <= radius).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE) < radius
