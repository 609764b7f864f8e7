"""An animal's mask in a canonical coordinate frame: level ground, and a scale set by the trunk's thickness."""

import copy
import math

import cv2
import numpy as np
from numpy.typing import NDArray

from livestock_vision.measurement.ground import find_leg_ends, find_near_hooves, fit_midline, trace_lower_boundary
from livestock_vision.measurement.measures import INVALID_SHAPE_REASON, Points, Species, UnmeasurableError
from livestock_vision.structures.masks import Mask

SoftMask = NDArray[np.float32]  # (H, W): the foreground fraction of each pixel
DistanceMap = NDArray[np.float32]  # (H, W): the distance from each foreground pixel to the boundary

RESAMPLED_SIZE = 400  # the longest side of a resampled mask, in pixels
RESAMPLED_PADDING = 8
# The canonical unit of length is the trunk's radius, which is about half the chest depth.
PIXELS_PER_UNIT = 32
HALF_EXTENT = np.array([6, 5.5])  # x and y distance from the trunk's center to the edge of the grid, in units
MIN_TRUNK_RADIUS = 0.62  # in units; thinner regions are legs, neck or tail
# How far a hoof can lie beyond the end of the trunk, in units. A horse's limit excludes its muzzle when it grazes.
MAX_HOOF_OVERHANGS = {"horse": 1.4, "cow": 2.0, "sheep": 1.4}
HALTER_KERNEL_SIZE = 9  # closes the thin gap that a halter or strap leaves in a mask

OCCLUDED_REASON = "Part of the animal is hidden. Remove any obstacle between it and the camera."


class Silhouette:
    """A mask in canonical coordinates: units of trunk radius from the trunk's center, with y pointing down.

    Attributes:
        soft_mask: The mask on a grid of `PIXELS_PER_UNIT` pixels per unit.
        trunk_half_length: Half the length of the trunk, in units.
        hooves: (2, 2) coordinates of the left and right points that define the ground line.
        leg_ends: (N, 2) coordinates of the lowest point of each separate leg, from left to right.
        ground_y: The y coordinate of both hooves.
        image_transform: (2, 3) affine matrix from canonical coordinates to image pixels.

    Raises:
        UnmeasurableError: If the mask is fragmented or is not shaped like a standing animal.
    """

    def __init__(self, mask: Mask, species: Species = "horse") -> None:
        self.species = species
        soft_mask, resampled_to_image = resample_mask(mask)
        distances = compute_distance_map(soft_mask)
        radius = _estimate_trunk_radius(distances)

        total_area = soft_mask.sum()
        soft_mask = _extract_main_component(soft_mask, distances)
        if soft_mask.sum() < 0.95 * total_area:
            raise UnmeasurableError(OCCLUDED_REASON)

        moments = cv2.moments((distances - MIN_TRUNK_RADIUS * radius).clip(0))
        center = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
        core_half_length = math.sqrt(3 * (moments["mu20"] + moments["mu02"]) / moments["m00"])
        self.trunk_half_length = core_half_length / radius + MIN_TRUNK_RADIUS

        max_offset = (self.trunk_half_length + MAX_HOOF_OVERHANGS[species]) * radius
        boundary = trace_lower_boundary(soft_mask, center[0], max_offset)
        leg_ends = find_leg_ends(boundary, center, radius, distances)
        # A horse is measured standing. Cows and sheep walk past, and any one hoof can be the lowest.
        hooves = find_near_hooves(boundary, center, radius) if species == "horse" else fit_midline(leg_ends, radius)
        ground_direction = (hooves[1] - hooves[0]) / np.linalg.norm(hooves[1] - hooves[0])
        basis = radius * np.array([ground_direction, [-ground_direction[1], ground_direction[0]]]).T
        self.hooves = (hooves - center) @ basis / radius**2
        self.leg_ends = (leg_ends - center) @ basis / radius**2
        self.ground_y = float(self.hooves[0, 1])
        self.image_transform = resampled_to_image @ np.vstack([np.column_stack([basis, center]), [0, 0, 1]])

        grid_to_resampled = np.column_stack([basis / PIXELS_PER_UNIT, center - basis @ HALF_EXTENT])
        grid_size = (2 * HALF_EXTENT * PIXELS_PER_UNIT + 1).astype(int).tolist()
        antialiased = cv2.GaussianBlur(soft_mask, (0, 0), 0.5 * radius / PIXELS_PER_UNIT)
        self.soft_mask: SoftMask = np.asarray(
            cv2.warpAffine(antialiased, grid_to_resampled, grid_size, flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
        )
        self._blur_cache: dict[float, SoftMask] = {0: self.soft_mask}

    @property
    def faces_left(self) -> bool:
        """Whether the canonical left, where an oriented silhouette has its head, is the left of the image."""
        return bool(self.image_transform[0, 0] > 0)

    @property
    def unit_length(self) -> float:
        """The length of the canonical unit in image pixels."""
        return float(np.linalg.norm(self.image_transform[:, 0]))

    def flip_horizontally(self) -> "Silhouette":
        """Return a mirrored copy whose `image_transform` still maps to the original image."""
        flipped = copy.copy(self)
        flipped.soft_mask = self.soft_mask[:, ::-1].copy()
        flipped.hooves = self.hooves[::-1] * (-1, 1)
        flipped.leg_ends = self.leg_ends[::-1] * (-1, 1)
        flipped.image_transform = self.image_transform * (-1, 1, 1)
        flipped._blur_cache = {0: flipped.soft_mask}
        return flipped

    def to_image_coordinates(self, points: Points) -> Points:
        return apply_affine_transform(self.image_transform, points)

    def to_canonical_coordinates(self, points: Points) -> Points:
        return (points - self.image_transform[:, 2]) @ np.linalg.inv(self.image_transform[:, :2]).T

    def sample_mask(self, points: Points, sigma: float = 0) -> NDArray[np.float64]:
        """Interpolate the soft mask at (..., N, 2) `points`, after a Gaussian blur of `sigma` units."""
        if sigma not in self._blur_cache:
            self._blur_cache[sigma] = np.asarray(cv2.GaussianBlur(self.soft_mask, (0, 0), sigma * PIXELS_PER_UNIT))
        pixels = ((points + HALF_EXTENT) * PIXELS_PER_UNIT).astype(np.float32).reshape(-1, points.shape[-2], 2)
        samples = cv2.remap(self._blur_cache[sigma], pixels[..., 0], pixels[..., 1], cv2.INTER_LINEAR)
        return samples.astype(float).reshape(points.shape[:-1])

    def cast_rays(self, origins: Points, direction: tuple[int, int], max_distance: float = 4) -> Points:
        """Return the (N, 2) points at which rays from (N, 2) `origins` first cross the boundary.

        A ray that starts outside the mask, or stays inside it for `max_distance` units, gives NaN.
        """
        steps = np.arange(0, max_distance, 1 / PIXELS_PER_UNIT)
        samples = self.sample_mask(origins[:, None] + steps[:, None] * direction)
        exit_indices = (samples < 0.5).argmax(1)
        ray_indices = np.arange(len(origins))
        last_inside = samples[ray_indices, exit_indices - 1]
        first_outside = samples[ray_indices, exit_indices]
        overshoot_pixels = (0.5 - first_outside) / np.maximum(last_inside - first_outside, 1e-6)
        distances = steps[exit_indices] - overshoot_pixels / PIXELS_PER_UNIT
        return origins + np.where(exit_indices > 0, distances, np.nan)[:, None] * direction


def apply_affine_transform(matrix: NDArray[np.float64], points: Points) -> Points:
    """Apply a (2, 3) `matrix` to (..., 2) `points`."""
    return points @ matrix[:, :2].T + matrix[:, 2]


def resample_mask(mask: Mask) -> tuple[SoftMask, NDArray[np.float64]]:
    """Crop `mask`, resize its longest side to `RESAMPLED_SIZE` and pad it.

    Returns:
        The soft mask, and the (2, 3) affine matrix from its pixel indices to image coordinates.
    """
    crop, left, top = mask.crop()
    size = np.ceil(np.array(crop.shape[::-1]) * RESAMPLED_SIZE / max(crop.shape)).astype(int)
    interpolation = cv2.INTER_AREA if max(crop.shape) > RESAMPLED_SIZE else cv2.INTER_LINEAR
    resized = cv2.resize(crop.view(np.uint8) * np.uint8(255), size.tolist(), interpolation=interpolation)
    soft_mask = np.divide(np.pad(resized, RESAMPLED_PADDING), 255, dtype=np.float32)

    pixel_size = crop.shape[::-1] / size
    translation = np.add((left, top), (0.5 - RESAMPLED_PADDING) * pixel_size)
    return soft_mask, np.column_stack([np.diag(pixel_size), translation])


def binarize_mask(soft_mask: SoftMask) -> NDArray[np.uint8]:
    return (soft_mask > 0.5).view(np.uint8)


def compute_distance_map(soft_mask: SoftMask) -> DistanceMap:
    """Compute the Euclidean distance transform, after filling small holes and thin gaps."""
    kernel = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (HALTER_KERNEL_SIZE, HALTER_KERNEL_SIZE))
    closed = cv2.morphologyEx(binarize_mask(soft_mask), cv2.MORPH_CLOSE, kernel)
    contours, hierarchy = cv2.findContours(closed, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    holes = [contour for index, contour in enumerate(contours) if hierarchy[0, index, 3] >= 0]
    max_hole_area = 0.005 * np.count_nonzero(closed)
    small_holes = [hole for hole in holes if cv2.contourArea(hole) < max_hole_area]
    cv2.drawContours(closed, small_holes, -1, 1, cv2.FILLED)
    return np.asarray(cv2.distanceTransform(closed, cv2.DIST_L2, cv2.DIST_MASK_PRECISE))


def _estimate_trunk_radius(distances: DistanceMap) -> float:
    if not distances.any():
        raise UnmeasurableError(INVALID_SHAPE_REASON)
    column_radii = distances.max(0)
    # A median, because a thick tail against the rump would inflate the maximum.
    radius = 1.1 * float(np.median(column_radii[column_radii >= 0.7 * column_radii.max()]))
    if radius < RESAMPLED_SIZE / 25:
        raise UnmeasurableError(INVALID_SHAPE_REASON)
    return radius


def _extract_main_component(soft_mask: SoftMask, distances: DistanceMap) -> SoftMask:
    """Keep the component that contains the trunk, with small holes filled. A leg separated by a thin gap is kept."""
    max_gap = 2 * int(0.06 * distances.max()) + 1
    # Remove noise first: a few stray pixels under a hoof would become the ground contact point.
    _, labels, statistics, _ = cv2.connectedComponentsWithStats(binarize_mask(soft_mask))
    is_noise = statistics[:, cv2.CC_STAT_AREA] < max_gap**2
    denoised = np.where(is_noise[labels.astype(int)], np.float32(0), soft_mask)

    dilated = cv2.dilate(binarize_mask(denoised), np.ones((max_gap, max_gap), np.uint8))
    _, labels = cv2.connectedComponents(dilated)
    trunk_label = labels.flat[distances.argmax()]
    filled = np.maximum(denoised, distances > HALTER_KERNEL_SIZE)
    return filled * (labels == trunk_label)
