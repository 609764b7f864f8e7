"""Detection of frames that a decoder reconstructed from damaged data. OpenCV does not report decoding errors."""

import cv2
import numpy as np
from numpy.typing import NDArray

from livestock_vision.media.images import ImageArray

_THUMBNAIL_SIZE = 64
_BAND_HEIGHT = 12  # rows of the thumbnail
_MIN_STEP = 3  # gray levels
_MAX_SMEAR_RATIO = 0.06  # of vertical to horizontal steps: 0.02 in smeared frames, and above 0.2 in intact ones
_MIN_SLAT_AUTOCORRELATION = 0.6
# The RGB values of an undecoded region: planes of 0 or of 128, at full and at limited range.
_FILL_COLORS = ((0, 135, 0), (129, 129, 129))
_FILL_TOLERANCE = 2
_MIN_FILL_FRACTION = 0.08
_BLOCK_SIZE = 16
_SAMPLED_LINE_COUNT = 32
_MIN_BLOCK_STEP = 20
_MIN_BLOCK_EDGE_EXCESS = 0.03
_MIN_BLOCK_EDGE_RATIO = 1.5
_INTER_FRAME_TYPES = tuple(map(ord, "PBS"))
_MAX_UNEXAMINED_FRAMES = 300  # a stream with intra refresh has no keyframes


class ArtifactMonitor:
    """Examines the keyframes of one stream. Damage persists until the next keyframe, since later frames refer to it."""

    def __init__(self) -> None:
        self.is_corrupt = False
        self._unexamined_count = _MAX_UNEXAMINED_FRAMES
        self._follows_keyframe = False

    def should_examine(self, capture: cv2.VideoCapture, is_selected: bool) -> bool:
        """Return whether the frame that `capture` has just grabbed must be passed to `examine_frame`."""
        is_keyframe = capture.get(cv2.CAP_PROP_FRAME_TYPE) not in _INTER_FRAME_TYPES
        is_intra_only = is_keyframe and self._follows_keyframe  # so no frame refers to an unselected one
        self._follows_keyframe = is_keyframe
        self._unexamined_count += 1
        return (is_keyframe and (is_selected or not is_intra_only)) or self._unexamined_count > _MAX_UNEXAMINED_FRAMES

    def examine_frame(self, capture: cv2.VideoCapture, image: ImageArray) -> None:
        """Update `is_corrupt` with the RGB `image` that `capture` returned, before any scaling or mirroring."""
        self._unexamined_count = 0
        clockwise_turns = round(capture.get(cv2.CAP_PROP_ORIENTATION_META) / 90)
        self.is_corrupt = has_decoding_artifacts(np.rot90(image, clockwise_turns))


def has_decoding_artifacts(image: ImageArray) -> bool:
    """Return whether an (H, W, 3) RGB keyframe, in its stored orientation, is smeared, unfinished or scrambled."""
    rows, columns = (np.linspace(0, length - 1, _THUMBNAIL_SIZE).astype(int) for length in image.shape[:2])
    thumbnail = image[rows[:, None], columns].astype(np.int16)
    green = image[..., 1]
    is_smeared = _is_smeared(thumbnail[..., 1]) and not _is_periodic(green[-1])
    return is_smeared or _is_unfinished(thumbnail) or all(map(_has_block_edges, (green, green.T)))


def _is_smeared(thumbnail: NDArray[np.int16]) -> bool:
    """Without a reference frame, error concealment repeats the last decoded row down to the bottom."""
    vertical_step, horizontal_step = (np.abs(np.diff(thumbnail[-_BAND_HEIGHT:], axis=axis)).mean() for axis in (0, 1))
    # The bars of a floor would also extend to the top row.
    top_difference = np.median(np.abs(thumbnail[0] - thumbnail[-1]))
    return bool(
        min(horizontal_step, top_difference) >= _MIN_STEP and vertical_step < _MAX_SMEAR_RATIO * horizontal_step
    )


def _is_periodic(row: ImageArray) -> bool:
    """Vertical slats resemble a smear where the top row is a wall or is lit differently, but they are evenly spaced."""
    steps = np.diff(cv2.GaussianBlur(row[None].astype(np.float32), (0, 0), len(row) / 400)[0])
    autocorrelation = np.fft.irfft(np.abs(np.fft.rfft(steps, 2 * len(steps))) ** 2)[: len(steps) // 4]
    is_past_first_peak = np.logical_or.accumulate(autocorrelation < 0)
    return bool(autocorrelation[is_past_first_peak].max(initial=0) > _MIN_SLAT_AUTOCORRELATION * autocorrelation[0])


def _is_unfinished(thumbnail: NDArray[np.int16]) -> bool:
    """A decoder that stops early leaves its buffer's initial value in the last blocks, but not in the first."""
    for color in _FILL_COLORS:
        if np.abs(thumbnail[-1, -1] - color).max() <= _FILL_TOLERANCE:
            is_fill = (thumbnail == thumbnail[-1, -1]).all(axis=2)
            return bool(is_fill.mean() >= _MIN_FILL_FRACTION and not is_fill[0, 0])
    return False


def _has_block_edges(channel: ImageArray) -> bool:
    """Return whether abrupt steps along the rows coincide with the block grid, as when noise is decoded as blocks."""
    lines = channel[:: max(len(channel) // _SAMPLED_LINE_COUNT, 1)].astype(np.int16)
    steps = np.abs(np.diff(lines, axis=1))
    is_edge = (steps[:, 1:-1] > _MIN_BLOCK_STEP) & (steps[:, 1:-1] > 3 * np.maximum(steps[:, :-2], steps[:, 2:]))
    block_count = is_edge.shape[1] // _BLOCK_SIZE
    if block_count < _BLOCK_SIZE:  # too few for a reliable statistic
        return False
    fractions = is_edge[:, : block_count * _BLOCK_SIZE].reshape(-1, _BLOCK_SIZE).mean(axis=0)
    grid_index = _BLOCK_SIZE - 2  # the first step of `is_edge` is into column 2
    off_grid = np.delete(fractions, grid_index).max()
    return bool(fractions[grid_index] > max(off_grid + _MIN_BLOCK_EDGE_EXCESS, _MIN_BLOCK_EDGE_RATIO * off_grid))
