"""The horse paper's landmark detector (sections 2.4.1 and 2.4.2): Harris corners and curvature maxima."""

import cv2
import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import NDArray

from livestock_vision.measurement.measures import Points, UnmeasurableError
from livestock_vision.measurement.silhouette import SoftMask, apply_affine_transform, binarize_mask, resample_mask
from livestock_vision.structures.masks import Mask

CANNY_THRESHOLDS = (100, 200)
HARRIS_WINDOW_SIGMA = 3.0  # pixels of the resampled mask
HARRIS_K = 0.04
NMS_RADIUS = 5  # contour points
POLYNOMIAL_DEGREE = 4
NO_LANDMARKS_REASON = "--method paper detected no landmarks on this silhouette. Use --method fitted."


def detect_paper_landmarks(mask: Mask, faces_left: bool) -> Points:
    """Return the (8, 2) landmarks of `mask`, in image coordinates."""
    soft_mask, image_transform = resample_mask(mask)
    if not faces_left:
        soft_mask = soft_mask[:, ::-1].copy()
        image_transform = image_transform @ [[-1, 0, soft_mask.shape[1] - 1], [0, 1, 0], [0, 0, 1]]

    contour, centroid = _trace_contour(soft_mask)
    x, y = (contour - centroid).T
    indices = np.arange(len(contour))
    is_peak, is_corner = _detect_harris_corners(soft_mask, contour)

    def select_corner(is_in_region: NDArray[np.bool_], scores: NDArray[np.float64]) -> int:
        """Return the index of the region's best corner, or of its best peak if none passes the threshold."""
        is_candidate = is_in_region & is_corner
        if not is_candidate.any():
            is_candidate = is_in_region & is_peak
        return _find_max_index(is_candidate, scores)

    is_lower_leg = y > 0.6 * y.max()
    fore_hoof_index = select_corner(is_lower_leg & (x < 0), y)
    hind_hoof_index = select_corner(is_lower_leg & (x > 0), y)
    is_belly = (y > 0) & (y < 0.5 * y.max()) & (indices > fore_hoof_index) & (indices < hind_hoof_index)
    centroid_distances = np.hypot(x, y)
    elbow_index = select_corner(is_belly & (x < 0), -centroid_distances)
    stifle_index = select_corner(is_belly & (x > 0), -centroid_distances)

    # The four arcs end where the contour crosses the axes through the centroid, or the level of the back.
    chest_index = _find_max_index((abs(y) < 1) & (x < 0), x)
    rear_index = _find_max_index((abs(y) < 1) & (x > 0), -x)
    neck_index = _find_first_index((indices < chest_index) & (x <= x[chest_index]))
    rump_index = _find_first_index((indices > rear_index) & ((y <= y[0]) | (x < 0.75 * x[rear_index])))
    forearm_index = _find_first_index((indices > chest_index) & (y >= y[elbow_index]))
    shoulder_start_index = chest_index - (forearm_index - chest_index)

    points = contour.astype(float)
    withers = find_max_curvature_point(points[:neck_index])
    shoulder = find_max_curvature_point(points[shoulder_start_index:forearm_index])
    croup = find_max_curvature_point(points[rump_index:])
    buttock = find_max_curvature_point(points[rear_index:rump_index])
    elbow, stifle, fore_hoof, hind_hoof = points[[elbow_index, stifle_index, fore_hoof_index, hind_hoof_index]]
    landmarks = np.array([withers, shoulder, elbow, croup, buttock, stifle, fore_hoof, hind_hoof])
    return apply_affine_transform(image_transform, landmarks)


def compute_iterative_threshold(values: NDArray[np.floating]) -> float:
    """Return the ISODATA threshold, midway between the two class means. This is the intent of Algorithm 2."""
    threshold = (values.max() + values.min()) / 2
    previous_threshold = None
    while threshold != previous_threshold:
        is_above = values > threshold
        if not is_above.any():
            break
        previous_threshold = threshold
        threshold = (values[is_above].mean() + values[~is_above].mean()) / 2
    return float(threshold)


def compute_harris_response(image: NDArray[np.floating]) -> NDArray[np.floating]:
    """Return the Harris response with a Gaussian window (equations 2 and 3). `cv2.cornerHarris` uses a box window."""
    gradient_x = cv2.Sobel(image, -1, 1, 0)
    gradient_y = cv2.Sobel(image, -1, 0, 1)
    products = np.dstack([gradient_x**2, gradient_y**2, gradient_x * gradient_y])
    xx, yy, xy = cv2.GaussianBlur(products, (0, 0), HARRIS_WINDOW_SIGMA).transpose(2, 0, 1)
    return xx * yy - xy**2 - HARRIS_K * (xx + yy) ** 2


def find_max_curvature_point(arc: Points) -> Points:
    """Return the point of the (N, 2) `arc` at which a fitted polynomial has maximum curvature.

    The polynomial is fitted along the chord of the arc, so the arc may be vertical.
    """
    if len(arc) < 4 * POLYNOMIAL_DEGREE or np.array_equal(arc[0], arc[-1]):
        raise UnmeasurableError(NO_LANDMARKS_REASON)
    chord = arc[-1] - arc[0]
    dx, dy = chord / np.linalg.norm(chord)
    x, y = ((arc - arc[0]) @ [[dx, -dy], [dy, dx]]).T
    polynomial = Polynomial.fit(x, y, POLYNOMIAL_DEGREE)
    curvature = abs(polynomial.deriv(2)(x)) / (1 + polynomial.deriv()(x) ** 2) ** 1.5
    # A polynomial fit oscillates near its endpoints.
    margin = len(arc) // 6
    return arc[margin + curvature[margin:-margin].argmax()]


def _trace_contour(soft_mask: SoftMask) -> tuple[NDArray[np.int_], Points]:
    """Return the (N, 2) outer contour and the (2,) centroid of a left-facing mask.

    The contour starts on the back, above the centroid, and runs over the head, chest, forelegs, belly, hind legs
    and rump.
    """
    binary_mask = binarize_mask(soft_mask)
    contours, _ = cv2.findContours(binary_mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    contour = max(contours, key=len)[:, 0].astype(int)
    centroid = np.argwhere(binary_mask).mean(0)[::-1]
    is_in_centroid_column = abs(contour[:, 0] - centroid[0]) < 1
    start_index = int(np.where(is_in_centroid_column, contour[:, 1], np.inf).argmin())
    return np.roll(contour, -start_index, 0), centroid


def _detect_harris_corners(
    soft_mask: SoftMask, contour: NDArray[np.int_]
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return which contour points are local maxima of the Harris response, and which also pass the threshold."""
    edges = cv2.Canny(np.rint(255 * soft_mask).astype(np.uint8), *CANNY_THRESHOLDS)
    response_map = compute_harris_response(edges / np.float32(255))
    responses = response_map[contour[:, 1], contour[:, 0]].clip(0)
    neighbor_responses = [np.roll(responses, shift) for shift in range(-NMS_RADIUS, NMS_RADIUS + 1)]
    is_peak = responses >= np.max(neighbor_responses, 0)
    return is_peak, is_peak & (responses > compute_iterative_threshold(responses))


def _find_max_index(is_candidate: NDArray[np.bool_], scores: NDArray[np.float64]) -> int:
    """Return the index of the candidate with the highest score; the first one if several tie."""
    if not is_candidate.any():
        raise UnmeasurableError(NO_LANDMARKS_REASON)
    return int(np.where(is_candidate, scores, -np.inf).argmax())


def _find_first_index(is_candidate: NDArray[np.bool_]) -> int:
    return _find_max_index(is_candidate, np.zeros(len(is_candidate)))
