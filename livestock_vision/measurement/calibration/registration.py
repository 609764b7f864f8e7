"""Aligning an image to a camera's reference view by its background, which corrects drift and detects another view."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from livestock_vision.measurement.measures import Points
from livestock_vision.measurement.silhouette import apply_affine_transform
from livestock_vision.media.images import ImageArray
from livestock_vision.media.resize import resize_longest_side

DETECTION_SIZE = 640  # the longest side at which keypoints are detected
MAX_KEYPOINTS = 600
DESCRIPTOR_SIZE = 128
MATCH_RATIO = 0.8  # Lowe's ratio test
MIN_INLIERS = 15
# The following are fractions of the image's longest side, or of its square.
INLIER_DISTANCE = 0.003
MIN_INLIER_AREA = 0.03  # excludes a match of the camera's on-screen text alone
MAX_DRIFT = 0.05
MAX_REFERENCES = 4
REFERENCE_CANDIDATE_COUNT = 8
# Below this fraction of aligned images, the background has too little stable texture to be checked.
MIN_ALIGNED_FRACTION = 0.25

Transform = NDArray[np.float64]  # (2, 3), from image pixels to those of the reference view


class Background(NamedTuple):
    """The SIFT keypoints of an image, outside the animal."""

    points: Points  # (N, 2) in pixels
    descriptors: NDArray[np.uint8]  # (N, DESCRIPTOR_SIZE)


class Alignment(NamedTuple):
    transform: Transform
    inlier_count: int


def detect_background(image: ImageArray, animal_box: Sequence[float]) -> Background:
    """Detect keypoints outside `animal_box`, which is x1, y1, x2, y2."""
    gray = cv2.cvtColor(resize_longest_side(image, DETECTION_SIZE).pixels, cv2.COLOR_RGB2GRAY)
    pixel_size = max(image.shape[:2]) / DETECTION_SIZE
    left, top, right, bottom = (np.array(animal_box) / pixel_size + (-4, -4, 4, 4)).clip(0).astype(int)
    region = np.full_like(gray, 255)
    region[top:bottom, left:right] = 0
    # Equalization makes the detector's contrast threshold independent of the exposure.
    keypoints, descriptors = cv2.SIFT.create().detectAndCompute(cv2.createCLAHE(2).apply(gray), region)
    if not keypoints:
        return Background(np.empty((0, 2)), np.empty((0, DESCRIPTOR_SIZE), np.uint8))
    indices = np.argsort([-keypoint.response for keypoint in keypoints], kind="stable")[:MAX_KEYPOINTS]
    points = (np.array([keypoint.pt for keypoint in keypoints]) + 0.5) * pixel_size
    return Background(points[indices], descriptors[indices].astype(np.uint8))


def align_background(
    background: Background, references: Sequence[Background], image_size: tuple[int, int]
) -> Alignment | None:
    """Return the best alignment to one of `references`, or None if the view differs by more than `MAX_DRIFT`."""
    return _select_best(_match_backgrounds(background, reference, image_size) for reference in references)


def select_references(backgrounds: Sequence[Background], image_size: tuple[int, int]) -> list[Background]:
    """Select backgrounds that cover the lighting of one view, in common coordinates. There may be none."""
    candidate_indices = np.unique(np.linspace(0, len(backgrounds) - 1, REFERENCE_CANDIDATE_COUNT).astype(int))
    candidates = [backgrounds[index] for index in candidate_indices]

    def count_matches(reference: Background) -> int:
        return sum(_match_backgrounds(candidate, reference, image_size) is not None for candidate in candidates)

    references = [max(candidates, key=count_matches)]
    alignments = [align_background(background, references, image_size) for background in backgrounds]
    while len(references) < MAX_REFERENCES and any(alignments):
        # The weakest match differs most from the references so far, so it extends their coverage most.
        aligned = [(alignment, backgrounds[index]) for index, alignment in enumerate(alignments) if alignment]
        alignment, background = min(aligned, key=lambda pair: pair[0].inlier_count)
        if alignment.inlier_count > MAX_KEYPOINTS / 4:
            break
        references.append(background._replace(points=apply_affine_transform(alignment.transform, background.points)))
        new_alignments = [align_background(background, references[-1:], image_size) for background in backgrounds]
        alignments = [_select_best(pair) for pair in zip(alignments, new_alignments, strict=True)]
    aligned_count = sum(alignment is not None for alignment in alignments)
    return references if aligned_count >= MIN_ALIGNED_FRACTION * len(backgrounds) else []


def _select_best(alignments: Iterable[Alignment | None]) -> Alignment | None:
    return max(filter(None, alignments), key=lambda alignment: alignment.inlier_count, default=None)


def _match_backgrounds(background: Background, reference: Background, image_size: tuple[int, int]) -> Alignment | None:
    if min(len(background.points), len(reference.points)) < MIN_INLIERS:
        return None
    neighbors = cv2.BFMatcher().knnMatch(
        background.descriptors.astype(np.float32), reference.descriptors.astype(np.float32), k=2
    )
    matches = [first for first, second in neighbors if first.distance < MATCH_RATIO * second.distance]
    if len(matches) < MIN_INLIERS:
        return None
    points = background.points[[match.queryIdx for match in matches]]
    reference_points = reference.points[[match.trainIdx for match in matches]]
    longest_side = max(image_size)
    transform, is_inlier = cv2.estimateAffinePartial2D(
        points, reference_points, ransacReprojThreshold=INLIER_DISTANCE * longest_side
    )
    if transform is None or is_inlier.sum() < MIN_INLIERS:
        return None

    inlier_area = cv2.contourArea(cv2.convexHull(points[is_inlier.ravel() > 0].astype(np.float32)))
    corners = np.array([(0, 0), (1, 0), (0, 1), (1, 1)], float) * image_size[::-1]
    drift = np.linalg.norm(apply_affine_transform(np.asarray(transform), corners) - corners, axis=1).max()
    if inlier_area < MIN_INLIER_AREA * longest_side**2 or drift > MAX_DRIFT * longest_side:
        return None
    return Alignment(np.asarray(transform), int(is_inlier.sum()))
